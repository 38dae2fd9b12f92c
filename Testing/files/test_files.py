import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
import vtk
from geometry.shapes import ellipsoid, oblique_grid, on_grid, reordered
from PIL import Image
from vtk.util.numpy_support import vtk_to_numpy

from deepaction import InputError, Volume
from deepaction.files.dataset import find_cases, label_values
from deepaction.files.export import write_mesh
from deepaction.files.images import read_volume, write_image, writing_notices
from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL, SHIPPED_MODELS, read_model, write_model
from deepaction.files.picture import write_picture
from deepaction.geometry.masks import labelmap_of
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine
from deepaction.segmentation.model import load_model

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


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_other_packed_files_damaged_in_the_middle_are_refused(tmp_path, volume, ending):
    path = tmp_path / f"scan{ending}"
    write_image(volume.to_image(), path)
    content = path.read_bytes()
    path.write_bytes(content[:30_000] + bytes(64) + content[30_064:])
    with pytest.raises(InputError, match="damaged"):
        read_volume(path)


@pytest.mark.parametrize("ending", [".nrrd", ".mha", ".nhdr", ".mhd"])
def test_unpacked_voxels_that_were_cut_short_are_refused(tmp_path, volume, ending):
    sitk.WriteImage(volume.to_image(), tmp_path / f"scan{ending}")
    voxels = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    voxels.write_bytes(voxels.read_bytes()[:-100])
    with pytest.raises(InputError, match="incomplete"):
        read_volume(tmp_path / f"scan{ending}")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("ending", ENDINGS)
def test_any_axis_order_and_direction_comes_back(tmp_path, volume, ending, seed):
    volume = reordered(Volume(volume.array, oblique_grid(seed).ijk_to_ras if seed % 3 else np.eye(4)), seed)
    write_image(volume.to_image(), tmp_path / f"scan{ending}")
    read = read_volume(tmp_path / f"scan{ending}")
    assert np.array_equal(read.array, volume.array)
    assert read.ijk_to_ras == pytest.approx(volume.ijk_to_ras, abs=1e-4)
    assert not read.notices


@pytest.mark.parametrize("kind", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("ending", ENDINGS[1:])
def test_every_type_keeps_its_values(tmp_path, kind, ending):
    array = np.arange(24).reshape(2, 3, 4).astype(kind)
    is_float = array.dtype.kind == "f"
    array[0, 0] = (np.nan, np.inf, -np.inf, -3024) if is_float else [np.iinfo(kind).min, np.iinfo(kind).max] * 2
    write_image(Volume(array, np.eye(4)).to_image(), tmp_path / f"scan{ending}")
    np.testing.assert_array_equal(read_volume(tmp_path / f"scan{ending}").array, array, strict=True)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_fourth_axis_of_length_one_is_dropped(tmp_path, volume, ending):
    sitk.WriteImage(sitk.JoinSeries([volume.to_image()]), tmp_path / f"scan{ending}")
    read = read_volume(tmp_path / f"scan{ending}")
    assert np.array_equal(read.array, volume.array)
    assert read.ijk_to_ras == pytest.approx(volume.ijk_to_ras, abs=1e-4)


@pytest.mark.parametrize("join", [sitk.JoinSeries, sitk.Compose])
@pytest.mark.parametrize("ending", [*ENDINGS, None])
def test_one_volume_of_a_4d_image_is_chosen_by_its_number(tmp_path, volume, ending, join):
    scan = join([volume.to_image() + phase for phase in range(3)])
    if ending:
        sitk.WriteImage(scan, tmp_path / f"scan{ending}")
        scan = tmp_path / f"scan{ending}"
    for series in (None, 0, 4, "portal"):
        with pytest.raises(InputError, match=r"holds 3 volumes.*--series, 1 to 3"):
            read_volume(scan, series)
    read = read_volume(scan, "2")
    assert np.array_equal(read.array, volume.array + 1)
    assert read.ijk_to_ras == pytest.approx(volume.ijk_to_ras, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "size", "kind", "cause"),
    [
        ("a.nrrd", (4, 5, 6), sitk.sitkVectorUInt8, "colour image"),
        ("a.mha", (4, 5, 6), sitk.sitkVectorUInt8, "colour image"),
        ("a.nrrd", (4, 5), sitk.sitkInt16, "2D image, of 4 x 5"),
        ("a.nii", (4, 5), sitk.sitkInt16, "2D image"),
        ("a.nii", (4, 5, 1), sitk.sitkInt16, "2D image"),
        ("a.png", (4, 5), sitk.sitkUInt8, "give a 3D scan"),
        ("a.nrrd", (4, 5, 6), sitk.sitkComplexFloat32, "complex"),
        ("a.nii", (4, 5, 6), sitk.sitkComplexFloat32, "not integers or floats"),
    ],
)
def test_colour_flat_and_complex_images_are_refused_by_name(tmp_path, name, size, kind, cause):
    sitk.WriteImage(sitk.Image(size, kind), tmp_path / name)
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path / name)


