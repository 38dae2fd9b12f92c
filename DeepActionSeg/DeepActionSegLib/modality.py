"""The modality that the user has chosen for a volume. It is kept in the volume node, so no other volume gets it."""

from deepaction.errors import InputError
from deepaction.modality import modality_code
from deepaction.slicer_support.nodes import Node

MODALITIES = {None: "Detect", "CT": "CT", "MR": "MRI"}
_ATTRIBUTE = "DeepAction.Modality"


def chosen_modality(volume: Node | None) -> str | None:
    return volume and volume.GetAttribute(_ATTRIBUTE)


def choose_modality(volume: Node, modality: str | None) -> None:
    code = modality_code(modality) if modality else None
    if code not in MODALITIES:
        raise InputError(f"Unknown modality {modality!r}: choose CT or MR.")
    volume.SetAttribute(_ATTRIBUTE, code)
