"""What a landmark file's titles, comments and headings say of its unit and its coordinate system."""

import re
from collections.abc import Sequence

from deepaction.errors import InputError

_UNITS = r"[cµμ]m|microns?|(?:[cz]enti|deci|micro)?met(?:er|re)s?|inch(?:es)?|px|pixels?|vox(?:els?)?"
# But not as in "a 3 cm tumour", "converted from cm" or "voxel size".
_UNIT = re.compile(rf"(?i)(?<![a-z\d])(?<!\d )(?<!from )({_UNITS})(?![a-z])(?!\W*(?:size|spacing))")
# These are units only after a word for coordinates, or "in": "(M)" may be the patient's sex.
_SHORT_UNIT = re.compile(
    r"(?i)(?:unit|coord|position|landmark|point).*?(?:[\W_]([dnu]?m)(?![\w'-]|\. \w)|[(\[/](in)\W*$)|\bin ([dnu]?m)\b"
)
_STATED_SYSTEM = re.compile(r"\W*coordinate[ _]?system[\s=:,]*(\w+)", re.IGNORECASE)
_SYSTEM = re.compile(r"(?<![A-Za-z])((?i:ras|lps|ijk)|[LR][AP][SI])(?![A-Za-z])")
_OLD_SYSTEMS = {"0": "RAS", "1": "LPS", "2": "IJK"}
_FILE_NAME = re.compile(r"\S+\.(nii|mnc|nrrd|mha|mhd|dcm|csv|fcsv|tag)\b\S*", re.IGNORECASE)


def check_notes(
    notes: Sequence[str], headings: Sequence[str] = (), columns: Sequence[tuple[str, list[str]]] = ()
) -> set[str]:
    """Refuse any unit but mm, and return the coordinate systems that are named.

    `headings` are those of the labels and coordinates. `columns` are all the others, each with its cells.
    """
    headings = [*headings, *(heading for heading, _ in columns if re.match(r"(?i)\W*(unit|coord)", heading))]
    notes = [_FILE_NAME.sub("", note) for note in (*notes, *(f"position {heading}" for heading in headings))]
    _require_mm_in(notes)
    for heading, cells in columns:
        _require_mm_in_column(heading, cells)
    return _systems_in(notes) | {cell for _, cells in columns for cell in cells if cell in ("RAS", "LPS")}


def _require_mm_in(notes: list[str]) -> None:
    for note in notes:
        if unit := _UNIT.search(note) or _SHORT_UNIT.search(note):
            raise InputError(f"its unit must be mm, got {unit[unit.lastindex or 0]}.")


def _require_mm_in_column(heading: str, cells: list[str]) -> None:
    """A column that is headed as the unit may hold mm alone. Any other must not hold the name of a unit."""
    for cell in filter(None, cells):
        if re.match(r"(?i)\W*(units?|uom)\b", heading):
            is_wrong = not re.fullmatch(r"(?i)\W*(mm|millimet(er|re)s?)\W*", cell)
        else:
            is_wrong = bool(re.fullmatch(_UNITS, cell))  # in capitals, CM are someone's initials
        if is_wrong:
            raise InputError(f"its unit must be mm, got {cell}.")


def _systems_in(notes: list[str]) -> set[str]:
    """A note that names several, as in "converted from LPS to RAS", counts for none."""
    systems = set()
    for note in notes:
        named = {name.upper() for name in _SYSTEM.findall(note)}
        if not named and (stated := _STATED_SYSTEM.match(note)):
            named = {_OLD_SYSTEMS.get(stated[1], stated[1].upper())}
        systems |= named if len(named) == 1 else set()
    return systems
