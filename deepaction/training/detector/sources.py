"""Labelled scans at about the detector's resolution, from which its training samples are drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage

from deepaction.backend.on_torch import CPU
from deepaction.backend.roi import Roi, Window
from deepaction.geometry.masks import is_cut
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.segmentation.detection import OrganDetection, body_box
from deepaction.segmentation.preprocessing import TISSUE_SHARE, IntensityNormaliser
from deepaction.training.patient import Patient

_BRIGHTEST = 4.0  # of an MRI's tissue level
_MARGIN = 3  # voxels around each organ's box


@dataclass(frozen=True, eq=False)
class SourceOrgan:
    box: tuple[slice, ...]  # of the source's voxels
    mask: Roi  # the share of each voxel in the box that the organ fills
    centre: np.ndarray
    volume_mm3: float
    is_cut: bool


@dataclass(frozen=True, eq=False)
class Source:
    """Values run from 0 to 1 over a CT's window. An MRI's are scaled to have the same tissue level."""

    image: Roi
    modality: str
    organs: dict[int, SourceOrgan]  # by their number in the detector's output
    known: np.ndarray  # (O,) whether each organ is labelled or known to be absent

    @cached_property
    def body_centre(self) -> np.ndarray:
        tissue = self.image.values[::3, ::3, ::3].numpy()
        tissue = (tissue - tissue.min()).clip(max=0.3) + 1e-6
        return transform_points(self.image.ijk_to_ras, 3 * np.array(ndimage.center_of_mass(tissue))[::-1])

    @classmethod
    def of(
        cls,
        patient: Patient,
        organs: Sequence[str],
        voxel_mm: float,
        window: Window,
        detected: Mapping[str, OrganDetection],
    ) -> "Source":
        """`detected` stands in for labels that the patient lacks."""
        low, high = window
        if patient.modality == "MR":
            normaliser = IntensityNormaliser.of(patient.scan, window, "normalised")
            low, high = normaliser.dark, normaliser.dark + (normaliser.tissue or 1) / TISSUE_SHARE
            window = low, low + _BRIGHTEST * (normaliser.tissue or 1)
        whole = Roi.extract(patient.scan, 0.9 * voxel_mm, window, None, CPU)
        image = Roi.extract(patient.scan, 0.9 * voxel_mm, window, body_box(whole, (low, high)), CPU)
        image = Roi((image.values - low) / (high - low), image.ijk_to_ras)
        found = {name: _detected_organ(one, image) for name, one in detected.items() if one.is_found}
        found |= {name: _labelled_organ(mask, patient.scan, image) for name, mask in patient.masks.items()}
        known = np.array([organ in found or organ in patient.absent for organ in organs])
        return cls(image, patient.modality, {n: found[x] for n, x in enumerate(organs) if x in found}, known)


def _labelled_organ(mask: Volume, scan: Volume, image: Roi) -> SourceOrgan:
    # Zeros go around the mask only where the scan goes on, so that a cut organ does not fade towards the cut.
    first = np.round((scan.ras_to_ijk @ mask.ijk_to_ras)[:3, 3]).astype(int)
    before, after = np.minimum(first, 8), np.minimum(scan.size - first - mask.size, 8)
    padded = np.pad(mask.array, np.transpose([before, after])[::-1]).astype(np.float32)
    smooth = ndimage.gaussian_filter(padded, 0.4 * image.spacing.min() / mask.spacing[::-1], mode="nearest")
    box, shares = _on_image(Volume(smooth, mask.ijk_to_ras @ affine(offset=-before)), mask.corners, image)
    centre = transform_points(mask.ijk_to_ras, np.array(ndimage.center_of_mass(mask.array))[::-1])
    return SourceOrgan(box, shares, centre, 1000 * mask.voxel_ml * np.count_nonzero(mask.array), is_cut(mask, scan))


def _detected_organ(detection: OrganDetection, image: Roi) -> SourceOrgan:
    assert detection.mask is not None and detection.whole_ml is not None
    shares = Volume(np.nan_to_num(detection.mask.array), detection.mask.ijk_to_ras)
    corners = Volume((shares.array > 0.2).view(np.uint8), shares.ijk_to_ras).cropped_to_content().corners
    box, on_image = _on_image(shares, corners, image)
    return SourceOrgan(box, on_image, detection.centre, 1000 * detection.whole_ml, detection.cut > 0.5)


def _on_image(shares: Volume, corners: np.ndarray, image: Roi) -> tuple[tuple[slice, ...], Roi]:
    """The box of the image's voxels around some RAS corners, and the shares at those voxels."""
    size, corners = np.array(image.values.shape[::-1]), transform_points(np.linalg.inv(image.ijk_to_ras), corners)
    start = np.clip(np.floor(corners.min(axis=0)) - _MARGIN, 0, size - 2).astype(int)
    stop = np.clip(np.ceil(corners.max(axis=0)) + _MARGIN, start + 2, size).astype(int)
    box = tuple(map(slice, start[::-1], stop[::-1]))
    grid = Roi(image.values[box], image.ijk_to_ras @ affine(offset=start))
    values = Roi(torch.from_numpy(shares.array), shares.ijk_to_ras).interpolate(grid.positions())
    return box, Roi(values, grid.ijk_to_ras)
