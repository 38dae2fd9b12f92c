"""Makes a correction's edit in a segmentation, and takes it back. No other voxel changes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import slicer
from scipy import ndimage

from deepaction.episode import CORRECTION, INCLUDE, Edit, Prompt
from deepaction.errors import InputError
from deepaction.geometry.crops import covering, voxels_at
from deepaction.geometry.masks import uncropped
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.segmentation.corrections.layer import edited, separate
from deepaction.slicer_support.nodes import Node, points_between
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
    segment: OrganSegment, scan: ScanNode, correction: Correction, edits: Sequence[Edit], undone: Sequence[Correction]
) -> Volume:
    """Make edits that are in the segmentation's coordinates, record the correction, and return the changed voxels.

    An organ takes the voxels that it gains from the other organs, apart from those that the user included there.
    """
    edits = [Edit(_differing(segment, edit), edit.inside) for edit in edits]
    taken: dict[OrganSegment, Volume] = {}
    shared: list[Volume] = []
    for edit in edits:
        neighbours = _held_by_neighbours(segment, scan, edit.voxels)
        if not edit.inside:
            shared += neighbours.values()
            continue
        for other, held in neighbours.items():
            included = [each for each in other.corrections if each.kind == INCLUDE]
            claims = [
                [Prompt.of(points_between(each.points, scan.node, segment.node), True) for each in corrections]
                for corrections in (included, [correction])
            ]
            separate([held, edit.voxels], [held, covering([held])], claims)
        taken = {other: _differing(other, Edit(edit.voxels, False)) for other in neighbours}

    made = correction.changing(edits, _places(segment, scan), _union(shared) if shared else None)
    made = made.taking({other.segment_id: voxels for other, voxels in taken.items() if voxels.array.any()})
    losses = {other: [Edit(voxels, False)] for other, voxels in taken.items()}
    _write(segment.node, {segment: edits} | losses, {segment: journal([*segment.corrections, made], undone)})
    return _union([edit.voxels for edit in edits])


def take_back(segment: OrganSegment, scan: ScanNode) -> Volume:
    """Undo the last correction, and return the changed voxels.

    An organ does not get back the voxels that another has gained since, until that gain is undone too.
    """
    *earlier, last = segment.corrections
    require_in_place(segment, scan, last)
    own = [Edit(_differing(segment, Edit(edit.voxels, not edit.inside)), not edit.inside) for edit in last.edits]
    edits, journals = {segment: own}, {segment: journal(earlier, [last, *segment.undone])}
    for regained in (edit.voxels for edit in own if edit.inside):
        for other, held in _held_by_neighbours(segment, scan, regained).items():
            held.array[...] &= ~_on_crop(last.shared, held)
            regained.array[...] &= ~held.array
            if held.array.any() and other.corrections:
                corrections = [_owing(each, segment, held) for each in other.corrections]
                journals[other] = journal(corrections, other.undone)
    for freed in (edit.voxels for edit in own if not edit.inside):
        for segment_id, voxels in last.taken.items():
            if (other := OrganSegment(segment.node, segment_id)).segment:
                # Only what this segment gives up now: a third one may have taken some of it since.
                voxels.array[...] &= _on_crop(freed, voxels)
                edits[other] = [Edit(_differing(other, Edit(voxels, True)), True)]
    _write(segment.node, edits, journals)
    return _union([edit.voxels for edit in own])


def make_redo_restore(
    segment: OrganSegment, scan: ScanNode, saved: Mapping[OrganSegment, Volume], later: Sequence[Correction]
) -> None:
    """For a segment that was drawn again without its last correction: Redo leads back to the `saved` voxels.

    The other organs get back what they lost to the new drawing. `later` can be redone after that correction.
    """
    lost = {other: _differing(other, Edit(mask, True)) for other, mask in saved.items() if other != segment}
    lost = {other: voxels for other, voxels in lost.items() if voxels.array.any()}
    yielded = [Edit(_differing(segment, Edit(voxels, False)), False) for voxels in lost.values()]
    _write(segment.node, {segment: yielded} | {other: [Edit(voxels, True)] for other, voxels in lost.items()}, {})
    surplus = covering([now := segment.mask or saved[segment]])
    surplus.array[...] = now.array & ~_on_crop(saved[segment], now)
    edits = [
        Edit(_differing(segment, edit), edit.inside) for edit in (Edit(saved[segment], True), Edit(surplus, False))
    ]
    restoring = segment.undone[0].changing(edits, _places(segment, scan))
    segment.update_record(**journal(segment.corrections, [restoring, *later]))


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


def _held_by_neighbours(segment: OrganSegment, scan: ScanNode, voxels: Volume) -> dict[OrganSegment, Volume]:
    """For each other organ that holds some of the voxels, a new mask of those. Empty if `segment` is no organ."""
    organs = organ_segments(segment.node, scan) if segment.organ else {}
    others = (other for organ, other in organs.items() if organ != segment.organ)
    held = {other: voxels.array & _on_crop(other.mask, voxels) for other in others}
    return {other: Volume(array, voxels.ijk_to_ras) for other, array in held.items() if array.any()}


def _owing(correction: Correction, segment: OrganSegment, voxels: Volume) -> Correction:
    """As if it had taken from `segment` those of the voxels that it added."""
    for edit in correction.edits if correction.is_made else ():
        if edit.inside and (added := voxels.array & _on_crop(edit.voxels, voxels)).any():
            return correction.taking({segment.segment_id: Volume(added, voxels.ijk_to_ras)})
    return correction


def _on_crop(mask: Volume | None, crop: Volume) -> np.ndarray:
    """The mask's values at the voxels of a crop, which may be of another grid."""
    mask = mask and labelmaps.resampled(mask, crop.ijk_to_ras)
    return uncropped(mask, crop).array if mask else np.zeros_like(crop.array)


def _union(masks: Sequence[Volume]) -> Volume:
    return edited(masks[0], [Edit(mask, True) for mask in masks[1:]])


def _write(
    node: Node, edits: Mapping[OrganSegment, Sequence[Edit]], journals: Mapping[OrganSegment, Mapping[str, Any]]
) -> None:
    masks = {
        target: edited(target.mask or covering([changes[0].voxels]), changes)
        for target, own in edits.items()
        if (changes := [edit for edit in own if edit.voxels.array.any()])
    }
    # A segment that was painted keeps the checksum that tells so.
    unedited = [target for target in masks if "checksum" in target.record and not target.is_edited]
    with slicer.util.NodeModify(node):
        segment_writer.write_voxels(node, masks)
        for target in {*journals, *unedited}:
            checksum = {"checksum": target.checksum} if target in unedited else {}
            target.update_record(**checksum, **journals.get(target, {}))


def _crop_holding(points: np.ndarray, grid: np.ndarray) -> Volume:
    """Zeros on the part of an endless grid that holds the points."""
    indices = transform_points(np.linalg.inv(grid), points)
    start, stop = np.floor(indices.min(axis=0)).astype(int), np.floor(indices.max(axis=0)).astype(int) + 2
    return Volume(np.zeros((stop - start)[::-1], np.uint8), grid @ affine(offset=start))
