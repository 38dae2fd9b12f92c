"""Stepping through an episode whose history is in the scene. Each module's logic class builds on this."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import ClassVar, TypeVar

from deepaction.episode import Episode, Proposal, Step
from deepaction.geometry.mesh import Mesh
from deepaction.slicer_support import step_display
from deepaction.slicer_support.background import Cancelled, Progress
from deepaction.slicer_support.history import StepHistory
from deepaction.slicer_support.runner import Case, Job
from deepaction.slicer_support.settings_logic import SettingsLogic

T = TypeVar("T")
STOPPED = "stopped"  # the end reason when the user accepts a step as the result
RESUMED = "resumed"  # and when a result is taken up again without the steps that led to it


def run_episode(episode: Episode, progress: Progress) -> None:
    """`Episode.run`, but it can be followed and cancelled."""
    while episode.step():
        progress.report(f"Step {episode.t}…")


class SteppingLogic(SettingsLogic):
    """All state is in the scene and nothing is observed, so any number of instances can be made and dropped.

    Methods return when their work is done, and keep the window alive meanwhile.
    """

    INPUT_ROLES: ClassVar[tuple[str, ...]] = ()  # work is abandoned when one of these nodes changes under it

    def __init__(self) -> None:
        super().__init__()
        self._history = StepHistory(self.parameters)
        self._outlook: tuple[Hashable, Proposal] | None = None

    # What a module fills in

    def case(self) -> Case:
        """The images and model of the current episode."""
        raise NotImplementedError

    def place(self) -> None:
        """Begin an episode automatically."""
        raise NotImplementedError

    def deliver(self) -> None:
        """Turn the last step into the module's result."""
        raise NotImplementedError

    def tidy(self) -> None:
        """Make up for what has changed in the scene, such as a deleted node."""
        raise NotImplementedError

    # State

    @property
    def history(self) -> StepHistory:
        self._history.parameters = self.parameters
        return self._history

    @property
    def end_reason(self) -> str | None:
        """`"q_min"`, `"t_max"`, `"stopped"` or `"resumed"` once the episode has ended. Corrections do not change it."""
        return self.parameters.get("EndReason") if self.history else None

    @property
    def can_step(self) -> bool:
        open_ended = self.end_reason in (None, STOPPED, RESUMED)
        return self._replays or open_ended or not self._recorded_with_these_settings

    def steps_so_far(self) -> list[Step]:
        return self.history.steps[: self.history.position + 1]

    # Stepping

    def step(self, action: str | None = None) -> None:
        """Go one step on: along the recorded steps while there are any, else with the agent's choice.

        An action given by name is taken instead, and replaces the steps that followed.
        """
        if not self.history:
            self.place()
        elif action is None and self._replays:
            self.history.position += 1
        elif action is not None or self.can_step:
            self._advance(lambda episode, _: episode.step(action))

    def back(self) -> None:
        self.history.position -= 1

    def run_to_end(self) -> None:
        if not self.history:
            self.place()
        if self._replays:
            self.history.position = len(self.history) - 1
        if self.can_step:
            self._advance(run_episode)

    def stop_here(self) -> None:
        """Drop the later steps, and make the selected one the result."""
        if self.history:
            self.record(self.steps_so_far(), STOPPED)
            self.deliver()

    def reset(self) -> None:
        """Drop every step but the placement."""
        if self.history:
            self.record(self.history.steps[:1], None)
            self.runner.release()  # what an agent has looked at before can change its rounding

    @property
    def outlook(self) -> Proposal | None:
        """What `look_ahead` found, while it still holds."""
        return self._outlook[1] if self._outlook and self._outlook[0] == self.viewpoint else None

    @property
    def viewpoint(self) -> Hashable:
        """Changes whenever the outlook does."""
        return tuple(self.steps_so_far()[-1:]), tuple(self.changed_settings.items())

    def look_ahead(self) -> Proposal:
        """Every action that could follow the selected step, with its Q-value."""
        viewpoint = self.viewpoint
        self._outlook = viewpoint, self.compute(self.case(), self.steps_so_far(), lambda episode, _: episode.propose())
        return self._outlook[1]

    def preview(self, action: str) -> Mesh:
        """Where an action would lead from the selected step."""
        return self.compute(
            self.case(), self.steps_so_far(), lambda episode, _: episode.take(episode.propose(), action)
        ).mesh

    def discard_episode(self) -> None:
        """Remove the episode's nodes. Results stay."""
        self.history.remove()
        step_display.hide_step(self.history)
        for name in "EndReason", "RecordedSettings":
            self.parameters.set(name, None)
        self.runner.release()
        self._outlook = None

    # For the modules

    def compute(self, case: Case, steps: list[Step], job: Job[T]) -> T:
        """Run a job in the background."""
        with self.while_inputs_stay():
            return self.runner.run(case, steps, job)

    @contextmanager
    def while_inputs_stay(self) -> Iterator[None]:
        """For work that handles events. Raises `Cancelled` if its nodes were deleted or replaced meanwhile."""
        self.parameters.require_readable()
        before = self._inputs()
        yield
        if self._inputs() != before:
            self.runner.release()
            raise Cancelled

    def record(self, steps: list[Step], end_reason: str | None) -> None:
        self.history.write(steps)
        self.parameters.set("EndReason", end_reason)
        self.parameters.set("RecordedSettings", self.changed_settings)

    def _advance(self, job: Job[object]) -> None:
        def advance(episode: Episode, progress: Progress) -> tuple[list[Step], str | None]:
            job(episode, progress)
            return episode.steps, episode.end_reason

        self.record(*self.compute(self.case(), self.steps_so_far(), advance))
        if self.end_reason:
            self.deliver()

    def _inputs(self) -> list[object]:
        return [bool(self.history), *map(self.parameters.reference, self.INPUT_ROLES)]

    @property
    def _recorded_with_these_settings(self) -> bool:
        return self.parameters.get("RecordedSettings", {}) == self.changed_settings

    @property
    def _replays(self) -> bool:
        return self.history.position < len(self.history) - 1 and self._recorded_with_these_settings
