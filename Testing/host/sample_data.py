"""A stand-in for the Sample Data module, and for the scripted file readers that it loads files with."""

import types
from pathlib import Path
from urllib.request import urlretrieve

import slicer

_readers = []


class ScriptedFileReader:
    """The parent of a module's file reader."""

    __slots__ = ("loadedNodes",)


def register_reader(reader_class):
    _readers.append(reader_class(ScriptedFileReader()))


class SampleDataLogic:
    sources = {}  # noqa: RUF012

    @classmethod
    def registerCustomSampleDataSource(
        cls, *, category, sampleName, uris, fileNames, nodeNames, customDownloader, thumbnailFileName, loadFileType=None
    ):
        cls.sources[sampleName] = types.SimpleNamespace(
            download=customDownloader,  # only the sample's button calls it
            thumbnail=thumbnailFileName,
            uri=uris,
            file_name=fileNames,
            node_name=nodeNames,
            file_type=loadFileType or "VolumeFile",
        )


def downloadSample(name):
    """Fetches the sample's file, gives it to a reader of its type, and returns the first node that was loaded."""
    source = SampleDataLogic.sources[name]
    assert source.uri.startswith("file:"), f"the host has no network to fetch {source.uri}"
    path = str(Path(slicer.mrmlScene.GetCacheManager().GetRemoteCacheDirectory(), source.file_name))
    urlretrieve(source.uri, path)
    (reader,) = (each for each in _readers if each.fileType() == source.file_type and each.canLoadFile(path) is True)
    assert any(f"*{Path(path).suffix})" in each for each in reader.extensions()) and reader.description()
    assert reader.load({"fileName": path, "name": source.node_name}) is True
    return slicer.mrmlScene.GetNodeByID(reader.parent.loadedNodes[0])
