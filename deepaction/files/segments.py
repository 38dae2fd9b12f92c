"""What an exported segment is called, and how it is coloured and coded."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import SimpleITK as sitk

from deepaction.errors import InputError
from deepaction.geometry.volume import Volume
from deepaction.organs import ORGANS, Organ, flag_suffix, title_of

CATEGORY = ("123037004", "Anatomical Structure")
_SOME_TISSUE, _SOME_COLOUR = ("85756007", "Tissue"), (90, 200, 120)  # for the organs of a user's own model


class NoDicomSeg(InputError):
    """The scan is not DICOM, or its headers allow no SEG. Trying again will not help."""


class ExportedOrgan(Protocol):
    @property
    def label(self) -> int: ...
    @property
    def flags(self) -> tuple[str, ...]: ...
    @property
    def model_name(self) -> str: ...
    @property
    def corrected(self) -> bool: ...


class ExportedResult(Protocol):
    """The part of a `deepaction.Segmentation` that is exported."""

    @property
    def scan(self) -> Volume: ...
    @property
    def labelmap(self) -> sitk.Image: ...
    @property
    def organs(self) -> Mapping[str, ExportedOrgan]: ...


class Segment(NamedTuple):
    id: str
    name: str  # with the flags, as in "Liver (partial)"
    organ: Organ
    model_name: str
    corrected: bool  # by the user


def segments_of(result: ExportedResult) -> list[Segment]:
    """The name, colour and codes of each organ that was found."""
    return [
        segment_of(name, one.label, one.flags, one.model_name, one.corrected) for name, one in result.organs.items()
    ]


def segment_of(name: str, label: int, flags: Sequence[str], model_name: str = "", corrected: bool = False) -> Segment:
    """An organ of the user's own model gets a general code and colour."""
    organ = ORGANS.get(name, Organ(label, title_of(name), _SOME_COLOUR, _SOME_TISSUE))._replace(label=label)
    return Segment(name, organ.title + flag_suffix(flags), organ, model_name, corrected)


def terminology(organ: Organ) -> str:
    """The organ's codes as Slicer keeps them in a segment's tag."""

    def code(entry: tuple[str, str] | None) -> str:
        return "^".join(("SCT", *entry)) if entry else "^^"

    context = "Segmentation category and type - 3D Slicer General Anatomy list"
    regions = "Anatomic codes - DICOM master list"
    return "~".join((context, code(CATEGORY), code(organ.snomed), code(organ.side), regions, code(None), code(None)))
