"""What DeepActionReg does, without its panel."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import deepaction
from deepaction.agent.episode import Episode, Step
from deepaction.errors import InputError
from deepaction.files.landmarks import Landmarks
from deepaction.files.model_file import SHIPPED_MODELS
from deepaction.slicer_support.background import Progress
from deepaction.slicer_support.markups import placed_points
from deepaction.slicer_support.nodes import Node, put_under
from deepaction.slicer_support.runner import Case
from deepaction.slicer_support.stepping_logic import SteppingLogic, run_episode
from DeepActionRegLib.estimate import Estimate, JudgedEpisode, Move, Side, carry
from DeepActionRegLib.frames import same_places
from DeepActionRegLib.image_pair import ImagePair, Signature, same_signature
from DeepActionRegLib.inputs import Inputs
from DeepActionRegLib.moved_nodes import MovedNodes
from DeepActionRegLib.phantom_logic import PhantomLogic
from DeepActionRegLib.result_nodes import ResultNodes, Warped


@dataclass(frozen=True, eq=False)
class Correction:
    """What is known of the correction in the scene. It outlasts its episode."""

    estimate: Estimate
    moves: list[Move]
    pair: Signature  # the images that it was made from
    step: str  # a digest of the step that it was made from


class DeepActionRegLogic(SteppingLogic):
    """Positions are in the MRI's own RAS coordinates, which are the world's unless it is under a transform."""

    INPUT_ROLES = ("MRI", "Ultrasound", "Landmarks")
    TASK, DEFAULT_MODEL = "register", SHIPPED_MODELS / "brain_shift.npz"

    def __init__(self) -> None:
        super().__init__()
        # For the panel, which points the views at a new episode and at its result.
        self.on_begun: Callable[[], None] = lambda: None
        self.on_delivered: Callable[[], None] = lambda: None

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.parameters)

    @property
    def results(self) -> ResultNodes:
        return ResultNodes(self.parameters)

    @property
    def moved(self) -> MovedNodes:
        return MovedNodes(self.parameters)

    @property
    def phantom(self) -> PhantomLogic:
        return PhantomLogic(self)

    @property
    def correction(self) -> Correction | None:
        saved = self.parameters.get("Correction") if self.results.transform and self.parameters.readable else None
        return saved and Correction(Estimate.from_json(saved["estimate"]), saved["moves"], saved["pair"], saved["step"])

    @property
    def current(self) -> Correction | None:
        """The correction, if it was made from the chosen images as they lie now."""
        correction = self.correction
        return correction if correction and same_signature(correction.pair, self.inputs.signature) else None

    @property
    def adjustable(self) -> Correction | None:
        """The correction, if it is the outcome of the episode in the scene."""
        correction = self.current if self.end_reason else None
        return correction if correction and correction.step == _digest(self.history.steps[-1]) else None

    def correct(
        self, mri: Node | None = None, ultrasound: Node | None = None, landmarks: Node | None = None
    ) -> Estimate:
        """The one click. It replaces any earlier correction; if it raises, that one stays and nothing has moved."""
        for role, node in zip(self.INPUT_ROLES, (mri, ultrasound, landmarks), strict=True):
            if node is not None:
                self.inputs.choose(role, node)
        self._begin(to_the_end=True)
        return self._deliver_given()

    def place(self) -> None:
        self._begin(to_the_end=False)

    def deliver(self) -> None:
        self._deliver_given()

    def step_estimate(self) -> Estimate:
        """The landmarks at the selected step."""
        landmarks, side = self.inputs.given(), self.inputs.side
        return self.compute(self.case(), self.steps_so_far(), lambda episode, _: carry(episode, landmarks, side, [])[0])

    @property
    def viewpoint(self) -> Hashable:
        return super().viewpoint, self.inputs.landmark_state

    # Adjusting a correction

    @property
    def landmarks_changed(self) -> bool:
        """Whether the chosen landmarks are others than the correction's."""
        correction = self.current
        if correction is None or not self.inputs.landmark_state[1]:
            return False
        old, new = correction.estimate, self.inputs.given()
        return (old.side, old.labels) != (self.inputs.side, new.labels) or not same_places(old.given, new.points)

    def follow_landmarks(self) -> None:
        """Carry new or changed landmarks through the correction as it is."""
        if (correction := self.adjustable) and self.landmarks_changed:
            self._deliver(self.inputs.given(), self.inputs.side, correction.moves, new_warp=False)

    def move_landmark(self, index: int, position: ArrayLike) -> None:
        """Say where a corrected landmark belongs. The others, the transforms and the corrected MRI follow."""
        correction = self._require_adjustable()
        estimate = correction.estimate
        if not 0 <= index < len(estimate.given) or np.shape(position) != (3,) or not np.isfinite(position).all():
            raise InputError(f"Expected the index of one of {len(estimate.given)} landmarks, and a point in mm.")
        move = [estimate.given[index].tolist(), np.asarray(position, float).tolist()]
        moves = [*correction.moves, move if estimate.side == "mri" else move[::-1]]
        self._deliver(estimate.landmarks, estimate.side, moves)

    @property
    def dragged(self) -> list[int]:
        """The corrected landmarks that are not where the correction has them."""
        correction, node = self.correction, self.results.points
        if correction is None or node is None or node.GetParentTransformNode() is not self.results.frame:
            return []
        placed = placed_points(node)
        return [n for n, point in enumerate(correction.estimate.points) if not same_places(placed.get(n, []), point)]

    def follow_drag(self) -> None:
        """Act on a corrected landmark that was dragged. If it cannot go there, it goes back."""
        dragged, placed = self.dragged, placed_points(self.results.points)
        try:
            if len(dragged) == 1 and dragged[0] in placed:
                self.move_landmark(dragged[0], placed[dragged[0]])
        finally:
            if self.dragged and (correction := self.correction):
                self.results.write_points(correction.estimate, None)

    def undo_moves(self, how_many: int | None = None) -> None:
        """Take back the last moves made by hand, or all."""
        correction = self._require_adjustable()
        kept = correction.moves[:-how_many] if how_many else []
        self._deliver(correction.estimate.landmarks, correction.estimate.side, kept)

    def apply_to(self, node: Node | None) -> None:
        """Make a node that was placed on the MRI follow this correction and later ones. `moved.release` undoes it."""
        if self.current is None:
            raise InputError("There is no correction for the chosen images. Click Correct brain shift first.")
        if node is None or not node.IsA("vtkMRMLTransformableNode") or node.IsA("vtkMRMLTransformNode"):
            raise InputError("Choose a model, a segmentation, a volume or markups to apply the correction to.")
        if node in self.inputs.nodes:
            raise InputError(f"{node.GetName()} is an input, and inputs are never changed.")
        if node in (*self.results.all, self.history.model):
            raise InputError(f"{node.GetName()} is corrected already.")
        self.moved.add(node)

    def remove_correction(self) -> None:
        """Put every node back, and remove the results and the steps."""
        self.moved.release_all()
        self.discard_episode()
        self.results.remove()
        self.parameters.set("Correction", None)

    # The episode

    def tidy(self) -> None:
        """End an episode that has lost a node or whose images have changed; keep the results with the MRI."""
        if not self.parameters.readable:
            return
        signature, of_episode, correction = self.inputs.signature, self.parameters.get("Pair"), self.correction
        if of_episode and not (self.history and same_signature(of_episode, signature)):
            self.discard_episode()
        if self.history:
            put_under(self.history.model, self.inputs.pair.frame)
        if correction and signature and correction.pair["images"] == signature["images"]:
            self.results.move_to(self.inputs.pair.frame)
        self.moved.refresh()

    def discard_episode(self) -> None:
        self.parameters.set("Pair", None)
        super().discard_episode()

    def case(self) -> Case:
        self.tidy()
        if not self.history:
            raise InputError("The images have changed or moved since the steps began. Click Correct brain shift.")
        return self._case_for(self.inputs.pair, self.parameters.get("Pair"), self.history.steps[0])

    def _case_for(self, pair: ImagePair, signature: Signature, first: Step | None) -> Case:
        mri, read_sweep, model = pair.mri.volume, pair.sweep_reader(), self.model_path or self.DEFAULT_MODEL
        times = [scan.node.GetImageData().GetMTime() for scan in (pair.mri, pair.sweep)]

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
        for scan in pair.mri, pair.sweep:
            scan.show_frame()  # stops a sequence that is playing
        signature = pair.signature
        steps, end_reason = self.compute(self._case_for(pair, signature, None), [], work)
        if not self.history:
            self.history.create("Support points", pair.mri.node)
        self.parameters.set("Pair", signature)
        self.record(steps, end_reason)
        self.case()  # raises if the images were moved meanwhile
        self.on_begun()

    def _deliver_given(self) -> Estimate:
        earlier = self.current
        estimate = self._deliver(self.inputs.given(), self.inputs.side, earlier.moves if earlier else [])
        self.on_delivered()
        return estimate

    def _deliver(self, landmarks: Landmarks, side: Side, moves: list[Move], new_warp: bool = True) -> Estimate:
        def work(episode: Episode, progress: Progress) -> tuple[Estimate, Warped | None]:
            estimate, result = carry(episode, landmarks, side, moves)
            progress.report("Warping the MRI…")
            return estimate, Warped.of(result) if new_warp else None

        case, steps = self.case(), self.history.steps
        estimate, warped = self.compute(case, steps, work)
        self.case()  # raises if the images were moved meanwhile
        mri = self.inputs.pair.mri.node
        if warped:
            self.results.write_warp(warped, mri)
        self.results.write_points(estimate, mri)
        pair, step = self.parameters.get("Pair"), _digest(steps[-1])
        self.parameters.set("Correction", {"estimate": estimate.to_json(), "moves": moves, "pair": pair, "step": step})
        self.moved.refresh(new_warp)
        return estimate

    def _require_adjustable(self) -> Correction:
        self.tidy()
        if (correction := self.adjustable) is None:
            raise InputError(
                "Only a finished correction of the chosen images can be adjusted. Click Correct brain shift."
            )
        return correction


def _digest(step: Step) -> str:
    return hashlib.sha256(step.state.points.astype("<f4").tobytes()).hexdigest()[:16]
