"""What DeepActionReg does, without its panel: from the chosen nodes, through the engine, to the result's nodes."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from deepaction.episode import Episode, Step
from deepaction.errors import InputError
from deepaction.files.landmarks import Landmarks
from deepaction.files.model_file import DEFAULT_REGISTRATION_MODEL
from deepaction.slicer_support.history import StepHistory
from deepaction.slicer_support.markups import placed_points
from deepaction.slicer_support.nodes import Node, put_under
from deepaction.slicer_support.runner import EpisodeSource
from deepaction.slicer_support.stepping_logic import SteppingLogic, advance
from DeepActionRegLib import engine_calls
from DeepActionRegLib.estimate import REAL_PER_OLD_ERROR, Estimate, Move, Side
from DeepActionRegLib.image_pair import ImagePair, Signature, same_signature
from DeepActionRegLib.inputs import SECOND_MRI, Inputs
from DeepActionRegLib.moved_nodes import MovedNodes
from DeepActionRegLib.phantom_logic import PhantomLogic
from DeepActionRegLib.result_nodes import ResultNodes
from DeepActionRegLib.transforms import same_places


@dataclass(frozen=True, eq=False)
class Correction:
    """What is stored of the correction in the scene. It outlasts its episode."""

    estimate: Estimate
    moves: list[Move]
    pair: Signature  # the images that it was made from
    step: str  # a digest of the step that it was made from


class DeepActionRegLogic(SteppingLogic):
    """Positions are in the MRI's own RAS coordinates in mm, which are the world's unless it is under a transform.

    Attributes:
        inputs: The chosen images and point lists, and the side that the landmarks were placed on.
        results: The nodes of the correction: `points`, `volume`, `transform` and `rigid`.
        moved: The other nodes that follow the correction.
        phantom: Warps a phantom onto a scan.
    """

    INPUT_ROLES = ("MRI", "Ultrasound", "Landmarks", SECOND_MRI)

    def __init__(self) -> None:
        super().__init__("register", DEFAULT_REGISTRATION_MODEL)
        self.inputs, self.results = Inputs(self.parameters), ResultNodes(self.parameters)
        self.moved, self.phantom = MovedNodes(self.parameters), PhantomLogic(self.parameters, self.runner)
        self._history = StepHistory(self.parameters)
        # For the panel, which points the views at the sweep and then at the result.
        self.on_begun: Callable[[], None] = lambda: None
        self.on_result: Callable[[], None] = lambda: None

    @property
    def correction(self) -> Correction | None:
        """The correction in the scene, whichever images it was made from."""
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
        correction = self.current if self.history.end_reason else None
        return correction if correction and correction.step == _digest(self.history.steps[-1]) else None

    def correct(
        self,
        mri: Node | None = None,
        ultrasound: Node | None = None,
        landmarks: Node | None = None,
        second_mri: Node | None = None,
    ) -> Estimate:
        """Correct the brain shift. This replaces any earlier correction; if it raises, that one stays.

        Each argument that is given sets that input.

        Args:
            mri: The scalar volume node of the pre-operative MRI.
            ultrasound: That of the tracked 3D sweep.
            landmarks: A point list, placed on the image that `inputs.side` names.
            second_mri: Another sequence, registered to the first.

        Returns:
            The corrected landmarks and their errors. See `results` for the nodes.

        Raises:
            InputError: An input or the model cannot be used.
            NoMatch: The images do not match well enough to be trusted.
        """
        for role, node in zip(self.INPUT_ROLES, (mri, ultrasound, landmarks, second_mri), strict=True):
            if node is not None:
                self.inputs.choose(role, node)
        self._begin(to_the_end=True)
        return self.write_result()

    # Adjusting a correction

    @property
    def landmarks_changed(self) -> bool:
        """Whether the chosen landmarks differ from the correction's."""
        correction = self.current
        if correction is None or not self.inputs.landmark_state[1]:
            return False
        old, new = correction.estimate, self.inputs.given()
        return (old.side, old.labels) != (self.inputs.side, new.labels) or not same_places(old.given, new.points)

    def follow_landmarks(self) -> None:
        """Carry new or changed landmarks through the correction as it is."""
        if (correction := self.adjustable) and self.landmarks_changed:
            self._write(self.inputs.given(), self.inputs.side, correction.moves, new_warp=False)

    def move_landmark(self, index: int, position: ArrayLike) -> None:
        """Move a corrected landmark. The others, the transforms and the corrected MRI follow.

        Args:
            index: The landmark's number, from 0.
            position: (3,) where it belongs, in the MRI's own RAS coordinates, mm.

        Raises:
            InputError: There is no finished correction or no such landmark, or the move would fold the brain.
        """
        correction = self._require_adjustable()
        estimate = correction.estimate
        if not 0 <= index < len(estimate.given) or np.shape(position) != (3,) or not np.isfinite(position).all():
            raise InputError(f"Expected the index of one of {len(estimate.given)} landmarks, and a point in mm.")
        move = [estimate.given[index].tolist(), np.asarray(position, float).tolist()]
        moves = [*correction.moves, move if estimate.side == "mri" else move[::-1]]
        self._write(estimate.landmarks, estimate.side, moves)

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
        self._write(correction.estimate.landmarks, correction.estimate.side, kept)

    def apply_to(self, node: Node | None) -> None:
        """Make a node that was placed on the MRI follow this correction and later ones. `moved.release` undoes it.

        Args:
            node: A model, segmentation, volume or markups node.

        Raises:
            InputError: There is no correction, or the node is of another kind, an input or a result.
        """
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

    def _require_adjustable(self) -> Correction:
        self.sync_with_scene()
        if (correction := self.adjustable) is None:
            raise InputError(
                "Only a finished correction of the chosen images can be adjusted. Click Correct brain shift."
            )
        return correction

    # The episode

    @property
    def history(self) -> StepHistory:
        return self._history

    @property
    def step_key(self) -> Hashable:
        return super().step_key, self.inputs.landmark_state

    def place(self) -> None:
        """Match the images, and begin an episode at their best rigid fit. Raises NoMatch as `correct` does."""
        self._begin(to_the_end=False)

    def step_estimate(self) -> Estimate:
        """The landmarks at the selected step."""
        landmarks, side = self.inputs.given(), self.inputs.side
        return self.compute(self.history.steps_so_far, engine_calls.estimate, landmarks, side, [], False)[0]

    def step_errors_mm(self) -> list[float]:
        """The support points' mean expected error after each step."""
        steps = self.history.steps
        is_real = bool(steps) and self.parameters.get("RealErrorsFrom") == _digest(steps[0])
        return [(step.expected_error_mm or np.nan) * (1 if is_real else REAL_PER_OLD_ERROR) for step in steps]

    def write_result(self) -> Estimate:
        """Write the nodes for the last step. Moves that were made by hand on these images are kept."""
        earlier = self.current
        estimate = self._write(self.inputs.given(), self.inputs.side, earlier.moves if earlier else [])
        self.on_result()
        return estimate

    def episode_source(self) -> EpisodeSource:
        self._require_same_images()
        return self._source_on(self.inputs.pair, self.parameters.get("Pair"), self.history.steps[0])

    def sync_with_scene(self) -> None:
        """End an episode that has lost a node or whose images have changed, and keep the results with the MRI."""
        if not self.parameters.readable:
            return
        of_episode, signature = self.parameters.get("Pair"), self.inputs.signature
        if of_episode and not (self.history and same_signature(of_episode, signature)):
            self.discard_episode()
        if self.history:
            put_under(self.history.model, self.inputs.pair.frame)
        if (correction := self.correction) and signature and correction.pair["images"] == signature["images"]:
            self.results.move_to(self.inputs.pair.frame)
        self.moved.refresh()

    def discard_episode(self) -> None:
        self.parameters.set("Pair", None)
        self.history.remove()
        self.runner.release()

    def _require_same_images(self) -> None:
        self.sync_with_scene()
        if not self.history:
            raise InputError("The images have changed or moved since the steps began. Click Correct brain shift.")

    def _source_on(self, pair: ImagePair, signature: Signature, first: Step | None) -> EpisodeSource:
        times = [scan.node.GetImageData().GetMTime() for scan in pair.scans]
        model = self.settings.model_file
        make = partial(engine_calls.open_episode, pair.mri_volumes(), pair.sweep_reader(), model[0], first)
        return EpisodeSource((str(signature), *times, model), make, "Matching the images…")

    def _begin(self, to_the_end: bool) -> None:
        self.sync_with_scene()
        pair = self.inputs.pair
        for scan in pair.scans:
            scan.show_frame()  # stops a sequence that is playing
        signature, method = pair.signature, Episode.run if to_the_end else Episode.place
        with self.while_inputs_stay():
            steps, end_reason = self.runner.call_on_episode(self._source_on(pair, signature, None), [], advance, method)
        if not self.history:
            self.history.create("Support points", pair.mri.node)
        self.parameters.set("Pair", signature)
        self.parameters.set("RealErrorsFrom", _digest(steps[0]))  # steps that DeepAction 0.1 began lack this mark
        self.history.record(steps, end_reason if to_the_end else None, self.settings.changed)
        self._require_same_images()
        self.on_begun()

    def _write(self, landmarks: Landmarks, side: Side, moves: list[Move], new_warp: bool = True) -> Estimate:
        steps = self.history.steps
        estimate, warped = self.compute(steps, engine_calls.estimate, landmarks, side, moves, new_warp)
        self._require_same_images()
        mri = self.inputs.pair.mri.node
        if warped:
            self.results.write_warp(warped, mri)
        self.results.write_points(estimate, mri)
        pair, step = self.parameters.get("Pair"), _digest(steps[-1])
        self.parameters.set("Correction", {"estimate": estimate.to_json(), "moves": moves, "pair": pair, "step": step})
        self.moved.refresh(new_warp)
        return estimate


def _digest(step: Step) -> str:
    return hashlib.sha256(step.state.points.astype("<f4").tobytes()).hexdigest()[:16]
