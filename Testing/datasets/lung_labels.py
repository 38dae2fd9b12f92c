"""Model labels of the lungs in a full-range CT, by thresholding. They hold the vessels, and not the large airways."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from deepaction.geometry.transform import transform_points

OTHER_AIR, RIGHT, LEFT = 1, 5, 6
AIR_BELOW_HU = -400
LUNG_ML = 300  # no pocket of gas in the stomach is larger
VESSEL_RADIUS_MM, AIRWAY_MM2 = 3, 700


def lung_labels(scan):
    """0, RIGHT or LEFT for each voxel. The scan's slices must be axial."""
    spacing = scan.spacing[::-1]
    values = ndimage.gaussian_filter(scan.array.astype(np.float32), 0.7 / spacing)
    body = np.stack([ndimage.binary_fill_holes(plane) for plane in largest_piece(values > AIR_BELOW_HU)])
    air = body & (values < AIR_BELOW_HU)
    # The walls between two air spaces are brighter than either, so a watershed from their cores parts them there.
    images = (sitk.GetImageFromArray(x) for x in (np.minimum(values, AIR_BELOW_HU), cores(air, scan)))
    parts = sitk.GetArrayFromImage(sitk.MorphologicalWatershedFromMarkers(*images, markWatershedLine=False)) * air
    labels = np.zeros(air.shape, np.uint8)
    for side in RIGHT, LEFT:
        if (parts == side).any():
            lung = largest_piece(parts == side)
            wider = ndimage.distance_transform_edt(~lung, spacing) <= VESSEL_RADIUS_MM
            lung |= ndimage.distance_transform_edt(wider, spacing) > VESSEL_RADIUS_MM
            labels[ndimage.binary_fill_holes(lung)] = side
    return labels


def cores(air, scan):
    """The air that lies so deep that the lungs are apart, and the trachea and the bowel's gas beside them."""
    depth = ndimage.distance_transform_edt(air, scan.spacing[::-1])
    right = transform_points(scan.ijk_to_ras, np.indices(air.shape, np.float32)[::-1].transpose(1, 2, 3, 0))[..., 0]
    right -= np.median(right[scan.array > 250])  # mm from the middle of the spine and the ribs
    top = -1 if scan.ijk_to_ras[2, 2] > 0 else 0
    for depth_mm in 4, 5, 6, 8, 10:
        pieces = ndimage.label(depth > depth_mm)[0]
        counts, on_right = np.bincount(pieces.ravel()), np.bincount(pieces.ravel(), right.ravel() > 0)
        volumes_ml, share = counts * scan.voxel_ml, on_right / counts
        is_lung = (volumes_ml > LUNG_ML) | (np.isin(range(len(counts)), pieces[top]) & (np.abs(share - 0.5) > 0.45))
        is_lung[0] = False
        if (np.abs(share[is_lung] - 0.5) > 0.4).all():
            break
    kinds = np.where(is_lung, np.where(share > 0.5, RIGHT, LEFT), OTHER_AIR * (volumes_ml > 0.5))
    kinds[0] = 0
    return np.where(airways(air, right, scan), OTHER_AIR, kinds[pieces]).astype(np.uint8)


def airways(air, right_mm, scan):
    """In each slice, the small spaces near the midline that hold pure air."""
    in_slice = np.zeros((3, 3, 3), bool)
    in_slice[1] = ndimage.generate_binary_structure(2, 1)
    pieces = ndimage.label(air, in_slice)[0]
    counts = np.bincount(pieces.ravel())
    is_small = counts * scan.spacing[0] * scan.spacing[1] < AIRWAY_MM2
    is_central = np.abs(np.bincount(pieces.ravel(), right_mm.ravel())) / counts < 30
    return (is_small & is_central)[pieces] & (scan.array < -900)


def largest_piece(mask):
    pieces = ndimage.label(mask)[0]
    return pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
