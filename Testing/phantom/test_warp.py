from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from phantom.generated import AORTA, LABELS, STOMACH, dice_of, patient, phantom, to_patient

import deepaction
from deepaction.cli import main
from deepaction.files.images import read_volume, write_image
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.phantom.phantom import organs_of
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.detection import OrganDetection


@pytest.fixture(scope="module")
def result(demo):
    return deepaction.warp(phantom(), demo[0], LABELS, device="cpu")


def test_every_label_comes_to_lie_on_the_patients(result, demo):
    dice = {value: dice_of(value, result.labels.array, patient().array) for value in (1, 2, 3, 4, STOMACH, AORTA)}
    assert min(dice[organ] for organ in LABELS.values()) > 80 and min(dice.values()) > 70, dice
    assert set(np.unique(result.labels.array)) == {0, *dice}
    assert np.allclose(read_volume(result.labelmap).ijk_to_ras, demo[0].ijk_to_ras)
    assert result.jacobian_range[0] > 0 and not result.not_found and result.modality == "CT"
    assert all(organ.agreement > 85 for organ in result.organs.values())


def test_the_true_deformation_is_recovered_between_the_organs(result):
    points = np.random.default_rng(0).uniform((-70, -50, -40), (70, 30, 60), (200, 3))
    assert np.linalg.norm(to_patient(result.spline(points)) - points, axis=1).mean() < 7


def test_an_organ_may_have_several_labels():
    parts = phantom().array.copy()
    parts[:45][parts[:45] == 1] = 11
    whole, half = (organs_of(replace(phantom(), array=parts), {"liver": given})["liver"] for given in ([1, 11], 1))
    assert whole.mask.array.sum() == np.sum(phantom().array == 1) > half.mask.array.sum()


def test_a_liver_that_the_scan_and_the_phantom_cut_off_is_flagged(demo):
    scan, source = demo[0].crop(np.zeros(3, int), demo[0].size - (0, 0, 38)), phantom()
    top = np.flatnonzero((source.array == 1).any(axis=(1, 2)))[0]
    result = deepaction.warp(source.crop(np.array([0, 0, top + 4]), source.size), scan, {"liver": 1})
    assert {"partial", "partial in the phantom"} <= {*result.organs["liver"].flags}
    assert "(partial" in result.summary()[0]
    assert dice_of(1, result.labels.array, patient().array[:-38]) > 85 and "Only one organ" in result.summary()[-1]


def test_an_organ_that_is_not_found_is_carried_along_and_reported(demo, monkeypatch):
    real, absent = DetectedScan.detection_of, OrganDetection(0.0, np.zeros(3))
    monkeypatch.setattr(DetectedScan, "detection_of", lambda self, x: absent if x == "spleen" else real(self, x))
    result = deepaction.warp(phantom(), demo[0], {"spleen": 2, "left_kidney": 4})
    assert result.not_found == ("spleen",) and [*result.organs] == ["left_kidney"] and 2 in result.labels.array
    assert any("No spleen was found" in notice for notice in result.notices)
    with pytest.raises(deepaction.OrganNotFound, match="No spleen"):
        deepaction.warp(phantom(), demo[0], {"spleen": 2})


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({}, "Say which"),
        ({"liver": 0}, "above 0"),
        ({"liver": "1"}, "whole number"),
        ({"liver": 70_000}, "70000, given as the liver, is nowhere"),
        ({"heart": 1}, "cannot segment 'heart'"),
        ({"liver": 1, "spleen": [2, 1]}, "both the liver and the spleen"),
        ({"liver": 3}, "ml are expected"),
        ({"liver": STOMACH}, "Label 7 cannot be the liver"),
        ({"left_kidney": AORTA}, "another shape"),
        ({"right_kidney": 4, "left_kidney": 3}, "wrong side of the left kidney"),
        ({"spleen": 4, "left_kidney": 2}, "wrong side"),
        ({"spleen": 4}, "shaped like the left kidney"),
        ({"liver": 1, "spleen": 4}, "shaped like the left kidney"),
        ({"left_kidney": 3}, "on the body's right"),
    ],
)
def test_an_implausible_choice_is_refused(demo, labels, message):
    with pytest.raises(deepaction.InputError, match=message):
        deepaction.warp(phantom(), demo[0], labels, modality="CT")


