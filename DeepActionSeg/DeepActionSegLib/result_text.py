"""What the module and the Segment Editor effect say about results, and ask before replacing one."""

import math
from collections.abc import Mapping, Sequence

from deepaction.organs import CHECK_THIS, PARTIAL, title_of
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib.organ_segment import EARLIER, Measurements, OrganSegment
from DeepActionSegLib.segment_writer import Edits

_FLAG_MEANINGS = {
    PARTIAL: "Partial: the organ goes on beyond the scan, and the volume is of the part inside.",
    CHECK_THIS: "Check this: the agent is unsure of the result. Go through the slices before you use it.",
    EARLIER: "Earlier result: the last run did not find this organ. Delete the segment if the organ is not there.",
}


def describe(results: Mapping[OrganSegment, Measurements], not_found: Sequence[str], scan: Scan) -> tuple[str, str]:
    """A headline for each organ, and the details."""
    headlines = [*map(_headline, results.values()), *(f"{title_of(organ)}: not found" for organ in not_found)]
    flags = dict.fromkeys(flag for measured in results.values() for flag in measured.flags)
    notes = [result.notes for result in results]
    models = dict.fromkeys(note["model"] for note in notes if "model" in note)
    modalities = dict.fromkeys(note["modality"].replace("MR", "MRI") for note in notes if "modality" in note)
    details = (
        _intensities(list(results.values()), scan),
        f"Scan: {' or '.join(modalities)}. Model: {' + '.join(models)}" if models else "",
        *(_FLAG_MEANINGS.get(flag, "") for flag in flags),
        *dict.fromkeys(notice for note in notes for notice in note.get("notices", ())),
    )
    return "\n".join(headlines), "\n".join(filter(None, details))


def ask_about_edits(name: str) -> Edits:
    question = f"You have edited “{name}” since DeepAction made it."
    explanation = "Keep both puts the new result in a new segment. Replace discards your edits."
    answer = controls.ask(question, explanation, "Keep both", "Replace", second_discards=True)
    return Edits.KEEP if answer == "Keep both" else Edits.REPLACE


def _headline(measured: Measurements) -> str:
    error = measured.expected_surface_error_mm
    remarks = ", ".join(measured.flags + ("edited by hand",) * measured.edited)
    surface = "" if error is None else f", surface ±{error:.1f} mm"
    return f"{measured.name}: {measured.volume_ml:.0f} ml{surface}" + (f" ({remarks})" if remarks else "")


def _intensities(measured: Sequence[Measurements], scan: Scan) -> str:
    """In the order of the headlines."""
    if all(math.isnan(each.mean_intensity) for each in measured):
        return ""
    units = scan.node.GetVoxelValueUnits()
    unit = " HU" if units is not None and units.GetCodeValue() == "[hnsf'U]" else ""
    means = ("none" if math.isnan(each.mean_intensity) else f"{each.mean_intensity:.0f}{unit}" for each in measured)
    return f"Mean intensity: {', '.join(means)}"
