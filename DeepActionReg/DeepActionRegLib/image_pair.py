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
from deepaction.slicer_support.scan import Scan
from DeepActionRegLib.frames import frame_of, into_frame, probe, same_places

Signature = dict[str, Any]
_FINEST_MM, _FIELD_MM, _WIDEST_MM = 0.5, 4.0, 300


@dataclass(frozen=True)
class ImagePair:
    mri: Scan
    sweep: Scan

    @classmethod
    def shown_by(cls, mri: Node | None, sweep: Node | None) -> "ImagePair":
        if mri is None or sweep is None:
            raise InputError(f"Choose the {'MRI' if mri is None else 'ultrasound sweep'} first.")
        return cls(Scan.shown_by(mri), Scan.shown_by(sweep))

    @property
    def frame(self) -> Node | None:
        return frame_of(self.mri.node)

    @property
    def signature(self) -> Signature:
        """The two images, and how they lie to each other. It stays the same when they move together."""
        places = probe(into_frame(self.sweep.node, self.frame), self.sweep.volume.corners)
        return {"images": self.mri.fingerprint + self.sweep.fingerprint, "places": places.round(3).tolist()}

    def sweep_reader(self) -> Callable[[], Volume]:
        """Gives the sweep in the MRI's coordinates, and can be called in the background."""
        sweep, to_mri, linear = self.sweep.volume, into_frame(self.sweep.node, self.frame), vtk.vtkTransform()
        if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(to_mri, linear):
            matrix = slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ sweep.ijk_to_ras
            return partial(Volume, sweep.array, matrix, sweep.owner)
        places = probe(to_mri, sweep.corners)
        origin, extent = places.min(axis=0), np.ptp(places, axis=0)
        if not extent.max() < _WIDEST_MM:
            raise InputError(
                f"Under its transform the ultrasound is {extent.max():.0f} mm wide, far more than a sweep."
            )
        size = np.ceil(extent / _FIELD_MM).astype(int) + 2
        nodes = origin + _FIELD_MM * np.indices(size[::-1]).reshape(3, -1).T[:, ::-1]
        vectors = transformed(nodes, to_mri.GetInverse()) - nodes
        return partial(_resampled, sweep, vectors.reshape(*size[::-1], 3), origin, extent)


def same_signature(a: Signature | None, b: Signature | None) -> bool:
    return a is not None and b is not None and a["images"] == b["images"] and same_places(a["places"], b["places"])


def guess_pair(volumes: list[Node]) -> tuple[Node, Node] | None:
    """Of two volumes, the MRI and the sweep: the sweep holds less tissue."""

    def tissue_ml(node: Node) -> float:
        volume = Scan.shown_by(node).volume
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
