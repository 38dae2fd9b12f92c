"""The organs that have a fixed label value, colour and SNOMED CT code."""

from collections.abc import Sequence
from typing import NamedTuple

from deepaction.errors import InputError, OrganNotFound


class Organ(NamedTuple):
    label: int
    title: str
    colour: tuple[int, int, int]
    snomed: tuple[str, str]  # code, meaning
    side: tuple[str, str] | None = None
    holds_air: bool = False


# The liver and the spleen have Slicer's colours. Its kidneys and lungs look too much like the liver that they touch.
ORGANS = {
    "liver": Organ(1, "Liver", (221, 130, 101), ("10200004", "Liver")),
    "spleen": Organ(2, "Spleen", (157, 108, 162), ("78961009", "Spleen")),
    "right_kidney": Organ(3, "Right kidney", (70, 195, 205), ("64033007", "Kidney"), ("24028007", "Right")),
    "left_kidney": Organ(4, "Left kidney", (95, 145, 245), ("64033007", "Kidney"), ("7771000", "Left")),
    "right_lung": Organ(5, "Right lung", (225, 215, 140), ("39607008", "Lung"), ("24028007", "Right"), True),
    "left_lung": Organ(6, "Left lung", (165, 200, 150), ("39607008", "Lung"), ("7771000", "Left"), True),
}


PARTIAL, CHECK_THIS = "partial", "check this"  # the flags of a result


def spoken(organ: str) -> str:
    """Its name as a sentence has it."""
    return str(organ).replace("_", " ")


def opposite(organ: str) -> str:
    """The organ on the other side, or itself if its name has no side."""
    return "_".join({"left": "right", "right": "left"}.get(word, word) for word in organ.split("_"))


def title_of(organ: str) -> str:
    return spoken(organ).capitalize()


def flag_suffix(flags: Sequence[str]) -> str:
    """What follows a name or a volume."""
    return f" ({', '.join(flags)})" if flags else ""


def require_known(organ: str, known: Sequence[str]) -> None:
    if organ not in known:
        raise InputError(f"The model cannot segment {organ!r}: it knows {', '.join(dict.fromkeys(known))}.")


def not_found(organs: Sequence[str]) -> OrganNotFound:
    return OrganNotFound(f"No {' or '.join(map(spoken, organs))} found in the scan.")
