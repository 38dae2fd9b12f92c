"""What the networks run on: numpy, or torch where it is installed. Only `on_torch.py` imports torch."""

from deepaction.backend.choice import backend_of, choose_backend, require_torch
from deepaction.backend.on_numpy import NUMPY
from deepaction.backend.primitives import Array, Backend

__all__ = ["NUMPY", "Array", "Backend", "backend_of", "choose_backend", "require_torch"]
