"""Runs the detector on a scan, and turns its maps into what is known of each organ and of the scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from deepaction.backend import NUMPY, Array
from deepaction.backend.layers import halved
from deepaction.backend.roi import Roi, Window
from deepaction.geometry.pieces import pieces_of
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.segmentation.detector import (
    CELL,
    MODALITIES,
    Detector,
    DetectorOutput,
    body_weights,
    detector_input,
    pooled,
)
from deepaction.segmentation.pose import Pose
from deepaction.segmentation.preprocessing import IntensityNormaliser

_FOUND_ABOVE = 0.7  # more than a half, because a false organ does more harm than a missed sliver
_PIECE_ABOVE = 0.35  # the probability of the voxels that make up an organ
_UPRIGHT = 0.75  # the uprightness of scans with a right header, unless they show very little
_HEADER_MARGIN = 0.4  # of uprightness, which it takes to doubt the header
_MAX_REFINEMENTS = 2
_EDGE_VOXELS = 2  # an organ that fills fewer along the edge of the view is hardly cut
_MAX_SIDE = 640  # voxels: 2.5 m


@dataclass(frozen=True, eq=False)
class OrganDetection:
    probability: float  # that the organ is in view, at least in part
    centre: np.ndarray  # RAS mm, of the whole organ: it may lie outside the scan
    whole_ml: float | None = None
    cut: float = 0.0  # the probability that it goes on beyond the scan
    mask: Volume | None = None  # the share of each coarse voxel that it fills; NaN out of view
    evidence: tuple[float, float] = (0.0, 0.0)  # what `probability` is calibrated on

    @property
    def is_found(self) -> bool:
        return self.probability > _FOUND_ABOVE


@dataclass(frozen=True, eq=False)
class Detections:
    organs: dict[str, OrganDetection]  # by their place in the anatomy: the right kidney is the one below the liver
    modality: dict[str, float]  # the probability of each of MODALITIES
    stretched: float  # the probability that the header's spacing is wrong
    axes: np.ndarray  # (3, 3) the patient's, in RAS; the less certain, the shorter
    pose: Pose
    frame: Pose  # the pose that was undone before the detector ran

    @property
    def uprightness(self) -> float:
        """In the frame: 1 if the anatomy's axes are surely its own, and -1 if one is surely reversed."""
        return float((self.frame.axes.T @ self.axes).diagonal().min())

    @property
    def mirrored(self) -> float:
        """The probability that the scan shows the usual anatomy's mirror image."""
        return float(np.clip((1 - np.linalg.det(self.axes)) / 2, 0, 1))

    @property
    def any_organ(self) -> bool:
        return any(organ.is_found for organ in self.organs.values())

    def report(self) -> dict[str, Any]:
        """Plain data for JSON."""
        return {
            "in_view": {name: round(organ.probability, 3) for name, organ in self.organs.items()},
            "cut": {name: round(organ.cut, 3) for name, organ in self.organs.items() if organ.is_found},
            "modality": {name: round(probability, 3) for name, probability in self.modality.items()},
            "mirrored": round(self.mirrored, 3),
            "patient_axes": self.pose.axes.round(3).tolist(),
            "patient_scale": round(self.pose.scale, 3),
        }


def detect(detector: Detector, organs: Sequence[str], scan: Volume, normaliser: IntensityNormaliser) -> Detections:
    """Runs the detector, whose outputs are `organs`, on the whole scan.

    If the patient is not an adult lying flat, it runs again on the scan turned and scaled to make them one.
    """
    detect_in = partial(_detect_in_frame, detector, organs, scan, normaliser)
    first = best = detect_in(Pose())
    if all(organ.mask is None for organ in first.organs.values()):
        return replace(first, pose=Pose())

    # The network is surest of upright anatomy. So try the turn with and without mirroring, and keep the surer one.
    if first.uprightness < _UPRIGHT:
        poses = (Pose.nearest(first.axes, first.pose.scale, mirrored).rounded() for mirrored in (False, True))
        turned = [detect_in(pose) for pose in poses if not pose.is_identity]
        best = max([first, *(one for one in turned if one.any_organ)], key=_plausibility)
    for _ in range(_MAX_REFINEMENTS):
        if best.frame.inverse.after(best.pose).rounded().is_identity:
            break
        again = detect_in(best.pose)
        if not again.any_organ or again.uprightness < min(best.uprightness, _UPRIGHT):
            return replace(best, modality=first.modality, stretched=first.stretched, pose=best.frame.rounded())
        best = again
    return replace(best, modality=first.modality, stretched=first.stretched, pose=best.pose.rounded())


def _plausibility(detections: Detections) -> float:
    return detections.uprightness - _HEADER_MARGIN * detections.frame.is_misoriented


def body_box(roi: Roi, window: Window) -> np.ndarray:
    """The lowest and highest RAS corner of what is brighter than air, with a margin."""
    values = roi.backend.numpy(roi.values[::2, ::2, ::2])
    body = values > values.min() + 0.12 * (window[1] - window[0])
    body &= np.roll(body, 1, axis=1) & np.roll(body, -1, axis=1)  # leaves out the table, which is thin
    ends = []
    for others, size in zip(((0, 1), (0, 2), (1, 2)), roi.values.shape[::-1], strict=True):
        counts = body.sum(axis=others)
        used = 2 * np.flatnonzero(counts >= 0.03 * counts.max())
        ends.append((max(used[0] - 5, -0.5), min(used[-1] + 6, size - 0.5)))
    corners = transform_points(roi.ijk_to_ras, [*product(*ends)])
    return np.array([corners.min(axis=0), corners.max(axis=0)])


