"""What DeepActionSeg does, without its panel: from a volume node, through the engine, to a segmentation node."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import deepaction
from deepaction.episode import Q_MIN, Episode, Step
from deepaction.errors import InputError, OrganNotFound
from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL
from deepaction.organs import ORGANS, require_known
from deepaction.slicer_support.background import Cancelled
from deepaction.slicer_support.history import RESUMED
from deepaction.slicer_support.markups import placed_positions, stop_placing
from deepaction.slicer_support.nodes import Node, points_between
from deepaction.slicer_support.runner import EpisodeSource
from deepaction.slicer_support.scan import ScanNode
from deepaction.slicer_support.stepping_logic import SteppingLogic
from DeepActionSegLib import alignment, engine_calls, labelmaps, old_scenes, segment_writer
from DeepActionSegLib.episodes import OrganEpisode, OrganEpisodes
from DeepActionSegLib.modality import choose_modality, chosen_modality
from DeepActionSegLib.organ_segment import OrganSegment, segmentation_holding
from DeepActionSegLib.segment_writer import AskAboutEdits, Edits


class DeepActionSegLogic(SteppingLogic):
    """`segment` works on all `organs`. Steps and corrections are for one `organ` at a time.

    Positions are in the volume's own RAS coordinates in mm, which are the world's unless it is under a transform.
    """

    INPUT_ROLES = ("Volume", "Output")

    def __init__(self) -> None:
        super().__init__("segment", DEFAULT_SEGMENTATION_MODEL)
        self.episodes = OrganEpisodes(self.parameters)
        self.settings.shipped_defaults = lambda: self.history.model_settings
        self.ask_about_edits: AskAboutEdits = lambda _name: Edits.KEEP  # the panel asks the user instead

    # Inputs

    @property
    def volume(self) -> Node | None:
        """The scalar volume to segment. Setting it ends all episodes, and selects its own result if it has one."""
        return self.parameters.reference("Volume")

    @volume.setter
    def volume(self, node: Node | None) -> None:
        if node is not self.volume:
            output = segmentation_holding(ScanNode.shown_by(node)) if node else None
            self.discard_episode()
            self.parameters.set_reference("Volume", node)
            self.output = output

    @property
    def output(self) -> Node | None:
        """The segmentation that gets the results; None for a new one. Results in it bring their own corrections."""
        return self.parameters.reference("Output")

    @output.setter
    def output(self, node: Node | None) -> None:
        segment_writer.require_labelmap(node)
        if node is not self.output:
            self.parameters.set_reference("Output", node)
            self.parameters.set("Segment", None)
            for organ, result in self.results.items():
                if self.episodes[organ].end_reason:
                    self.episodes.remove(organ)
                elif self.episodes[organ]:
                    self.episodes[organ].set_points(result.corrections)

    @property
    def modality(self) -> str | None:
        """ "CT" or "MR" to treat this volume as that; None to detect it. Changing it ends all episodes."""
        return chosen_modality(self.volume)

    @modality.setter
    def modality(self, modality: str | None) -> None:
        before = self.modality
        choose_modality(ScanNode.shown_by(self.volume).node, modality)
        if self.modality != before:
            self.discard_episode()  # another modality has another model

    def take_up(
        self, volume: Node, segmentation: Node, expected: Mapping[str, tuple[float, float]] | None = None
    ) -> None:
        """Make a volume and any segmentation the ones that are measured and corrected.

        Args:
            volume: A scalar volume node.
            segmentation: A segmentation node, on any grid and under any transform.
            expected: For the organs whose voxels are as a batch wrote them, the Dice and the mean surface error in mm
                that the agent expected.
        """
        self.volume, self.output = volume, segmentation
        organs, segments = self.organ_segments, self.segments
        for organ, (dice, error_mm) in (expected or {}).items():
            if segment := organs.get(organ):
                about = alignment.stamp(segmentation, self.scan)
                segment.update_record(**about, dice=dice, error=error_mm, checksum=labelmaps.checksum(segment.mask))
        if segments and not self.chosen_segment:
            self.work_on(segments[0])

    @property
    def known_organs(self) -> list[str]:
        """Those of the user's own model, or of the shipped ones."""
        try:
            known = self.settings.model_header.get("organs", ORGANS) if self.settings.model_path else ORGANS
        except InputError:  # the scene's model is not on this computer, which is reported when it is used
            known = [*self.parameters.get("Organs", []), self.parameters.get("Organ", "liver")]
        return list(dict.fromkeys(known))

    @property
    def organs(self) -> list[str]:
        """The ticked organs. At first the liver or, with a model of the user's own, all that it knows."""
        known, chosen = self.known_organs, self.parameters.get("Organs")
        organs = [organ for organ in known if organ in (chosen or ())]
        if organs or chosen == []:
            return organs
        return known if self.settings.model_path else ["liver"]

    @organs.setter
    def organs(self, organs: Sequence[str]) -> None:
        organs = [organs] if isinstance(organs, str) else list(organs)
        for organ in organs:
            require_known(organ, self.known_organs)
        self.parameters.set("Organs", organs)
        if organs and self.organ not in organs and not (self.history or self.chosen_segment):
            self.organ = self.organs[0]

    @property
    def organ(self) -> str:
        """The organ that is stepped through and corrected. The others keep their steps and points."""
        known, organ = self.known_organs, self.parameters.get("Organ", "liver")
        return organ if organ in known else known[0]

    @organ.setter
    def organ(self, organ: str) -> None:
        require_known(organ, self.known_organs)
        self.parameters.set("Segment", None)
        if organ != self.organ:
            stop_placing(self.points)
            self.parameters.set("Organ", organ)

    def work_on(self, choice: OrganSegment | str) -> None:
        """Choose what is corrected: one of `segments`, or an organ by its name."""
        if isinstance(choice, str):
            self.organ = choice
        elif (organ := choice.organ) and organ in self.known_organs and self.organ_segments.get(organ) == choice:
            self.organ = organ
        else:
            self.parameters.set("Segment", choice.segment_id)

    @property
    def chosen_segment(self) -> OrganSegment | None:
        """The one that is corrected: as given to `work_on`, or else that of `organ`."""
        chosen = self.parameters.get("Segment")
        by_id = (each for each in self.segments if each.segment_id == chosen) if chosen else iter(())
        return next(by_id, None) or self.organ_segments.get(self.organ)

    # Results

    @property
    def scan(self) -> ScanNode:
        """The image of the episodes or, without any, the one that the volume shows. Raises InputError if neither."""
        return self.episodes.scan or ScanNode.shown_by(self.volume)

    @property
    def segments(self) -> list[OrganSegment]:
        """The output's segments, whoever made them, but for those that belong to another frame of the volume."""
        try:
            frame = self.scan.frame
        except InputError:
            return []
        return [each for each in OrganSegment.every(self.output) if each.record.get("frame", frame) == frame]

    @property
    def organ_segments(self) -> dict[str, OrganSegment]:
        """`results`, and for the other organs the first segment from elsewhere that holds them."""
        others = (each for each in reversed(self.segments) if "organ" not in each.record)
        return {organ: each for each in others if (organ := each.organ)} | self.results

    @property
    def results(self) -> dict[str, OrganSegment]:
        """The output's segments that the agent made here for this image, by organ."""
        try:
            return OrganSegment.of_scan(self.output, self.scan)
        except InputError:  # there is no image, so there is no result for it
            return {}

    @property
    def result(self) -> OrganSegment | None:
        """The segment of `organ`."""
        return self.results.get(self.organ)

    @property
    def not_found(self) -> list[str]:
        """The organs that were not found in this image, and have not been placed by hand since."""
        fingerprint, organs = self.parameters.get("NotFound", (None, []))
        try:
            return organs if organs and fingerprint == self.scan.fingerprint else []
        except InputError:
            return []

    # The one click

    def segment(
        self, volume: Node | None = None, output: Node | None = None, organs: Sequence[str] | None = None
    ) -> Node:
        """Segment the organs, with any corrections made before. Each argument that is given sets that input.

        Args:
            volume: A scalar volume node that holds a CT or MRI.
            output: A segmentation node. By default the last one used for this volume, or a new one.
            organs: Their names. By default the ticked ones.

        Returns:
            The segmentation node. See `results` for its segments, and `not_found` for the organs that it lacks.

        Raises:
            InputError: The volume, the output or the model cannot be used.
            OrganNotFound: None of the organs is in the scan.
        """
        if volume is not None:
            self.volume = volume
        if output is not None:
            self.output = output
        if organs is not None:
            self.organs = organs
        self._segment(self.organs)
        return self.output

    def run_engine(self, scan: ScanNode, corrections: Mapping[str, np.ndarray]) -> "deepaction.Segmentation":
        """`deepaction.segment` in the background, for the organs that `corrections` names. It changes no node."""
        volume, modality = scan.volume, chosen_modality(scan.node)
        options = {"model": self.settings.model_path, "modality": modality, "settings": self.settings.changed}
        self.runner.release()
        with self.while_inputs_stay():
            return self.runner.call(deepaction.segment, volume, [*corrections], corrections=corrections, **options)

    def _segment(self, organs: Sequence[str]) -> None:
        self.sync_with_scene()
        scan = ScanNode.shown_by(self.volume)
        scan.show_frame()  # stops a sequence that is playing
        corrections = {organ: self._corrections_for(organ, scan) for organ in organs}
        try:
            found = self.run_engine(scan, corrections)
        except OrganNotFound:
            segment_writer.mark_as_earlier(self.output, scan, organs)
            self._update_not_found(scan, missing=organs)
            raise
        self._write(scan, found)
        for organ, result in found.organs.items():
            episode = self.episodes.open(organ, scan, result.model_settings)
            # After a correction the agent may see a gain again, but the episode had ended before.
            episode.record(list(result.steps), result.end_reason or Q_MIN, self.settings.changed)
            if episode.points is None:
                episode.set_points(episode.corrections)
            episode.remove_refused_points(corrections[organ])
        self.organ = self.organ if self.organ in found.organs else next(iter(found.organs))

    def _write(self, scan: ScanNode, found: "deepaction.Segmentation") -> None:
        self.output = self.output or segment_writer.new_segmentation(scan)
        segment_writer.write_organs(self.output, scan, found, self.ask_about_edits)
        self._update_not_found(scan, found.not_found, [*found.organs])

    def _update_not_found(self, scan: ScanNode, missing: Sequence[str], found: Sequence[str] = ()) -> None:
        fingerprint, before = self.parameters.get("NotFound", (None, []))
        organs = [organ for organ in before if organ not in (*missing, *found) and fingerprint == scan.fingerprint]
        self.parameters.set("NotFound", (scan.fingerprint, [*organs, *missing]) if organs or missing else None)

    # Corrections

    @property
    def points(self) -> Node | None:
        """The point list of the organ's corrections. After changing it, call `apply_corrections`."""
        return self.history.points

    def correct(self, position: ArrayLike, organ: str | None = None) -> None:
        """Make an organ's surface pass through a point, and update its segment. It is segmented first if need be.

        Args:
            position: (3,) in the volume's own RAS coordinates, mm.
            organ: Sets `organ`.

        Raises:
            InputError: The point lies outside the scan.
        """
        self.organ = organ or self.organ
        self.points_to_edit().AddControlPoint(*np.asarray(position, float))
        self.apply_corrections()

    def points_to_edit(self) -> Node:
        """`points`, once the organ has a result and the episode that led to it."""
        self.sync_with_scene()
        if self._restore_episode():
            self.history.set_points(self.history.corrections)
        elif not self.history:
            self._segment([self.organ])
        elif not self.history.end_reason:
            self.run_to_end()
        return self.history.point_list()

    def apply_corrections(self) -> None:
        """Make the segment follow `points`. During an episode they wait for its end.

        If that is cancelled, the points go back to where the segment has them.
        """
        history = self.history
        if not (history.end_reason and history.points_changed):
            return
        sequence, steps = history.sequence, history.steps
        try:
            if self._restore_episode():
                steps = history.steps
            if history.points_changed:
                self.write_result()
        except Cancelled:
            if history and history.sequence is sequence and self.volume is not None:
                history.write(steps)
                history.set_points(result.corrections if (result := self.result) else history.corrections)
            raise

    def _corrections_for(self, organ: str, scan: ScanNode) -> np.ndarray:
        """(N, 3): the organ's points on this image or, without any, the corrections of its result."""
        if self.episodes[organ].points is not None and self.episodes.belong_to(scan):
            return placed_positions(self.episodes[organ].points)
        return OrganSegment.corrections_of(self.output, scan, organ)

    def _restore_episode(self) -> bool:
        """Replace the steps with those of the result, unless they are the same. The segment is not written."""
        result = self.result
        if result is None or (self.history.end_reason and result.was_made_by(self.history.steps)):
            return False
        self._begin(self.scan, RESUMED, engine_calls.restore, *result.replay_log)
        return True

    # Episodes

    @property
    def history(self) -> OrganEpisode:
        """The episode of `organ`."""
        return self.episodes[self.organ]

    def place(self, where: ArrayLike | None = None) -> None:
        """Begin an episode of `organ`.

        Args:
            where: A (3,) point to centre the template on, a (4, 4) template-to-RAS matrix, or None for the detector.

        Raises:
            InputError: The template would lie outside the scan.
            OrganNotFound: `where` is None, and the detector does not find the organ.
        """
        self.sync_with_scene()
        self._begin(ScanNode.shown_by(self.volume), None, engine_calls.place, where)
        if self.points is None and (earlier := self.result):
            self.history.set_points(earlier.corrections)

    def placement(self) -> np.ndarray:
        """The (4, 4) template-to-RAS matrix that the episode began with."""
        return self.compute(self.history.steps[:1], engine_calls.placement)

    def world_points(self) -> np.ndarray:
        """(N, 3): the vertices of the selected step, where the views show them."""
        return points_between(self.history.steps_so_far[-1].state.points, self.volume)

    def write_result(self) -> None:
        """Apply the correction points to the last step, and write the segment. A refused point is removed."""
        history, scan = self.history, self.scan
        refusals: list[InputError] = []
        if history.points_changed:
            positions = placed_positions(history.points)
            steps, refusals = self.compute(history.steps, engine_calls.set_corrections, positions)
            history.write(steps)
            history.remove_refused_points(positions)
        self._write(scan, self.compute(history.steps, engine_calls.segmentation))
        if refusals:
            raise refusals[0]

    def episode_source(self) -> EpisodeSource:
        had_episode = bool(self.history)
        self.sync_with_scene()
        if had_episode and not self.history:
            raise InputError("The volume has changed since the episode began. Segment it again.")
        return self._source_on(self.scan, self.history.steps)

    def sync_with_scene(self) -> None:
        if self.parameters.readable:
            old_scenes.convert(self.parameters)
            alignment.follow_volumes()
            if self.episodes.sync_with_scene():
                self.runner.release()

    def discard_episode(self) -> None:
        """Remove the steps and points of every organ. The segments and their corrections stay."""
        self.episodes.remove(*self.episodes.organs)
        self.runner.release()

    def _source_on(self, scan: ScanNode, steps: Sequence[Step] = ()) -> EpisodeSource:
        volume, organ, model = scan.volume, self.organ, self.settings.model_path
        key = scan.fingerprint, scan.node.GetImageData().GetMTime(), volume.modality, organ, self.settings.model_file
        return EpisodeSource(
            (*key, model, self.modality), partial(engine_calls.open_episode, volume, organ, model, self.modality, steps)
        )

    def _begin(self, scan: ScanNode, end_reason: str | None, function: Callable[..., Episode], *arguments: Any) -> None:
        """Record the steps that `function(episode, *arguments)` gives a new episode."""
        scan.show_frame()
        with self.while_inputs_stay():
            episode = self.runner.call_on_episode(self._source_on(scan), [], function, *arguments)
        history = self.episodes.open(self.organ, scan, episode.agent.settings)
        history.record(episode.steps, end_reason, self.settings.changed)
