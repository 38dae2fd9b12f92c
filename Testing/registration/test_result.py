from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from registration.distances import gaps
from scipy.spatial.transform import Rotation

from deepaction import Volume
from deepaction.geometry.transform import LPS_TO_RAS, affine, transform_points
from deepaction.registration.grids import block_offsets


@pytest.mark.parametrize(("confidence", "word"), [(1.0, "weak"), (2.5, "fair"), (5.8, "strong")])
def test_the_summary_leads_with_the_bound_and_gives_the_confidence_in_words(registration, confidence, word):
    bound, _, match = replace(registration, confidence=confidence).summary()
    assert bound.startswith(f"Error bound (95 %): mean {registration.error_bound_mm.mean():.1f} mm")
    assert match.startswith(f"The match is {word}") and next(iter(registration.columns())) == "error_bound_mm"


def test_itk_applies_the_transform_the_right_way_round_to_points(pair, registration):
    lps = transform_points(LPS_TO_RAS, registration.points)
    in_mri = transform_points(LPS_TO_RAS, [registration.transform.TransformPoint(point) for point in lps.tolist()])
    assert gaps(in_mri, pair.mri_points).max() < 0.05


def test_the_warped_mri_shows_a_mark_where_its_landmark_went(pair, registration):
    ras = transform_points(pair.mri.ijk_to_ras, np.indices(pair.mri.array.shape)[::-1].transpose(1, 2, 3, 0))
    mark = np.exp(-np.square(ras - pair.mri_points[0]).sum(-1) / 8).astype(np.float32)
    warped = Volume.from_image(replace(registration, mri=Volume(mark, pair.mri.ijk_to_ras)).warped_mri())
    np.testing.assert_allclose(warped.ijk_to_ras, pair.mri.ijk_to_ras, atol=1e-6)
    centre = np.average(ras.reshape(-1, 3), axis=0, weights=warped.array.ravel())
    assert np.linalg.norm(centre - registration.points[0]) < 0.1


def test_the_correction_does_not_fold_and_fades_into_the_rigid_fit(registration):
    assert registration.warp.min_jacobian() > 0.7
    far = registration.warp.knots.mean(0) + 180 * np.eye(3)
    assert gaps(registration.warp.to_ultrasound(far), transform_points(registration.rigid, far)).max() < 0.1


def test_the_transform_covers_a_whole_head_and_far_landmarks(registration):
    middle = registration.warp.knots.mean(0)
    far = middle + np.array([[0, 0, 245.0]])
    transform = replace(registration, given=far, points=far).transform
    points = np.concatenate([middle + 215 * np.eye(3), middle - 215 * np.eye(3), far])
    moved_lps = [transform.TransformPoint(point) for point in transform_points(LPS_TO_RAS, points).tolist()]
    assert gaps(transform_points(LPS_TO_RAS, moved_lps), registration.warp.to_mri(points)).max() < 0.05


def test_a_float16_mri_is_warped(pair, registration):
    half = Volume(pair.mri.array.astype(np.float16), pair.mri.ijk_to_ras)
    assert replace(registration, mri=half).warped_mri().GetPixelID() == sitk.sitkFloat32


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float32])
def test_the_warped_mri_is_what_itk_makes_with_the_transform(pair, registration, dtype):
    turn = Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix() * (0.7, 1.3, 4)
    k, j, i = np.indices((13, 31, 44))
    array = (120 + 40 * (np.sin(i / 4) + np.sin(j / 3) + np.sin(k / 2) / 2)).astype(dtype)
    mri = Volume(array, affine(turn, pair.mri_points.mean(0) - turn @ (22, 15, 6)))
    ours = sitk.GetArrayFromImage(replace(registration, mri=mri).warped_mri())
    itks = sitk.Resample(mri.to_image(), registration.transform, sitk.sitkLinear, float(array.min()), sitk.sitkFloat32)
    assert ours.dtype == dtype and 0.05 < np.mean(ours == array.min()) < 0.7
    assert np.mean(np.abs(ours - sitk.GetArrayFromImage(itks)) > 1) < 0.003  # either may round at the image's edge


def test_the_least_jacobian_is_that_of_the_field(registration):
    warp = replace(registration.warp, weights=4 * registration.warp.weights)
    points = warp.knots.mean(0) + 3 * block_offsets(14)
    slopes = np.stack([warp.to_mri(points + step) - warp.to_mri(points - step) for step in np.eye(3) / 2], -1)
    assert warp.min_jacobian() == pytest.approx(np.linalg.det(slopes).min(), abs=0.02) and warp.min_jacobian() < 0.9
