"""Calls the engine in the background: on the GPU, and again on the CPU if that fails."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from deepaction.episode import Episode, OnProgress, Step
from deepaction.slicer_support.background import Progress, background
from deepaction.slicer_support.settings import AgentSettings
from deepaction.slicer_support.torch_setup import load_torch

T = TypeVar("T")


@dataclass(frozen=True)
class EpisodeSource:
    """The images and model of an episode. They are read from the scene beforehand, on the main thread."""

    key: Hashable  # while it stays the same, the agent is reused
    make: Callable[..., Episode]  # called with the keyword `device`
    progress_text: str = "Reading the model…"


class Runner:
    """Its methods return when the work is done. They raise `Cancelled` if the user cancels it."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._device_name = self._gpu_failure = ""  # known once something has run
        self._device_choice = ""  # the user's, when these two were set
        self._kept: tuple[Hashable, Episode] | None = None

    @property
    def device_text(self) -> str:
        """A line for the panel on where the networks run."""
        choice = self._settings.device
        if choice != self._device_choice:
            return "Device: " + {"cpu": "CPU", "cuda": "GPU"}.get(choice, "the GPU if there is one, else the CPU")
        return f"Device: CPU, because {self._gpu_failure}" if self._gpu_failure else f"Device: {self._device_name}"

    def call(self, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Call an engine function such as `deepaction.segment`, adding the keywords `device` and `on_progress`."""
        load_torch()
        return background.run(partial(self._on_device, self._settings.device, partial(function, *arguments, **options)))

    def call_on_episode(
        self, source: EpisodeSource, steps: Sequence[Step], function: Callable[..., T], *arguments: Any
    ) -> T:
        """Call `function(episode, *arguments)` on an episode with these steps. If it fails, nothing has changed."""
        return self.call(self._on_episode, source, list(steps), self._settings.changed, function, arguments)

    def release(self) -> None:
        """Drop the agent, and with it the images."""
        self._kept = None

    def _on_device(self, choice: str, function: Callable[..., T], progress: Progress) -> T:
        import torch

        if choice != self._device_choice:  # so choosing the device anew tries a failed GPU again
            self._device_choice, self._device_name, self._gpu_failure = choice, "CPU", ""
        if choice == "cuda" and not torch.cuda.is_available():
            self._gpu_failure = "PyTorch finds no GPU"
        if choice != "cpu" and not self._gpu_failure and torch.cuda.is_available():
            try:
                self._device_name = f"GPU ({torch.cuda.get_device_name('cuda')})"
                return function(device="cuda", on_progress=progress.report)
            except (RuntimeError, AssertionError) as error:  # torch raises either
                self._gpu_failure = f"the GPU failed: {str(error).strip().partition(chr(10))[0][:120]}"
        return function(device="cpu", on_progress=progress.report)

    def _on_episode(
        self,
        source: EpisodeSource,
        steps: list[Step],
        changed_settings: dict[str, Any],
        function: Callable[..., T],
        arguments: tuple[Any, ...],
        *,
        device: str,
        on_progress: OnProgress,
    ) -> T:
        kept, key = self._kept, (source.key, device)
        on_progress(source.progress_text)
        # The copy keeps the last proposal, so that a step runs the networks once and not twice.
        episode = copy.copy(kept[1]) if kept and kept[0] == key else source.make(device=device)
        episode.steps, episode.on_progress = list(steps), on_progress
        episode.settings = replace(episode.agent.settings, **changed_settings)
        self._kept = key, episode
        on_progress("Working…")
        return function(episode, *arguments)
