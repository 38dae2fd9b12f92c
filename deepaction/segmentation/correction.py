"""Bending a mesh through a point that the user has put on the true boundary."""

from dataclasses import replace

import numpy as np

from deepaction.episode import Pin, State

SETTLING_STEPS = 2
_BEND = (14.0, 0.5)  # its least radius in mm, and how that grows with the distance to cover
_HELD_MM = 14.0  # within this of the click the image is ignored, or the surface would form a spike
_SETTLE_BEYOND_MM = 25.0


def drag(
    state: State, position: np.ndarray, vertex: int | None = None, bend: tuple[float, float] = _BEND
) -> tuple[State, np.ndarray]:
    """Pin a vertex, by default the nearest free one, to `position`, taking its surroundings along.

    Also returns how free each vertex is to settle afterwards: 0 at the pin and far from it, and up to 1 between.
    """
    if vertex is None:
        distances = np.linalg.norm(state.points - position, axis=1)
        distances[[pin.vertex for pin in state.pins]] = np.inf
        vertex = int(distances.argmin())
    pull = position - state.points[vertex]
    radius = bend[0] + bend[1] * np.linalg.norm(pull)
    distances = np.linalg.norm(state.points - state.points[vertex], axis=1)
    share = _bump(distances / radius)
    pins = tuple(pin for pin in state.pins if pin.vertex != vertex)
    for pin in pins:  # earlier pins keep their surroundings, as far as the new one allows
        from_pin = np.linalg.norm(state.points - pin.position, axis=1)
        share *= 1 - _bump(from_pin / np.clip(from_pin[vertex], 1e-3, radius))

    points = (state.points + share[:, None] * pull).astype(np.float32)
    freedom = np.clip(2 * _bump(distances / (radius + _SETTLE_BEYOND_MM)), 0, 1)
    freedom *= 1 - _bump(np.linalg.norm(points - position, axis=1) / _HELD_MM)
    return replace(state, points=points, pins=(*pins, Pin(vertex, tuple(position.tolist())))), freedom


def _bump(x: np.ndarray) -> np.ndarray:
    return np.clip(1 - x**2, 0, None) ** 3
