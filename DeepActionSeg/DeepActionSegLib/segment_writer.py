"""Puts organs into a segmentation, changing no voxel that the user made."""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from enum import Enum
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import slicer
import vtk

from deepaction.errors import InputError
from deepaction.files.segments import segments_of, terminology
from deepaction.geometry.mask_surface import surface_of_mask
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.organ_masks import organ_masks
from deepaction.geometry.volume import Volume
from deepaction.organs import Organ
from deepaction.slicer_support.background import Cancelled, Progress, background
from deepaction.slicer_support.nodes import LABELMAP, SURFACE, Node, add_node, file_beside, share_transform
from deepaction.slicer_support.parameters import FORMAT_VERSIONS
from deepaction.slicer_support.scan import ScanNode
from deepaction.slicer_support.surfaces import surface_of
from DeepActionSegLib import alignment, labelmaps, records
from DeepActionSegLib.correction import journal
from DeepActionSegLib.organ_segment import EARLIER, OrganSegment, organ_segments

if TYPE_CHECKING:
    from deepaction.segmentation.organ_result import OrganResult
    from deepaction.segmentation.segment import Segmentation


class Edits(Enum):
    """What becomes of a segment that was edited by hand or is from elsewhere, when its organ has a new result."""

    KEEP = "keep"  # and the result goes into a new segment
    REPLACE = "replace"


AskAboutEdits = Callable[[OrganSegment], Edits]  # may raise Cancelled


def new_segmentation(scan: ScanNode) -> Node:
    node = add_node("vtkMRMLSegmentationNode", slicer.mrmlScene.GenerateUniqueName(f"{scan.node.GetName()} DeepAction"))
    file_beside(node, scan.node)
    alignment.link(node, scan.node)
    node.GetDisplayNode().SetOpacity2DFill(0.3)  # faint enough to judge the boundary through it
    node.GetDisplayNode().SetSliceIntersectionThickness(2)
    return node


def require_labelmap(node: Node | None) -> None:
    if node is not None and node.GetSegmentation().GetNumberOfSegments():
        source = node.GetSegmentation().GetSourceRepresentationName()
        if source != LABELMAP:
            raise InputError(
                f"{node.GetName()} is stored as a {source.lower()}, and converting it would change its segments. "
                "Use a new segmentation, or make a labelmap its source in the Segmentations module."
            )


def write_organs(
    node: Node,
    scan: ScanNode,
    found: "Segmentation",
    ask: AskAboutEdits,
    before_change: Callable[[], None] = lambda: None,
    spare_id: str | None = None,
    blank: bool = False,
) -> dict[str, OrganSegment]:
    """Replace the organs' segments in a segmentation, or add segments.

    The corrections of a segment that is replaced are left as `undone` in the new one, to be made again.

    Args:
        node: The segmentation node.
        scan: The image that `found` was made on.
        found: The engine's result.
        ask: Decides about each segment that was edited by hand or is from elsewhere.
        before_change: Called before the node is changed, to save a state for Undo.
        spare_id: A segment to fill instead of adding one, if it is still blank.
        blank: Leave the segments empty, for a correction to fill.

    Returns:
        The segment of each organ that was found.
    """
    require_labelmap(node)
    present = organ_segments(node, scan)
    replaced = [present[organ] for organ in found.organs if organ in present]
    edited = [each for each in replaced if (each.is_edited or not each.is_result) and each.mask]
    kept = [each for each in edited if ask(each) is Edits.KEEP]
    surfaces = _missing_surfaces(node, but=[each for each in replaced if each not in kept])
    if not (slicer.mrmlScene.IsNodePresent(node) and slicer.mrmlScene.IsNodePresent(scan.node)):
        raise Cancelled

    mark_as_earlier(node, scan, found.not_found, before_change)
    prepare(node, scan)
    changes = _nothing(node, found.organs) if blank else _changed_masks(node, scan, found.organs, present)
    ours = {organ: each for organ, each in present.items() if each.is_on(scan)}
    prompts = {organ: [one.prompt_only for one in each.corrections] for organ, each in ours.items()}
    targets = {organ: each for organ, each in present.items() if each not in kept}
    about, stamp = {"modality": found.modality, "notices": found.notices}, alignment.stamp(node, scan)
    before_change()
    with slicer.util.NodeModify(node):
        for each in kept:
            if each.is_result:
                records.detach(each.segment)
        values: dict[str, dict[str, Any]] = defaultdict(dict)
        for exported in segments_of(found):
            organ = exported.id
            targets[organ] = targets.get(organ) or _new_segment(node, scan, exported.organ, spare_id)
            values[organ] = {
                "organ": organ,
                **about,
                **_record_of(found.organs[organ]),
                **journal([], prompts.get(organ, [])),
            }
        for organ, (mask, surface) in changes.items():
            if surfaces is not None:
                surfaces[targets[organ].segment_id] = surface_of(surface)
            values[organ] |= {**stamp, "checksum": labelmaps.checksum(labelmaps.cropped(mask))}
        for organ, new in values.items():
            targets[organ].update_record(**new)
        images = {targets[organ]: labelmaps.image_of(mask, node) for organ, (mask, _) in changes.items()}
        _replace(node, images, surfaces or {})
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().VisibilityOn()
    for organ in found.organs:
        node.GetDisplayNode().SetSegmentVisibility(targets[organ].segment_id, True)
    return {organ: targets[organ] for organ in found.organs}


