"""Small volumes and meshes whose right answers are known."""

import numpy as np
from scipy.spatial.transform import Rotation

from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.masks import overlap
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume


def oblique_grid(seed, shape=(23, 31, 37)):
    """An empty volume around the origin: turned, with unequal spacings and, for odd seeds, mirrored."""
    rng = np.random.default_rng(seed)
    linear = Rotation.random(random_state=seed).as_matrix() * rng.uniform(1.5, 3, 3) * (1, 1, (-1) ** seed)
    return Volume(np.zeros(shape, np.float32), affine(linear, -linear @ np.array(shape[::-1]) / 2))


def voxel_centres(volume):
    return transform_points(volume.ijk_to_ras, np.moveaxis(np.indices(volume.array.shape)[::-1], 0, -1))


def ellipsoid(radii, centre=(0, 0, 0), subdivisions=3):
    sphere = icosphere(subdivisions)
    return Mesh(sphere.vertices * radii + centre, sphere.faces)


def on_grid(mask, grid):
    full = Volume(np.zeros(grid.array.shape, np.uint8), grid.ijk_to_ras)
    inside, target = overlap(mask, full)
    target[:] = inside
    return full


def reordered(volume, seed):
    """The same voxels at the same places, stored in a random axis order with random flips."""
    rng = np.random.default_rng(seed)
    order, flipped = rng.permutation(3), rng.random(3) < 0.5
    flips = affine(np.diag(np.where(flipped, -1, 1)), flipped * (volume.size - 1))
    array = np.flip(volume.array.T, tuple(np.flatnonzero(flipped))).transpose(order).T
    return Volume(np.ascontiguousarray(array), (volume.ijk_to_ras @ flips)[:, [*order, 3]])


GRID = Volume(np.zeros((36, 44, 48)), affine(np.diag([3, 3, 4]), (-70, -65, -70)))


def bean(seed):
    """A scan of a bright ellipsoid, and its mask."""
    rng = np.random.default_rng(seed)
    mask = on_grid(rasterise(ellipsoid(rng.uniform(0.85, 1.15, 3) * (40, 30, 25), rng.normal(0, 5, 3)), GRID), GRID)
    return Volume(
        (mask.array * 200.0 - 80 + rng.normal(0, 8, mask.array.shape)).astype(np.int16), GRID.ijk_to_ras
    ), mask
