"""What DeepActionReg does, without its panel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from deepaction.episode import Episode
from deepaction.errors import InputError
from deepaction.files.landmarks import Landmarks
from deepaction.slicer_support.background import Progress
from deepaction.slicer_support.markups import placed_points
from deepaction.slicer_support.nodes import Node
from DeepActionRegLib.estimate import Estimate, Move, Side, carry
from DeepActionRegLib.frames import same_places
from DeepActionRegLib.image_pair import Signature, same_signature
from DeepActionRegLib.moved_nodes import MovedNodes
from DeepActionRegLib.pair_episode import PairEpisode, digest
from DeepActionRegLib.phantom_logic import PhantomLogic
from DeepActionRegLib.result_nodes import ResultNodes, Warped


@dataclass(frozen=True, eq=False)
class Correction:
    """What is known of the correction in the scene. It outlasts its episode."""

    estimate: Estimate
    moves: list[Move]
    pair: Signature  # the images that it was made from
    step: str  # a digest of the step that it was made from


class DeepActionRegLogic(PairEpisode):
    """Positions are in the MRI's own RAS coordinates, which are the world's unless it is under a transform."""

    def __init__(self) -> None:
        super().__init__()
        self.on_delivered: Callable[[], None] = lambda: None  # for the panel, which shows the result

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
        return correction if correction and correction.step == digest(self.history.steps[-1]) else None

    def correct(
        self,
        mri: Node | None = None,
        ultrasound: Node | None = None,
        landmarks: Node | None = None,
        second_mri: Node | None = None,
    ) -> Estimate:
        """The one click. It replaces any earlier correction; if it raises, that one stays and nothing has moved."""
        for role, node in zip(self.INPUT_ROLES, (mri, ultrasound, landmarks, second_mri), strict=True):
            if node is not None:
                self.inputs.choose(role, node)
        self._begin(to_the_end=True)
        return self._deliver_given()

    def deliver(self) -> None:
        self._deliver_given()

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

    def tidy(self) -> None:
        """Also keep the results with the MRI."""
        if not self.parameters.readable:
            return
        super().tidy()
        correction = self.correction
        if correction and (signature := self.inputs.signature) and correction.pair["images"] == signature["images"]:
            self.results.move_to(self.inputs.pair.frame)
        self.moved.refresh()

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
        pair, step = self.parameters.get("Pair"), digest(steps[-1])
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
