"""What the module and the Segment Editor effect say about a result, and ask before replacing one."""

import math

from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib.organ_segment import OrganSegment
from DeepActionSegLib.segment_writer import Edits

_FLAG_MEANINGS = {
    "partial": "Partial: the organ goes on beyond the scan, and the volume is of the part inside.",
    "check this": "Check this: the agent is unsure of the result. Go through the slices before you use it.",
}


def describe(result: OrganSegment, scan: Scan) -> tuple[str, str]:
    """A headline with the volume, and the details."""
    measured, units = result.measure(scan), scan.node.GetVoxelValueUnits()
    remarks = ", ".join(measured.flags + ("edited by hand",) * measured.edited)
    name = measured.name.removesuffix(result.notes.get("suffix", ""))
    headline = f"{name}: {measured.volume_ml:.0f} ml" + (f" ({remarks})" if remarks else "")
    unit = " HU" if units is not None and units.GetCodeValue() == "[hnsf'U]" else ""
    mean = [] if math.isnan(measured.mean_intensity) else [f"Mean intensity: {measured.mean_intensity:.0f}{unit}"]
    return headline, "\n".join(mean + [_FLAG_MEANINGS[flag] for flag in measured.flags if flag in _FLAG_MEANINGS])


def ask_about_edits(name: str) -> Edits:
    question = f"You have edited “{name}” since DeepAction made it."
    explanation = "Keep both puts the new result in a new segment. Replace discards your edits."
    answer = controls.ask(question, explanation, "Keep both", "Replace", second_discards=True)
    return Edits.KEEP if answer == "Keep both" else Edits.REPLACE
