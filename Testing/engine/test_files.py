import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
import vtk
from engine.shapes import ellipsoid, oblique_grid
from vtk.util.numpy_support import vtk_to_numpy

from deepaction import InputError, Volume
from deepaction.agent.model import load_model
from deepaction.files.dataset import find_cases, label_values
from deepaction.files.images import read_volume, write_image
from deepaction.files.meshes import write_mesh
from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL, SHIPPED_MODELS, read_model, write_model
from deepaction.files.output import whole_file
from deepaction.geometry.transform import affine

CPU = torch.device("cpu")
ENDINGS = [".nii", ".nii.gz", ".nrrd", ".mha"]


@pytest.fixture
def volume():
    grid = oblique_grid(1)
    return Volume(np.random.default_rng(0).integers(-1000, 1000, grid.array.shape, np.int16), grid.ijk_to_ras)


@pytest.mark.parametrize("ending", [*ENDINGS, ".NII.GZ", ".NRRD", ".MHA"])
def test_an_image_comes_back_as_written(tmp_path, volume, ending):
    path = tmp_path / "Müller 2" / f"scan{ending}"
    write_image(volume.to_image(), path)
    read = read_volume(path)
    assert np.array_equal(read.array, volume.array)
    assert read.ijk_to_ras == pytest.approx(volume.ijk_to_ras, abs=1e-4)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("share", [0, 0.002, 0.7])
def test_a_file_that_was_cut_short_is_refused(tmp_path, volume, ending, share):
    path = tmp_path / f"scan{ending}"
    write_image(volume.to_image(), path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="incomplete"):
        read_volume(path)


@pytest.mark.parametrize("ending", [".nhdr", ".mhd"])
def test_a_detached_header_is_read_but_not_written(tmp_path, volume, ending):
    sitk.WriteImage(volume.to_image(), tmp_path / f"scan{ending}")
    assert np.array_equal(read_volume(tmp_path / f"scan{ending}").array, volume.array)
    with pytest.raises(InputError, match="must end in"):
        write_image(volume.to_image(), tmp_path / f"out{ending}")


def test_a_packed_nifti_is_not_mistaken_for_an_unpacked_one_beside_it(tmp_path, volume):
    write_image(volume.to_image(), tmp_path / "scan.nii.gz")
    write_image(volume.to_image() * 0, tmp_path / "scan.nii")
    assert np.array_equal(read_volume(tmp_path / "scan.nii.gz").array, volume.array)
    assert not read_volume(tmp_path / "scan.nii").array.any()


def test_a_packed_nifti_damaged_in_the_middle_is_refused(tmp_path, volume):
    path = tmp_path / "scan.nii.gz"
    write_image(volume.to_image(), path)
    content = path.read_bytes()
    path.write_bytes(content[:30_000] + bytes(64) + content[30_064:])
    with pytest.raises(InputError, match="damaged"):
        read_volume(path)


def test_a_header_that_claims_too_much_is_refused_unread(tmp_path):
    path = tmp_path / "huge.nrrd"
    path.write_text("NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\nendian: little\nencoding: raw\n\n")
    with pytest.raises(InputError, match="9000 x 9000 x 9000 voxels, and the limit"):
        read_volume(path)


def test_a_fourth_axis_must_have_length_one(tmp_path, volume):
    for frames in (1, 2):
        sitk.WriteImage(sitk.JoinSeries([volume.to_image()] * frames), tmp_path / f"{frames}.nrrd")
    assert np.array_equal(read_volume(tmp_path / "1.nrrd").array, volume.array)
    with pytest.raises(InputError, match="Expected a 3D image"):
        read_volume(tmp_path / "2.nrrd")


