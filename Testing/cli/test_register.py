import csv

import numpy as np
import pytest
import SimpleITK as sitk
import vtk

import deepaction
from deepaction.cli import main
from deepaction.files.landmarks import Landmarks, read_landmarks, write_landmarks
from deepaction.files.transforms import write_field
from deepaction.geometry.transform import LPS_TO_RAS, transform_points
from deepaction.training.registration.altered_sweeps import moved

LABELS = [f"L{n}" for n in range(15)]


def register(folder, *arguments, us="us.nrrd"):
    named = [str(folder / word) if "." in word else word for word in ("--mri", "mri.nii", "--us", us, *arguments)]
    return main(["register", "--device", "cpu", *named])


@pytest.fixture(scope="module")
def folder(tmp_path_factory, pair):
    folder = tmp_path_factory.mktemp("register")
    sitk.WriteImage(pair.mri.to_image(), folder / "mri.nii")
    sitk.WriteImage(pair.ultrasound.to_image(), folder / "us.nrrd")
    write_landmarks(folder / "in.fcsv", Landmarks(pair.mri_points, LABELS))
    outputs = ["-o", "out.csv", "--transform", "warp.h5", "--rigid", "rigid.tfm", "--warped", "warped.nrrd"]
    assert register(folder, "--landmarks", "in.fcsv", *outputs) == 0
    return folder


def test_the_command_gives_the_result_of_the_python_call(folder, registration):
    written = read_landmarks(folder / "out.csv")
    assert written.labels == LABELS
    np.testing.assert_allclose(written.points, registration.points, atol=0.05)
    with (folder / "out.csv").open() as file:
        shifts = [float(row["shift_mm"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose(shifts, registration.shift_mm, atol=0.05)


def test_itk_reads_both_transforms_the_right_way_round(folder, pair):
    in_ultrasound = transform_points(LPS_TO_RAS, read_landmarks(folder / "out.csv").points).tolist()
    for name, tolerance in (("warp.h5", 0.05), ("rigid.tfm", 2)):
        transform = sitk.ReadTransform(folder / name)
        back = transform_points(LPS_TO_RAS, [transform.TransformPoint(point) for point in in_ultrasound])
        np.testing.assert_allclose(back, pair.mri_points, atol=tolerance)


def test_slicer_moves_points_and_images_as_the_command_does(folder, pair, registration):
    pytest.importorskip("slicer_core")
    import slicer

    def load(name, kind, storage):
        node, storage = scene.AddNewNodeByClass(kind), scene.AddNewNodeByClass(storage)
        storage.SetFileName(str(folder / name))
        assert storage.ReadData(node)
        return node

    scene, corrected = slicer.vtkMRMLScene(), read_landmarks(folder / "out.csv").points
    write_field(registration.displacement_field, folder / "warp.nrrd")
    for name, tolerance in (("rigid.tfm", 2), ("warp.nrrd", 0.1), ("warp.h5", 0.05)):
        node = load(name, "vtkMRMLTransformNode", "vtkMRMLTransformStorageNode")
        moved_points = [node.GetTransformToParent().TransformPoint(point) for point in pair.mri_points.tolist()]
        np.testing.assert_allclose(moved_points, corrected, atol=tolerance)

    mri = load("mri.nii", "vtkMRMLScalarVolumeNode", "vtkMRMLVolumeArchetypeStorageNode")
    warped = deepaction.Volume.from_image(sitk.ReadImage(folder / "warped.nrrd"))
    ijk = transform_points(warped.ras_to_ijk, corrected).round().astype(int)
    ras_to_ijk, sampler = vtk.vtkMatrix4x4(), vtk.vtkImageInterpolator()
    mri.GetRASToIJKMatrix(ras_to_ijk)
    sampler.Initialize(mri.GetImageData())
    for index in ijk:
        source = node.GetTransformFromParent().TransformPoint(transform_points(warped.ijk_to_ras, index))
        shown = sampler.Interpolate(*ras_to_ijk.MultiplyPoint([*source, 1])[:3], 0)
        assert shown == pytest.approx(warped.array[tuple(index[::-1])], abs=2)


@pytest.mark.parametrize(("option", "name"), [("--rigid", "alone.tfm"), ("--transform", "alone.h5")])
@pytest.mark.usefixtures("reused_match")
def test_a_transform_alone_needs_no_other_output(folder, capsys, option, name):
    before = set(folder.iterdir())
    assert register(folder, option, name) == 0
    assert set(folder.iterdir()) - before == {folder / name}
    assert capsys.readouterr().out.startswith("Error bound (95 %)")


def test_the_command_takes_several_mris_and_its_file_leads_with_the_bound(folder, flair, two_mri_registration):
    sitk.WriteImage(flair.to_image(), folder / "flair.nii")
    assert register(folder, "--mri", "flair.nii", "--landmarks", "in.fcsv", "-o", "both.csv") == 0
    both = two_mri_registration
    with (folder / "both.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header[4] == "error_bound_mm"
    written = np.array([row[1:5] for row in rows], float)
    np.testing.assert_allclose(written, np.column_stack([both.points, both.error_bound_mm]), atol=0.02)


def test_no_match_exits_with_3_and_writes_nothing(folder, pair, capsys):
    sitk.WriteImage(moved(pair.ultrasound, np.eye(3), np.array([0, 400, 0]))[0].to_image(), folder / "far.nrrd")
    assert register(folder, "-o", "none.nrrd", "--rigid", "none.tfm", us="far.nrrd") == 3
    assert "do not overlap" in capsys.readouterr().err
    assert not list(folder.glob("none*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--landmarks", "in.fcsv", "-o", "in.fcsv"], "also an input"),
        ([], "at least one output"),
        (["--rigid", "r.tfm", "--series", "1", "2"], "one number for each MRI"),
        (["-o", "points.csv"], "Without --landmarks"),
        (["--landmarks", "missing.tag", "-o", "points.csv"], "No such file"),
        (["-o", "image.nrrd", "--transform", "field.nii.gz"], "must end in"),
    ],
)
def test_bad_options_exit_with_2_and_one_line(folder, capsys, arguments, cause):
    assert register(folder, *arguments) == 2
    error = capsys.readouterr().err
    assert cause in error
    assert error.count("\n") == 1


def test_one_sweep_of_several_is_chosen_by_the_option_that_the_error_names(folder, pair, capsys):
    sweep = pair.ultrasound.to_image()
    sitk.WriteImage(sitk.JoinSeries([sweep, sweep * 0]), folder / "two.nrrd")
    assert register(folder, "--rigid", "two.tfm", us="two.nrrd") == 2
    assert "Choose one with --us-series" in capsys.readouterr().err
    assert register(folder, "--rigid", "two.tfm", "--us-series", "2", us="two.nrrd") == 3
    assert "0 ml of data" in capsys.readouterr().err
