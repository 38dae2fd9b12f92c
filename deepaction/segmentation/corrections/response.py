"""The mesh's response to the user: it bends through a boundary point, and steps towards an Include or an Exclude."""

from dataclasses import replace

import numpy as np

from deepaction.episode import Agent, Pin, State

_SETTLING_STEPS = 2
_STROKE_POINTS = 30  # of a stroke, from which the distances are taken
_BEND = (14.0, 0.5)  # its least radius in mm, and how that grows with the distance to cover
_HELD_MM = 14.0  # within this of the click the image is ignored, or the surface would form a spike
_SETTLE_BEYOND_MM = 14.0


def drag(
    state: State, position: np.ndarray, vertex: int | None = None, bend: tuple[float, float] = _BEND
) -> tuple[State, np.ndarray]:
    """Pin a vertex, by default the nearest free one, to `position`, taking its surroundings along.

    Also returns how free each vertex is to settle afterwards: 0 at the pin and far from it, and up to 1 between.
    """
    if vertex is None:
        distances = np.linalg.norm(state.points - position, axis=1)
        distances[[*state.held]] = np.inf
        vertex = int(distances.argmin())
    pull = position - state.points[vertex]
    radius = bend[0] + bend[1] * np.linalg.norm(pull)
    distances = np.linalg.norm(state.points - state.points[vertex], axis=1)
    share = _bump(distances / radius)
    pins = tuple(pin for pin in state.pins if pin.vertex != vertex)
    # Earlier pins keep their surroundings, as far as the new one allows.
    for held in replace(state, pins=pins).held.values():
        from_pin = np.linalg.norm(state.points - held, axis=1)
        share *= 1 - _bump(from_pin / np.clip(from_pin[vertex], 1e-3, radius))

    points = (state.points + share[:, None] * pull).astype(np.float32)
    freedom = np.clip(2 * _bump(distances / (radius + _SETTLE_BEYOND_MM)), 0, 1)
    freedom *= 1 - _bump(np.linalg.norm(points - position, axis=1) / _HELD_MM)
    return replace(state, points=points, pins=(*pins, Pin(vertex, tuple(position.tolist())))), freedom


def pinned(agent: Agent, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
    """After `drag`, and the steps that settle the surroundings on the image."""
    state, freedom = drag(state, position, vertex)
    for _ in range(_SETTLING_STEPS):
        state = _moved_where_free(agent, state, agent.propose(state, beta).moves["non_rigid"], freedom)
    return state


def responded(agent: Agent, state: State, beta: float, reach_mm: float) -> State:
    """After a non-rigid step that is taken only near the last prompt, and only where it goes the prompt's way."""
    prompt = state.prompts[-1]
    points = prompt.points[:: len(prompt.points) // _STROKE_POINTS + 1]
    distances = np.min([np.linalg.norm(state.points - point, axis=1) for point in points], axis=0)
    freedom = np.clip(3 * _bump(distances / reach_mm), 0, 1)
    if not freedom.any():
        return state
    step = agent.propose(state, beta).moves["non_rigid"]
    assert state.faces is not None
    a, b, c = state.points[state.faces.T]
    swept = np.einsum("cfx,fx->fc", step[state.faces.T], np.cross(b - a, c - a))  # the volume that each corner adds
    outward = np.bincount(state.faces.ravel(), swept.ravel())
    return _moved_where_free(agent, state, step, freedom * ((outward > 0) == prompt.inside))


def _moved_where_free(agent: Agent, state: State, step: np.ndarray, freedom: np.ndarray) -> State:
    """Each vertex takes its share of the (N, 3) step. Repairing folds moves no vertex far from those that did."""
    moved = agent.move(state, freedom[:, None] * step)
    assert state.faces is not None
    is_near = freedom > 0
    for _ in range(2):
        is_near[state.faces[is_near[state.faces].any(axis=1)]] = True
    return replace(moved, points=np.where(is_near[:, None], moved.points, state.points))


def _bump(x: np.ndarray) -> np.ndarray:
    return np.clip(1 - x**2, 0, None) ** 3
