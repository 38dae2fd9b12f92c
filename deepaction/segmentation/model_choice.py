"""Which model segments which organ of a scan."""

from collections.abc import Sequence

from deepaction.backend import choose_backend
from deepaction.errors import InputError
from deepaction.files.model_file import CT_MODELS, MULTI_MODAL_MODEL
from deepaction.files.output import PathLike
from deepaction.geometry.volume import Volume
from deepaction.organs import ORGANS, require_known
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.input_checks import stated_modality
from deepaction.segmentation.model import load_model
from deepaction.segmentation.scan_agent import ScanAgent


def agents_for(
    scan: Volume, organs: Sequence[str] | None, model: PathLike | None, device: str | None, modality: str | None
) -> list[ScanAgent]:
    """An agent for each organ. They share one run of the detector. The arguments are those of `segment`.

    Without a `model`, a CT gets the CT models and any other scan the multi-modal one.

    Raises:
        InputError: The model cannot be read, or does not know an organ or the scan's modality.
    """
    on = choose_backend(device)
    own = None if model is None else load_model(model, on)
    if organs is None:
        organs = own.spec.organs if own else ["liver"]
    names = [organs] if isinstance(organs, str) else [*dict.fromkeys(organs)]
    if not names:
        raise InputError("No organ was asked for.")
    for name in names:
        require_known(name, own.spec.organs if own else [*ORGANS])

    if own is None:
        stated = stated_modality(scan, modality)
        if stated != "MR":
            detected = DetectedScan(load_model(CT_MODELS["liver"], on), scan, modality)
            if stated == "CT" or detected.is_ct_in_hounsfield_units:
                return [ScanAgent(load_model(CT_MODELS[name], on), name, detected) for name in names]
        own = load_model(MULTI_MODAL_MODEL, on)
    detected = DetectedScan(own, scan, modality)
    # An organ that only the CT models know gets an agent too, which then says why it is not found.
    return [ScanAgent(own if x in own.spec.organs else load_model(CT_MODELS[x], on), x, detected) for x in names]
