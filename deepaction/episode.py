"""The one episode loop: for meshes and point clouds, in training, the command and Slicer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from deepaction.errors import InputError
from deepaction.geometry.mesh import Mesh

PLACEMENT, CORRECTION = "placement", "correction"  # the two kinds of step that are not the agent's
Q_MIN, T_MAX = "q_min", "t_max"  # why an episode ends


@dataclass(frozen=True)
class Settings:
    beta: float  # the step size β: the longest non-rigid move, in mm
    q_min: float  # the episode ends when no action promises this many mm
    t_max: int  # or after this many actions

    def __post_init__(self) -> None:
        if not 0 < self.beta < math.inf or math.isnan(self.q_min) or not self.t_max >= 1:
            raise InputError(f"beta must be above 0, q_min a number and t_max at least 1, got {self}.")


@dataclass(frozen=True)
class Pin:
    """The user's word that one of the points belongs at `position` (RAS mm)."""

    vertex: int
    position: tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class State:
    """The estimate V_t. Plain data, so that it can be saved in a scene."""

    points: np.ndarray  # (N, 3) float32, RAS mm
    faces: np.ndarray | None = None  # (F, 3); None for a point cloud
    level: int = 0  # 0 is the coarsest; a finer level keeps the coarser one's points first
    pins: tuple[Pin, ...] = ()

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.points, np.empty((0, 3), int) if self.faces is None else self.faces)


@dataclass(frozen=True, eq=False)
class Proposal:
    """What the agent would do from `state`."""

    state: State
    moves: dict[str, np.ndarray]  # action -> (N, 3) displacement in mm
    q_values: dict[str, float]  # action -> Q in mm; empty for an agent without a value network
    expected_error_mm: np.ndarray  # (N,) how far each point of `state` is thought to be from the truth

    @property
    def best(self) -> str:
        """Eq. 3."""
        return max(self.q_values, key=self.q_values.__getitem__) if self.q_values else next(iter(self.moves))

    @property
    def max_q(self) -> float:
        """What Q_min is held against: the best Q or, without a value network, the mean length of the move."""
        if self.q_values:
            return self.q_values[self.best]
        return float(np.linalg.norm(self.moves[self.best], axis=1).mean())


@dataclass(frozen=True, eq=False)
class Step:
    """One entry of an episode's history."""

    action: str
    state: State  # after the action
    moved_mm: np.ndarray  # (N,) how far the action moved each point
    q_values: dict[str, float] = field(default_factory=dict)  # of every action on offer when this one was taken

    @property
    def mesh(self) -> Mesh:
        return self.state.mesh


class Agent(Protocol):
    """A trained policy that looks at one case's images."""

    @property
    def settings(self) -> Settings:
        """The settings it was validated with."""

    @property
    def handovers(self) -> Sequence[float]:
        """For each level but the finest, the share of t_max by which the next level takes over at the latest."""

    def start(self, placement: np.ndarray | None) -> State:
        """The first state: the template under a 4 x 4 matrix or, given None, wherever the agent finds best."""

    def propose(self, state: State, beta: float) -> Proposal: ...

    def move(self, state: State, displacement: np.ndarray) -> State:
        """Apply a displacement, holding the pins."""

    def refine(self, state: State) -> State:
        """The same estimate on the next finer level."""

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        """Add a pin, and settle the points around it."""


AgentT = TypeVar("AgentT", bound=Agent)


