"""The MRI and the sweep as the engine's input. The sweep is brought into the MRI's own coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from deepaction.errors import InputError
from deepaction.geometry.transform import LPS_TO_RAS, affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.slicer_support.nodes import Node, transformed
from deepaction.slicer_support.scan import ScanNode
from DeepActionRegLib.transforms import frame_of, into_frame, same_places, sample_points

Signature = dict[str, Any]
_FINEST_MM, _FIELD_MM, _WIDEST_MM = 0.5, 4.0, 300


@dataclass(frozen=True)
class ImagePair:
    mri: ScanNode
    sweep: ScanNode
    second_mri: ScanNode | None = None

    @classmethod
    def shown_by(cls, mri: Node | None, sweep: Node | None, second_mri: Node | None = None) -> "ImagePair":
        if mri is None or sweep is None:
            raise InputError(f"Choose the {'MRI' if mri is None else 'ultrasound sweep'} first.")
        return cls(ScanNode.shown_by(mri), ScanNode.shown_by(sweep), second_mri and ScanNode.shown_by(second_mri))

    @property
    def scans(self) -> list[ScanNode]:
        return [scan for scan in (self.mri, self.sweep, self.second_mri) if scan]

    @property
    def frame(self) -> Node | None:
        return frame_of(self.mri.node)

    @property
    def signature(self) -> Signature:
        """The images, and how they lie to each other. It stays the same when they move together."""
        places = np.vstack(
            [sample_points(into_frame(scan.node, self.frame), scan.volume.corners) for scan in self.scans[1:]]
        )
        return {"images": "".join(scan.fingerprint for scan in self.scans), "places": places.round(3).tolist()}

    def mri_volumes(self) -> Volume | list[Volume]:
        """The MRI, or both in the first one's coordinates."""
        if self.second_mri is None:
            return self.mri.volume
        if (second := self._linearly_placed(self.second_mri)) is None:
            raise InputError("The second MRI lies under a warp that the first does not: harden its transform.")
        return [self.mri.volume, second]

    def sweep_reader(self) -> Callable[[], Volume]:
        """Gives the sweep in the MRI's coordinates, and can be called in the background."""
        if (placed := self._linearly_placed(self.sweep)) is not None:
            return lambda: placed
        sweep, to_mri = self.sweep.volume, into_frame(self.sweep.node, self.frame)
        places = sample_points(to_mri, sweep.corners)
        origin, extent = places.min(axis=0), np.ptp(places, axis=0)
        if not extent.max() < _WIDEST_MM:
            raise InputError(
                f"Under its transform the ultrasound is {extent.max():.0f} mm wide, far more than a sweep."
            )
        size = np.ceil(extent / _FIELD_MM).astype(int) + 2
        nodes = origin + _FIELD_MM * np.indices(size[::-1]).reshape(3, -1).T[:, ::-1]
        vectors = transformed(nodes, to_mri.GetInverse()) - nodes
        return partial(_resampled, sweep, vectors.reshape(*size[::-1], 3), origin, extent)

    def _linearly_placed(self, scan: ScanNode) -> Volume | None:
        """In the MRI's coordinates, unless a warp lies between the two."""
        volume, linear = scan.volume, vtk.vtkTransform()
        if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(into_frame(scan.node, self.frame), linear):
            return None
        return Volume(
            volume.array, slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ volume.ijk_to_ras, volume.owner
        )


def same_signature(a: Signature | None, b: Signature | None) -> bool:
    return a is not None and b is not None and a["images"] == b["images"] and same_places(a["places"], b["places"])


def guess_pair(volumes: list[Node]) -> tuple[Node, Node] | None:
    """Of two volumes, the MRI and the sweep: the sweep holds less tissue."""

    def tissue_ml(node: Node) -> float:
        volume = ScanNode.shown_by(node).volume
        sample = volume.array[::4, ::4, ::4]
        return float(np.mean(sample != 0)) * volume.array.size * volume.voxel_ml

    try:
        sweep, mri = sorted(volumes, key=tissue_ml)
    except ValueError:  # not two, or not two images
        return None
    return mri, sweep


def _resampled(sweep: Volume, vectors: np.ndarray, origin: np.ndarray, extent: np.ndarray) -> Volume:
    """By nearest neighbour, so that no dim rim appears between the data and the empty background."""
    field = sitk.GetImageFromArray(transform_points(LPS_TO_RAS, vectors), isVector=True)
    Volume(vectors[..., 0], affine(np.eye(3) * _FIELD_MM, origin)).with_geometry(field)
    size = np.ceil(extent / _FINEST_MM).astype(int) + 1
    grid = Volume(np.zeros(size[::-1], np.uint8), affine(np.eye(3) * _FINEST_MM, origin)).to_image()
    transform = sitk.DisplacementFieldTransform(field)
    return Volume.from_image(sitk.Resample(sweep.to_image(), grid, transform, sitk.sitkNearestNeighbor))
