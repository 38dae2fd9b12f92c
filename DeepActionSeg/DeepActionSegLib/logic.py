"""What DeepActionSeg does, without its panel."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from deepaction.episode import Episode, Step
from deepaction.errors import InputError
from deepaction.slicer_support.background import Cancelled, Progress
from deepaction.slicer_support.markups import placed_points
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.runner import Case
from deepaction.slicer_support.scan import Scan
from deepaction.slicer_support.stepping_logic import RESUMED
from DeepActionSegLib import corrections, one_click, segment_writer
from DeepActionSegLib.organ_episodes import OrganEpisodes
from DeepActionSegLib.organ_segment import OrganSegment
from DeepActionSegLib.origin import Origin, require_same_meshes
from DeepActionSegLib.segment_writer import AskAboutEdits, Edits

if TYPE_CHECKING:
    from deepaction.segmentation.segment import Segmentation


class DeepActionSegLogic(OrganEpisodes):
    """Positions are in the volume's own RAS coordinates, which are the world's unless it is under a transform."""

    def __init__(self) -> None:
        super().__init__()
        self.ask_about_edits: AskAboutEdits = lambda _name: Edits.KEEP

    @property
    def not_found(self) -> list[str]:
        """The organs that were looked for in this image in vain, and have not been placed by hand since."""
        fingerprint, organs = self.parameters.get("NotFound", (None, []))
        return organs if organs and fingerprint == self._scan_if_any()[1] else []

    def segment(
        self, volume: Node | None = None, output: Node | None = None, organs: Sequence[str] | None = None
    ) -> Node:
        """The one click: segment the organs, with any corrections made before, and return the segmentation.

        Raises OrganNotFound if none of them is in the scan. See `not_found` for those that are missing.
        """
        if volume is not None:
            self.volume = volume
        if output is not None:
            self.output = output
        if organs is not None:
            self.organs = organs
        self._segment(self.organs)
        return self.output

    def segment_without_history(
        self, volume: Node | None, output: Node, before_change: Callable[[], None], spare_id: str | None
    ) -> tuple[dict[str, OrganSegment], list[str]]:
        """For the Segment Editor: the segments that `segment` would write, and the organs that were not found.

        It adds no node and leaves the episodes alone.
        """
        scan, once = Scan.shown_by(volume), cache(before_change)
        segment_writer.require_labelmap(output)
        earlier = OrganSegment.of_scan(output, scan)
        points = {organ: earlier[organ].corrections if organ in earlier else np.empty((0, 3)) for organ in self.organs}
        outcome = self._run(scan, points)
        segment_writer.mark_as_earlier(output, scan, outcome.not_found, once)
        written = outcome.found and segment_writer.write_organs(
            output, scan, outcome.found, self.ask_about_edits, once, spare_id
        )
        if outcome.error:
            raise outcome.error
        return written or {}, outcome.not_found

    def place(self, where: ArrayLike | None = None) -> None:
        """Begin an episode: automatically, centred on a point, or under a 4 x 4 template-to-RAS matrix."""

        def work(episode: Episode, progress: Progress) -> None:
            one_click.place(episode, progress, where)
            if where is not None and episode.agent.scan.mm_outside(episode.state.points).min() > 0:
                raise InputError("The template would lie outside the scan. Place it on the organ.")

        self.tidy()
        self._begin(Scan.shown_by(self.volume), work, None)
        if self.points is None and (earlier := self.result):
            self._set_points(earlier.corrections)

    def placement(self) -> np.ndarray:
        """The 4 x 4 matrix that the episode began with."""
        template = self.compute(self.case(), [], lambda episode, _: episode.agent.template.vertices)
        first = self.history.steps[0].state.points[: len(template)]  # a resumed episode begins with a finer mesh
        before, after = (np.insert(x, 3, 1, axis=1).astype(float) for x in (template, first))
        return np.linalg.lstsq(before, after, rcond=None)[0].T.round(6)

    def correct(self, position: ArrayLike, organ: str | None = None) -> None:
        """Make an organ's surface pass through a point."""
        self.organ = organ or self.organ
        self.points_to_edit().AddControlPoint(*np.asarray(position, float))
        self.apply_corrections()

    def points_to_edit(self) -> Node:
        """The node of the correction points. A result is taken up as it is; without one, one is made first."""
        self.tidy()
        if self._resume_result():
            self._set_points(self._pinned)
        elif not self.history:
            self._segment([self.organ])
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

        def work(episode: Episode, progress: Progress) -> "Segmentation":
            return one_click.fill([episode], progress)

        self._write(scan, self.compute(self.case(), self.history.steps, work))
        if refused:
            raise refused[0]

    def case(self) -> Case:
        had_episode = bool(self.history)
        self.tidy()
        if had_episode and not self.history:
            raise InputError("The volume has changed since the episode began. Segment it again.")
        return self._case_for(self.scan, self.history.steps)

    def _case_for(self, scan: Scan, steps: Sequence[Step] = ()) -> Case:
        volume, organ, model = scan.volume, self.organ, self.model_path
        key = scan.fingerprint, scan.node.GetImageData().GetMTime(), volume.modality, organ, model and self.model_file

        def make_episode(device: Any) -> Episode:
            (episode,) = one_click.episodes_for(volume, [organ], model, device, {})
            require_same_meshes(episode, (step.state for step in steps))
            return episode

        return Case(key, make_episode, self.device, self.changed_settings)

    def _segment(self, organs: Sequence[str]) -> None:
        self.tidy()
        scan = Scan.shown_by(self.volume)
        scan.show_frame()  # stops a sequence that is playing
        fingerprint = scan.fingerprint
        points = self._points_for(organs, scan)
        outcome = self._run(scan, points)
        segment_writer.mark_as_earlier(self.output, scan, outcome.not_found, lambda: None)
        self._note_not_found(fingerprint, organs, outcome.not_found)
        if outcome.found:
            self._write(scan, outcome.found)
            if self.history and fingerprint != self.parameters.get("Fingerprint"):
                self.discard_episode()
            if self.organ not in outcome.found.organs:
                self.organ = next(iter(outcome.found.organs))
            for organ, result in outcome.found.organs.items():
                episode = self._episode_of(list(result.steps), outcome.end_reasons[organ], outcome.models[organ])
                if organ != self.organ:
                    self._shelf.put(organ, fingerprint, episode)
                    continue
                self._take_up(scan, episode)
                if self.points is None:
                    self._set_points(episode.points)
                corrections.remove_points(self.points, outcome.refused[organ])
        if outcome.error:
            raise outcome.error

    def _run(self, scan: Scan, points: dict[str, np.ndarray]) -> one_click.Outcome:
        """Segment the organs that `points` names."""
        volume, model, settings = scan.volume, self.model_path, self.changed_settings

        def work(device: Any, progress: Progress) -> one_click.Outcome:
            progress.report("Reading the model…")
            return one_click.run(one_click.episodes_for(volume, [*points], model, device, settings), points, progress)

        self.runner.release()
        with self.while_inputs_stay():
            return self.runner.on_device(self.device, work)

    def _write(self, scan: Scan, found: "Segmentation") -> None:
        self.output = self.output or segment_writer.new_segmentation(scan)
        segment_writer.write_organs(self.output, scan, found, self.ask_about_edits)
        if self.parameters.get("NotFound"):
            self._note_not_found(scan.fingerprint, [*found.organs], [])

    def _note_not_found(self, fingerprint: str, tried: Sequence[str], missing: Sequence[str]) -> None:
        noted_for, before = self.parameters.get("NotFound", (None, []))
        organs = [organ for organ in before if organ not in tried and noted_for == fingerprint] + [*missing]
        self.parameters.set("NotFound", (fingerprint, organs) if organs else None)

    def _resume_result(self) -> bool:
        """Replace the steps with the result's own, unless they are those already. The segment is not written."""
        result = self.result
        if result is None or (self.end_reason and result.origin == Origin.of(self.history.steps)):
            return False
        self._begin(self.scan, result.origin.resume, RESUMED)
        return True

    def _begin(self, scan: Scan, job: Callable[[Episode, Progress], None], end_reason: str | None) -> None:
        """Make the steps that a job takes the episode."""

        def work(episode: Episode, progress: Progress) -> tuple[list[Step], str | None]:
            job(episode, progress)
            return episode.steps, one_click.shipped_model(episode)

        scan.show_frame()
        steps, model_name = self.compute(self._case_for(scan), [], work)
        self._take_up(scan, self._episode_of(steps, end_reason, model_name))

    @property
    def _pinned(self) -> np.ndarray:
        return corrections.positions_in(self.history.steps)

    @property
    def _points_changed(self) -> bool:
        return any(corrections.differences(self._pinned, placed_points(self.points)))

    def _follow_points(self) -> list[InputError]:
        """Bring the history in line with the points, and remove the points that were refused."""
        points = placed_points(self.points)
        if not self._points_changed:
            return []

        def work(episode: Episode, progress: Progress) -> tuple[dict[int, InputError], list[Step]]:
            return corrections.follow_points(episode, points, progress), episode.steps

        refused, steps = self.compute(self.case(), self.history.steps, work)
        self.history.write(steps)
        corrections.remove_points(self.points, [points[index] for index in refused])
        return list(refused.values())