@pytest.mark.parametrize("scale", [(-1, 1, 1), (1, -1, 1), (1, 1, -1), (3, 3, 3)])
def test_a_phantom_with_a_wrong_header_is_refused(demo, scale):
    wrong = Volume(phantom().array, affine(np.diag(scale)) @ phantom().ijk_to_ras)
    with pytest.raises(deepaction.InputError, match="cannot be the"):
        deepaction.warp(wrong, demo[0], LABELS, modality="CT")


def test_the_scan_is_not_taken_for_the_phantom(demo):
    with pytest.raises(deepaction.InputError, match="not a labelmap"):
        deepaction.warp(demo[0], phantom(), LABELS)


def test_the_command_writes_the_labels_and_a_transform_that_gives_them(result, demo, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(sitk.Cast(phantom().to_image(), sitk.sitkFloat32), "phantom.mha")
    write_image(demo[0].to_image(), "scan.nii")
    command = "warp phantom.mha scan.nii --device cpu --label liver=1 spleen=2 --label right_kidney=3"
    assert main(f"{command} left_kidney=4 -o out.nrrd --transform out.h5".split()) == 0
    assert "left_kidney: agreement" in capsys.readouterr().out
    written = sitk.ReadImage("out.nrrd")
    assert np.mean(sitk.GetArrayFromImage(written) != result.labels.array) < 0.005
    slab = written[:, :, 70:74]
    again = sitk.Resample(phantom().to_image(), slab, sitk.ReadTransform("out.h5"), sitk.sitkNearestNeighbor)
    assert np.mean(sitk.GetArrayFromImage(again) != sitk.GetArrayFromImage(slab)) < 1e-4

    for ending, message in (
        ("left_kidney -o new.nii", "write it as liver=6"),
        ("liver=4 -o new.nii", "liver twice"),
        ("left_kidney=9 -o new.nii", "nowhere"),
        ("-o phantom.mha", "also an input"),
        ("-o new.nii --transform new.nrrd", "must end in"),
    ):
        assert main(f"{command} {ending}".split()) == 2 and message in capsys.readouterr().err
    assert not list(tmp_path.glob("new*"))


def test_real_labels_warp_and_a_real_stomach_is_no_liver(real_data):
    labels, scan = real_data / "ct/labels13", read_volume(real_data / "ct/train/images/btcv_21.nii.gz")
    with pytest.raises(deepaction.InputError, match="cannot be the liver"):
        deepaction.warp(labels / "btcv_29.nii.gz", scan, {"liver": 7})
    organs = {"liver": 6, "spleen": 1, "right_kidney": 2, "left_kidney": 3}
    warped = deepaction.warp(labels / "btcv_29.nii.gz", scan, organs).labels.array
    dice = {value: dice_of(value, warped, read_volume(labels / "btcv_21.nii.gz").array) for value in (6, 1, 2, 3, 7, 8)}
    assert np.mean([dice[value] for value in organs.values()]) > 88 and min(dice.values()) > 45, dice


@pytest.mark.parametrize(("labels", "other"), [({"spleen": 3}, "left kidney"), ({"left_kidney": 1}, "spleen")])
def test_a_real_left_kidney_and_spleen_do_not_pass_for_each_other(real_data, demo, labels, other):
    with pytest.raises(deepaction.InputError, match=f"shaped like the {other}"):
        deepaction.warp(real_data / "ct/labels13/btcv_21.nii.gz", demo[0], labels, modality="CT")


def test_a_real_mri(real_data):
    scan, truth = (real_data / "mr/train" / part / "chaos_10_t2spir.nii.gz" for part in ("images", "labels"))
    result = deepaction.warp(
        real_data / "ct/labels13/btcv_21.nii.gz", scan, {"liver": 6, "left_kidney": 3}, modality="MR"
    )
    assert result.modality == "MR" and result.jacobian_range[0] > 0
    dice = [dice_of(True, result.labels.array == a, read_volume(truth).array == b) for a, b in ((6, 1), (3, 4))]
    assert min(dice) > 80, dice
