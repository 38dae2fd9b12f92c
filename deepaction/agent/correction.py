"""Bending a mesh through a point that the user has put on the true boundary."""

from dataclasses import replace

import numpy as np

from deepaction.agent.episode import Pin, State

SETTLING_STEPS = 4
_LEAST_BEND_MM, _BEND_PER_MM = 13.75, 0.8125  # the bend's radius grows with the distance to cover
_SETTLE_BEYOND_MM = 25.0


def drag(state: State, position: np.ndarray, vertex: int | None = None, widen: float = 1.0) -> tuple[State, np.ndarray]:
    """Pin a vertex, by default the nearest free one, to `position`, taking its surroundings along.

    Also returns how free each vertex is to settle afterwards: 1 near the pin, and 0 from some distance on.
    """
    if vertex is None:
        distances = np.linalg.norm(state.points - position, axis=1)
        distances[[pin.vertex for pin in state.pins]] = np.inf
        vertex = int(distances.argmin())
    pull = position - state.points[vertex]
    radius = widen * (_LEAST_BEND_MM + _BEND_PER_MM * np.linalg.norm(pull))
    distances = np.linalg.norm(state.points - state.points[vertex], axis=1)
    share = _bump(distances / radius)
    pins = tuple(pin for pin in state.pins if pin.vertex != vertex)
    for pin in pins:  # earlier pins keep their surroundings, as far as the new one allows
        from_pin = np.linalg.norm(state.points - pin.position, axis=1)
        share *= 1 - _bump(from_pin / np.clip(from_pin[vertex], 1e-3, radius))

    points = (state.points + share[:, None] * pull).astype(np.float32)
    freedom = np.clip(2 * _bump(distances / (radius + _SETTLE_BEYOND_MM)), 0, 1)
    return replace(state, points=points, pins=(*pins, Pin(vertex, tuple(position.tolist())))), freedom


def _bump(x: np.ndarray) -> np.ndarray:
    return np.clip(1 - x**2, 0, None) ** 3
