"""The generated CT in Slicer's Sample Data module."""

from typing import Any

import slicer

NAME = "DeepActionDemoCT"


def register_sample(thumbnail: str) -> None:
    import SampleData

    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="DeepAction",
        sampleName=NAME,
        uris="generated:",  # required, but never fetched
        fileNames=f"{NAME}.nrrd",
        nodeNames=NAME,
        customDownloader=lambda _source: load_sample(),
        thumbnailFileName=thumbnail,
    )


def load_sample() -> Any:
    """Generate the scan, show it, and return its volume node."""
    from deepaction.slicer_support.background import background
    from deepaction.slicer_support.views import show_volume
    from deepaction.tasks.demo_scan import demo_scan

    scan, _ = background.run(lambda _progress: demo_scan())
    node = slicer.util.addVolumeFromArray(scan.array, scan.ijk_to_ras, slicer.mrmlScene.GenerateUniqueName(NAME))
    units = slicer.vtkCodedEntry()
    units.SetValueSchemeMeaning("[hnsf'U]", "UCUM", "Hounsfield unit")
    node.SetVoxelValueUnits(units)
    node.GetDisplayNode().SetAutoWindowLevel(False)
    node.GetDisplayNode().SetWindowLevel(400, 50)
    show_volume(node)
    return node
