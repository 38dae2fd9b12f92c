"""Generated data for the Sample Data module and the self-tests. Slicer imports it at every start."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar
from unittest import TestCase

import slicer


def register_generated(name: str, thumbnail: str, on_click: Callable[[], object]) -> None:
    """The sample's button calls `on_click`. `SampleData.downloadSample` needs a `SampleReader` of the same name."""
    import SampleData

    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="DeepAction",
        sampleName=name,
        uris=Path(thumbnail).absolute().as_uri(),  # a file must be fetched, but the reader ignores what it holds
        fileNames=_file_name(name),
        nodeNames=name,
        loadFileType=name,
        customDownloader=lambda _source: on_click(),
        thumbnailFileName=thumbnail,
    )


class SampleReader:
    """A scripted file reader that generates a sample. Slicer registers a module's `<module name>FileReader` class."""

    NAME: ClassVar[str]

    def __init__(self, parent: Any) -> None:
        self.parent = parent

    def generate(self) -> list[Any]:
        """Add the sample's nodes to the scene. `downloadSample` returns the first."""
        raise NotImplementedError

    def description(self) -> str:
        return self.NAME

    def fileType(self) -> str:
        return self.NAME

    def extensions(self) -> list[str]:
        return [f"{self.NAME} (*.{self.NAME.lower()})"]

    def canLoadFile(self, path: str) -> bool:
        return Path(path).name == _file_name(self.NAME)

    def load(self, _properties: dict[str, Any]) -> bool:
        self.parent.loadedNodes = [node.GetID() for node in self.generate()]
        return True


def _file_name(name: str) -> str:
    return f"sample.{name.lower()}"


def save_and_reopen(test: TestCase) -> None:
    """For the self-tests: write the scene to a temporary file, clear it, and read it again."""
    with tempfile.TemporaryDirectory() as folder:
        scene_file = str(Path(folder) / "scene.mrb")
        test.assertTrue(slicer.mrmlScene.WriteToMRB(scene_file), "saving the scene")
        slicer.mrmlScene.Clear()
        test.assertTrue(slicer.mrmlScene.ReadFromMRB(scene_file), "opening the scene")
