"""NIfTI headers as other programs write them. Slicer's own reader says where the voxels belong."""

import gzip
import struct
from itertools import product

import numpy as np
import pytest
import SimpleITK as sitk
import vtk
from geometry.shapes import oblique_grid, voxel_centres
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from deepaction import InputError, Volume
from deepaction.files.images import count_frames, read_volume, write_image
from deepaction.geometry.masks import labelmap_of
from deepaction.geometry.transform import affine

VOXELS = np.arange(120, dtype=np.int16).reshape(6, 5, 4)
SFORM = affine(np.diag([-1.0, 2, 3]), (100, 200, 300))


def write_nifti(path, sform=SFORM, codes=(0, 1), order="<", **fields):
    """`codes` are the qform's and the sform's."""
    given = {"dim": (3, 4, 5, 6), "type": (4, 16), "pixdim": (1, 1, 2, 3), "scale": (0, 0), "unit": 2, **fields}
    header = bytearray(352)
    for offset, layout, values in (
        (0, "i", [348]),
        (40, "8h", (*given["dim"], 1, 1, 1, 1)[:8]),
        (70, "2h", given["type"]),
        (76, "4f", given["pixdim"]),
        (108, "3f", (352, *given["scale"])),
        (123, "B", [given["unit"]]),
        (252, "2h18f", (*codes, *given.get("quatern", (0, 0, 0)), 7, 8, 9, *sform[:3].ravel())),
        (344, "4s", [b"n+1"]),
    ):
        struct.pack_into(order + layout, header, offset, *values)
    path.write_bytes(header + VOXELS.astype(order + "i2").tobytes())
    return path


def as_slicer_shows(path):
    import slicer

    storage, node = slicer.vtkMRMLVolumeArchetypeStorageNode(), slicer.vtkMRMLScalarVolumeNode()
    storage.SetFileName(str(path))
    storage.SetSingleFile(True)
    assert storage.ReadData(node)
    matrix, image = vtk.vtkMatrix4x4(), node.GetImageData()
    node.GetIJKToRASMatrix(matrix)
    array = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    return Volume(array.copy(), np.reshape(matrix.GetData(), (4, 4)))


def places(volume):
    """Of the voxels in the order of their values, as Slicer may store the slices the other way round."""
    return voxel_centres(volume).reshape(-1, 3)[volume.array.argsort(axis=None)]


