"""The ground truth G of one organ in one scan: a signed distance map, and points on its surface."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

from deepaction.backend.roi import Roi
from deepaction.geometry.masks import is_cut
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume

_MARGIN_MM = 40.0
_TUNNEL_RADIUS_MM = 3.5
_SURFACE_POINTS = 12_000


@dataclass(frozen=True, eq=False)
class Truth:
    distance: Roi  # mm to the surface, negative inside
    surface: Tensor  # (M, 3) evenly spread, in random order
    is_cut: bool  # by the edge of the scan


def truth_of(mask: Volume, rng: np.random.Generator) -> Truth:
    """`mask` is non-zero in the organ. Where the scan cuts the organ, the truth is closed by a dome beyond the edge."""
    spacing = mask.spacing[::-1]
    (box,) = ndimage.find_objects((mask.array > 0).astype(np.uint8))
    margin = np.ceil(_MARGIN_MM / spacing).astype(int)
    start, stop = np.array([[side.start - n, side.stop + n] for side, n in zip(box, margin, strict=True)]).T
    within_start, within_stop = np.maximum(start, 0), np.minimum(stop, mask.array.shape)
    inside = mask.crop(within_start[::-1], within_stop[::-1]).array > 0
    room = np.ceil(2 * _TUNNEL_RADIUS_MM / spacing).astype(int) + 1
    near = tuple(
        slice(max(x.start - at - n, 0), x.stop - at + n) for x, at, n in zip(box, within_start, room, strict=True)
    )
    inside[near] = _solid(inside[near], spacing)

    # The transform takes the array's edge for no boundary, which is right for a cut organ.
    distance = ndimage.distance_transform_edt(~inside, spacing)
    distance[near] -= ndimage.distance_transform_edt(inside[near], spacing)
    distance -= np.sign(distance) * 0.4 * spacing.min()  # from voxel centres to about the voxels' faces
    padding = np.stack([within_start - start, stop - within_stop], axis=1)
    distance = np.pad(distance, padding, mode="edge")
    for axis, (before, after) in enumerate(padding):
        beyond_mm = np.r_[before:0:-1, np.zeros(inside.shape[axis]), 1 : after + 1] * spacing[axis]
        distance += np.expand_dims(0.5 * beyond_mm + beyond_mm**2 / 35, [n for n in range(3) if n != axis])

    values, ijk_to_ras = distance.astype(np.float32), mask.ijk_to_ras @ affine(offset=start[::-1])
    surface = _points_on_zero_level(values, ijk_to_ras, rng)
    return Truth(Roi(torch.from_numpy(values), ijk_to_ras), torch.from_numpy(surface).float(), is_cut(mask, mask))


def _solid(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The largest piece, without cavities or the tunnels that vessels leave: what one closed surface can describe."""
    widened = ndimage.distance_transform_edt(~mask, spacing) <= _TUNNEL_RADIUS_MM
    mask = mask | (ndimage.distance_transform_edt(widened, spacing) > _TUNNEL_RADIUS_MM)
    pieces, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    return ndimage.binary_fill_holes(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax())


def _points_on_zero_level(values: np.ndarray, ijk_to_ras: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    image, contour = vtkImageData(), vtkFlyingEdges3D()
    image.SetDimensions(values.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(values.ravel(), deep=True))
    contour.SetInputData(image)
    contour.SetValue(0, 0.0)
    contour.Update()
    vertices = transform_points(ijk_to_ras, vtk_to_numpy(contour.GetOutput().GetPoints().GetData()))
    corners = vertices[vtk_to_numpy(contour.GetOutput().GetPolys().GetConnectivityArray()).reshape(-1, 3)]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    chosen = rng.choice(len(corners), _SURFACE_POINTS, p=areas / areas.sum())
    return np.einsum("nc,ncx->nx", rng.dirichlet((1, 1, 1), _SURFACE_POINTS), corners[chosen])
