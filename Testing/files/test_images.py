import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from geometry.shapes import ellipsoid, oblique_grid, on_grid, reordered

from deepaction import InputError, Volume
from deepaction.files.images import count_frames, read_volume, write_image, writing_notices
from deepaction.geometry.masks import labelmap_of
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine
from deepaction.phantom.phantom import read_phantom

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


def write_layers(path, count, kind="list", **fields):
    layers = np.ones((count, 4, 5, 6), np.uint8) * np.arange(count, dtype=np.uint8).reshape(-1, 1, 1, 1)
    grid = {"space": "left-posterior-superior", "space directions": np.vstack([np.full(3, np.nan), np.eye(3)])}
    nrrd.write(str(path), layers, {"kinds": [kind, "domain", "domain", "domain"], **grid, **fields})
    return path


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_a_phantom_of_several_layers_is_told_that_its_segments_overlap(tmp_path, count):
    slicers = write_layers(tmp_path / "a.seg.nrrd", count, Segment0_ID="liver")
    for phantom in slicers, write_layers(tmp_path / "b.seg.nrrd", count, "vector"), sitk.ReadImage(slicers):
        with pytest.raises(InputError, match="segments overlap"):
            read_phantom(phantom)


@pytest.mark.parametrize("count", [3, 4])
def test_a_sequence_of_8_bit_volumes_is_no_colour_image(tmp_path, count):
    path = write_layers(tmp_path / "a.seq.nrrd", count)
    assert count_frames(path) == count and (read_volume(path, 3).array == 2).all()
