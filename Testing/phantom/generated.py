"""A generated phantom: the demo scan's patient, bent, made smaller and put elsewhere, with two more structures."""

from functools import cache

import numpy as np

from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.segmentation.demo_scan import demo_labels

AORTA, STOMACH = 300, 7
LABELS = {"liver": 1, "spleen": 2, "right_kidney": 3, "left_kidney": 4}
NAMES = {1: "Liver", 2: "spleen", 3: "kidney_right", 4: "Niere links", STOMACH: "Stomach", AORTA: "Aorta"}


def voxel_centres(volume):
    return transform_points(volume.ijk_to_ras, np.moveaxis(np.indices(volume.array.shape, np.float32)[::-1], 0, -1))


@cache
def patient():
    """What a perfect warp onto the demo scan gives."""
    organs = demo_labels()
    k, j, i = np.ogrid[tuple(map(slice, organs.array.shape))]
    x, y, z = (index * organs.ijk_to_ras[n, n] + organs.ijk_to_ras[n, 3] for n, index in enumerate((i, j, k)))
    labels = organs.array.astype(np.uint16)
    labels[(labels == 0) & (((x + 62) / 40) ** 2 + ((y - 18) / 38) ** 2 + ((z - 36) / 52) ** 2 < 1)] = STOMACH
    labels[(labels == 0) & (np.hypot(x + 12, y + 16) < 11) & (np.abs(z) < 100)] = AORTA
    return Volume(labels, organs.ijk_to_ras)


def to_patient(points):
    centred = (points - (300, -200, 900)) * (1.08, 1.12, 0.95)
    return centred + 9 * np.sin(np.roll(centred, 1, axis=-1) / 70)


@cache
def phantom():
    """Its axes are in another order than the scan's."""
    ijk_to_ras = affine([[0, 2.6, 0], [2.4, 0, 0], [0, 0, -3]], (150, -310, 1060))
    grid, truth = Volume(np.empty((108, 116, 92), np.uint8), ijk_to_ras), patient()
    indices = np.rint(transform_points(truth.ras_to_ijk, to_patient(voxel_centres(grid)))).astype(int)
    return Volume(truth.array[tuple(np.moveaxis(indices.clip(0, truth.size - 1), -1, 0)[::-1])], ijk_to_ras)


def dice_of(value, labels, truth):
    return 200 * np.sum((labels == value) & (truth == value)) / (np.sum(labels == value) + np.sum(truth == value))
