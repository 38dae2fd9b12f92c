"""Matrix products that stay on one thread, for code that shares its work among threads of its own."""

import numpy as np

# OpenBLAS starts its threads for larger products. They spin while they wait, so that beside other busy threads each
# product takes milliseconds.
_MULTIPLICATIONS = 1 << 18
_LEAST = 16  # rows or columns of a piece


def product(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """`a @ b` of two matrices, in pieces along the result's longer side."""
    (rows, inner), columns = a.shape, b.shape[1]
    out = np.empty((rows, columns), np.result_type(a, b)) if out is None else out
    size = max(_MULTIPLICATIONS // (inner * min(rows, columns) * _LEAST or 1), 1) * _LEAST
    count = max(rows, columns) // size
    whole, rest = slice(count * size), slice(count * size, None)
    if not count:
        np.matmul(a, b, out=out)
    elif rows > columns:
        np.matmul(a[whole].reshape(count, size, inner), b, out=out[whole].reshape(count, size, columns))
        np.matmul(a[rest], b, out=out[rest])
    else:
        pieces, target = (x[:, whole].reshape(len(x), count, size).swapaxes(0, 1) for x in (b, out))
        np.matmul(a, pieces, out=target)
        np.matmul(a, b[:, rest], out=out[:, rest])
    return out