class Episode(Generic[AgentT]):
    """An agent's way from a placement to its result, one action at a time.

    `steps` is the history, the placement first. Assign a saved list to it to take an episode up again.
    """

    def __init__(self, agent: AgentT, settings: Settings | None = None) -> None:
        self.agent = agent
        self.settings = settings or agent.settings
        self.steps: list[Step] = []
        self._proposed: tuple[Step, Settings, Proposal] | None = None

    @property
    def state(self) -> State:
        if not self.steps:
            self.place()
        return self.steps[-1].state

    @property
    def t(self) -> int:
        """The number of the agent's actions taken so far."""
        return sum(step.action not in (PLACEMENT, CORRECTION) for step in self.steps)

    @property
    def end_reason(self) -> str | None:
        """`"q_min"` or `"t_max"` once the episode is over, else None."""
        if self.t >= self.settings.t_max:
            return T_MAX
        return Q_MIN if self.propose().max_q < self.settings.q_min else None

    def place(self, where: ArrayLike | None = None) -> Step:
        """Start afresh: automatically, centred on an RAS point, or under a 4 x 4 template-to-RAS matrix."""
        placement = None if where is None else np.array(where, dtype=float)
        if placement is not None and placement.shape != (4, 4):
            placement = np.eye(4)
            placement[:3, 3] = _position(where)
        if placement is not None and not (np.isfinite(placement).all() and np.linalg.det(placement[:3, :3]) > 0):
            raise InputError(f"A placement must not flatten or mirror the template, got {placement.tolist()}.")
        return self.start_from(self.agent.start(placement))

    def start_from(self, state: State) -> Step:
        """Start afresh from any estimate."""
        self.steps = [Step(PLACEMENT, state, np.zeros(len(state.points), np.float32))]
        return self.steps[0]

    def propose(self) -> Proposal:
        """Every action and its Q-value, without taking one. Goes on to a finer level when this one is spent."""
        state, settings, handovers = self.state, self.settings, self.agent.handovers
        if self._proposed is None or self._proposed[:2] != (self.steps[-1], settings):
            while state.level < len(handovers) and self.t + 1 > handovers[state.level] * settings.t_max:
                state = self.agent.refine(state)
            proposal = self.agent.propose(state, settings.beta)
            while proposal.state.level < len(handovers) and proposal.max_q < settings.q_min:
                proposal = self.agent.propose(self.agent.refine(proposal.state), settings.beta)
            self._proposed = self.steps[-1], settings, proposal
        return self._proposed[2]

    def step(self, action: str | None = None) -> Step | None:
        """Take the best action, or return None if the episode is over. An action given by name is always taken."""
        if action is None and self.end_reason:
            return None
        return self.take(self.propose(), action)

    def take(self, proposal: Proposal, action: str | None = None) -> Step:
        """Take an action of a given proposal. Training proposes for many episodes at once and enters here."""
        action = action or proposal.best
        if action not in proposal.moves:
            raise InputError(f"Unknown action {action!r}: choose from {', '.join(proposal.moves)}.")
        return self._record(action, proposal.state, self.agent.move(proposal.state, proposal.moves[action]), proposal)

    def run(self) -> State:
        """Step to the end."""
        while self.step():
            pass
        return self.state

    def back(self) -> Step | None:
        """Undo the last step and return it. The placement stays."""
        return self.steps.pop() if len(self.steps) > 1 else None

    def pin(self, position: ArrayLike, vertex: int | None = None) -> Step:
        """Make the estimate pass through an RAS point, from now on. The agent picks the vertex unless it is given."""
        if vertex is not None and not 0 <= vertex < len(self.state.points):
            raise InputError(f"There is no vertex {vertex}: the estimate has {len(self.state.points)}.")
        corrected = self.agent.correct(self.state, _position(position), vertex, self.settings.beta)
        return self._record(CORRECTION, self.state, corrected)

    def unpin(self, index: int) -> None:
        """Undo the index-th correction, and redo what followed it."""
        corrections = [n for n, step in enumerate(self.steps) if step.action == CORRECTION]
        if not -len(corrections) <= index < len(corrections):
            raise InputError(f"There is no correction {index}: the episode has {len(corrections)}.")
        at = corrections[index]
        self.steps, later = self.steps[:at], self.steps[at + 1 :]
        for step in later:
            if step.action == CORRECTION:
                pin = step.state.pins[-1]
                # A landmark keeps its identity; on a surface any vertex may serve.
                self.pin(pin.position, pin.vertex if step.state.faces is None else None)
            else:
                self.step(step.action)

    def _record(self, action: str, before: State, after: State, proposal: Proposal | None = None) -> Step:
        moved = np.linalg.norm(after.points - before.points, axis=1)
        self.steps.append(Step(action, after, moved, proposal.q_values if proposal else {}))
        return self.steps[-1]


def _position(point: ArrayLike | None) -> np.ndarray:
    position = np.array(point, dtype=float)
    if position.shape != (3,) or not np.isfinite(position).all():
        raise InputError(f"Expected a point as three RAS coordinates in mm, got {position.tolist()}.")
    return position