@pytest.mark.parametrize("codes", list(product((0, 1, 2), (0, 1, 2, 4))), ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_whatever_qform_and_sform_say_the_voxels_lie_where_slicer_shows_them(tmp_path, codes, seed):
    rng, grid = np.random.default_rng(seed), oblique_grid(seed)
    quatern = rng.uniform(-0.55, 0.55, 3) if seed else (0, 0.5**0.5, 0.5**0.5)
    path = write_nifti(
        tmp_path / "a.nii", grid.ijk_to_ras, codes, pixdim=((-1) ** seed, *grid.spacing), quatern=quatern
    )
    ours = read_volume(path)
    assert places(ours) == pytest.approx(places(as_slicer_shows(path)), abs=1e-3)
    assert len(ours.notices) == (all(codes) or not any(codes))


@pytest.mark.parametrize(
    ("fields", "notice"),
    [
        ({"sform": SFORM @ affine([[1, 0, 0], [0, 1, 0.5], [0, 0, 1]]), "codes": (1, 1)}, "The qform was used"),
        ({"pixdim": (1, 2, 4, 6)}, "The spacing was used"),
        ({"pixdim": (1, -1, 2, 3)}, "The spacing was used"),
        ({"pixdim": (1, -1, 2, 3), "codes": (1, 0)}, ""),
        ({"order": ">"}, ""),
        ({"scale": (0.3, -1024)}, ""),
        ({"scale": (np.nan, np.nan)}, ""),
        ({"dim": (5, 4, 5, 6, 1, 1)}, ""),
        ({"sform": SFORM / 1000, "pixdim": (1, 0.001, 0.002, 0.003), "unit": 1}, ""),
        ({"sform": SFORM * 1000, "pixdim": (1, 1000, 2000, 3000), "unit": 3 + 8}, ""),
    ],
)
def test_an_unusual_header_is_read_as_slicer_reads_it(tmp_path, fields, notice):
    path = write_nifti(tmp_path / "a.nii", **fields)
    ours, shown = read_volume(path), as_slicer_shows(path)
    assert places(ours) == pytest.approx(places(shown), abs=1e-3)
    assert np.array_equal(np.sort(ours.array, axis=None), np.sort(shown.array, axis=None))
    assert [notice in one for one in ours.notices] == [True] * bool(notice)


def test_millimetres_marked_as_metres_are_taken_as_millimetres(tmp_path):
    volume = read_volume(write_nifti(tmp_path / "a.nii", unit=1))
    assert volume.ijk_to_ras == pytest.approx(SFORM)
    assert "1000 times too large" in volume.notices[0]


def test_axes_slightly_off_right_angles_are_set_square_so_that_the_result_opens_anywhere(tmp_path):
    path = write_nifti(tmp_path / "a.nii", SFORM @ affine([[1, 0.002, 0], [0, 1, 0.003], [0, 0, 1]]))
    with pytest.raises(RuntimeError, match="orthonormal"):
        sitk.ReadImage(path)
    volume = read_volume(path)
    assert "set square" in volume.notices[0]
    write_image(labelmap_of({}, volume), tmp_path / "out.nii")
    result = Volume.from_image(sitk.ReadImage(tmp_path / "out.nii"))
    assert voxel_centres(result) == pytest.approx(voxel_centres(Volume(VOXELS, SFORM)), abs=0.05)


def test_a_gantry_tilt_in_the_sform_alone_is_kept(tmp_path):
    tilted = SFORM @ affine([[1, 0, 0], [0, 1, 0.5], [0, 0, 1]])
    for step in (3, np.linalg.norm(tilted[:3, 2])):  # converters give either the slices' distance or the table's step
        volume = read_volume(write_nifti(tmp_path / "a.nii", tilted, pixdim=(1, 1, 2, step)))
        assert volume.ijk_to_ras == pytest.approx(tilted)


def test_the_content_says_whether_a_file_is_packed(tmp_path):
    content = write_nifti(tmp_path / "plain.Nii.gz").read_bytes()
    (tmp_path / "packed.nii").write_bytes(gzip.compress(content[:400]) + gzip.compress(content[400:]))
    for name in ("plain.Nii.gz", "packed.nii"):
        assert np.array_equal(read_volume(tmp_path / name).array, VOXELS)


def test_colour_voxels_are_refused(tmp_path):
    with pytest.raises(InputError, match="colour image"):
        read_volume(write_nifti(tmp_path / "a.nii", type=(128, 24)))


@pytest.mark.filterwarnings("error")
def test_random_damage_to_a_header_is_read_or_refused_and_never_crashes(tmp_path):
    path, rng = tmp_path / "a.nii", np.random.default_rng(0)
    content, refused = np.frombuffer(write_nifti(path, codes=(1, 1)).read_bytes(), np.uint8), 0
    for _ in range(400):
        damaged = content.copy()
        damaged[rng.integers(0, 348, 6)] = rng.choice([0, 127, 128, 255, rng.integers(256)], 6)
        path.write_bytes(damaged.tobytes())
        try:
            assert np.isfinite(read_volume(path).corners).all()
        except InputError:
            refused += 1
    assert 0 < refused < 400


@pytest.mark.parametrize("ending", [".nii", ".nii.gz"])
@pytest.mark.parametrize("form", ["SetQFormMatrix", "SetSFormMatrix"])
def test_nifti_2_is_read_as_nifti_1_is(tmp_path, ending, form):
    image, turn = vtk.vtkImageData(), vtk.vtkTransform()
    image.SetDimensions(4, 5, 6)
    image.SetSpacing(1, 2, 3)
    image.GetPointData().SetScalars(numpy_to_vtk(np.column_stack([VOXELS.ravel(), VOXELS.ravel() + 1]), deep=True))
    turn.Translate(7, 8, 9)
    turn.RotateWXYZ(30, 1, 2, 3)
    for version in (1, 2):
        writer = vtk.vtkNIFTIImageWriter()
        writer.SetInputData(image)
        writer.SetNIFTIVersion(version)
        writer.SetTimeDimension(2)
        writer.SetRescaleSlope(0.5)
        writer.SetRescaleIntercept(-3)
        getattr(writer, form)(turn.GetMatrix())
        writer.SetFileName(str(tmp_path / f"{version}{ending}"))
        writer.Write()
    old, new = (read_volume(tmp_path / f"{version}{ending}", 2) for version in (1, 2))
    assert np.array_equal(new.array, (VOXELS + 1) / 2 - 3)
    assert new.ijk_to_ras == pytest.approx(old.ijk_to_ras, abs=1e-5) and new.notices == old.notices
    path = tmp_path / f"2{ending}"
    assert count_frames(path) == 2
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        read_volume(path, 2)
