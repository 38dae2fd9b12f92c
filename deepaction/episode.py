"""The one episode loop: for meshes and point clouds, in training, the command and Slicer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from deepaction.errors import InputError
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.volume import Volume

# The kinds of step that are not the agent's. A correction is a boundary point, or a landmark that was moved.
PLACEMENT, CORRECTION, INCLUDE, EXCLUDE = "placement", "correction", "include", "exclude"
PROMPTED = CORRECTION, INCLUDE, EXCLUDE
Q_MIN, T_MAX = "q_min", "t_max"  # why an episode ends
_SAME_POINT_MM = 1e-3  # files round positions

OnProgress = Callable[[str], None]


def ignore_progress(_text: str) -> None:
    """The default for every `on_progress`."""


@dataclass(frozen=True)
class Settings:
    """The step size, and when an episode ends."""

    beta: float  # the step size β: the longest non-rigid move, in mm
    q_min: float  # the episode ends when no action's Q reaches this many mm
    t_max: int  # or after this many actions

    def __post_init__(self) -> None:
        if not 0 < self.beta < math.inf or math.isnan(self.q_min) or not self.t_max >= 1:
            raise InputError(f"beta must be above 0, q_min a number and t_max at least 1, got {self}.")


@dataclass(frozen=True)
class Pin:
    """A correction: it holds one of the points at `position` (RAS mm)."""

    vertex: int | None  # None on a part of a segment that the mesh does not draw
    position: tuple[float, float, float]


@dataclass(frozen=True)
class Prompt:
    """A click, a stroke or a lasso that marks points (RAS mm) as part of the organ, or as not part of it."""

    position: tuple[float, float, float]  # the point that the actor is told of
    inside: bool
    stroke: np.ndarray | None = field(default=None, compare=False)  # (N, 3) all points, if there are more

    @classmethod
    def of(cls, points: np.ndarray, inside: bool) -> "Prompt":
        """From (N, 3) points."""
        middle = points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]
        return cls(tuple(middle.tolist()), inside, points if len(points) > 1 else None)

    @property
    def points(self) -> np.ndarray:
        return np.array([self.position]) if self.stroke is None else self.stroke


class Edit(NamedTuple):
    """What one prompt changed in a segment."""

    voxels: Volume  # 0 or 1, on a crop of the scan's grid
    inside: bool  # whether they were added, or removed


@dataclass(frozen=True, eq=False)
class State:
    """The estimate V_t. Plain data, so that it can be saved in a scene."""

    points: np.ndarray  # (N, 3) float32, RAS mm
    faces: np.ndarray | None = None  # (F, 3); None for a point cloud
    level: int = 0  # 0 is the coarsest; a finer level keeps the coarser one's points first
    pins: tuple[Pin, ...] = ()
    prompts: tuple[Prompt, ...] = ()

    @property
    def held(self) -> dict[int, tuple[float, float, float]]:
        """The position of each point that a pin holds."""
        return {pin.vertex: pin.position for pin in self.pins if pin.vertex is not None}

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
        """What is compared with Q_min: the best Q or, without a value network, the mean length of the move."""
        if self.q_values:
            return self.q_values[self.best]
        return float(np.linalg.norm(self.moves[self.best], axis=1).mean())


@dataclass(eq=False)
class Step:
    """One entry of an episode's history."""

    action: str
    state: State  # after the action
    moved_mm: np.ndarray  # (N,) how far the action moved each point
    q_values: dict[str, float] = field(default_factory=dict)  # of every action on offer when this one was taken
    expected_error_mm: float | None = None  # the mean over the points of `state`; set by the next proposal
    edit: Edit | None = None  # of a prompt on an organ
    segment: Volume | None = None  # the voxels that were taken up in place of the mesh's
    settled_errors_mm: np.ndarray | None = None  # (N,) what the coarsest level expected here, if it had little to gain

    @property
    def mesh(self) -> Mesh:
        return self.state.mesh


class ReplayEntry(NamedTuple):
    """What is needed to take a step again from another state."""

    action: str
    level: int
    position: Sequence[float] | None  # of a correction, in RAS mm
    vertex: int | None = None  # of a corrected landmark; on a surface the agent picks the vertex again
    prompt: Prompt | None = None

    @classmethod
    def of(cls, step: Step) -> "ReplayEntry":
        if step.action in (INCLUDE, EXCLUDE):
            return cls(step.action, step.state.level, None, prompt=step.state.prompts[-1])
        if step.action != CORRECTION:
            return cls(step.action, step.state.level, None)
        pin = step.state.pins[-1]
        return cls(CORRECTION, step.state.level, pin.position, pin.vertex if step.state.faces is None else None)


