"""A 3 x 3 x 3 convolution in numpy with a quarter of the multiplications: Winograd's F(4, 3) along k and j.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Along i it stays direct, since the
transforms are fast only on long rows.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from deepaction.backend.products import product

_POINTS = np.array([0, 1, -1, 2, -2])  # at which the polynomials are evaluated, and at infinity
_KERNEL = np.vstack([np.vander(_POINTS, 3, increasing=True), np.eye(3)[-1]])
_OUTPUT = np.vstack([np.vander(_POINTS, 4, increasing=True), np.eye(4)[-1]]).T.astype(np.float32)
_INPUT = np.linalg.inv(np.vstack([np.vander(_POINTS, 6, increasing=True), np.eye(6)[-1]])).T.astype(np.float32)
_KERNELS = np.kron(_KERNEL, _KERNEL).astype(np.float32)
_COLUMNS_AT_ONCE = 128  # few enough to stay in the processor's cache


def winograd_convolution(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, padding: int) -> np.ndarray:
    """As `Backend.convolution`, of side 3 and stride 1, with `padding` zeros on every side."""
    k, j, i = (side + 2 * padding - 2 for side in x.shape[1:4])
    if padding or k % 4 or j % 4:
        x = np.pad(x, [(0, 0), (padding, padding + -k % 4), (padding, padding + -j % 4), (padding, padding), (0, 0)])
    after, tiles = len(weight), max(1, _COLUMNS_AT_ONCE // (i + 2))
    kernels = product(_KERNELS, weight.T.reshape(9, -1)).reshape(36, -1, after)
    out = np.empty((len(x), x.shape[1] - 2, x.shape[2] - 2, i, after), np.float32)
    for image, target in zip(x, out, strict=True):
        for top in range(0, k, 4):
            for left in range(0, j, 4 * tiles):
                right = left + 4 * tiles
                _convolve_tiles(
                    image[top : top + 6, left : right + 2], kernels, bias, target[top : top + 4, left:right]
                )
    return out[:, :k, :j]


def _convolve_tiles(x: np.ndarray, kernels: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """(6, 4n + 2, I + 2, before) -> (4, 4n, I, after). The n tiles' columns are laid end to end."""
    tiles, width, before, after = out.shape[1] // 4, x.shape[2], x.shape[3], out.shape[3]
    along_k = np.empty((6, x.shape[1], width * before), np.float32)
    np.matmul(_INPUT, x.reshape(along_k.shape).swapaxes(0, 1), out=along_k.swapaxes(0, 1))  # row by row, as `product`
    plane, row, value = along_k.strides
    windows = as_strided(along_k, (6, tiles, 6, width * before), (plane, 4 * row, row, value))
    columns = np.empty((36, tiles * width, before), np.float32)
    np.matmul(_INPUT, windows, out=columns.reshape(6, 6, tiles, -1).swapaxes(1, 2))

    products = np.empty((36, tiles * width, after), np.float32)
    products[:, -2:] = 0
    for phase in range(3):  # every third column's three inputs follow one another in memory, and need no copy
        count = (tiles * width - phase) // 3
        triples = columns[:, phase : phase + 3 * count].reshape(36, count, 3 * before)
        np.matmul(triples, kernels, out=products[:, phase:-2:3])
    products[6 + 1] += bias  # the product at the points (1, 1) counts once in every output

    along_j = (_OUTPUT @ products.reshape(6, 6, -1)).reshape(6, 4, tiles, -1)[..., : (width - 2) * after]
    np.matmul(_OUTPUT, along_j.transpose(2, 1, 0, 3), out=out.reshape(4, tiles, 4, -1).transpose(1, 2, 0, 3))