def _detect_in_frame(
    detector: Detector, organs: Sequence[str], scan: Volume, normaliser: IntensityNormaliser, pose: Pose
) -> Detections:
    voxel_mm = detector.spec.voxel_mm
    roi = normaliser.extract(scan.transformed(pose.ras_to_patient), voxel_mm, backend=detector.backend)
    low, high = body_box(roi, normaliser.window)
    size = np.minimum(CELL * np.ceil((high - low) / voxel_mm / CELL), _MAX_SIDE).astype(int)
    ijk_to_patient = affine(voxel_mm * np.eye(3), (low + high - (size - 1) * voxel_mm) / 2)
    image = detector_input(roi.resampled(ijk_to_patient, size), normaliser.window)[None]
    with detector.backend.no_grad():
        return read_maps(detector, organs, image, detector(image), pose.patient_to_ras @ ijk_to_patient)


def read_maps(
    detector: Detector, organs: Sequence[str], image: Array, output: DetectorOutput, ijk_to_ras: np.ndarray
) -> Detections:
    """The detections in the detector's `output` for `image`, which is a batch of one.

    `ijk_to_ras` places the image's voxels. It may turn, mirror, scale evenly and shift them.
    """
    linear = ijk_to_ras[:3, :3] / detector.spec.voxel_mm
    zoom = float(np.linalg.norm(linear[:, 0]))
    xp, in_view = detector.backend, halved(image[..., 1:])
    probabilities = xp.sigmoid(xp.contiguous(xp.moveaxis(output.organs, -1, 1)))

    anatomy, body = halved(halved((probabilities**2).sum(1)[..., None] * in_view**2)), body_weights(image)
    axes = xp.numpy(pooled(output.axes, anatomy)).reshape(3, 3).astype(float)
    scale = xp.exp(pooled(output.log_scale, anatomy)).item()
    modality = xp.softmax(pooled(output.modality, body).ravel(), 0).tolist()
    stretched = xp.sigmoid(pooled(output.stretched, body)).item()

    masks, shares = xp.numpy(probabilities[0]), xp.numpy(in_view[0, ..., 0])
    np.copyto(masks, np.nan, where=shares < 0.5)
    extents = xp.numpy(xp.concatenate([output.to_centre, output.log_size[..., None], output.cut[..., None]], -1)[0])
    mask_to_ras = ijk_to_ras @ affine(2 * np.eye(3), np.full(3, 0.5))
    is_inner = inner_voxels(shares >= 0.5)
    detected = {
        name: _read_organ(
            Volume(mask, mask_to_ras), shares, is_inner, extents, linear, scale * zoom, detector.spec.presence
        )
        for name, mask in zip(organs, masks, strict=True)
    }
    frame = Pose(linear / zoom, zoom)
    pose = frame.after(Pose.nearest(axes, scale))
    return Detections(detected, dict(zip(MODALITIES, modality, strict=True)), stretched, frame.axes @ axes, pose, frame)


def inner_voxels(in_view: np.ndarray) -> np.ndarray:
    """Those whose six neighbours are in view too."""
    padded, inner = np.pad(in_view, 1), in_view.copy()
    for axis, step in product(range(3), (-1, 1)):
        inner &= np.roll(padded, step, axis)[1:-1, 1:-1, 1:-1]
    return inner


def _read_organ(
    mask: Volume,
    in_view: np.ndarray,
    is_inner: np.ndarray,
    extents: np.ndarray,
    linear: np.ndarray,
    scale: float,
    presence: Sequence[float],
) -> OrganDetection:
    """The organ is the piece of the mask that holds the most probability."""
    above = np.flatnonzero(mask.array > _PIECE_ABOVE)
    if not len(above):
        return OrganDetection(0.0, np.zeros(3))
    voxels, probabilities = np.transpose(np.unravel_index(above, mask.array.shape)), mask.array.take(above)
    box = tuple(map(slice, voxels.min(axis=0), voxels.max(axis=0) + 1))
    pieces = pieces_of(mask.array[box] > _PIECE_ABOVE)
    is_largest = pieces == np.bincount(pieces, probabilities**2).argmax()
    voxels, probabilities = voxels[is_largest], probabilities[is_largest]
    shares = probabilities * in_view[tuple(voxels.T)]
    seen_ml = float(shares.sum()) * mask.voxel_ml
    # By the odds, so that the template starts on the surest part, and not between the organ and a look-alike.
    weights = shares / (1.03 - probabilities)

    *to_centre, log_size, cut = np.average(extents[tuple(voxels.T // 2)], axis=0, weights=weights)
    on_edge = probabilities[~is_inner[tuple(voxels.T)]].sum()
    cut = float(NUMPY.sigmoid(cut) * min(on_edge / _EDGE_VOXELS, 1))
    # For a whole organ, the mask gives the centre and the volume more exactly than the regression does.
    centre = transform_points(mask.ijk_to_ras, np.average(voxels, axis=0, weights=weights)[::-1])
    regressed_ml = np.exp(3 * log_size) / 1000 * abs(np.linalg.det(linear))
    whole_ml = seen_ml * max(regressed_ml / seen_ml, 1) ** cut

    confidence = np.clip(np.percentile(probabilities, 75), 0, 0.999)
    evidence = float(np.log(confidence / (1 - confidence))), float(np.log(seen_ml / scale**3))
    probability = float(NUMPY.sigmoid(np.dot(presence, (1, *evidence))))
    return OrganDetection(probability, centre + cut * linear @ to_centre, float(whole_ml), cut, mask, evidence)