class Handover(NamedTuple):
    """When the next finer level takes over, at the latest. It also does when no Q reaches Q_min."""

    share: float  # of t_max
    settled: float = 0.0  # or after an action with a Q under this many times Q_min, as the next would gain less still


class Agent(Protocol):
    """A trained policy that looks at one case's images."""

    @property
    def settings(self) -> Settings:
        """The settings it was validated with."""

    @property
    def handovers(self) -> Sequence[Handover]:
        """One for each level but the finest."""

    def start(self, placement: np.ndarray | None) -> State:
        """The first state: the template under a 4 x 4 matrix or, given None, wherever the agent finds best."""

    def propose(self, state: State, beta: float) -> Proposal:
        """Every action from this state, for the step size `beta` in mm."""

    def move(self, state: State, displacement: np.ndarray) -> State:
        """Apply a displacement, holding the pins."""

    def refine(self, state: State) -> State:
        """The same estimate on the next finer level."""

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        """Add a pin, and settle the points around it."""


AgentT = TypeVar("AgentT", bound=Agent)


class Episode(Generic[AgentT]):
    """An agent's actions from a placement to its result, one at a time.

    Attributes:
        steps: The history, with the placement first. Assign a saved list to continue an episode.
        on_progress: Called with a short text between steps. It may raise to stop the work.
    """

    def __init__(self, agent: AgentT, settings: Settings | None = None) -> None:
        self.agent = agent
        self.settings = settings or agent.settings
        self.steps: list[Step] = []
        self.on_progress: OnProgress = ignore_progress
        self._proposed: tuple[Step, Settings, Proposal] | None = None
        self._undone: list[tuple[Step, Step]] = []  # each with the step before it

    @property
    def state(self) -> State:
        if not self.steps:
            self.place()
        return self.steps[-1].state

    @property
    def t(self) -> int:
        """The number of the agent's actions taken so far."""
        return sum(step.action not in (PLACEMENT, *PROMPTED) for step in self.steps)

    @property
    def end_reason(self) -> str | None:
        """`"q_min"` or `"t_max"` once the episode is over, else None."""
        if self.t >= self.settings.t_max:
            return T_MAX
        return Q_MIN if self.propose().max_q < self.settings.q_min else None

    def place(self, where: ArrayLike | None = None) -> Step:
        """Drop all steps, and place the template.

        Args:
            where: A (3,) RAS point in mm to centre it on, a (4, 4) template-to-RAS matrix, or None to let the agent
                place it.

        Raises:
            InputError: `where` has another shape, or flattens or mirrors the template.
            OrganNotFound: It is None, and the detector does not find the organ.
        """
        placement = None if where is None else np.array(where, dtype=float)
        if placement is not None and placement.shape != (4, 4):
            placement = np.eye(4)
            placement[:3, 3] = _position(where)
        if placement is not None and not (np.isfinite(placement).all() and np.linalg.det(placement[:3, :3]) > 0):
            raise InputError(f"A placement must not flatten or mirror the template, got {placement.tolist()}.")
        return self.start_from(self.agent.start(placement))

    def start_from(self, state: State) -> Step:
        """Drop all steps, and take any estimate as the placement."""
        self.steps = [Step(PLACEMENT, state, np.zeros(len(state.points), np.float32))]
        return self.steps[0]

    def propose(self) -> Proposal:
        """Every action and its Q-value, without taking one. Goes on to a finer level when no Q reaches Q_min."""
        while (state := self.awaited()) is not None:
            self.receive(self.agent.propose(state, self.settings.beta))
        assert self._proposed is not None
        return self._proposed[2]

    def awaited(self) -> State | None:
        """The state for which `propose` would now ask the agent, if any. Episodes can so share a batch."""
        state, settings, handovers = self.state, self.settings, self.agent.handovers
        if self._proposed is not None and self._proposed[:2] == (self.steps[-1], settings):
            return None if self._is_final(self._proposed[2]) else self.agent.refine(self._proposed[2].state)
        if self._has_settled(state.level, max(self.steps[-1].q_values.values(), default=math.inf)):
            state = self.agent.refine(state)
        while state.level < len(handovers) and self.t + 1 > handovers[state.level].share * settings.t_max:
            state = self.agent.refine(state)
        return state

    def receive(self, proposal: Proposal) -> None:
        """The agent's proposal for the `awaited` state."""
        self._proposed = self.steps[-1], self.settings, proposal
        if not proposal.state.level and self._has_settled(0, proposal.max_q):
            self.steps[-1].settled_errors_mm = proposal.expected_error_mm
        if self._is_final(proposal) and self.steps[-1].expected_error_mm is None:
            self.steps[-1].expected_error_mm = float(proposal.expected_error_mm.mean())

    def _has_settled(self, level: int, max_q: float) -> bool:
        handovers = self.agent.handovers
        times = handovers[level].settled if level < len(handovers) else 0
        return times > 0 and max_q < times * self.settings.q_min

    def _is_final(self, proposal: Proposal) -> bool:
        return proposal.state.level >= len(self.agent.handovers) or proposal.max_q >= self.settings.q_min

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
        """Step to the end, and return the last state."""
        while self.step():
            self.on_progress(f"Step {self.t}…")
        return self.state

    def back(self) -> Step | None:
        """Undo the last step and return it. The placement stays."""
        if len(self.steps) < 2:
            return None
        self._undone.append((self.steps[-2], self.steps[-1]))
        return self.steps.pop()

    def redo(self) -> Step | None:
        """Restore the step that `back` undid, and return it. None if another was taken since."""
        if not self._undone or self._undone[-1][0] is not self.steps[-1]:
            return None
        self.steps.append(self._undone.pop()[1])
        return self.steps[-1]

    def pin(self, position: ArrayLike, vertex: int | None = None) -> Step:
        """Make the estimate pass through a point, from now on.

        Args:
            position: (3,) RAS mm.
            vertex: The point of the estimate that goes there. By default the agent picks it.

        Raises:
            InputError: There is no such vertex, or the agent refuses the position, as one outside the scan.
        """
        return self._record(CORRECTION, self.state, self._pinned(position, vertex))

    def unpin(self, index: int, *more: int) -> None:
        """Undo the corrections with these numbers, counted from 0, and redo the other steps that followed."""
        corrections = [n for n, step in enumerate(self.steps) if step.action == CORRECTION]
        for number in index, *more:
            if not -len(corrections) <= number < len(corrections):
                raise InputError(f"There is no correction {number}: the episode has {len(corrections)}.")
        undone, steps = {corrections[number] for number in (index, *more)}, self.steps
        self.steps = steps[: min(undone)]
        self.replay([ReplayEntry.of(steps[n]) for n in range(min(undone), len(steps)) if n not in undone])

    def set_corrections(self, positions: np.ndarray) -> list[InputError]:
        """Undo and add corrections until they are these.

        Args:
            positions: (N, 3) RAS mm. Those that the agent refuses are left out.

        Returns:
            The reason for each refusal.
        """
        removed, added = unmatched(corrections_in(self.steps), positions)
        if removed:
            self.unpin(*removed)
        refusals = []
        for index in added:
            self.on_progress("Correcting…")
            try:
                self.pin(positions[index])
            except InputError as refusal:
                refusals.append(refusal)
        return refusals

    def replay(self, log: Sequence[ReplayEntry]) -> None:
        """Take the logged steps again, from the present state."""
        for number, entry in enumerate(log, 1):
            self.on_progress(f"Redoing correction {number} of {len(log)}…")
            self._take_again(entry)

    def _pinned(self, position: ArrayLike, vertex: int | None) -> State:
        if vertex is not None and not 0 <= vertex < len(self.state.points):
            raise InputError(f"There is no vertex {vertex}: the estimate has {len(self.state.points)}.")
        return self.agent.correct(self.state, _position(position), vertex, self.settings.beta)

    def _take_again(self, entry: ReplayEntry) -> None:
        if entry.position is not None:
            self.pin(entry.position, entry.vertex)
            return
        state = self.state
        while state.level < entry.level:  # as logged, because a restored episode has lost its count of steps
            state = self.agent.refine(state)
        self.take(self.agent.propose(state, self.settings.beta), entry.action)

    def _record(self, action: str, before: State, after: State, proposal: Proposal | None = None) -> Step:
        self._undone.clear()
        moved = np.linalg.norm(after.points - before.points, axis=1)
        self.steps.append(Step(action, after, moved, proposal.q_values if proposal else {}))
        return self.steps[-1]


def corrections_in(steps: Sequence[Step]) -> np.ndarray:
    """(N, 3) RAS mm: the position of each correction, in the order in which they were made."""
    return np.reshape([step.state.pins[-1].position for step in steps if step.action == CORRECTION], (-1, 3))


def unmatched(first: np.ndarray, second: np.ndarray) -> tuple[list[int], list[int]]:
    """Pair the equal points of two (N, 3) arrays, and return the indices that are left over in each."""
    left_in_first, left_in_second = [], list(range(len(second)))
    for index, point in enumerate(first):
        partner = next((n for n in left_in_second if np.linalg.norm(second[n] - point) < _SAME_POINT_MM), None)
        if partner is None:
            left_in_first.append(index)
        else:
            left_in_second.remove(partner)
    return left_in_first, left_in_second


def _position(point: ArrayLike | None) -> np.ndarray:
    position = np.array(point, dtype=float)
    if position.shape != (3,) or not np.isfinite(position).all():
        raise InputError(f"Expected a point as three RAS coordinates in mm, got {position.tolist()}.")
    return position
