"""One of the user's corrections of a segment, in the form in which the segment's record holds it."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deepaction.episode import CORRECTION, INCLUDE, Edit, Pin, Prompt, State
from deepaction.errors import InputError
from deepaction.geometry.crops import crop_around, voxels_at
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.segmentation.corrections.episodes import points_in_scan
from DeepActionSegLib import records


@dataclass(frozen=True)
class Correction:
    """A prompt and, once it is made, what it changed. Points are in the scan's coordinates, edits in the segment's."""

    saved: Mapping[str, Any]

    @classmethod
    def of(cls, kind: str, points: ArrayLike, scan: Volume) -> "Correction":
        """From (N, 3) points. Of a stroke or a lasso, the voxels are kept. Raises InputError if none is in the scan."""
        points = points_in_scan(points, scan)
        if len(points) == 1:
            return cls({"kind": kind, "position": points[0].tolist()})
        if kind == CORRECTION:
            raise InputError(f"Expected one boundary point, got {len(points)}.")
        stroke = crop_around(points, scan)
        stroke.array[voxels_at(points, stroke)[1]] = 1
        return cls({"kind": kind, "stroke": _packed(stroke)})

    @property
    def kind(self) -> str:
        """`INCLUDE`, `EXCLUDE`, or `CORRECTION` for a boundary point."""
        return self.saved["kind"]

    @property
    def is_click(self) -> bool:
        return "position" in self.saved

    @property
    def stroke(self) -> Volume | None:
        """The voxels that were drawn over. None for a click."""
        return None if self.is_click else _unpacked(self.saved["stroke"])

    @property
    def points(self) -> np.ndarray:
        if (stroke := self.stroke) is None:
            return np.array([self.saved["position"]])
        return transform_points(stroke.ijk_to_ras, np.argwhere(stroke.array)[:, ::-1])

    @property
    def prompt_only(self) -> "Correction":
        """To be made again, on other voxels."""
        return Correction({name: self.saved[name] for name in ("kind", "position", "stroke") if name in self.saved})

    @property
    def is_made(self) -> bool:
        """Whether its changes are known. Those of a boundary point in a scene of format 1 are not."""
        return "edit" in self.saved

    @property
    def edit(self) -> Edit:
        """What it changed in its own segment."""
        return Edit(_unpacked(self.saved["edit"]), self.saved["inside"])

    @property
    def taken(self) -> dict[str, Volume]:
        """The voxels that it took from other segments, by their IDs."""
        return {segment_id: _unpacked(packed) for segment_id, packed in self.saved["taken"].items()}

    def moving(self, before: State, after: State) -> "Correction":
        """With the mesh's response: the number and the new place of each vertex that moved."""
        moved = np.flatnonzero((before.points != after.points).any(axis=1))
        return Correction({**self.saved, "moved": records.pack(np.column_stack([moved, after.points[moved]]))})

    def changing(self, edit: Edit, taken: Mapping[str, Volume], places: list[list[float]]) -> "Correction":
        """`places` tell later whether the voxels are still where they were."""
        changes = {"edit": _packed(edit.voxels), "taken": {key: _packed(mask) for key, mask in taken.items()}}
        return Correction({**self.saved, **changes, "inside": edit.inside, "places": places})


def journal(corrections: Sequence[Correction], undone: Sequence[Correction]) -> dict[str, Any]:
    """The fields of a record: the corrections in their order, and those that can be redone, the next one first."""
    return {"corrections": [each.saved for each in corrections], "undone": [each.saved for each in undone]}


def state_after(start: State | None, corrections: Sequence[Correction]) -> State:
    """The engine's state, with the corrections as its pins and prompts. `start` is None without a mesh."""
    start = start or State(np.empty((0, 3), np.float32))
    points, prompts = start.points.copy(), []
    pins: list[Pin] = []
    for correction in corrections if len(points) else ():
        moved = records.unpack(correction.saved.get("moved", ""), columns=4)
        points[moved[:, 0].astype(int)] = moved[:, 1:]
    for correction in corrections:
        if correction.kind == CORRECTION:
            (position,) = correction.points
            vertex = np.linalg.norm(points - position, axis=1).argmin() if len(points) else len(pins)
            pins.append(Pin(int(vertex), tuple(position.tolist())))
        else:
            prompts.append(Prompt.of(correction.points, correction.kind == INCLUDE))
    return State(points, start.faces, start.level, tuple(pins), tuple(prompts))


def _packed(mask: Volume) -> dict[str, Any]:
    bits = base64.b64encode(zlib.compress(np.packbits(mask.array).tobytes())).decode()
    return {"grid": mask.ijk_to_ras.tolist(), "shape": list(mask.array.shape), "bits": bits}


def _unpacked(packed: Mapping[str, Any]) -> Volume:
    bits = np.frombuffer(zlib.decompress(base64.b64decode(packed["bits"])), np.uint8)
    return Volume(np.unpackbits(bits, count=np.prod(packed["shape"])).reshape(packed["shape"]), packed["grid"])
