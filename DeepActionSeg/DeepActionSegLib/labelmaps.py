"""Converts between the engine's masks and a segmentation's labelmaps, which may be on another grid."""

import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from deepaction.errors import InputError
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume, content_box
from deepaction.segmentation import measurements
from deepaction.slicer_support.nodes import (
    Node,
    contents_of,
    oriented_image,
    points_between,
    transform_between,
    transformed,
)
from deepaction.slicer_support.scan import ScanNode

_GEOMETRY = "Reference image geometry"
_MAX_VOXELS = 1e9


def grid_of(segmentation: Node) -> np.ndarray | None:
    """The IJK-to-RAS matrix of a segmentation's voxels, if it has chosen one."""
    text = segmentation.GetSegmentation().GetConversionParameter(_GEOMETRY)
    matrix = vtk.vtkMatrix4x4()
    if text and slicer.vtkSegmentationConverter.DeserializeImageGeometry(text, matrix, [0] * 6):
        return slicer.util.arrayFromVTKMatrix(matrix)
    return None


def has_grid_of(segmentation: Node, scan: ScanNode) -> bool:
    """Whether the segmentation's voxels coincide with the scan's."""
    grid = grid_of(segmentation)
    return grid is not None and same_grid(segmentation, grid, scan)


def surface_in(segmentation: Node, scan: ScanNode, mesh: Mesh) -> Mesh:
    """An organ's mesh in a segmentation's coordinates, cut off at the scan's edge."""
    volume = scan.volume
    in_view = np.clip(transform_points(volume.ras_to_ijk, mesh.vertices), -0.5, volume.size - 0.5)
    surface = Mesh(points_between(transform_points(volume.ijk_to_ras, in_view), scan.node, segmentation), mesh.faces)
    return (
        surface if surface.volume_ml >= 0 else Mesh(surface.vertices, surface.faces[:, ::-1])
    )  # a mirroring transform


def grid_around(segmentation: Node, surfaces: Iterable[Mesh]) -> Volume:
    """The segmentation's grid over the box of these surfaces. Its own box may be too small. It takes no memory."""
    grid = grid_of(segmentation)
    assert grid is not None
    indices = transform_points(np.linalg.inv(grid), np.concatenate([surface.vertices for surface in surfaces]))
    low, high = np.floor(indices.min(axis=0)), np.ceil(indices.max(axis=0))
    if np.prod(high - low) > _MAX_VOXELS:
        raise InputError(
            f"The voxels of {segmentation.GetName()} are too small for a whole organ. Use a new segmentation."
        )
    return Volume(np.broadcast_to(np.uint8(0), (high - low + 2).astype(int)[::-1]), grid @ affine(offset=low))


def on_scan(mask: Volume, segmentation: Node, scan: ScanNode) -> Volume | None:
    """A segment's mask on a crop of the scan's grid. None if the scan holds none of it."""
    between = segmentation.GetParentTransformNode(), scan.node.GetParentTransformNode()
    return resampled(mask, scan.volume.ijk_to_ras, *between, size=scan.volume.size)


def resampled(
    mask: Volume,
    grid: np.ndarray,
    source: Node | None = None,
    target: Node | None = None,
    size: np.ndarray | None = None,
) -> Volume | None:
    """A mask on a crop of another grid; itself if it is one already. None if nothing is left of it.

    Args:
        mask: In the coordinates below the transform node `source`.
        grid: An IJK-to-RAS matrix, in the coordinates below the transform node `target`.
        source: None is the world.
        target: None is the world.
        size: The grid's, if it has an end.
    """
    if source is target and _aligned(grid, mask):
        first = np.rint(np.linalg.solve(grid, mask.ijk_to_ras)[:3, 3])
        if size is None or (first.min() >= 0 and (first + mask.size <= size).all()):
            return mask
    transform = transform_between(source, target)
    lattice = np.stack(np.meshgrid(*(np.linspace(-0.5, n - 0.5, 9) for n in mask.size)), axis=-1).reshape(-1, 3)
    reach = transform_points(np.linalg.inv(grid), transformed(transform_points(mask.ijk_to_ras, lattice), transform))
    # With a margin, as a transform may bulge between the lattice's points.
    start, stop = np.floor(reach.min(axis=0)).astype(int) - 1, np.ceil(reach.max(axis=0)).astype(int) + 2
    if size is not None:
        start, stop = np.maximum(start, 0), np.minimum(stop, size)
    if (stop <= start).any():
        return None
    if np.prod(stop - start, dtype=float) > _MAX_VOXELS:
        raise InputError("The segmentation's voxels are too small for this scan. Use a new segmentation.")
    target_to_mask = vtk.vtkGeneralTransform()
    target_to_mask.Concatenate(mask.ras_to_ijk.ravel())
    target_to_mask.Concatenate(transform_between(target, source))
    target_to_mask.Concatenate(grid.ravel())
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(oriented_image(mask.array, np.eye(4)))
    reslice.SetResliceTransform(target_to_mask)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetOutputExtent(np.column_stack([start, stop - 1]).ravel().tolist())
    reslice.Update()
    voxels = vtk_to_numpy(reslice.GetOutput().GetPointData().GetScalars()).reshape((stop - start)[::-1])
    return _cropped(voxels.view(bool), grid @ affine(offset=start))


