import pickle
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

import deepaction
from deepaction import InputError, Volume
from deepaction.files.dicom import find_series
from deepaction.files.images import read_volume

HU = np.random.default_rng(0).integers(-1000, 1000, (6, 8, 10))
SMOOTH = np.indices((6, 64, 72)).sum(axis=0) * 9 - 700  # large and tame enough for every encoder
ITK_COMPRESSORS = {uid.JPEGLosslessSV1: "JPEG", uid.JPEG2000Lossless: "JPEG2000"}
SYNTAXES = [False, uid.RLELossless, uid.JPEGLSLossless, *ITK_COMPRESSORS]


def pack(header, syntax, folder):
    if syntax not in ITK_COMPRESSORS:
        return header.compress(syntax)
    sitk.WriteImage(
        sitk.GetImageFromArray(header.pixel_array), folder / "a.dcm", True, compressor=ITK_COMPRESSORS[syntax]
    )
    packed = pydicom.dcmread(folder / "a.dcm")
    (folder / "a.dcm").unlink()
    assert syntax == packed.file_meta.TransferSyntaxUID
    header["PixelData"], header.file_meta.TransferSyntaxUID = packed["PixelData"], syntax


def write_series(folder, hu=HU, step=(0, 0, 2.5), compress=False, places=None, **tags):
    """One file per slice, with names that say nothing of their order."""
    folder.mkdir(exist_ok=True, parents=True)
    series, paths = tags.pop("SeriesInstanceUID", uid.generate_uid()), []
    for k, pixels in enumerate(hu):
        header = pydicom.Dataset()
        header.update({"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesInstanceUID": series, **tags})
        header.ImagePositionPatient = (
            np.multiply(step, k if places is None else places[k]) + np.array([10, 20, 30])
        ).tolist()
        header.ImageOrientationPatient, header.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.7, 0.9]
        header.RescaleSlope, header.RescaleIntercept = 1, -1024 - k
        header.set_pixel_data((pixels + 1024 + k).astype(np.uint16), "MONOCHROME2", 16)
        if compress:
            pack(header, uid.RLELossless if compress is True else compress, folder)
        paths.append(folder / header.SOPInstanceUID[-12:])
        header.save_as(paths[-1], enforce_file_format=True)
    return paths


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("step", [(0, 0, 2.5), (0, 0.8, 2.5)], ids=["straight", "gantry tilt"])
def test_a_series_is_read_among_stray_files_and_copies(tmp_path, step, compress):
    paths = write_series(tmp_path / "study" / "3", step=step, compress=compress)
    shutil.copy(paths[2], tmp_path / "copy.dcm")
    (tmp_path / "notes.txt").write_text("not DICOM")
    (tmp_path / "empty").touch()
    volume = read_volume(tmp_path)
    assert np.array_equal(volume.array, HU)
    assert volume.ijk_to_ras[:3] == pytest.approx(
        np.array([[-0.9, 0, 0, -10], [0, -0.7, -step[1], -20], [0, 0, 2.5, 30]])
    )


def test_several_series_are_listed_to_choose_from(tmp_path):
    write_series(tmp_path, SeriesInstanceUID="1.2.3", SeriesDescription="arterial")
    write_series(tmp_path, HU[:4], SeriesInstanceUID="1.2.4", SeriesDescription="portal")
    with pytest.raises(InputError, match="1: CT, arterial, 6 slices; 2: CT, portal, 4 slices"):
        read_volume(tmp_path)
    assert [len(read_volume(tmp_path, series).array) for series in (1, "2", "1.2.4")] == [6, 4, 4]


def test_phases_in_one_series_are_told_apart(tmp_path):
    for phase in (1, 2):
        write_series(tmp_path, HU + phase, SeriesInstanceUID="1.2.3", AcquisitionNumber=phase)
    assert np.array_equal(read_volume(tmp_path, 2).array, HU + 2)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_every_lossless_compression_is_read_and_refused_when_cut_short(tmp_path, syntax):
    path = write_series(tmp_path, SMOOTH, compress=syntax)[2]
    np.testing.assert_array_equal(read_volume(tmp_path).array, SMOOTH.astype(np.int16), strict=True)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=f"{path.name} is damaged or incomplete"):
        read_volume(tmp_path)


