"""The state of DeepActionSeg in the scene: its volume, its output, and an episode and points for each organ."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deepaction.episode import Step
from deepaction.errors import InputError
from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL, model_path
from deepaction.organs import ORGANS, require_known, title_of
from deepaction.slicer_support.markups import placed_points, stop_placing
from deepaction.slicer_support.nodes import Node, points_between, share_transform
from deepaction.slicer_support.scan import Scan
from deepaction.slicer_support.stepping_logic import SteppingLogic
from DeepActionSegLib import alignment, corrections, records, segment_writer
from DeepActionSegLib.organ_segment import OrganSegment, segmentation_holding
from DeepActionSegLib.shelf import Shelf, Shelved

_OF_THE_EPISODE = "EndReason", "RecordedSettings", "EpisodeModel"  # they go to the shelf with it


class OrganEpisodes(SteppingLogic):
    """`organs` are those that the one click segments. Steps and corrections are for one `organ` at a time."""

    INPUT_ROLES = ("Volume", "Output")
    TASK, DEFAULT_MODEL = "segment", DEFAULT_SEGMENTATION_MODEL

    @property
    def volume(self) -> Node | None:
        return self.parameters.reference("Volume")

    @volume.setter
    def volume(self, node: Node | None) -> None:
        """Ends the episode on the volume before, and goes back to this volume's own result if it has one."""
        if node is not self.volume:
            output = segmentation_holding(Scan.shown_by(node)) if node else None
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
        if changed:
            self._shelf.drop(*self.results)
        if changed and self.history and (result := self.result):
            if self.end_reason:
                self._remove_episode()
            else:
                self._set_points(result.corrections)

    @property
    def known_organs(self) -> list[str]:
        """Those of the user's own model, or of the shipped ones."""
        try:
            return list(dict.fromkeys(self.model_header().get("organs", ORGANS) if self.model_path else ORGANS))
        except InputError:  # the scene's model is not on this computer, which is reported when it is used
            return list(dict.fromkeys([*self.parameters.get("Organs", []), self.parameters.get("Organ", "liver")]))

    @property
    def organs(self) -> list[str]:
        """At first the liver or, with a model of the user's own, all that it knows."""
        known, chosen = self.known_organs, self.parameters.get("Organs")
        organs = [organ for organ in known if organ in (chosen or ())]
        return organs if organs or chosen == [] else known if self.model_path else ["liver"]

    @organs.setter
    def organs(self, organs: Sequence[str]) -> None:
        organs = [organs] if isinstance(organs, str) else list(organs)
        for organ in organs:
            require_known(organ, self.known_organs)
        self.parameters.set("Organs", organs)
        if organs and self.organ not in organs and not (self.history or self.result):
            self.organ = self.organs[0]

    @property
    def organ(self) -> str:
        known, organ = self.known_organs, self.parameters.get("Organ", "liver")
        return organ if organ in known else known[0]

    @organ.setter
    def organ(self, organ: str) -> None:
        """Each organ keeps its steps and points while another is worked on."""
        require_known(organ, self.known_organs)
        if organ == self.organ:
            return
        self.tidy()
        scan, fingerprint = self._scan_if_any()
        if self.history:
            saved = {name: self.parameters.get(name) for name in _OF_THE_EPISODE}
            episode = Shelved(self.history.steps, self.history.position, self._placed, saved)
            self._shelf.put(self.organ, fingerprint, episode)
        self._remove_episode()
        self.parameters.set("Organ", organ)
        if scan and (shelved := self._shelf.get(organ, fingerprint)):
            self._take_up(scan, shelved)
            self._set_points(shelved.points)

    @property
    def model_file(self) -> tuple[Path, int | None]:
        """Of the shipped models, the one that was chosen for the episode."""
        chosen = self.parameters.get("EpisodeModel")
        return super().model_file if self.model_path or not chosen else (model_path(chosen), None)

    @property
    def scan(self) -> Scan:
        """The image of the current episode or, without one, the image that the volume shows."""
        if self.history and self.volume is not None:
            return Scan(self.volume, self.parameters.get("Frame", ""))
        return Scan.shown_by(self.volume)

    @property
    def results(self) -> dict[str, OrganSegment]:
        """The output's segments for this image, by organ."""
        try:
            return OrganSegment.of_scan(self.output, self.scan)
        except InputError:  # there is no image, so there is no result for it
            return {}

    @property
    def result(self) -> OrganSegment | None:
        return self.results.get(self.organ)

    @property
    def points(self) -> Node | None:
        """The markups node of the correction points. After changing it, call `apply_corrections`."""
        return self.parameters.reference("Corrections")

    def world_points(self) -> np.ndarray:
        """The vertices of the selected step, where the views show them."""
        return points_between(self.history.steps[self.history.position].state.points, self.volume)

    def tidy(self) -> None:
        """End an episode that has lost a node or whose image has changed; keep the rest with their volume."""
        if not self.parameters.readable:
            return
        records.migrate()
        alignment.follow_volumes()
        if self.volume is None:
            self._shelf.clear()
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
        """Of every organ."""
        self._shelf.clear()
        self._remove_episode()

    @property
    def _shelf(self) -> Shelf:
        return Shelf(self.parameters)

    def _scan_if_any(self) -> tuple[Scan | None, str]:
        """With its fingerprint."""
        try:
            return self.scan, self.scan.fingerprint
        except InputError:
            return None, ""

    def _episode_of(self, steps: list[Step], end_reason: str | None, model_name: str | None) -> Shelved:
        saved = dict(zip(_OF_THE_EPISODE, (end_reason, self.changed_settings, model_name), strict=True))
        return Shelved(steps, len(steps) - 1, corrections.positions_in(steps), saved)

    def _take_up(self, scan: Scan, episode: Shelved) -> None:
        """Put an episode's steps in the scene."""
        if (fingerprint := scan.fingerprint) != self.parameters.get("Fingerprint"):
            if self.history:
                self.discard_episode()
            self.history.create(title_of(self.organ), scan.node)
            self.parameters.set("Frame", scan.frame)
            self.parameters.set("Fingerprint", fingerprint)
        self._shelf.drop(self.organ)
        self.history.write(episode.steps)
        self.history.position = episode.position
        for name, value in (episode.parameters | {"Organ": self.organ}).items():
            self.parameters.set(name, value)

    def _remove_episode(self) -> None:
        stop_placing(self.points)
        self.parameters.remove("Corrections")
        for name in "Frame", "Fingerprint", *_OF_THE_EPISODE:
            self.parameters.set(name, None)
        super().discard_episode()

    def _points_for(self, organs: Sequence[str], scan: Scan) -> dict[str, np.ndarray]:
        """Each organ's corrections on this image: those of its episode or, without one, of its result."""
        fingerprint, results, points = scan.fingerprint, OrganSegment.of_scan(self.output, scan), {}
        for organ in organs:
            if organ == self.organ and self.points is not None and fingerprint == self.parameters.get("Fingerprint"):
                points[organ] = self._placed
            elif shelved := self._shelf.get(organ, fingerprint):
                points[organ] = shelved.points
            else:
                points[organ] = results[organ].corrections if organ in results else np.empty((0, 3))
        return points

    @property
    def _placed(self) -> np.ndarray:
        return np.reshape([*placed_points(self.points).values()], (-1, 3))

    def _points_node(self) -> Node:
        if self.points is None:
            name = f"{title_of(self.organ)} corrections"
            self.parameters.set_reference("Corrections", corrections.new_points(name, self.volume))
        return self.points

    def _set_points(self, positions: np.ndarray) -> None:
        if len(positions) or self.points is not None:
            corrections.set_points(self._points_node(), positions)
