import numpy as np


def gaps(a, b):
    """(N,) distances between two sets of (N, 3) points."""
    return np.linalg.norm(a - b, axis=1)
