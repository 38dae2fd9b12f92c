"""Keeps one image's organs apart.

As in the engine, the lower label keeps the voxels. But an organ that was edited by hand gives way to none, and an
earlier result for an organ that is no longer found gives way to all.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from deepaction.geometry.mesh import Mesh
from deepaction.geometry.volume import Volume
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib import alignment, labelmaps
from DeepActionSegLib.organ_segment import OrganSegment

if TYPE_CHECKING:
    from deepaction.segmentation.organ_result import OrganResult

_EDITED, _CURRENT, _EARLIER = range(3)


def share_out(
    node: Node, scan: Scan, results: Mapping[str, "OrganResult"], present: Mapping[str, OrganSegment]
) -> dict[str, tuple[Volume, Mesh]]:
    """The voxels and surface of each new result, and of each of the `present` organs that gains or loses voxels."""
    masks = {organ: segment.mask for organ, segment in present.items() if organ not in results}
    ranks = {organ: (_CURRENT, result.label) for organ, result in results.items()}
    for organ, mask in masks.items():
        if mask is not None:
            segment = present[organ]
            edited = segment.differs_from_written(mask)
            ranks[organ] = _EDITED if edited else _EARLIER if segment.is_earlier else _CURRENT, segment.label

    changes: dict[str, tuple[Volume, Mesh]] = {}
    taken: list[Volume] = []
    for organ in sorted(ranks, key=lambda organ: (ranks[organ], organ)):
        if organ in results:
            mask, surface = labelmaps.fit_to(node, scan, results[organ].mesh, results[organ].mask)
            labelmaps.give_way(mask, taken)
            changes[organ] = mask, surface
        elif changes and (stored := present[organ].surface):
            # From its mesh, so that it also takes back what it had to give up before.
            mask, surface = labelmaps.fit_to(node, scan, stored[0])
            labelmaps.give_way(mask, taken)
            same = labelmaps.checksum(labelmaps.cropped(mask)) == present[organ].notes["checksum"]
            if not same or alignment.has_parted(present[organ], scan):
                changes[organ] = mask, surface
        else:
            mask = masks[organ]
        assert mask is not None
        taken.append(mask)
    return changes
