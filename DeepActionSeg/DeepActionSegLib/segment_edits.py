"""Makes a correction's edit in a segmentation, and takes it back. No other voxel changes."""

from collections.abc import Mapping, Sequence

import numpy as np
import slicer
from scipy import ndimage

from deepaction.episode import CORRECTION, INCLUDE, Edit
from deepaction.errors import InputError
from deepaction.geometry.crops import covering, holds, voxels_at
from deepaction.geometry.masks import uncropped
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.segmentation.corrections.layer import edited
from deepaction.slicer_support.nodes import points_between
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib import alignment, labelmaps, segment_writer
from DeepActionSegLib.correction import Correction, journal
from DeepActionSegLib.organ_segment import OrganSegment, organ_segments


def on_segment(edit: Edit, mask: Volume, correction: Correction, segment: OrganSegment, scan: ScanNode) -> Edit:
    """The engine's edit of `mask`, which is on the scan's grid, as an edit on the segment's own grid."""
    segment_writer.prepare(segment.node, scan)
    grid = segment.grid
    if labelmaps.same_grid(segment.node, grid, scan):
        return edit
    # Smaller voxels along the old boundary were rounded to the other side, and would stay behind as specks.
    wider = uncropped(edit.voxels, covering([edit.voxels], margin=1))
    settled = uncropped(mask, wider).array == edit.inside
    wider.array[...] |= ndimage.maximum_filter(wider.array, 3) & settled
    parents = scan.node.GetParentTransformNode(), segment.node.GetParentTransformNode()
    points = points_between(correction.points, scan.node, segment.node)
    voxels = _crop_holding(points, grid)
    if (resampled := labelmaps.resampled(wider, grid, *parents)) is not None:
        voxels = uncropped(resampled, covering([resampled, voxels]))
    # A larger voxel may hold a prompt's point although its centre goes the other way.
    for each in (*segment.corrections, correction):
        if each.kind != CORRECTION and (each is correction or (each.kind == INCLUDE) != edit.inside):
            points = points_between(each.points, scan.node, segment.node)
            voxels.array[voxels_at(points, voxels)[1]] = each is correction
    return Edit(voxels, edit.inside)


def make(
    segment: OrganSegment, scan: ScanNode, correction: Correction, edit: Edit, undone: Sequence[Correction]
) -> Volume:
    """Make an edit that is in the segmentation's coordinates, record the correction, and return the changed voxels.

    An organ takes the voxels that it gains from the other organs, apart from those that the user included there.
    """
    change = _differing(segment, edit)
    organs = organ_segments(segment.node, scan).values() if edit.inside and segment.organ else ()
    others = {other: mask for other in organs if other != segment and (mask := other.mask)}
    asked = voxels_at(points_between(correction.points, scan.node, segment.node), change)[1]
    at_asked = change.array[asked]
    for other, mask in others.items():
        for each in (each for each in other.corrections if each.kind == INCLUDE):
            points = points_between(each.points, scan.node, segment.node)
            change.array[voxels_at(points[holds(mask, points)], change)[1]] = 0
    change.array[asked] = at_asked
    losses = {other: _differing(other, Edit(change, False)) for other in others}
    taken = {other: voxels for other, voxels in losses.items() if voxels.array.any()}

    by_id = {other.segment_id: voxels for other, voxels in taken.items()}
    made = correction.changing(Edit(change, edit.inside), by_id, _places(segment, scan))
    edits = {segment: Edit(change, edit.inside)} | {other: Edit(voxels, False) for other, voxels in taken.items()}
    _write(segment, edits, [*segment.corrections, made], undone)
    return change


def take_back(segment: OrganSegment, scan: ScanNode) -> Volume:
    """Undo the last correction, and return the changed voxels."""
    *earlier, last = segment.corrections
    require_in_place(segment, scan, last)
    change = _differing(segment, Edit(last.edit.voxels, not last.edit.inside))
    edits = {segment: Edit(change, not last.edit.inside)}
    for segment_id, voxels in last.taken.items():
        if (other := OrganSegment(segment.node, segment_id)).segment:
            # Only what this segment gives up now: a third one may have taken some of it since.
            freed = labelmaps.resampled(change, voxels.ijk_to_ras)
            voxels.array[...] &= uncropped(freed, voxels).array if freed else 0
            edits[other] = Edit(_differing(other, Edit(voxels, True)), True)
    _write(segment, edits, earlier, [last, *segment.undone])
    return change


def require_in_place(segment: OrganSegment, scan: ScanNode, correction: Correction) -> None:
    if not alignment.are_same(correction.saved["places"], _places(segment, scan)):
        raise InputError(
            "The volume or the segmentation has been moved or resampled since this correction, so its voxels cannot "
            "be found. Correct the segment anew."
        )


def _places(segment: OrganSegment, scan: ScanNode) -> list[list[float]]:
    """Points of the scan and of the segmentation's grid, which hardening a transform moves."""
    grid = labelmaps.grid_of(segment.node)
    assert grid is not None
    return alignment.places(segment.node, scan) + transform_points(grid, 100 * np.eye(4, 3)).round(3).tolist()


def _differing(segment: OrganSegment, edit: Edit) -> Volume:
    """Those of an edit's voxels that it would change, as a new mask on a crop of the segment's grid."""
    grid, mask = segment.grid, segment.mask
    voxels = labelmaps.cropped(edit.voxels)
    voxels = (voxels and labelmaps.resampled(voxels, grid)) or _crop_holding(edit.voxels.corners[:1], grid)
    inside = uncropped(mask, voxels).array if mask else 0
    return Volume(voxels.array & (inside != edit.inside), voxels.ijk_to_ras)


def _write(
    segment: OrganSegment,
    edits: Mapping[OrganSegment, Edit],
    corrections: Sequence[Correction],
    undone: Sequence[Correction],
) -> None:
    masks = {
        target: edited(target.mask or covering([edit.voxels]), [edit])
        for target, edit in edits.items()
        if edit.voxels.array.any()
    }
    # A segment that was painted keeps the checksum that tells so.
    unedited = [target for target in masks if "checksum" in target.record and not target.is_edited]
    with slicer.util.NodeModify(segment.node):
        segment_writer.write_voxels(segment.node, masks)
        for target in {segment, *unedited}:
            checksum = {"checksum": target.checksum} if target in unedited else {}
            target.update_record(**checksum, **journal(corrections, undone) if target == segment else {})


def _crop_holding(points: np.ndarray, grid: np.ndarray) -> Volume:
    """Zeros on the part of an endless grid that holds the points."""
    indices = transform_points(np.linalg.inv(grid), points)
    start, stop = np.floor(indices.min(axis=0)).astype(int), np.floor(indices.max(axis=0)).astype(int) + 2
    return Volume(np.zeros((stop - start)[::-1], np.uint8), grid @ affine(offset=start))
