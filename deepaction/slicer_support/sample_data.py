"""Generated data in Slicer's Sample Data module. Imported at every start of Slicer, so it stays light."""

from collections.abc import Callable


def register_generated(name: str, thumbnail: str, load: Callable[[], object]) -> None:
    import SampleData

    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="DeepAction",
        sampleName=name,
        uris="generated:",  # required, but never fetched
        fileNames=f"{name}.nrrd",
        nodeNames=name,
        customDownloader=lambda _source: load(),
        thumbnailFileName=thumbnail,
    )