def in_world(mask: Volume, node: Node) -> Volume:
    """The mask under the linear part of the node's transforms, as they are at its middle."""
    middle = mask.corners.mean(axis=0)
    there, *beside = points_between(middle + np.eye(4, 3, -1), node)
    linear = (beside - there).T
    return mask.transformed(affine(linear, there - linear @ middle))


def image_of(mask: Volume, segmentation: Node) -> vtk.vtkImageData:
    """A labelmap for the segmentation. It takes over the mask's memory."""
    grid = grid_of(segmentation)
    grid = grid if grid is not None and _aligned(grid, mask) else mask.ijk_to_ras
    start = np.rint(transform_points(np.linalg.inv(grid), mask.ijk_to_ras[:3, 3])).astype(int)
    return oriented_image(mask.array, grid, start)


def read_mask(image: vtk.vtkImageData | None, label: int = 1) -> Volume | None:
    """The voxels with this label, cropped to them. None if there are none. It may be a view on the image."""
    if image is None or image.IsEmpty() or image.GetPointData().GetScalars() is None:
        return None
    (voxels, ijk_to_ras), known = contents_of(image), _known_of(image.GetMTime(), label)
    if "box" not in known:
        known["alone"] = label == 1 and voxels.dtype == np.uint8 and voxels.max() <= 1  # as written here
        known["box"] = content_box(voxels if known["alone"] else voxels == label)
    if known["box"] is None:
        return None
    voxels = voxels[tuple(map(slice, known["box"][0][::-1], known["box"][1][::-1]))]
    inside = voxels.view(bool) if known["alone"] else voxels == label
    return _as_mask(inside, ijk_to_ras @ affine(offset=known["box"][0]), image.GetPointData().GetScalars())


def read_checksum(image: vtk.vtkImageData | None, label: int) -> str:
    """The `checksum` of `read_mask`."""
    known = _known_of(image.GetMTime(), label) if image else {}
    if "checksum" not in known:
        known["checksum"] = checksum(read_mask(image, label))
    return known["checksum"]


@lru_cache(maxsize=256)
def _known_of(modified: int, label: int) -> dict[str, Any]:
    """Keeps what takes a pass over all voxels. No two VTK objects have the same time of modification."""
    return {}


def cropped(mask: Volume) -> Volume | None:
    """As `read_mask` would give it."""
    return _cropped(mask.array.view(bool), mask.ijk_to_ras)


def checksum(mask: Volume | None) -> str:
    """Of a cropped mask. It tells whether a segment was edited since it was written."""
    # Packed row by row, a cropped mask need not be copied first.
    return "" if mask is None else f"{mask.array.shape} {zlib.crc32(np.packbits(mask.array, axis=-1).tobytes()):08x}"


def volume_ml(mask: Volume, segmentation: Node) -> float:
    """In the world, as Segment Statistics has it: a parent transform may stretch the voxels."""
    stretch = 1.0
    if segmentation.GetParentTransformNode() is not None:
        points = _voxel_centres(mask, 2000)
        here, *beside = (points_between(points + offset, segmentation) for offset in (np.zeros(3), *np.eye(3)))
        stretch = float(np.abs(np.linalg.det(np.stack(beside, axis=1) - here[:, None])).mean())
    return measurements.volume_ml(mask) * stretch


def _voxel_centres(mask: Volume, about: int) -> np.ndarray:
    """RAS positions of an even sample of a mask's voxels."""
    stride = max(1, int(np.cbrt(np.count_nonzero(mask.array) / about)))
    indices = np.argwhere(mask.array[::stride, ::stride, ::stride]) * stride
    return transform_points(mask.ijk_to_ras, (indices if len(indices) else np.argwhere(mask.array))[:, ::-1])


def _cropped(inside: np.ndarray, ijk_to_ras: np.ndarray) -> Volume | None:
    if (box := content_box(inside)) is None:
        return None
    return _as_mask(inside[tuple(map(slice, box[0][::-1], box[1][::-1]))], ijk_to_ras @ affine(offset=box[0]))


def _as_mask(inside: np.ndarray, ijk_to_ras: np.ndarray, owner: object = None) -> Volume:
    if min(inside.shape) < 2:  # a Volume is at least two voxels thick
        inside = np.pad(inside, (0, 1))
    return Volume(inside.view(np.uint8), ijk_to_ras, owner)


def same_grid(node: Node, ijk_to_ras: np.ndarray, scan: ScanNode) -> bool:
    """Whether a node's voxels coincide with the scan's, apart from a shift by whole voxels."""
    return _aligned(ijk_to_ras, scan.volume) and node.GetParentTransformNode() is scan.node.GetParentTransformNode()


def _aligned(ijk_to_ras: np.ndarray, other: Volume) -> bool:
    between = other.ras_to_ijk @ ijk_to_ras
    return np.allclose(between[:3, :3], np.eye(3), atol=1e-5) and np.allclose(between, between.round(), atol=0.01)