def test_a_slice_cut_at_any_length_is_never_passed_over_in_silence(tmp_path):
    path = write_series(tmp_path)[-1]
    content = path.read_bytes()
    spacing_at, pixels_at = content.index(b"\x28\x00\x30\x00"), content.index(b"\xe0\x7f\x10\x00")
    # Cut before its geometry ends, or within the pixel element's own header, the file is left out. Else it is a
    # slice without pixels.
    geometry_end = spacing_at + 8 + content[spacing_at + 6]
    for length in [*range(132, spacing_at, 9), pixels_at + 9]:
        path.write_bytes(content[:length])
        assert "Damaged DICOM files were left out" in read_volume(tmp_path).notices[0], length
    for length in [*range(geometry_end, pixels_at, 9), *range(pixels_at + 12, len(content), 9)]:
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="damaged"):
            read_volume(tmp_path)


def test_a_damaged_file_hides_no_other_series(tmp_path):
    paths = write_series(tmp_path / "a")
    damaged = write_series(tmp_path / "b")[0]
    damaged.write_bytes(damaged.read_bytes()[:200])
    found = {one.paths[0].parent.name: pickle.loads(pickle.dumps(one)).read() for one in find_series(tmp_path)}
    assert (found["a"].source_files, found["a"].notices) == (tuple(paths), ())
    assert "Damaged DICOM files were left out, 1 in all" in found["b"].notices[0]


@pytest.mark.parametrize(
    ("places", "count"),
    [((0, 1, 2, 4, 5, 6), 7), ((0, 2, 4, 5, 6, 7), 8), ((0, 1.3, 2, 2.9, 4.1, 5), 6), ((0, 1, 2, 3, 7, 8), 9)],
    ids=["one missing", "two thicknesses", "jitter", "three missing"],
)
@pytest.mark.parametrize("step", [(0, 0, 2.5), (0, 0.8, 2.5)], ids=["straight", "gantry tilt"])
def test_uneven_slices_are_resampled_with_a_notice(tmp_path, places, count, step):
    write_series(tmp_path, np.round(np.multiply.outer(places, np.full((8, 10), 100))), step, places=places)
    volume = read_volume(tmp_path)
    assert volume.array[:, 3, 4].tolist() == pytest.approx(np.linspace(0, 100 * places[-1], count), abs=1)
    assert volume.ijk_to_ras[:3, 2] == pytest.approx(np.multiply(step, (-1, -1, 1)) * places[-1] / (count - 1))
    assert f"resampled to {count} even slices" in volume.notices[0]


def test_rounded_positions_leave_the_voxels_as_they_are(tmp_path):
    write_series(tmp_path, places=(0, 1.04, 1.97, 3.1, 3.95, 5))
    volume = read_volume(tmp_path)
    assert np.array_equal(volume.array, HU)
    assert not volume.notices


@pytest.mark.parametrize(
    ("places", "cause"), [((0, 1, 2, 12, 13, 14), "a gap of 25 mm"), ((0, 1, 2, 2, 3, 4), "lie at the same place")]
)
def test_slices_that_make_no_volume_are_refused(tmp_path, places, cause):
    write_series(tmp_path, places=places)
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path)


def change(path, **tags):
    header = pydicom.dcmread(path)
    header.update(tags)
    header.save_as(path)


def test_a_slice_that_is_shifted_sideways_is_refused(tmp_path):
    change(write_series(tmp_path)[2], ImagePositionPatient=[15, 20, 35])
    with pytest.raises(InputError, match="shifted against one another, by up to 5 mm"):
        read_volume(tmp_path)


def test_a_fractional_scale_in_one_slice_is_kept(tmp_path):
    change(write_series(tmp_path)[2], RescaleSlope=0.25, RescaleIntercept=0)
    expected = HU.astype(float)
    expected[2] = (HU[2] + 1026) / 4
    assert np.array_equal(read_volume(tmp_path).array, expected)


def test_old_files_without_a_preamble_are_read(tmp_path):
    for path in write_series(tmp_path):
        bare = pydicom.Dataset(pydicom.dcmread(path))
        pydicom.dcmwrite(path, bare, implicit_vr=True, little_endian=True)
        assert b"DICM" not in path.read_bytes()
    assert np.array_equal(read_volume(tmp_path).array, HU)


