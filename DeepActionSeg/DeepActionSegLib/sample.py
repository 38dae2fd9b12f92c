"""The generated CT in Slicer's Sample Data module."""

from typing import Any

import slicer

from deepaction.slicer_support.sample_data import SampleReader, register_generated

NAME = "DeepActionDemoCT"


class Reader(SampleReader):
    NAME = NAME

    def generate(self) -> list[Any]:
        return [load_sample()]


def register_sample(thumbnail: str) -> None:
    register_generated(NAME, thumbnail, load_sample)


def load_sample() -> Any:
    """Generate the scan, show it, and return its volume node."""
    from deepaction.segmentation.demo_scan import demo_scan
    from deepaction.slicer_support.background import background
    from deepaction.slicer_support.views import show_volume

    scan, _ = background.run(lambda _progress: demo_scan())
    node = slicer.util.addVolumeFromArray(scan.array, scan.ijk_to_ras, slicer.mrmlScene.GenerateUniqueName(NAME))
    units = slicer.vtkCodedEntry()
    units.SetValueSchemeMeaning("[hnsf'U]", "UCUM", "Hounsfield unit")
    node.SetVoxelValueUnits(units)
    node.GetDisplayNode().SetAutoWindowLevel(False)
    node.GetDisplayNode().SetWindowLevel(400, 50)
    show_volume(node)
    return node
