"""What a landmark file's titles, comments and headings say of its unit and its coordinate system."""

import re
from collections.abc import Sequence

from deepaction.errors import InputError

_FILE_NAME = re.compile(r"(?i)\S+\.(nii|mnc|nrrd|mha|mhd|dcm|csv|fcsv|tag)\b\S*")

_UNITS = r"[cµμ]m|(?-i:cms)|microns?|(?:[cz]enti|deci|micro|nano)?m[eè]t(?:er|re)s?|inch(?:es)?|px|pixels?|vox(?:els?)?"
_ABOUT = r"unit|einheit|coord|position|landmark|point|length"
_OTHER_UNIT = re.compile(
    rf"""(?ix)
    (?<![a-z\d]) (?<!\d\ ) (?<!from\ ) ({_UNITS}) (?![a-z]) (?!\W*(?:size|spacing))  # not "3 cm tumour" or "voxel size"
    | units? \W+ 1\ ({_UNITS}) \b                             # "Unit: 1 cm"
    | (?:{_ABOUT}) .*? [\W_] ([dnu]?m) (?![\w'-]|\.\ \w)      # elsewhere "(M)" may be the patient's sex
    | (?:{_ABOUT}) .*? [(\[/_:=] \ ? (in) \W* $
    | (?:\bin\ |\[) ([dnu]?m) \b (?!\.\ \w)                   # "in m", "[m]"
    """
)

_SYSTEM = re.compile(r"(?:(?<![A-Za-z])(?i:ras|lps|ijk)|(?<![A-Z])[LR][AP][SI])(?![A-Za-z])")
_BETWEEN_AXES = r"[^\w.]+ (?:[xyz][\W_]+)?"
_SPELLED_SYSTEM = re.compile(  # "L-P-S" or "x (left), y (posterior), z (superior)", but no part of the body
    rf"""(?ix)
    (?<![a-z]) (left|right|(?-i:[LR])) {_BETWEEN_AXES} (anterior|posterior|(?-i:[AP])) {_BETWEEN_AXES}
    (superior|inferior|(?-i:[SI])) \b (?!\ (?!coord|system|space|frame|in\ )[a-z])
    """
)
_OTHER_SYSTEM = re.compile(r"(?i)\b(from|not) \w+")  # "converted from RAS"
_STATED_SYSTEM = re.compile(r"(?i)\W*coordinate[ _]?system[\s=:,]*(\w+)")
_OLD_SYSTEMS = {"0": "RAS", "1": "LPS", "2": "IJK"}


def check_notes(
    notes: Sequence[str], headings: Sequence[str] = (), columns: Sequence[tuple[str, list[str]]] = ()
) -> set[str]:
    """Refuse any unit but mm, and return the coordinate systems that are named.

    `headings` are those of the labels and coordinates. `columns` are all the others, each with its cells.
    """
    xyz = ", ".join(heading for heading in headings if re.match(r"(?i)\W*[xyz]", heading))
    in_table = [*headings, xyz, *(text for column in columns for text in _notes_in_column(*column))]
    notes = [_FILE_NAME.sub("", note) for note in (*notes, *(f"position ({text})" for text in in_table))]
    for note in notes:
        if unit := _OTHER_UNIT.search(note):
            raise InputError(f"its unit must be mm, got {unit[unit.lastindex or 0]}.")
    return set(filter(None, map(_system_in, notes)))


def _notes_in_column(heading: str, cells: list[str]) -> list[str]:
    """Those of its texts that are about the coordinates. A column that is headed as the unit may hold mm alone."""
    texts = [*dict.fromkeys(filter(None, cells))]
    if re.match(r"(?i)\W*(units?|uom)\b", heading):
        for text in texts:
            if not re.fullmatch(r"(?i)\W*(mm|millimet(er|re)s?)\W*", text):
                raise InputError(f"its unit must be mm, got {text}.")
    if re.search(r"(?i)unit|einheit|coord|system|space|frame", heading):
        return [heading, *texts] if re.match(r"(?i)\W*(unit|coord)", heading) else texts
    name_alone = rf"(?!CM$)\W*(in )?((?i:{_UNITS})|RAS|LPS)\W*"  # CM are someone's initials
    return [text for text in texts or [heading] if re.fullmatch(name_alone, text)]


def _system_in(note: str) -> str | None:
    """None if it names several."""
    note = _SPELLED_SYSTEM.sub(lambda found: "".join(word[0] for word in found.groups()).upper(), note)
    named = {name.upper() for name in _SYSTEM.findall(_OTHER_SYSTEM.sub("", note))}
    if not named and (stated := _STATED_SYSTEM.match(note)):
        return _OLD_SYSTEMS.get(stated[1], stated[1].upper())
    return named.pop() if len(named) == 1 else None