def test_one_file_stands_for_its_series_and_a_zip_for_its_folder(tmp_path):
    write_series(tmp_path / "study", HU[:4], SeriesInstanceUID="1.2.3")
    paths = write_series(tmp_path / "study", SeriesInstanceUID="1.2.4")
    assert np.array_equal(read_volume(paths[3]).array, HU)
    archive = tmp_path / shutil.make_archive(tmp_path / "Müller 2", "zip", tmp_path / "study")
    assert np.array_equal(read_volume(archive, 2).array, HU)
    archive.write_bytes(archive.read_bytes()[:-50])
    with pytest.raises(InputError, match="damaged"):
        read_volume(archive)


@pytest.mark.parametrize(("count", "colour"), [(1, "MONOCHROME2"), (6, "RGB"), (6, "PALETTE COLOR")])
def test_one_slice_alone_and_colour_slices_are_refused(tmp_path, count, colour):
    for path in write_series(tmp_path, HU[:count]):
        change(path, PhotometricInterpretation=colour)
    for scan in (tmp_path, path):
        with pytest.raises(InputError, match="Colour and 2D images cannot be used"):
            read_volume(scan)


def groups(**members):
    frame = pydicom.Dataset()
    for name, values in members.items():
        item = pydicom.Dataset()
        item.update(values)
        setattr(frame, f"{name}Sequence", [item])
    return frame


@pytest.mark.parametrize("compress", [False, True])
def test_an_enhanced_file_is_read_phase_by_phase_with_each_frames_own_scale(tmp_path, compress):
    frames = [(k, phase) for k in (3, 0, 5, 1, 4, 2) for phase in (1, 2)]
    header = pydicom.Dataset()
    header.update({"SOPClassUID": uid.EnhancedCTImageStorage, "Modality": "CT", "SeriesInstanceUID": "1.2.3"})
    header.SharedFunctionalGroupsSequence = [
        groups(
            PlaneOrientation={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}, PixelMeasures={"PixelSpacing": [0.7, 0.9]}
        )
    ]
    header.PerFrameFunctionalGroupsSequence = [
        groups(
            PlanePosition={"ImagePositionPatient": [10, 20, 30 + 2.5 * k]},
            FrameContent={"TemporalPositionIndex": phase},
            PixelValueTransformation={"RescaleSlope": 1, "RescaleIntercept": -1024 - k},
        )
        for k, phase in frames
    ]
    header.set_pixel_data(np.array([HU[k] + phase + 1024 + k for k, phase in frames], np.uint16), "MONOCHROME2", 16)
    if compress:
        header.compress(uid.RLELossless)
    header.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    with pytest.raises(InputError, match="holds 2 series"):
        read_volume(tmp_path / "a.dcm")
    volume = read_volume(tmp_path / "a.dcm", 2)
    assert np.array_equal(volume.array, HU + 2)
    assert volume.ijk_to_ras[:3] == pytest.approx(np.array([[-0.9, 0, 0, -10], [0, -0.7, 0, -20], [0, 0, 2.5, 30]]))


def test_a_series_that_says_it_is_pet_is_refused(tmp_path):
    write_series(tmp_path, Modality="PT")
    with pytest.raises(InputError, match="is PET"):
        deepaction.segment(tmp_path)


def test_a_real_series_is_read_as_itk_reads_it(real_data, tmp_path):
    shutil.unpack_archive(real_data / "dicom/chaos_ct.zip", tmp_path)
    ours = read_volume(tmp_path)
    theirs = Volume.from_image(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path))))
    assert np.array_equal(ours.array, theirs.array)
    assert ours.ijk_to_ras == pytest.approx(theirs.ijk_to_ras, abs=1e-3)


def test_both_echoes_of_a_real_series_are_listed(real_data, tmp_path):
    shutil.unpack_archive(real_data / "dicom/chaos_01_t1_dual_echo.zip", tmp_path)
    with pytest.raises(InputError, match=r"1: MR, echo 2\.302 ms, 35 slices; 2: MR, echo 4\.635 ms"):
        read_volume(tmp_path)
    in_step, opposed = (read_volume(real_data / "dicom/chaos_01_t1_dual_echo.zip", series) for series in (2, 1))
    assert in_step.ijk_to_ras == pytest.approx(opposed.ijk_to_ras)
    assert not np.array_equal(in_step.array, opposed.array)
    assert (len(in_step.array), in_step.modality, in_step.notices) == (35, "MR", ())