@pytest.mark.parametrize(
    ("ending", "stated", "unit_mm"),
    [
        *[(ending, None, 1000) for ending in ENDINGS],
        (".nrrd", "m", 1000),
        (".nrrd", "cm", 10),
        (".nrrd", "mm", 1),
        (".nrrd", "m", 1),  # the numbers are plainly millimetres
    ],
)
def test_another_unit_is_read_as_millimetres_and_the_labelmap_lies_on_the_file(
    tmp_path, volume, ending, stated, unit_mm
):
    image = Volume(volume.array, affine(np.eye(3) / unit_mm) @ volume.ijk_to_ras).to_image()
    path = tmp_path / f"scan{ending}"
    write_image(image, path)
    if stated:
        units = f'space units: "{stated}" "{stated}" "{stated}"\nspace origin'
        path.write_bytes(path.read_bytes().replace(b"space origin", units.encode()))
    read = read_volume(path)
    assert read.ijk_to_ras == pytest.approx(volume.ijk_to_ras, abs=1e-3)
    assert len(read.notices) == (unit_mm != 1)
    assert Volume.from_image(labelmap_of({}, read)).ijk_to_ras == pytest.approx(
        Volume.from_image(image).ijk_to_ras, 1e-4
    )


def test_in_memory_an_image_in_metres_is_mended_and_a_volume_is_refused(volume):
    tiny = Volume(volume.array, affine(np.eye(3) / 1000) @ volume.ijk_to_ras)
    assert read_volume(tiny.to_image()).ijk_to_ras == pytest.approx(volume.ijk_to_ras)
    with pytest.raises(InputError, match="seems to be in metres"):
        read_volume(tiny)


@pytest.mark.parametrize("seed", range(4))
def test_a_tilted_labelmap_keeps_its_grid_as_nrrd_and_its_place_as_nifti(tmp_path, seed):
    tilt = np.random.default_rng(seed).uniform(0.2, 1) * (-1) ** seed
    grid = Volume(np.zeros((40, 70, 60)), affine([[1, 0, 0], [0, 1, tilt], [0, 0, 2]], (-30, -35 - 20 * tilt, -40)))
    mesh = ellipsoid((20, 15, 30), (2, -3, 4))
    labelmap = labelmap_of({3: rasterise(mesh, grid)}, grid)
    for name in ("a.nrrd", "a.nii.gz"):
        write_image(labelmap, tmp_path / name)
    assert read_volume(tmp_path / "a.nrrd").ijk_to_ras == pytest.approx(grid.ijk_to_ras)
    assert [len(writing_notices(labelmap, name)) for name in ("a.nrrd", "a.nii.gz")] == [0, 1]
    shown = Volume.from_image(sitk.ReadImage(tmp_path / "a.nii.gz"))
    assert shown.array.sum() == sitk.GetArrayViewFromImage(labelmap).sum()
    assert dice(Volume(shown.array // 3, shown.ijk_to_ras), on_grid(rasterise(mesh, shown), shown)) > 98


def test_the_picture_of_an_mri_is_neither_white_nor_black(tmp_path):
    grid = Volume(np.zeros((40, 50, 60)), affine(np.eye(3) * 10))
    mri = Volume(np.random.default_rng(0).uniform(300, 900, grid.array.shape), grid.ijk_to_ras)
    write_picture(tmp_path / "a.png", mri, [(rasterise(ellipsoid(40, 220), grid), (255, 0, 0))], "")
    assert 90 < np.median(Image.open(tmp_path / "a.png").convert("L")) < 160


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
    write_model(tmp_path / "nan.npz", "segment", header, {**arrays, "templates": arrays["templates"] * np.nan})
    write_model(tmp_path / "nan_limit.npz", "segment", {**header, "check_below_dice": np.nan}, arrays)
    write_model(tmp_path / "text.npz", "segment", header, {**arrays, "templates": np.array(["a"])})
    complaints = {"cut": "damaged", "pickled": "damaged", "newer": "update DeepAction", "hollow": "do not fit"}
    complaints |= {"nan": "NaN", "nan_limit": "NaN", "text": "damaged", "missing": "no such file"}
    for name, complaint in complaints.items():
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


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"labels": {"liver": 1,}}', "not valid JSON"),
        ('{"labels": {"background": NaN, "liver": 1}}', "pair names with numbers"),
        ('{"name": "Liver"}', "pair names with numbers"),
    ],
)
def test_a_faulty_dataset_json_is_refused_by_cause(tmp_path, text, cause):
    (tmp_path / "dataset.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        label_values(tmp_path, {"liver": (1,)})


def test_a_dataset_json_is_found_in_any_letter_case(tmp_path):
    (tmp_path / "Dataset.JSON").write_text('{"labels": {"liver": 6}}')
    assert label_values(tmp_path, {"liver": (1,)}) == {"liver": (6,)}
