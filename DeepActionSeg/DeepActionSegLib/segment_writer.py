"""Puts an organ into a segmentation, changing no voxel that the user made."""

import re
from collections.abc import Callable
from enum import Enum
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
import slicer
import vtk

from deepaction.errors import InputError
from deepaction.organs import ORGANS
from deepaction.slicer_support.background import Cancelled, Progress, background
from deepaction.slicer_support.history import surface_of
from deepaction.slicer_support.nodes import Node, add_node, file_beside, share_transform
from deepaction.slicer_support.parameters import FORMAT_VERSION
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib import alignment, labelmaps
from DeepActionSegLib.labelmaps import LABELMAP, SURFACE
from DeepActionSegLib.organ_segment import OrganSegment
from DeepActionSegLib.origin import Origin

if TYPE_CHECKING:
    from deepaction.tasks.organ_result import OrganResult


class Edits(Enum):
    """What becomes of a segment that was edited by hand, when there is a new result for it."""

    KEEP = "keep"  # and the result goes into a new segment
    REPLACE = "replace"


AskAboutEdits = Callable[[str], Edits]  # given the segment's name; may raise Cancelled


def new_segmentation(scan: Scan) -> Node:
    node = add_node("vtkMRMLSegmentationNode", slicer.mrmlScene.GenerateUniqueName(f"{scan.node.GetName()} DeepAction"))
    file_beside(node, scan.node)
    alignment.tie(node, scan.node)
    node.GetDisplayNode().SetOpacity2DFill(0.3)  # faint enough to judge the boundary through it
    return node


def require_labelmap(node: Node | None) -> None:
    if node is not None and node.GetSegmentation().GetNumberOfSegments():
        source = node.GetSegmentation().GetSourceRepresentationName()
        if source != LABELMAP:
            raise InputError(
                f"{node.GetName()} is stored as a {source.lower()}, and converting it would change its segments. "
                "Put the result in a new segmentation."
            )


def write_organ(
    node: Node,
    scan: Scan,
    organ: str,
    result: "OrganResult",
    ask: AskAboutEdits,
    before_change: Callable[[], None] = lambda: None,
    spare_id: str | None = None,
) -> OrganSegment:
    """Replace this image's earlier result in `node`, or add a segment. `spare_id` is used if it is still blank."""
    require_labelmap(node)
    target = OrganSegment.find(node, scan, organ)
    keep = target and target.differs_from_written(target.mask) and ask(target.segment.GetName()) is Edits.KEEP
    surfaces = _missing_surfaces(node, but=None if keep else target)
    if not (slicer.mrmlScene.IsNodePresent(node) and slicer.mrmlScene.IsNodePresent(scan.node)):
        raise Cancelled

    _prepare(node, scan)
    image, surface = labelmaps.fit_to(node, scan, result.mesh, result.mask)
    before_change()
    with slicer.util.NodeModify(node):
        if target and keep:
            target.hand_over()
        if keep or not target:
            target = _new_segment(node, scan, organ, spare_id)
        if surfaces is not None:
            surfaces[target.segment_id] = surface_of(surface)
        _replace(target, image, surfaces or {})
        suffix = f" ({', '.join(result.flags)})" if result.flags else ""
        target.segment.SetName(target.segment.GetName().removesuffix(target.notes.get("suffix", "")) + suffix)
        target.note(format=FORMAT_VERSION, segment=target.segment_id, organ=organ)
        target.note(scan=scan.fingerprint, frame=scan.frame, places=alignment.places(node, scan))
        target.note_origin(Origin.of(result.steps))
        target.note(flags=result.flags, suffix=suffix, checksum=labelmaps.checksum(target.mask))
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().VisibilityOn()
    node.GetDisplayNode().SetSegmentVisibility(target.segment_id, True)
    return target


def terminology(organ: str) -> str:
    def code(entry: tuple[str, str] | None) -> str:
        return "^".join(("SCT", *entry)) if entry else "^^"

    context, regions = (
        "Segmentation category and type - 3D Slicer General Anatomy list",
        "Anatomic codes - DICOM master list",
    )
    category, known = code(("123037004", "Anatomical Structure")), ORGANS[organ]
    return "~".join((context, category, code(known.snomed), code(known.side), regions, code(None), code(None)))


def _prepare(node: Node, scan: Scan) -> None:
    """An empty segmentation takes on the scan's grid and transform; one with content keeps its own."""
    segmentation = node.GetSegmentation()
    if not segmentation.GetNumberOfSegments():
        node.SetSourceRepresentationToBinaryLabelmap()
    if labelmaps.grid_of(node) is None:
        if not segmentation.GetNumberOfSegments():
            share_transform(node, scan.node)
        node.SetReferenceImageGeometryParameterFromVolumeNode(scan.node)


def _new_segment(node: Node, scan: Scan, organ: str, spare_id: str | None) -> OrganSegment:
    segmentation, known = node.GetSegmentation(), ORGANS[organ]
    title = ", ".join(filter(None, (known.title, scan.frame_title)))
    taken = {segmentation.GetSegment(other).GetName().partition(" (")[0] for other in segmentation.GetSegmentIDs()}
    name = next(name for n in count(1) if (name := title if n == 1 else f"{title} {n}") not in taken)
    target = OrganSegment(node, spare_id or "")
    if not (target.segment and re.fullmatch(r"Segment_\d+", target.segment.GetName()) and target.mask is None):
        target = OrganSegment(node, segmentation.AddEmptySegment())
    target.segment.SetName(name)
    target.segment.SetColor(*np.divide(known.colour, 255))
    target.segment.SetTerminology(terminology(organ))
    return target


def _missing_surfaces(node: Node, but: OrganSegment | None) -> dict[str, vtk.vtkPolyData] | None:
    """Slicer shows all segments in 3D or none, so the others need surfaces too. None if the user will not wait."""
    segmentation, surfaces = node.GetSegmentation(), {}
    progress = Progress("Making the other segments' surfaces for the 3D view…")
    for segment_id in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(segment_id)
        if segment and not segment.GetRepresentation(SURFACE) and OrganSegment(node, segment_id) != but:
            surfaces[segment_id] = vtk.vtkPolyData()
            if OrganSegment(node, segment_id).mask is not None:
                logic = slicer.modules.segmentations.logic()
                logic.GetSegmentClosedSurfaceRepresentation(node, segment_id, surfaces[segment_id], False)
                try:
                    background.breathe(progress)
                except Cancelled:
                    return None
    return surfaces


def _replace(target: OrganSegment, image: vtk.vtkImageData, surfaces: dict[str, vtk.vtkPolyData]) -> None:
    """Give the segment a layer of its own, and its mesh as surface: making one from the voxels takes seconds."""
    segmentation = target.node.GetSegmentation()
    if segmentation.IsSharedBinaryLabelmap(target.segment_id):
        # Takes its voxels out of the shared layer. Slicer then drops the surfaces, though none has changed.
        kept = {
            other: segmentation.GetSegment(other).GetRepresentation(SURFACE) for other in segmentation.GetSegmentIDs()
        }
        surfaces = {other: surface for other, surface in kept.items() if surface} | surfaces
        segmentation.SeparateSegmentLabelmap(target.segment_id)
    target.segment.SetLabelValue(1)
    target.segment.AddRepresentation(LABELMAP, image)
    for segment_id, surface in surfaces.items():
        if segment := segmentation.GetSegment(segment_id):
            segment.AddRepresentation(SURFACE, surface)
    target.node.StorableModified()
    segmentation.InvokeEvent(segmentation.SourceRepresentationModified)
    segmentation.InvokeEvent(segmentation.ContainedRepresentationNamesModified)
