"""The scan that speed is measured on."""

import numpy as np
import SimpleITK as sitk
from data_folder import DATA


def resampled(image, size):
    """`image` over its own extent on a grid of `size`, as int16."""
    scale = np.array(image.GetSize()) / size
    origin = image.TransformContinuousIndexToPhysicalPoint(((scale - 1) / 2).tolist())
    spacing = (scale * image.GetSpacing()).tolist()
    return sitk.Resample(
        image, size, sitk.Transform(), sitk.sitkLinear, origin, spacing, image.GetDirection(), 0, sitk.sitkInt16, True
    )


def reference_scan():
    return resampled(sitk.ReadImage(DATA / "ct/test/images/btcv_06.nii.gz"), (512, 512, 400))
