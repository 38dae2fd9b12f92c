"""What DeepActionSeg does, without its panel."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

import deepaction
from deepaction.agent.episode import Episode, Step
from deepaction.errors import InputError, OrganNotFound
from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL
from deepaction.organs import ORGANS
from deepaction.slicer_support.background import Cancelled, Progress
from deepaction.slicer_support.markups import placed_points, stop_placing
from deepaction.slicer_support.nodes import Node, points_between, share_transform
from deepaction.slicer_support.runner import Case, Job
from deepaction.slicer_support.scan import Scan
from deepaction.slicer_support.stepping_logic import RESUMED, SteppingLogic, run_episode
from DeepActionSegLib import alignment, corrections, segment_writer
from DeepActionSegLib.organ_segment import OrganSegment, segmentation_holding
from DeepActionSegLib.origin import Origin, require_same_meshes
from DeepActionSegLib.segment_writer import AskAboutEdits, Edits

if TYPE_CHECKING:
    from deepaction.tasks.organ_result import OrganResult


class DeepActionSegLogic(SteppingLogic):
    """Positions are in the volume's own RAS coordinates, which are the world's unless it is under a transform."""

    INPUT_ROLES = ("Volume", "Output")
    TASK, DEFAULT_MODEL = "segment", DEFAULT_SEGMENTATION_MODEL
    organ = "liver"

    def __init__(self) -> None:
        super().__init__()
        self.ask_about_edits: AskAboutEdits = lambda _name: Edits.KEEP

    @property
    def volume(self) -> Node | None:
        return self.parameters.reference("Volume")

    @volume.setter
    def volume(self, node: Node | None) -> None:
        """Ends the episode on the volume before, and goes back to this volume's own result if it has one."""
        if node is not self.volume:
            output = segmentation_holding(Scan.shown_by(node), self.organ) if node else None
            self.discard_episode()
            self.parameters.set_reference("Volume", node)
            self.output = output

    @property
    def output(self) -> Node | None:
        """The segmentation that gets the result. With None, a new one is made."""
        return self.parameters.reference("Output")

    @output.setter
    def output(self, node: Node | None) -> None:
        """A result that is already there brings its own corrections, in place of the present ones."""
        segment_writer.require_labelmap(node)
        changed = node is not self.output
        self.parameters.set_reference("Output", node)
        if changed and self.history and (result := self.result):
            if self.end_reason:
                self.discard_episode()
            else:
                self._set_points(result.corrections)

    @property
    def scan(self) -> Scan:
        """The image of the current episode or, without one, the image that the volume shows."""
        if self.history and self.volume is not None:
            return Scan(self.volume, self.parameters.get("Frame", ""))
        return Scan.shown_by(self.volume)

    @property
    def result(self) -> OrganSegment | None:
        try:
            return OrganSegment.find(self.output, self.scan, self.organ)
        except InputError:  # there is no image, so there is no result for it
            return None

    @property
    def points(self) -> Node | None:
        """The markups node of the correction points. After changing it, call `apply_corrections`."""
        return self.parameters.reference("Corrections")

    def segment(self, volume: Node | None = None, output: Node | None = None) -> Node:
        """The one click: segment the volume, with any corrections made on it before, and return the segmentation."""
        if volume is not None:
            self.volume = volume
        if output is not None:
            self.output = output
        self._begin(None, to_the_end=True)
        self.deliver()
        return self.output

    def place(self, where: ArrayLike | None = None) -> None:
        """Begin an episode: automatically, centred on a point, or under a 4 x 4 template-to-RAS matrix."""
        self._begin(where, to_the_end=False)

    def placement(self) -> np.ndarray:
        """The 4 x 4 matrix that the episode began with."""
        template = self.compute(self.case(), [], lambda episode, _: episode.agent.template.vertices)
        first = self.history.steps[0].state.points[: len(template)]  # a resumed episode begins with a finer mesh
        before, after = (np.insert(x, 3, 1, axis=1).astype(float) for x in (template, first))
        return np.linalg.lstsq(before, after, rcond=None)[0].T.round(6)

    def correct(self, position: ArrayLike) -> None:
        """Make the surface pass through a point."""
        self.points_to_edit().AddControlPoint(*np.asarray(position, float))
        self.apply_corrections()

    def points_to_edit(self) -> Node:
        """The node of the correction points. A result is taken up as it is; without one, one is made first."""
        self.tidy()
        if self._resume_result():
            self._set_points(self._pinned)
        elif not self.history:
            self.segment()
        elif not self.end_reason:
            self.run_to_end()
        return self._points_node()

    def apply_corrections(self) -> None:
        """Follow the correction points, and update the segment. During an episode they wait for its end.

        If that is cancelled, the points go back to where the segment has them.
        """
        if not (self.end_reason and self._points_changed):
            return
        sequence, steps = self.history.sequence, self.history.steps
        try:
            if self._resume_result():
                steps = self.history.steps
            if self._points_changed:
                self.deliver()
        except Cancelled:
            if self.history and self.history.sequence is sequence and self.volume is not None:
                self.history.write(steps)
                self._set_points(result.corrections if (result := self.result) else self._pinned)
            raise

    def deliver(self) -> None:
        refused, scan = self._follow_points(), self.scan
        result = self.compute(self.case(), self.history.steps, self._result)
        self.output = self.output or segment_writer.new_segmentation(scan)
        segment_writer.write_organ(self.output, scan, self.organ, result, self.ask_about_edits)
        if refused:
            raise refused[0]

    def segment_without_history(
        self, volume: Node | None, output: Node, before_change: Callable[[], None], spare_id: str | None
    ) -> OrganSegment:
        """For the Segment Editor: the same result as `segment`, with no node added and the episode left alone."""
        scan = Scan.shown_by(volume)
        segment_writer.require_labelmap(output)
        earlier = OrganSegment.find(output, scan, self.organ)
        points = dict(enumerate(earlier.corrections if earlier else ()))

        def work(episode: Episode, progress: Progress) -> "OrganResult":
            self._place(episode, progress, None)
            run_episode(episode, progress)
            corrections.follow_points(episode, points, progress)
            return self._result(episode, progress)

        try:
            result = self.compute(self._case_for(scan), [], work)
        finally:
            self.runner.release()
        return segment_writer.write_organ(
            output, scan, self.organ, result, self.ask_about_edits, before_change, spare_id
        )

    def world_points(self) -> np.ndarray:
        """The vertices of the selected step, where the views show them."""
        return points_between(self.history.steps[self.history.position].state.points, self.volume)

    def tidy(self) -> None:
        """End an episode that has lost a node or whose image has changed; keep the rest with their volume."""
        if not self.parameters.readable:
            return
        alignment.follow_volumes()
        if self.parameters.get("Fingerprint") is None:
            return
        try:
            intact = bool(self.history) and self.scan.fingerprint == self.parameters.get("Fingerprint")
        except InputError:
            intact = False
        if not intact:
            self.discard_episode()
            return
        for node in self.history.model, self.points:
            share_transform(node, self.volume)

    def discard_episode(self) -> None:
        stop_placing(self.points)
        self.parameters.remove("Corrections")
        for name in "Frame", "Fingerprint":
            self.parameters.set(name, None)
        super().discard_episode()

    def case(self) -> Case:
        had_episode = bool(self.history)
        self.tidy()
        if had_episode and not self.history:
            raise InputError("The volume has changed since the episode began. Segment it again.")
        return self._case_for(self.scan, self.history.steps)

    def _case_for(self, scan: Scan, steps: Sequence[Step] = ()) -> Case:
        volume, organ, model = scan.volume, self.organ, self.model_path
        key = scan.fingerprint, scan.node.GetImageData().GetMTime(), organ, self.model_file

        def make_episode(device: str) -> Episode:
            episode = deepaction.segmentation_episode(volume, organ, model=model, device=device)
            require_same_meshes(episode, (step.state for step in steps))
            return episode

        return Case(key, make_episode, self.device, self.changed_settings)

    def _begin(self, where: ArrayLike | None, to_the_end: bool) -> None:
        def work(episode: Episode, progress: Progress) -> tuple[list[Step], str | None]:
            self._place(episode, progress, where)
            if to_the_end:
                run_episode(episode, progress)
            return episode.steps, episode.end_reason if to_the_end else None

        self.tidy()
        self._record_anew(Scan.shown_by(self.volume), work)
        if self.points is None and (earlier := self.result):
            self._set_points(earlier.corrections)

    def _resume_result(self) -> bool:
        """Replace the steps with the result's own, unless they are those already. The segment is not written."""
        result = self.result
        if result is None or (self.end_reason and result.origin == Origin.of(self.history.steps)):
            return False
        origin = result.origin

        def work(episode: Episode, progress: Progress) -> tuple[list[Step], str | None]:
            origin.resume(episode, progress)
            return episode.steps, RESUMED

        self._record_anew(self.scan, work)
        return True

    def _record_anew(self, scan: Scan, work: Job[tuple[list[Step], str | None]]) -> None:
        scan.show_frame()  # stops a sequence that is playing
        fingerprint = scan.fingerprint
        steps, end_reason = self.compute(self._case_for(scan), [], work)
        if fingerprint != self.parameters.get("Fingerprint"):
            if self.history:
                self.discard_episode()
            self.history.create(ORGANS[self.organ].title, scan.node)
            self.parameters.set("Frame", scan.frame)
            self.parameters.set("Fingerprint", fingerprint)
        self.record(steps, end_reason)

    def _place(self, episode: Episode, progress: Progress, where: ArrayLike | None) -> None:
        progress.report(f"Finding the {ORGANS[self.organ].title.lower()}…")
        episode.place(where)
        if where is not None and episode.agent.scan.mm_outside(episode.state.points).min() > 0:
            raise InputError("The template would lie outside the scan. Place it on the organ.")

    def _result(self, episode: Episode, progress: Progress) -> "OrganResult":
        progress.report("Filling the surface…")
        result = deepaction.Segmentation.from_episodes([episode]).organs[self.organ]
        if not result.in_view:
            raise OrganNotFound("The surface ended outside the scan, so there is no result.")
        return result

    @property
    def _pinned(self) -> np.ndarray:
        return corrections.positions_in(self.history.steps)

    @property
    def _points_changed(self) -> bool:
        return any(corrections.differences(self._pinned, placed_points(self.points)))

    def _points_node(self) -> Node:
        if self.points is None:
            name = f"{ORGANS[self.organ].title} corrections"
            self.parameters.set_reference("Corrections", corrections.new_points(name, self.volume))
        return self.points

    def _set_points(self, positions: np.ndarray) -> None:
        if len(positions) or self.points is not None:
            corrections.set_points(self._points_node(), positions)

    def _follow_points(self) -> list[InputError]:
        """Bring the history in line with the points, and remove the points that were refused."""
        node, points = self.points, placed_points(self.points)
        if not self._points_changed:
            return []

        def work(episode: Episode, progress: Progress) -> tuple[dict[int, InputError], list[Step]]:
            return corrections.follow_points(episode, points, progress), episode.steps

        refused, steps = self.compute(self.case(), self.history.steps, work)
        self.history.write(steps)
        for index, position in reversed(placed_points(node).items()):
            if node and any(np.array_equal(position, points[other]) for other in refused):
                node.RemoveNthControlPoint(index)
        return list(refused.values())
