"""The point agent's episode on the chosen MRI and sweep."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import deepaction
from deepaction.episode import Episode, Step
from deepaction.errors import InputError
from deepaction.files.model_file import DEFAULT_REGISTRATION_MODEL
from deepaction.slicer_support.background import Progress
from deepaction.slicer_support.history import expected_errors
from deepaction.slicer_support.nodes import put_under
from deepaction.slicer_support.runner import Case
from deepaction.slicer_support.stepping_logic import SteppingLogic, run_episode
from DeepActionRegLib.estimate import Estimate, JudgedEpisode, carry
from DeepActionRegLib.frames import same_places
from DeepActionRegLib.image_pair import ImagePair, Signature, same_signature
from DeepActionRegLib.inputs import SECOND_MRI, Inputs
from DeepActionRegLib.old_errors import REAL_PER_SAVED


class PairEpisode(SteppingLogic):
    INPUT_ROLES = ("MRI", "Ultrasound", "Landmarks", SECOND_MRI)
    TASK, DEFAULT_MODEL = "register", DEFAULT_REGISTRATION_MODEL

    def __init__(self) -> None:
        super().__init__()
        self.on_begun: Callable[[], None] = lambda: None  # for the panel, which points the views at the sweep

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.parameters)

    def place(self) -> None:
        self._begin(to_the_end=False)

    def step_estimate(self) -> Estimate:
        """The landmarks at the selected step."""
        landmarks, side = self.inputs.given(), self.inputs.side
        return self.compute(self.case(), self.steps_so_far(), lambda episode, _: carry(episode, landmarks, side, [])[0])

    def step_errors_mm(self) -> list[float]:
        """The support points' mean expected error after each step."""
        steps = self.history.steps
        is_real = bool(steps) and self.parameters.get("RealErrorsFrom") == digest(steps[0])
        return [expected_errors[step] * (1 if is_real else REAL_PER_SAVED) for step in steps]

    @property
    def viewpoint(self) -> Hashable:
        return super().viewpoint, self.inputs.landmark_state

    def tidy(self) -> None:
        """End an episode that has lost a node or whose images have changed."""
        of_episode = self.parameters.get("Pair")
        if of_episode and not (self.history and same_signature(of_episode, self.inputs.signature)):
            self.discard_episode()
        if self.history:
            put_under(self.history.model, self.inputs.pair.frame)

    def discard_episode(self) -> None:
        self.parameters.set("Pair", None)
        super().discard_episode()

    def case(self) -> Case:
        self.tidy()
        if not self.history:
            raise InputError("The images have changed or moved since the steps began. Click Correct brain shift.")
        return self._case_for(self.inputs.pair, self.parameters.get("Pair"), self.history.steps[0])

    def _case_for(self, pair: ImagePair, signature: Signature, first: Step | None) -> Case:
        mri, read_sweep, model = pair.mri_volumes(), pair.sweep_reader(), self.model_path or self.DEFAULT_MODEL
        times = [scan.node.GetImageData().GetMTime() for scan in pair.scans]

        def make_episode(device: Any) -> Episode:
            agent = deepaction.registration_episode(mri, read_sweep(), model=model, device=device).agent
            if first and not same_places(agent.start(None).points, first.state.points):
                raise InputError(
                    "The saved steps cannot go on: the images now match differently, as with another model. "
                    "Click Correct brain shift."
                )
            return JudgedEpisode(agent)

        key = str(signature), *times, self.model_file
        return Case(key, make_episode, self.device, self.changed_settings, "Matching the images…")

    def _begin(self, to_the_end: bool) -> None:
        def work(episode: Episode, progress: Progress) -> tuple[list[Step], str | None]:
            episode.place()
            if to_the_end:
                run_episode(episode, progress)
            return episode.steps, episode.end_reason if to_the_end else None

        self.tidy()
        pair = self.inputs.pair
        for scan in pair.scans:
            scan.show_frame()  # stops a sequence that is playing
        signature = pair.signature
        steps, end_reason = self.compute(self._case_for(pair, signature, None), [], work)
        if not self.history:
            self.history.create("Support points", pair.mri.node)
        self.parameters.set("Pair", signature)
        self.parameters.set("RealErrorsFrom", digest(steps[0]))  # steps that DeepAction 0.1 began lack this mark
        self.record(steps, end_reason)
        self.case()  # raises if the images were moved meanwhile
        self.on_begun()


def digest(step: Step) -> str:
    return hashlib.sha256(step.state.points.astype("<f4").tobytes()).hexdigest()[:16]
