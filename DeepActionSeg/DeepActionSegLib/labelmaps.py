"""Between the engine's masks and the labelmaps of a segmentation."""

import zlib
from collections.abc import Sequence

import numpy as np
import slicer
import vtk
from scipy import ndimage

from deepaction.errors import InputError
from deepaction.geometry.masks import overlap
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.slicer_support.nodes import Node, points_between
from deepaction.slicer_support.oriented_images import contents_of, oriented_image
from deepaction.slicer_support.scan import Scan

_GEOMETRY = "Reference image geometry"
_MAX_VOXELS = 1e9


def grid_of(segmentation: Node) -> np.ndarray | None:
    """The IJK-to-RAS matrix of a segmentation's voxels, if it has chosen one."""
    text = segmentation.GetSegmentation().GetConversionParameter(_GEOMETRY)
    matrix = vtk.vtkMatrix4x4()
    if text and slicer.vtkSegmentationConverter.DeserializeImageGeometry(text, matrix, [0] * 6):
        return slicer.util.arrayFromVTKMatrix(matrix)
    return None


def fit_to(segmentation: Node, scan: Scan, mesh: Mesh, mask: Volume | None = None) -> tuple[Volume, Mesh]:
    """An organ's mask and surface in a segmentation's own grid and coordinates, cut to the scan."""
    volume, grid = scan.volume, grid_of(segmentation)
    assert grid is not None
    in_view = np.clip(transform_points(volume.ras_to_ijk, mesh.vertices), -0.5, volume.size - 0.5)
    surface = Mesh(points_between(transform_points(volume.ijk_to_ras, in_view), scan.node, segmentation), mesh.faces)
    if surface.volume_ml < 0:  # a transform mirrors it
        surface = Mesh(surface.vertices, surface.faces[:, ::-1])
    if same_grid(segmentation, grid, scan.node, volume):
        mask = rasterise(mesh, volume) if mask is None else mask
    else:
        # The box is the surface's and not the segmentation's, which may be too small and would cut it off.
        indices = transform_points(np.linalg.inv(grid), surface.vertices)
        low, high = np.floor(indices.min(axis=0)), np.ceil(indices.max(axis=0))
        if np.prod(high - low) > _MAX_VOXELS:
            raise InputError(
                f"The voxels of {segmentation.GetName()} are too small for a whole organ. Use a new segmentation."
            )
        room = np.broadcast_to(np.uint8(0), (high - low + 2).astype(int)[::-1])
        mask = rasterise(surface, Volume(room, grid @ affine(offset=low)))
    return mask, surface


def give_way(mask: Volume, others: Sequence[Volume]) -> None:
    """Clear the voxels that other masks of the same segmentation hold."""
    for other in others:
        if not _aligned(mask.ijk_to_ras, other):  # the user has changed the segmentation's grid
            to_other = (other.ras_to_ijk @ mask.ijk_to_ras)[np.ix_(*[(2, 1, 0, 3)] * 2)]
            voxels = ndimage.affine_transform(other.array, to_other, 0, mask.array.shape, order=0, mode="grid-constant")
            other = Volume(voxels, mask.ijk_to_ras)
        ours, theirs = overlap(mask, other)
        ours &= ~theirs


def image_of(mask: Volume, segmentation: Node) -> vtk.vtkImageData:
    """A labelmap for the segmentation. It takes over the mask's memory."""
    grid = grid_of(segmentation)
    assert grid is not None
    start = np.rint(transform_points(np.linalg.inv(grid), mask.ijk_to_ras[:3, 3])).astype(int)
    return oriented_image(mask.array, grid, start)


def read_mask(image: vtk.vtkImageData | None, label: int = 1) -> Volume | None:
    """The voxels with this label, cropped to them. None if there are none. It may be a view on the image."""
    if image is None or image.IsEmpty() or image.GetPointData().GetScalars() is None:
        return None
    voxels, ijk_to_ras = contents_of(image)
    alone = label == 1 and voxels.dtype == np.uint8 and voxels.max() <= 1  # as written here: no copy is needed
    inside = voxels.view(bool) if alone else voxels == label
    return _cropped(inside, ijk_to_ras, image.GetPointData().GetScalars())


def cropped(mask: Volume) -> Volume | None:
    """As `read_mask` would give it."""
    return _cropped(mask.array.view(bool), mask.ijk_to_ras)


def _cropped(inside: np.ndarray, ijk_to_ras: np.ndarray, owner: object = None) -> Volume | None:
    any_slice = np.asarray(inside.any(axis=0))
    i, j, k = map(np.flatnonzero, (any_slice.any(axis=0), any_slice.any(axis=1), inside.any(axis=(1, 2))))
    if not len(k):
        return None
    inside = inside[k[0] : k[-1] + 1, j[0] : j[-1] + 1, i[0] : i[-1] + 1]
    if min(inside.shape) < 2:  # a Volume is at least two voxels thick
        inside = np.pad(inside, (0, 1))
    return Volume(inside.view(np.uint8), ijk_to_ras @ affine(offset=(i[0], j[0], k[0])), owner)


def checksum(mask: Volume | None) -> str:
    # Packed row by row, a cropped mask need not be copied first.
    return "" if mask is None else f"{mask.array.shape} {zlib.crc32(np.packbits(mask.array, axis=-1).tobytes()):08x}"


def same_grid(node: Node, ijk_to_ras: np.ndarray, other_node: Node, other: Volume) -> bool:
    """Whether the voxels of two nodes coincide, apart from a shift by whole voxels."""
    return _aligned(ijk_to_ras, other) and node.GetParentTransformNode() is other_node.GetParentTransformNode()


def _aligned(ijk_to_ras: np.ndarray, other: Volume) -> bool:
    between = other.ras_to_ijk @ ijk_to_ras
    return np.allclose(between[:3, :3], np.eye(3), atol=1e-5) and np.allclose(between, between.round(), atol=0.01)
