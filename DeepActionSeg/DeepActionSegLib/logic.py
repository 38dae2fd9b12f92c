"""What DeepActionSeg does, without its panel: from a volume node, through the engine, to a segmentation node."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

import deepaction
from deepaction.episode import CORRECTION, EXCLUDE, INCLUDE, Q_MIN, Step
from deepaction.errors import InputError, OrganNotFound
from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL
from deepaction.geometry.volume import Volume
from deepaction.organs import ORGANS, require_known
from deepaction.slicer_support.nodes import Node, points_between
from deepaction.slicer_support.runner import EpisodeSource
from deepaction.slicer_support.scan import ScanNode
from deepaction.slicer_support.stepping_logic import SteppingLogic
from DeepActionSegLib import alignment, engine_calls, old_scenes, segment_edits, segment_writer
from DeepActionSegLib.correcting import Correcting
from DeepActionSegLib.correction import Correction, journal
from DeepActionSegLib.episodes import OrganEpisode, OrganEpisodes
from DeepActionSegLib.modality import choose_modality, chosen_modality
from DeepActionSegLib.organ_segment import OrganSegment, organ_segments, segmentation_holding, segments_on
from DeepActionSegLib.segment_writer import AskAboutEdits, Edits


class DeepActionSegLogic(SteppingLogic):
    """`segment` works on all `organs`. Steps are for one `organ` at a time, and corrections for `chosen_segment`.

    Positions are in the volume's own RAS coordinates in mm, which are the world's unless it is under a transform.
    """

    INPUT_ROLES = ("Volume", "Output")

    def __init__(self) -> None:
        super().__init__("segment", DEFAULT_SEGMENTATION_MODEL)
        self.episodes = OrganEpisodes(self.parameters)
        self._correcting = Correcting(self.runner, self._source_for)
        self.settings.shipped_defaults = lambda: self.history.model_settings
        self.ask_about_edits: AskAboutEdits = lambda _segment: Edits.KEEP  # the panel asks the user instead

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
        """The segmentation that gets the results; None for a new one. Its segments can be corrected."""
        return self.parameters.reference("Output")

    @output.setter
    def output(self, node: Node | None) -> None:
        segment_writer.require_labelmap(node)
        if node is not self.output:
            self.parameters.set_reference("Output", node)
            self.parameters.set("Segment", None)
            self.episodes.remove(*(organ for organ in self.results if self.episodes[organ].end_reason))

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
                segment.update_record(**about, dice=dice, error=error_mm, checksum=segment.checksum)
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
        """The organ that is stepped through and corrected. The others keep their steps."""
        known, organ = self.known_organs, self.parameters.get("Organ", "liver")
        return organ if organ in known else known[0]

    @organ.setter
    def organ(self, organ: str) -> None:
        require_known(organ, self.known_organs)
        self.parameters.set("Segment", None)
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
        """The output's segments for this image, whoever made them."""
        try:
            return segments_on(self.output, self.scan)
        except InputError:
            return []

    @property
    def organ_segments(self) -> dict[str, OrganSegment]:
        """`results`, and the segments from elsewhere that hold other organs."""
        try:
            return organ_segments(self.output, self.scan)
        except InputError:
            return {}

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

    def run_engine(self, scan: ScanNode, organs: Sequence[str]) -> "deepaction.Segmentation":
        """`deepaction.segment` in the background. It changes no node."""
        volume, modality = scan.volume, chosen_modality(scan.node)
        options = {"model": self.settings.model_path, "modality": modality, "settings": self.settings.changed}
        self.runner.release()
        with self.while_inputs_stay():
            return self.runner.call(deepaction.segment, volume, organs, lazy_labelmap=True, **options)

    def _segment(self, organs: Sequence[str]) -> None:
        self.sync_with_scene()
        scan = ScanNode.shown_by(self.volume)
        scan.show_frame()  # stops a sequence that is playing
        try:
            found = self.run_engine(scan, organs)
        except OrganNotFound:
            segment_writer.mark_as_earlier(self.output, scan, organs)
            self._update_not_found(scan, missing=organs)
            raise
        written = self._write(scan, found)
        for organ, result in found.organs.items():
            episode = self.episodes.open(organ, scan, result.model_settings)
            episode.record(list(result.steps), result.end_reason, self.settings.changed)
        self.organ = self.organ if self.organ in found.organs else next(iter(found.organs))
        self.correct_again(written, scan)

    def _write(self, scan: ScanNode, found: "deepaction.Segmentation", blank: bool = False) -> list[OrganSegment]:
        self.output = self.output or segment_writer.new_segmentation(scan)
        written = segment_writer.write_organs(self.output, scan, found, self.ask_about_edits, blank=blank)
        self._update_not_found(scan, found.not_found, [*found.organs])
        return list(written.values())

    def _update_not_found(self, scan: ScanNode, missing: Sequence[str], found: Sequence[str] = ()) -> None:
        fingerprint, before = self.parameters.get("NotFound", (None, []))
        organs = [organ for organ in before if organ not in (*missing, *found) and fingerprint == scan.fingerprint]
        self.parameters.set("NotFound", (scan.fingerprint, [*organs, *missing]) if organs or missing else None)

    # Corrections

    @property
    def corrections(self) -> list[Correction]:
        """Those of `chosen_segment`, in the order in which they were made."""
        segment = self.chosen_segment
        return segment.corrections if segment and segment.is_on(self.scan) else []

    @property
    def undone(self) -> list[Correction]:
        """The corrections that `redo` would make again."""
        segment = self.chosen_segment
        return segment.undone if segment and segment.is_on(self.scan) else []

    def include(self, points: ArrayLike, organ: str | None = None) -> None:
        """Add points to `chosen_segment`, with what the image shows to belong with them.

        An organ that has no segment is segmented first: from these points, if it is not found.

        Args:
            points: (N, 3) in the volume's own RAS coordinates, mm: one click, or the points of one stroke or lasso.
            organ: Sets `organ`.

        Raises:
            InputError: No point is in the scan.
        """
        self.add_correction(INCLUDE, points, organ)

    def exclude(self, points: ArrayLike, organ: str | None = None) -> None:
        """As `include`, for points that do not belong to the segment."""
        self.add_correction(EXCLUDE, points, organ)

    def correct(self, position: ArrayLike, organ: str | None = None) -> None:
        """As `include`, for a (3,) point that the segment's boundary is to pass through."""
        self.add_correction(CORRECTION, position, organ)

    def add_correction(self, kind: str, points: ArrayLike, organ: str | None = None) -> Volume:
        """`include`, `exclude` or `correct`. Returns the voxels that changed, in the segmentation's coordinates."""
        self.parameters.require_readable()
        if organ:
            self.organ = organ
        self.sync_with_scene()
        return self._make(Correction.of(kind, points, self.scan.volume))

    def undo(self) -> Volume | None:
        """Take back the last correction of `chosen_segment`, and return the voxels that changed."""
        self.parameters.require_readable()
        if not ((segment := self.chosen_segment) and (corrections := self.corrections)):
            return None
        if corrections[-1].is_made:
            return segment_edits.take_back(segment, self.scan)
        # Format 1 did not save what a boundary point changed, so the result is drawn again without it.
        if segment != self.result:
            raise InputError(engine_calls.ANOTHER_MODEL)
        found = self.compute([], engine_calls.segmentation_from, segment.start, segment.later_actions)
        saved = {each: mask for each in self.organ_segments.values() if (mask := each.mask)}
        undone, was_edited = segment.undone, segment.is_edited
        written = self._write(self.scan, found)
        self.episodes.remove(self.organ)
        self.correct_again(written, self.scan, but=1)
        if segment in saved and not was_edited:  # of an edited one, the user has just kept or discarded the voxels
            segment_edits.make_redo_restore(segment, self.scan, saved, undone)
        return None

    def undo_all(self) -> None:
        while self.corrections:
            self.undo()

    def redo(self) -> Volume | None:
        """Make the correction that was last undone again, and return the voxels that changed."""
        self.parameters.require_readable()
        undone = self.undone
        return self._make(undone[0], undone[1:]) if undone else None

    def move_clicks(self, positions: Mapping[int, ArrayLike | None]) -> None:
        """Move the clicks with these numbers among `corrections`, or with None remove them, and redo the later ones."""
        scan, first, later = self.scan, min(positions), []
        for number, correction in enumerate(self.corrections[first:], first):
            if number not in positions:
                later.append(correction.prompt_only)
            elif (position := positions[number]) is not None:
                later.append(Correction.of(correction.kind, position, scan.volume))
        while len(self.corrections) > first:
            self.undo()
        if segment := self.chosen_segment:
            segment.update_record(**journal(segment.corrections, later))
        while self.undone:
            self.redo()

    def correct_again(self, written: Sequence[OrganSegment], scan: ScanNode, but: int = 0) -> None:
        """Make the corrections of the results that these replaced, `but` the last ones. Redo makes the rest."""
        for segment in written:
            while len(undone := segment.undone) > but:
                self._correcting.make(segment, scan, undone[0], undone[1:])

    def prepare_corrections(self) -> None:
        """Do now what would slow the first correction."""
        if segment := self.chosen_segment:
            self._correcting.prepare(segment, self.scan)

    def _make(self, correction: Correction, undone: Sequence[Correction] = ()) -> Volume:
        segment = self.chosen_segment
        if segment is None and self.history:  # the user may have placed the template
            self.run_to_end()
            if not self.result:
                self.write_result()
            segment = self.result
        is_missing = segment is None or (segment == self.result and not segment.mask and not segment.corrections)
        if is_missing and correction.kind == INCLUDE and not correction.is_made:
            return self._segment_from(correction, undone)
        if segment is None:
            self._segment([self.organ])
        assert self.chosen_segment is not None
        return self._correcting.make(self.chosen_segment, self.scan, correction, undone)

    def _segment_from(self, correction: Correction, undone: Sequence[Correction]) -> Volume:
        """The whole organ is this correction's change, so that Undo removes it."""
        scan = self.scan
        found = self.compute([], engine_calls.segmentation_including, correction.points)
        (segment,), result = self._write(scan, found, blank=True), found.organs[self.organ]
        episode = self.episodes.open(self.organ, scan, result.model_settings)
        episode.record(list(result.steps[:-1]), result.end_reason or Q_MIN, self.settings.changed)
        return self._correcting.fill(segment, scan, correction, result.mask, undone)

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
        scan = ScanNode.shown_by(self.volume)
        scan.show_frame()
        with self.while_inputs_stay():
            episode = self.runner.call_on_episode(self._source_on(scan, self.organ), [], engine_calls.place, where)
        self.episodes.open(self.organ, scan, episode.agent.settings).record(episode.steps, None, self.settings.changed)

    def placement(self) -> np.ndarray:
        """The (4, 4) template-to-RAS matrix that the episode began with."""
        return self.compute(self.history.steps[:1], engine_calls.placement)

    def world_points(self) -> np.ndarray:
        """(N, 3): the vertices of the selected step, where the views show them."""
        return points_between(self.history.steps_so_far[-1].state.points, self.volume)

    def write_result(self) -> None:
        """Write the last step as the organ's segment, and make its corrections again."""
        scan = self.scan
        self.correct_again(self._write(scan, self.compute(self.history.steps, engine_calls.segmentation)), scan)

    def episode_source(self) -> EpisodeSource:
        had_episode = bool(self.history)
        self.sync_with_scene()
        if had_episode and not self.history:
            raise InputError("The volume has changed since the episode began. Segment it again.")
        return self._source_on(self.scan, self.organ, self.history.steps)

    def sync_with_scene(self) -> None:
        if self.parameters.readable:
            old_scenes.convert(self.parameters)
            alignment.follow_volumes()
            if self.episodes.sync_with_scene():
                self.runner.release()

    def discard_episode(self) -> None:
        """Remove the steps of every organ. The segments and their corrections stay."""
        self.episodes.remove(*self.episodes.organs)
        self.runner.release()

    def _source_on(self, scan: ScanNode, organ: str, steps: Sequence[Step] = ()) -> EpisodeSource:
        volume, model, modality = scan.volume, self.settings.model_path, chosen_modality(scan.node)
        image = scan.fingerprint, scan.node.GetImageData().GetMTime(), volume.modality, modality
        make = partial(engine_calls.open_episode, volume, organ, model, modality, steps)
        return EpisodeSource((*image, organ, self.settings.model_file, model), make)

    def _source_for(self, scan: ScanNode, organ: str) -> EpisodeSource | None:
        return self._source_on(scan, organ) if organ in self.known_organs else None
