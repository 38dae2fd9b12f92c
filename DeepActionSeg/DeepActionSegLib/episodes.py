"""The episodes in the scene: for each organ, a sequence of steps."""

from dataclasses import asdict
from typing import Any

from deepaction.episode import Settings
from deepaction.errors import InputError
from deepaction.organs import title_of
from deepaction.slicer_support.history import StepHistory
from deepaction.slicer_support.nodes import share_transform
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.scan import ScanNode

MODEL_SETTINGS = "ModelSettings"


class OrganEpisode(StepHistory):
    """One organ's steps."""

    @property
    def model_settings(self) -> dict[str, Any] | None:
        """The default settings of the model that took the steps."""
        return self.parameters.get(MODEL_SETTINGS)

    def remove(self) -> None:
        self.parameters.set(MODEL_SETTINGS, None)
        super().remove()


class OrganEpisodes:
    """The episodes of all organs. They belong to one image: a volume, or one frame of a sequence."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._episodes: dict[str, OrganEpisode] = {}

    def __getitem__(self, organ: str) -> OrganEpisode:
        """It has no steps if the organ has no episode."""
        if organ not in self._episodes:
            self._episodes[organ] = OrganEpisode(self._parameters.scoped(organ))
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
        """Remove these organs' steps from the scene."""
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
            share_transform(self[organ].model, self._parameters.reference("Volume"))
        return bool(broken)
