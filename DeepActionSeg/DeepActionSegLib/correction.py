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
from deepaction.segmentation.corrections.corrector import HELD_MM
from deepaction.segmentation.corrections.episodes import points_in_scan
from deepaction.segmentation.corrections.layer import edited, not_covered, not_overruled
from DeepActionSegLib import records

_SAME_MM = 0.01  # vertices are saved as float32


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
        return "edits" in self.saved

    @property
    def edits(self) -> list[Edit]:
        """What it changed in its own segment. Only a boundary point of format 1 both adds and removes voxels."""
        return [Edit(_unpacked(voxels), inside) for voxels, inside in self.saved["edits"]]

    @property
    def shared(self) -> Volume | None:
        """Of the voxels that it removed, those that another organ held too."""
        return _unpacked(self.saved["shared"]) if self.saved["shared"] else None

    @property
    def taken(self) -> dict[str, Volume]:
        """The voxels that it took from other segments, by their IDs."""
        return {segment_id: _unpacked(packed) for segment_id, packed in self.saved["taken"].items()}

    def moving(self, before: State, after: State) -> "Correction":
        """With the mesh's response: the number and the new place of each vertex that moved."""
        moved = np.flatnonzero((before.points != after.points).any(axis=1))
        return Correction({**self.saved, "moved": records.pack(np.column_stack([moved, after.points[moved]]))})

    def changing(self, edits: Sequence[Edit], places: list[list[float]], shared: Volume | None = None) -> "Correction":
        """`places` tell later whether the voxels are still where they were."""
        changes = {"edits": [[_packed(edit.voxels), edit.inside] for edit in edits], "taken": {}}
        return Correction({**self.saved, **changes, "shared": shared and _packed(shared), "places": places})

    def taking(self, taken: Mapping[str, Volume]) -> "Correction":
        """With these voxels too among those that it took from other segments."""
        before = self.taken
        joined = {key: _packed(edited(before.get(key, mask), [Edit(mask, True)])) for key, mask in taken.items()}
        return Correction({**self.saved, "taken": self.saved["taken"] | joined})


def journal(corrections: Sequence[Correction], undone: Sequence[Correction]) -> dict[str, Any]:
    """The fields of a record: the corrections in their order, and those that can be redone, the next one first."""
    return {"corrections": [each.saved for each in corrections], "undone": [each.saved for each in undone]}


def state_after(start: State | None, corrections: Sequence[Correction], scan: Volume) -> State:
    """The engine's state, with the corrections as its pins and prompts. `start` is None without a mesh."""
    start = start or State(np.empty((0, 3), np.float32))
    points = start.points.copy()
    pins: tuple[Pin, ...] = ()
    prompts: tuple[Prompt, ...] = ()
    for correction in corrections if len(points) else ():
        moved = records.unpack(correction.saved.get("moved", ""), columns=4)
        points[moved[:, 0].astype(int)] = moved[:, 1:]
    for correction in corrections:
        if correction.kind == CORRECTION:
            (position,) = correction.points
            there = np.flatnonzero(np.linalg.norm(points - position, axis=1) < _SAME_MM)
            pins += (Pin(int(there[0]) if len(there) else None, tuple(position.tolist())),)
        else:
            prompt = Prompt.of(correction.points, correction.kind == INCLUDE)
            pins, prompts = not_covered(pins, prompt, HELD_MM), (*not_overruled(prompts, prompt, scan), prompt)
    return State(points, start.faces, start.level, pins, prompts)


def _packed(mask: Volume) -> dict[str, Any]:
    bits = base64.b64encode(zlib.compress(np.packbits(mask.array).tobytes())).decode()
    return {"grid": mask.ijk_to_ras.tolist(), "shape": list(mask.array.shape), "bits": bits}


def _unpacked(packed: Mapping[str, Any]) -> Volume:
    bits = np.frombuffer(zlib.decompress(base64.b64decode(packed["bits"])), np.uint8)
    return Volume(np.unpackbits(bits, count=np.prod(packed["shape"])).reshape(packed["shape"]), packed["grid"])
