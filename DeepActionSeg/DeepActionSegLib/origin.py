"""How a result came about, in the little that is needed to take it up again without its episode."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from deepaction.episode import CORRECTION, Episode, State, Step
from deepaction.errors import InputError
from deepaction.slicer_support.background import Progress
from DeepActionSegLib.packing import pack, unpack


class Move(NamedTuple):
    """A step that can be taken again from another state."""

    action: str
    level: int
    position: list[float] | None  # of a correction

    @classmethod
    def of(cls, step: Step) -> "Move":
        position = list(step.state.pins[-1].position) if step.action == CORRECTION else None
        return cls(step.action, step.state.level, position)


@dataclass(frozen=True)
class Origin:
    vertices: str  # of the mesh before the first correction, packed
    level: int
    moves: list[Move]  # from there on

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "Origin":
        first = next((n for n, step in enumerate(steps) if step.action == CORRECTION), len(steps))
        state = steps[first - 1].state
        return cls(pack(state.points), state.level, [Move.of(step) for step in steps[first:]])

    def resume(self, episode: Episode, progress: Progress) -> None:
        """Give the episode the steps that lead to the result."""
        points = unpack(self.vertices, 3)
        require_same_meshes(episode, [State(points, level=self.level)])
        episode.start_from(State(points, episode.agent.sphere(self.level).faces, self.level))
        replay(episode, self.moves, progress)


def replay(episode: Episode, moves: Sequence[Move], progress: Progress) -> None:
    agent = episode.agent
    for number, move in enumerate(moves, 1):
        progress.report(f"Redoing correction {number} of {len(moves)}…")
        if move.position is not None:
            episode.pin(move.position)
        else:
            state = episode.state
            while state.level < move.level:  # a resumed episode has lost the count of steps that decides this
                state = agent.refine(state)
            episode.take(agent.propose(state, episode.settings.beta), move.action)


def require_same_meshes(episode: Episode, states: Iterable[State]) -> None:
    sizes = {n: len(episode.agent.sphere(n).vertices) for n in range(len(episode.agent.handovers) + 1)}
    if any(sizes.get(state.level) != len(state.points) for state in states):
        raise InputError("This was made with another model, so it cannot go on. Segment again.")
