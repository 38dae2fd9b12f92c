"""What DeepAction knows of a segment: a JSON record in an attribute of the segmentation node.

Slicer prints a segment's tags in tooltips and searches them when segments are filtered, so the tag holds only the
record's key. A record is never changed. Undo in the Segment Editor restores the tag, and with it the earlier record.
"""

import base64
import hashlib
import json
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import slicer
import vtk

from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.mesh import Mesh
from deepaction.slicer_support.nodes import Node

_TAG = "DeepActionRecord"
_KEYS = "DeepAction.Records"  # the attribute that lists a node's keys, oldest first
_MAX_REPLACED = 10  # records kept for undo; the Segment Editor keeps as many states
_FORMAT_1_TAG, _FORMAT_1_MESHES = "DeepAction", {"mesh": "DeepActionMesh", "surface": "DeepActionSurface"}


def read(node: Node, segment: Any) -> Mapping[str, Any]:
    """Empty for a segment that is not DeepAction's, or whose file was loaded without its scene."""
    if key := _tag(segment, _TAG):
        # A segment that was moved here has left its record in another node.
        holder = node if key in _keys(node) else next((each for each in _segmentations() if key in _keys(each)), None)
        if holder is not None and not (parsed := _parsed(key)):
            parsed.update(json.loads(holder.GetAttribute(_attribute(key))))
        return _parsed(key) if holder else {}
    if text := _tag(segment, _FORMAT_1_TAG):
        return json.loads(text) | {name: _tag(segment, tag) for name, tag in _FORMAT_1_MESHES.items()}
    return {}


def write(node: Node, segment: Any, record: Mapping[str, Any]) -> None:
    """Store a new record, and point the segment's tag at it."""
    text = json.dumps(dict(record))
    key = str(int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big"))  # no letters for a filter to match
    with slicer.util.NodeModify(node):
        node.SetAttribute(_attribute(key), text)
        _remove_format_1_tags(segment)
        segment.SetTag(_TAG, key)
        keys = [other for other in _keys(node) if other != key] + [key]
        in_use = {_tag(each, _TAG) for other in (node, *_segmentations()) for each in _segments(other)}
        for dropped in [other for other in keys if other not in in_use][:-_MAX_REPLACED]:
            node.RemoveAttribute(_attribute(dropped))
            keys.remove(dropped)
        node.SetAttribute(_KEYS, " ".join(keys))


def detach(segment: Any) -> None:
    """From now on the segment is the user's, and is never written again."""
    segment.RemoveTag(_TAG)
    _remove_format_1_tags(segment)


def migrate() -> None:
    """Store each segment's record in its own node: from the tags of format 1, or from the node that it came from."""
    for node in _segmentations():
        for segment in _segments(node):
            if _tag(segment, _TAG) not in _keys(node) and (record := read(node, segment)):
                write(node, segment, record)


def pack(rows: np.ndarray) -> str:
    """An array as text: little-endian float32, in base 64."""
    return base64.b64encode(rows.astype("<f4").tobytes()).decode()


def unpack(text: str, columns: int) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f4").reshape(-1, columns).astype(np.float32)


def unpack_mesh(text: str, columns: int = 4) -> tuple[Mesh, np.ndarray]:
    """A mesh from its packed vertices, and their last column. Every template is an icosphere, which gives the faces."""
    rows = unpack(text, columns)
    subdivisions = round(math.log((len(rows) - 2) / 10, 4))
    return Mesh(rows[:, :3].copy(), icosphere(subdivisions).faces), rows[:, -1].copy()


def _attribute(key: str) -> str:
    return f"DeepAction.Record.{key}"


def _keys(node: Node) -> list[str]:
    return (node.GetAttribute(_KEYS) or "").split()


@lru_cache(maxsize=64)
def _parsed(key: str) -> dict[str, Any]:
    """Keeps a record once it is read. Its key is a hash of its text, so that never changes."""
    return {}


def _tag(segment: Any, name: str) -> str:
    text = vtk.reference("")
    return str(text) if segment.GetTag(name, text) else ""


def _remove_format_1_tags(segment: Any) -> None:
    for tag in _FORMAT_1_TAG, *_FORMAT_1_MESHES.values():
        segment.RemoveTag(tag)


def _segmentations() -> list[Node]:
    return slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


def _segments(node: Node) -> list[Any]:
    segmentation = node.GetSegmentation()
    return [segmentation.GetSegment(segment_id) for segment_id in segmentation.GetSegmentIDs()]