def test_a_tilted_grid_is_kept_by_nrrd_and_refused_for_nifti(tmp_path, volume):
    tilted = Volume(volume.array, affine([[1, 0, 0], [0, 1, 0.5], [0, 0, 2]]))
    write_image(tilted.to_image(), tmp_path / "a.nrrd")
    assert read_volume(tmp_path / "a.nrrd").ijk_to_ras == pytest.approx(tilted.ijk_to_ras)
    with pytest.raises(InputError, match="gantry tilt"):
        write_image(tilted.to_image(), tmp_path / "a.nii")


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "report.json"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), whole_file(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.json", "old")]


@pytest.mark.parametrize("ending", [".stl", ".ply", ".vtp"])
def test_slicer_puts_a_written_mesh_where_it_was(tmp_path, ending):
    import slicer

    mesh, path = ellipsoid((10, 20, 30), (40, -50, 60)), tmp_path / f"liver{ending}"
    write_mesh(mesh, path)
    storage, node = slicer.vtkMRMLModelStorageNode(), slicer.vtkMRMLModelNode()
    storage.SetCoordinateSystem(storage.CoordinateSystemRAS)  # so that only the file can say LPS
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    points, mass = vtk_to_numpy(node.GetPolyData().GetPoints().GetData()), vtk.vtkMassProperties()
    mass.SetInputData(node.GetPolyData())
    assert mass.GetVolume() / 1000 == pytest.approx(mesh.volume_ml, rel=1e-4)
    assert points.mean(axis=0) == pytest.approx((40, -50, 60), abs=1e-3)
    if ending != ".stl":  # which has no vertex numbers
        assert points == pytest.approx(mesh.vertices, abs=1e-4)


def test_shipped_models_are_small_and_have_a_card():
    sizes = [path.stat().st_size for path in SHIPPED_MODELS.glob("*.npz")]
    assert max(sizes) <= 6e6
    assert sum(sizes) <= 40e6
    card = load_model("ct_liver", CPU).card
    assert all(card[key] for key in ("recipe", "training_patients", "data_sets", "validation_scores"))


def test_damaged_newer_and_mismatched_models_are_refused(tmp_path):
    header, arrays = read_model(DEFAULT_SEGMENTATION_MODEL, "segment")
    (tmp_path / "cut.npz").write_bytes(DEFAULT_SEGMENTATION_MODEL.read_bytes()[:100_000])
    np.savez(tmp_path / "pickled.npz", header=np.array([{}], object))
    write_model(tmp_path / "newer.npz", "segment", {**header, "format_version": 99}, arrays)
    write_model(tmp_path / "hollow.npz", "segment", header, {})
    complaints = {"cut": "damaged", "pickled": "damaged", "newer": "update DeepAction", "hollow": "do not fit"}
    for name, complaint in {**complaints, "missing": "no such file"}.items():
        with pytest.raises(InputError, match=complaint):
            load_model(tmp_path / f"{name}.npz", CPU)


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/a.nrrd", "labels/a.nii.gz"),
        ("imagesTr/a_0000.nii.gz", "labelsTr/a.nii.gz"),
        ("imagesTr/a.nii.gz", "labelsTr/a.nii.gz"),
    ],
)
def test_scans_are_paired_with_labels_in_each_layout(tmp_path, image, label):
    for name in (image, label, label.replace("/a", "/._a")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [(c.name, c.image, c.label) for c in find_cases(tmp_path)] == [("a", tmp_path / image, tmp_path / label)]


@pytest.mark.parametrize(
    ("names", "liver", "kidney"),
    [
        ({"0": "background", "1": "liver", "2": "cancer"}, (1, 2), ()),
        ({"background": 0, "liver": 1, "metastases": 2, "hepatic tumor": 3, "ignore": 4}, (1, 2, 3), ()),
        ({"background": 0, "kidney_right": 2, "Liver": 6, "kidney tumor": 7, "liver_tumor": 8}, (6, 8), (2,)),
        ({"background": 0, "liver": [1, 2], "right kidney": 3, "tumor": 4}, (1, 2), (3,)),
    ],
)
def test_a_data_sets_own_label_names_overrule_the_recipe(tmp_path, names, liver, kidney):
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": names}))
    assert label_values(tmp_path, {"liver": (1,), "right_kidney": (3,)}) == {"liver": liver, "right_kidney": kidney}