def write_voxels(node: Node, masks: Mapping[OrganSegment, Volume]) -> None:
    """Replace segments' voxels, and their surfaces if the segmentation is shown in 3D. It takes over the masks."""
    in_3d = node.GetSegmentation().ContainsRepresentation(SURFACE)
    surfaces = {each.segment_id: surface_of(surface_of_mask(mask)) for each, mask in masks.items() if in_3d}
    _replace(node, {each: labelmaps.image_of(mask, node) for each, mask in masks.items()}, surfaces)


def show_in_3d(node: Node, shown: bool) -> None:
    """Make or drop the segments' surfaces, as the Segment Editor's button of that name does."""
    if not shown:
        node.RemoveClosedSurfaceRepresentation()
    elif (surfaces := _missing_surfaces(node, but=[])) is not None:
        with slicer.util.NodeModify(node):
            _set_surfaces(node, surfaces)
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().Visibility3DOn()


def mark_as_earlier(
    node: Node | None, scan: ScanNode, organs: Container[str], before_change: Callable[[], None] = lambda: None
) -> None:
    """For organs that were not found. Their segments may hold the user's work, so they stay, but flagged."""
    for organ, segment in OrganSegment.of_scan(node, scan).items():
        if organ in organs and not segment.is_earlier:
            before_change()
            segment.update_record(flags=(*segment.flags, EARLIER))


def _changed_masks(
    node: Node, scan: ScanNode, results: Mapping[str, "OrganResult"], present: Mapping[str, OrganSegment]
) -> dict[str, tuple[Volume, Mesh]]:
    """The mask and surface of each new result, and of each `present` organ that gains or loses voxels.

    The engine's `organ_masks` decides between the organs. A segment that was corrected, was painted or is from
    elsewhere keeps all its voxels, and an earlier result for an organ that is no longer found gets those that are left.
    """
    current = {organ: (result.label, result.mesh) for organ, result in results.items()}
    earlier: dict[str, tuple[int, Mesh]] = {}
    fixed = []
    for organ, segment in present.items():
        if organ in results or (mask := segment.mask) is None:
            continue
        stored = segment.surface
        if segment.corrections or segment.is_edited or (stored is None and not segment.is_earlier):
            fixed.append(mask)
        elif stored is not None:
            (earlier if segment.is_earlier else current)[organ] = segment.label, stored[0]

    surfaces = {organ: labelmaps.surface_in(node, scan, mesh) for organ, (_, mesh) in (current | earlier).items()}
    on_scan = labelmaps.has_grid_of(node, scan)
    if on_scan and not fixed and len(surfaces) == len(results):  # the engine has drawn them all
        return {organ: (result.mask, surfaces[organ]) for organ, result in results.items()}

    grid = scan.volume if on_scan else labelmaps.grid_around(node, surfaces.values())
    taken = [*filter(None, (labelmaps.resampled(mask, grid.ijk_to_ras, size=grid.size) for mask in fixed))]
    masks: dict[str, Volume] = {}
    for group in current, earlier:
        organs = [organ for _, organ in sorted((label, organ) for organ, (label, _) in group.items())]
        meshes = [group[organ][1] if on_scan else surfaces[organ] for organ in organs]
        masks |= zip(organs, organ_masks(meshes, grid, [*taken, *masks.values()]), strict=True)
    return {
        organ: (mask, surfaces[organ])
        for organ, mask in masks.items()
        if organ in results
        or labelmaps.checksum(labelmaps.cropped(mask)) != present[organ].record["checksum"]
        or alignment.is_misaligned(present[organ], scan)
    }


def _nothing(node: Node, organs: Iterable[str]) -> dict[str, tuple[Volume, Mesh]]:
    """In the form of `_changed_masks`."""
    grid = labelmaps.grid_of(node)
    assert grid is not None
    return {organ: (mask := Volume(np.zeros((2, 2, 2), np.uint8), grid), surface_of_mask(mask)) for organ in organs}


