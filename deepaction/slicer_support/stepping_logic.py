"""The base of both modules' logic classes: stepping through an episode whose history is in the scene."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from deepaction.episode import Episode, Proposal, Step
from deepaction.geometry.mesh import Mesh
from deepaction.slicer_support.background import Cancelled
from deepaction.slicer_support.history import RESUMED, STOPPED, StepHistory
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.runner import EpisodeSource, Runner
from deepaction.slicer_support.settings import AgentSettings

T = TypeVar("T")


class SteppingLogic(ScriptedLoadableModuleLogic):
    """All state is in the scene and nothing is observed, so any number of instances can be made and dropped.

    Methods return when their work is done, and keep the window responsive meanwhile. They raise `Cancelled` if the
    user cancels or removes an input, and InputError if an input or the model cannot be used.
    """

    INPUT_ROLES: ClassVar[tuple[str, ...]] = ()  # work is abandoned when one of these nodes is replaced meanwhile

    def __init__(self, task: str, default_model: Path) -> None:
        super().__init__()
        self.parameters = Parameters(self.getParameterNode)
        self.settings = AgentSettings(self.parameters, task, default_model)
        self.runner = Runner(self.settings)

    # What a module implements

    @property
    def history(self) -> StepHistory:
        """The current episode. It is empty, and so false, if there is none."""
        raise NotImplementedError

    def episode_source(self) -> EpisodeSource:
        """The images and model of the current episode. Raises InputError if they have changed since it began."""
        raise NotImplementedError

    def place(self) -> None:
        """Begin an episode automatically."""
        raise NotImplementedError

    def write_result(self) -> object:
        """Make the last step the module's result."""
        raise NotImplementedError

    def sync_with_scene(self) -> None:
        """React to changes in the scene, such as a deleted node."""
        raise NotImplementedError

    def discard_episode(self) -> None:
        """Remove the steps from the scene. Results stay."""
        raise NotImplementedError

    # Settings

    def change_settings(self, **changes: Any) -> None:
        """Set any of `beta` (mm), `q_min` (mm) and `t_max`, for the next steps. Raises InputError if out of range."""
        self.settings.change(**changes)

    def set_model(self, path: str | Path | None) -> None:
        """Use a model file, or with None the shipped models. Raises InputError if the file cannot be used."""
        path = str(path) if path else None
        if path != self.settings.model_path:
            self.settings.model_path = path
            self.discard_episode()  # another model has another template

    # Stepping

    @property
    def can_step(self) -> bool:
        """Whether `step` would do anything."""
        is_open = self.history.end_reason in (None, STOPPED, RESUMED)
        return is_open or self._has_recorded_next_step or self.history.recorded_settings != self.settings.changed

    def step(self, action: str | None = None) -> None:
        """Go one step on: to the next recorded step if there is one, else with the agent's choice.

        Without an episode, it places the template. When the episode ends, the result is written.

        Args:
            action: Take this one instead, such as "rotation". It replaces the steps that followed.
        """
        if not self.history:
            self.place()
        elif action is None and self._has_recorded_next_step:
            self.history.position += 1
        elif action is not None or self.can_step:
            self._advance(Episode.step, action)

    def back(self) -> None:
        """Select the step before. The later steps are kept."""
        self.history.position -= 1

    def run_to_end(self) -> None:
        """Take all remaining actions, and write the result."""
        if not self.history:
            self.place()
        if self._has_recorded_next_step:
            self.history.position = len(self.history) - 1
        if self.can_step:
            self._advance(Episode.run)

    def stop_here(self) -> None:
        """Drop the later steps, and make the selected one the result."""
        if self.history:
            self.history.record(self.history.steps_so_far, STOPPED, self.settings.changed)
            self.write_result()

    def reset(self) -> None:
        """Drop every step but the placement."""
        if self.history:
            self.history.record(self.history.steps[:1], None, self.settings.changed)
            self.runner.release()  # the regions that an agent has cached can change its rounding

    @property
    def step_key(self) -> Hashable:
        """Changes whenever what is computed for the selected step has to be computed again."""
        return tuple(self.history.steps_so_far[-1:]), tuple(self.settings.changed.items())

    def next_proposal(self) -> Proposal:
        """Every action that could follow the selected step, with its Q-value."""
        return self.compute(self.history.steps_so_far, Episode.propose)

    def preview(self, action: str) -> Mesh:
        """The mesh that an action would lead to from the selected step. It is not recorded."""
        return self.compute(self.history.steps_so_far, steps_after, Episode.step, action)[-1].mesh

    # Calling the engine

    def compute(self, steps: list[Step], function: Callable[..., T], *arguments: Any) -> T:
        """Call `function(episode, *arguments)` in the background, on the current episode with these steps."""
        source = self.episode_source()
        with self.while_inputs_stay():
            return self.runner.call_on_episode(source, steps, function, *arguments)

    @contextmanager
    def while_inputs_stay(self) -> Iterator[None]:
        """For work that handles events. Raises `Cancelled` if its nodes were deleted or replaced meanwhile."""
        self.parameters.require_readable()
        before = self._inputs()
        yield
        if self._inputs() != before:
            self.runner.release()
            raise Cancelled

    def _advance(self, method: Callable[..., object], *arguments: Any) -> None:
        steps, end_reason = self.compute(self.history.steps_so_far, advance, method, *arguments)
        self.history.record(steps, end_reason, self.settings.changed)
        if end_reason:
            self.write_result()

    def _inputs(self) -> list[object]:
        return [bool(self.history), *map(self.parameters.reference, self.INPUT_ROLES)]

    @property
    def _has_recorded_next_step(self) -> bool:
        history = self.history
        return history.position < len(history) - 1 and history.recorded_settings == self.settings.changed


def steps_after(episode: Episode, method: Callable[..., object], *arguments: Any) -> list[Step]:
    """Call a method of Episode, and return the steps."""
    method(episode, *arguments)
    return episode.steps


def advance(episode: Episode, method: Callable[..., object], *arguments: Any) -> tuple[list[Step], str | None]:
    """Call a method of Episode, and return the steps and the end reason."""
    method(episode, *arguments)
    episode.propose()  # gives the last step its expected error, also at t_max
    return episode.steps, episode.end_reason
