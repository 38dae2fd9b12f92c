"""The episodes in the scene: for each organ, a sequence of steps and a list of correction points."""

from dataclasses import asdict
from typing import Any

import numpy as np
import vtk

from deepaction.episode import Settings, corrections_in, unmatched
from deepaction.errors import InputError
from deepaction.organs import title_of
from deepaction.slicer_support.history import StepHistory
from deepaction.slicer_support.markups import placed_points, placed_positions, stop_placing
from deepaction.slicer_support.nodes import Node, add_node, file_beside, share_transform
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.scan import ScanNode

POINTS, MODEL_SETTINGS = "Corrections", "ModelSettings"


class OrganEpisode(StepHistory):
    """One organ's steps and correction points. Positions are (N, 3), in the volume's own RAS coordinates."""

    def __init__(self, parameters: Parameters, organ: str) -> None:
        super().__init__(parameters.scoped(organ))
        self._organ, self._module_parameters = organ, parameters

    @property
    def model_settings(self) -> dict[str, Any] | None:
        """The default settings of the model that took the steps."""
        return self.parameters.get(MODEL_SETTINGS)

    @property
    def points(self) -> Node | None:
        """The point list of the corrections, once there has been one."""
        return self.parameters.reference(POINTS)

    @property
    def corrections(self) -> np.ndarray:
        """The positions that the steps have been corrected to."""
        return corrections_in(self.steps)

    @property
    def points_changed(self) -> bool:
        """Whether the user has added, moved or removed a point that the steps do not follow yet."""
        return any(unmatched(self.corrections, placed_positions(self.points)))

    def point_list(self) -> Node:
        """`points`, which is added if there is none."""
        if self.points is None:
            node = add_node("vtkMRMLMarkupsFiducialNode", f"{title_of(self._organ)} corrections")
            volume = self._module_parameters.reference("Volume")
            share_transform(node, volume)
            file_beside(node, volume)
            node.SetControlPointLabelFormat("%d")
            display = node.GetDisplayNode()
            display.SetSelectedColor(0.2, 1.0, 0.4)
            display.SetGlyphScale(2)
            display.PointLabelsVisibilityOff()
            self.parameters.set_reference(POINTS, node)
        return self.points

    def set_points(self, positions: np.ndarray) -> None:
        """Make these the placed points. The one that follows the mouse stays."""
        missing, surplus = unmatched(positions, placed_positions(self.points))
        self._remove_points(surplus)
        for number in missing:
            self.point_list().InsertControlPoint(number, vtk.vtkVector3d(*positions[number]))

    def remove_refused_points(self, tried: np.ndarray) -> None:
        """Remove those of the points `tried` that did not become corrections. Points placed since then stay."""
        refused, placed = tried[unmatched(tried, self.corrections)[0]], placed_positions(self.points)
        others = unmatched(placed, refused)[0]
        self._remove_points([number for number in range(len(placed)) if number not in others])

    def remove(self) -> None:
        stop_placing(self.points)
        self.parameters.remove(POINTS)
        self.parameters.set(MODEL_SETTINGS, None)
        super().remove()

    def _remove_points(self, numbers: list[int]) -> None:
        """`numbers` count the placed points only."""
        indices = list(placed_points(self.points))
        for number in reversed(numbers):
            self.point_list().RemoveNthControlPoint(indices[number])


class OrganEpisodes:
    """The episodes of all organs. They belong to one image: a volume, or one frame of a sequence."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._episodes: dict[str, OrganEpisode] = {}

    def __getitem__(self, organ: str) -> OrganEpisode:
        """It has no steps if the organ has no episode."""
        if organ not in self._episodes:
            self._episodes[organ] = OrganEpisode(self._parameters, organ)
        return self._episodes[organ]

    @property
    def organs(self) -> list[str]:
        """Those that have an episode."""
        return self._parameters.get("Episodes", [])

    @property
    def scan(self) -> ScanNode | None:
        """The image that the episodes belong to, if there are any."""
        volume = self._parameters.reference("Volume")
        return ScanNode(volume, self._parameters.get("Frame", "")) if volume and self.organs else None

    def belong_to(self, scan: ScanNode) -> bool:
        return scan.fingerprint == self._parameters.get("Fingerprint")

    def open(self, organ: str, scan: ScanNode, model_settings: Settings | None) -> OrganEpisode:
        """The organ's episode on this image, ready to record steps. Episodes on another image are removed."""
        if not self.belong_to(scan):
            self.remove(*self.organs)
            self._parameters.set("Frame", scan.frame)
            self._parameters.set("Fingerprint", scan.fingerprint)
        episode = self[organ]
        if not episode:
            episode.create(title_of(organ), scan.node)
        episode.parameters.set(MODEL_SETTINGS, model_settings and asdict(model_settings))
        self._parameters.set("Episodes", list(dict.fromkeys([*self.organs, organ])))
        return episode

    def remove(self, *organs: str) -> None:
        """Remove these organs' steps and points from the scene."""
        for organ in organs:
            self[organ].remove()
        self._parameters.set("Episodes", [organ for organ in self.organs if organ not in organs] or None)
        if not self.organs:
            self._parameters.set("Frame", None)
            self._parameters.set("Fingerprint", None)

    def sync_with_scene(self) -> bool:
        """Remove the episodes that have lost a node or whose image has changed. Returns whether there were any."""
        scan = self.scan
        try:
            is_same_image = scan is not None and self.belong_to(scan)
        except InputError:
            is_same_image = False
        if broken := [organ for organ in self.organs if not (is_same_image and self[organ])]:
            self.remove(*broken)
        for organ in self.organs:
            for node in self[organ].model, self[organ].points:
                share_transform(node, self._parameters.reference("Volume"))
        return bool(broken)
