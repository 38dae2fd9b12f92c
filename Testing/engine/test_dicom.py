import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import CTImageStorage, RLELossless, generate_uid

import deepaction
from deepaction import InputError, Volume
from deepaction.files.images import read_volume

HU = np.random.default_rng(0).integers(-1000, 1000, (6, 8, 10))


def write_series(folder, hu=HU, step=(0, 0, 2.5), compress=False, **tags):
    """One file per slice, with names that say nothing of their order."""
    folder.mkdir(exist_ok=True, parents=True)
    series, paths = tags.pop("SeriesInstanceUID", generate_uid()), []
    for k, pixels in enumerate(hu):
        header = pydicom.Dataset()
        header.update({"SOPClassUID": CTImageStorage, "Modality": "CT", "SeriesInstanceUID": series, **tags})
        header.ImagePositionPatient = (np.multiply(step, k) + np.array([10, 20, 30])).tolist()
        header.ImageOrientationPatient, header.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.7, 0.9]
        header.RescaleSlope, header.RescaleIntercept = 1, -1024 - k
        header.set_pixel_data((pixels + 1024 + k).astype(np.uint16), "MONOCHROME2", 16)
        if compress:
            header.compress(RLELossless)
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


def test_a_missing_slice_is_refused(tmp_path):
    write_series(tmp_path)[2].unlink()
    with pytest.raises(InputError, match=r"from 2\.5 to 5 mm apart"):
        read_volume(tmp_path)


def test_a_slice_that_was_cut_short_is_refused(tmp_path):
    path = write_series(tmp_path)[2]
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match="incomplete"):
        read_volume(tmp_path)


def test_a_series_that_says_it_is_no_ct_is_refused(tmp_path):
    write_series(tmp_path, Modality="MR")
    with pytest.raises(InputError, match="modality is MR"):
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
