"""Arrays as text, for a segment's record and the module's parameters."""

import base64
import math

import numpy as np

from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.mesh import Mesh


def pack(values: np.ndarray) -> str:
    """Little-endian float32, in base 64."""
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def unpack(text: str, columns: int) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f4").reshape(-1, columns).astype(np.float32)


def pack_mesh(mesh: Mesh, values: np.ndarray) -> str:
    """With one value for each vertex. Every template is an icosphere, so the faces need not be stored."""
    return pack(np.column_stack([mesh.vertices, values]))


def unpack_mesh(text: str) -> tuple[Mesh, np.ndarray]:
    rows = unpack(text, 4)
    subdivisions = round(math.log((len(rows) - 2) / 10, 4))
    return Mesh(rows[:, :3].copy(), icosphere(subdivisions).faces), rows[:, 3].copy()
