"""Calls the engine in the background: on the chosen device, and again on the CPU if a GPU fails."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from deepaction.backend import NUMPY, Backend, choose_backend
from deepaction.episode import Episode, OnProgress, Step
from deepaction.slicer_support.background import Progress, background
from deepaction.slicer_support.settings import AgentSettings
from deepaction.slicer_support.torch_setup import torch_installed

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
        self._chosen: tuple[str, Backend, str] | None = None  # the user's choice, what it gave, and why not more
        self._kept: tuple[Hashable, Episode] | None = None

    @property
    def device_text(self) -> str:
        """Sentences for the panel on where the networks run. Torch is not imported for this."""
        text = self._backend_text(self._settings.device)
        if self._settings.task == "register":  # on a CPU, only warping uses torch
            return text.replace("with torch, on the CPU", "with numpy and torch, on the CPU")
        return text

    def _backend_text(self, choice: str) -> str:
        backend: Backend
        if choice == "numpy" or not torch_installed():
            backend, remark = NUMPY, "A GPU needs torch, which is not installed." if choice == "cuda" else ""
        elif self._chosen and self._chosen[0] == choice:
            _, backend, remark = self._chosen
        else:
            return f"Runs with torch, on {'the CPU' if choice == 'cpu' else 'the GPU if there is one'}."
        return f"Runs with {'numpy, on the CPU' if backend.device == 'numpy' else backend.name}. {remark}".strip()

    def call(self, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Call an engine function such as `deepaction.segment`, adding the keywords `device` and `on_progress`."""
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
        if choice == "numpy" or not torch_installed():
            return function(device="numpy", on_progress=progress.report)
        if not self._chosen or self._chosen[0] != choice:  # so choosing the device anew tries a failed GPU again
            progress.report("Loading torch…")
            self._chosen = choice, *_backend_for(choice)
        backend = self._chosen[1]
        if backend.device.startswith("cuda"):
            try:
                return function(device=backend.device, on_progress=progress.report)
            except (RuntimeError, AssertionError) as error:  # torch raises either
                backend = choose_backend("cpu")
                self._chosen = choice, backend, _gpu_failure(error)
        return function(device=backend.device, on_progress=progress.report)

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


def _backend_for(choice: str) -> tuple[Backend, str]:
    """The best backend for one of DEVICES, and why it is not a better one."""
    try:
        backend = choose_backend("cpu" if choice == "cpu" else "auto")
    except (RuntimeError, AssertionError) as error:  # a faulty driver fails as soon as the GPU is asked its name
        return choose_backend("cpu"), _gpu_failure(error)
    if backend.notice:
        return backend, f"{backend.notice} Restart Slicer, or install torch again in the PyTorch Util module."
    return backend, "Torch finds no GPU." if choice == "cuda" and backend.device == "cpu" else ""


def _gpu_failure(error: Exception) -> str:
    return "The GPU failed: " + str(error).strip().partition("\n")[0][:120]