def _record_of(result: "OrganResult") -> dict[str, Any]:
    return {
        "format": FORMAT_VERSIONS["DeepActionSeg"],
        "label": result.label,
        "model": result.model_name,
        "dice": result.expected_dice,
        "error": result.expected_surface_error_mm,
        "flags": result.flags,
        "surface": records.pack(np.column_stack([result.mesh.vertices, result.expected_error_mm])),
        "mesh": records.pack(result.steps[-1].state.points),
        "level": result.steps[-1].state.level,
        "moves": [],
    }


def prepare(node: Node, scan: ScanNode) -> None:
    """An empty segmentation takes on the scan's grid and transform; one with content keeps its own."""
    segmentation = node.GetSegmentation()
    if not segmentation.GetNumberOfSegments():
        node.SetSourceRepresentationToBinaryLabelmap()
    if labelmaps.grid_of(node) is None:
        if not segmentation.GetNumberOfSegments():
            share_transform(node, scan.node)
        node.SetReferenceImageGeometryParameterFromVolumeNode(scan.node)


def _new_segment(node: Node, scan: ScanNode, organ: Organ, spare_id: str | None) -> OrganSegment:
    segmentation = node.GetSegmentation()
    title = ", ".join(filter(None, (organ.title, scan.frame_title)))
    taken = {segmentation.GetSegment(other).GetName().partition(" (")[0] for other in segmentation.GetSegmentIDs()}
    name = next(name for n in count(1) if (name := title if n == 1 else f"{title} {n}") not in taken)
    target = OrganSegment(node, spare_id or "")
    if not (target.segment and re.fullmatch(r"Segment_\d+", target.segment.GetName()) and target.mask is None):
        # Not AddEmptySegment, which joins another segment's layer: separating them again copies every voxel.
        segment = slicer.vtkSegment()
        segment.AddRepresentation(LABELMAP, slicer.vtkOrientedImageData())
        if segmentation.ContainsRepresentation(SURFACE):
            segment.AddRepresentation(SURFACE, vtk.vtkPolyData())
        target = OrganSegment(node, f"2.25.{uuid.uuid4().int}")  # the form of Slicer's own IDs
        segmentation.AddSegment(segment, target.segment_id)
    target.segment.SetName(name)
    target.segment.SetColor(*np.divide(organ.colour, 255))
    target.segment.SetTerminology(terminology(organ))
    return target


def _missing_surfaces(node: Node, but: list[OrganSegment]) -> dict[str, vtk.vtkPolyData] | None:
    """Slicer shows all segments in 3D or none, so the others need surfaces too. None if the user cancels."""
    segmentation, surfaces = node.GetSegmentation(), {}
    progress = Progress("Making the segments' surfaces for the 3D view…")
    for segment_id in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(segment_id)
        if segment and not segment.GetRepresentation(SURFACE) and OrganSegment(node, segment_id) not in but:
            surfaces[segment_id] = vtk.vtkPolyData()
            if (mask := OrganSegment(node, segment_id).mask) is not None:
                if OrganSegment(node, segment_id).organ:  # Slicer's own conversion takes seconds for a liver
                    surfaces[segment_id] = surface_of(surface_of_mask(mask))
                else:
                    logic = slicer.modules.segmentations.logic()
                    logic.GetSegmentClosedSurfaceRepresentation(node, segment_id, surfaces[segment_id], False)
                try:
                    background.process_events(progress)
                except Cancelled:
                    return None
    return surfaces


def _replace(node: Node, images: Mapping[OrganSegment, vtk.vtkImageData], surfaces: dict[str, vtk.vtkPolyData]) -> None:
    """Give each segment a layer of its own, and these surfaces: Slicer takes seconds to make one from the voxels."""
    segmentation = node.GetSegmentation()
    # Slicer drops all surfaces when a segment leaves a shared layer, though none has changed.
    kept = {each: segmentation.GetSegment(each).GetRepresentation(SURFACE) for each in segmentation.GetSegmentIDs()}
    for target, image in images.items():
        if segmentation.IsSharedBinaryLabelmap(target.segment_id):
            segmentation.SeparateSegmentLabelmap(target.segment_id)
        target.segment.SetLabelValue(1)
        target.segment.AddRepresentation(LABELMAP, image)
    node.StorableModified()
    segmentation.InvokeEvent(segmentation.SourceRepresentationModified)
    _set_surfaces(node, kept | surfaces)


def _set_surfaces(node: Node, surfaces: Mapping[str, vtk.vtkPolyData]) -> None:
    segmentation = node.GetSegmentation()
    for segment_id, surface in surfaces.items():
        if surface and (segment := segmentation.GetSegment(segment_id)):
            segment.AddRepresentation(SURFACE, surface)
    segmentation.InvokeEvent(segmentation.ContainedRepresentationNamesModified)
