"""Runs episodes in the background, on the GPU while it works and on the CPU when it does not."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from deepaction.episode import Episode, Step
from deepaction.slicer_support.background import Progress, background
from deepaction.slicer_support.torch_setup import ensure_torch, import_torch

T = TypeVar("T")
Job = Callable[[Episode, Progress], T]


@dataclass(frozen=True)
class Case:
    """The images and model of an episode, read from the scene beforehand."""

    key: Hashable  # while it stays the same, the agent is kept
    make_episode: Callable[[Any], Episode]  # given a torch device
    device: str  # "auto", "cpu" or "cuda"
    settings: dict[str, Any]  # those that differ from the model's
    preparing: str = "Reading the model…"  # shown while the episode is made


class Runner:
    def __init__(self) -> None:
        self.device_name = ""  # known once something has run
        self.gpu_failure = ""
        self._kept: tuple[Hashable, Episode] | None = None

    def run(self, case: Case, steps: Sequence[Step], job: Job[T]) -> T:
        """Call `job` with an episode that has these steps. It is a copy, so a failed job changes nothing."""
        return self.on_device(
            case.device, lambda device, progress: job(self._episode(case, device, steps, progress), progress)
        )

    def on_device(self, choice: str, work: Callable[[Any, Progress], T]) -> T:
        """Call `work` with a torch device, and again with the CPU if the GPU fails."""
        ensure_torch()
        return background.run(lambda progress: self._run(choice, work, progress), "Loading PyTorch…")

    def release(self) -> None:
        """Let go of the agent, and with it of the images."""
        self._kept = None

    def retry_gpu(self) -> None:
        self.device_name = self.gpu_failure = ""

    def _run(self, choice: str, work: Callable[[Any, Progress], T], progress: Progress) -> T:
        torch = import_torch()
        from deepaction.backend.device import choose_device

        if choice == "cuda" and not torch.cuda.is_available():
            self.gpu_failure = "PyTorch finds no GPU"
        device = choose_device("cpu" if self.gpu_failure else choice)
        if device.type == "cuda":
            try:
                self.device_name = f"GPU ({torch.cuda.get_device_name(device)})"
                return work(device, progress)
            except (RuntimeError, AssertionError) as error:  # torch raises either
                self.gpu_failure = f"the GPU failed: {str(error).strip().partition(chr(10))[0][:120]}"
        self.device_name = "CPU"
        return work(torch.device("cpu"), progress)

    def _episode(self, case: Case, device: Any, steps: Sequence[Step], progress: Progress) -> Episode:
        kept, key = self._kept, (case.key, str(device))
        progress.report(case.preparing)
        # The copy keeps the last proposal, so that a step costs one look at the images and not two.
        episode = copy.copy(kept[1]) if kept and kept[0] == key else case.make_episode(device)
        episode.steps = list(steps)
        episode.settings = replace(episode.agent.settings, **case.settings)
        self._kept = key, episode
        progress.report("Working…")
        return episode
