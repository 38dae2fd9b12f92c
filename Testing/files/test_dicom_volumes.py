"""Phases, stations and repeated slices within one DICOM series."""

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.fileset import FileSet

from deepaction import InputError
from deepaction.batch.scans import find_scans
from deepaction.cli import main
from deepaction.files.dicom import find_series
from deepaction.files.images import read_volume

COUNT, GAP = 24, 2.5
BODY = np.random.default_rng(0).integers(-1000, 1000, (COUNT, 4, 5), np.int16)
ALL = range(COUNT)
# What tells passes apart, from the number of the pass and that of the slice within it.
MARKS = {
    "acquisition number": lambda n, count: {"AcquisitionNumber": n + 1},
    "number of each rotation": lambda n, count: {"AcquisitionNumber": 100 * n + count // 4},
    "time of the pass": lambda n, count: {"AcquisitionTime": f"12{n:02}00"},
    "time of the slice": lambda n, count: {"AcquisitionTime": f"12{n:02}00.{count:03}"},
    "time in whole seconds": lambda n, count: {"AcquisitionTime": f"12{n:02}{count // 2:02}"},
    "content time": lambda n, count: {"ContentTime": f"12{n:02}00.{count:03}"},
    "instance number": lambda n, count: {"InstanceNumber": 100 * n + count + 1},
}
each_mark = pytest.mark.parametrize("mark", MARKS)


def write_slice(folder, pixels, place, x=10, **tags):
    header = pydicom.Dataset()
    header.update({"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesInstanceUID": "1.2.3"})
    header.update({"ImagePositionPatient": [x, 20, round(GAP * place, 3)], "PixelSpacing": [0.7, 0.9]})
    header.update({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "SliceThickness": GAP, **tags})
    header.set_pixel_data(pixels, "MONOCHROME2", 16)
    header.save_as(folder / header.SOPInstanceUID[-12:], enforce_file_format=True)
    return header


def write_passes(folder, mark, *passes, **tags):
    """Each pass is its slices in the order of acquisition, what it adds to their values, and its offset in slices."""
    for n, (slices, added, offset) in enumerate(passes):
        for count, k in enumerate(slices):
            write_slice(folder, BODY[k] + added, k + offset, **(MARKS[mark](n, count) if mark else {}), **tags)


def assert_volumes(folder, *expected):
    volumes = [one.read() for one in find_series(folder)]
    assert [one.array.tolist() for one in volumes] == [one.tolist() for one in expected]
    assert all(one.spacing[2] == pytest.approx(GAP) and not one.notices for one in volumes)


@each_mark
@pytest.mark.parametrize("offset", [0, 0.02, 0.3, 0.5, -0.5, 3.5])
def test_two_phases_are_two_volumes_at_any_offset(tmp_path, mark, offset):
    write_passes(tmp_path, mark, (ALL, 0, 0), (ALL, 20, offset))
    assert_volumes(tmp_path, BODY, BODY + 20)


@each_mark
@pytest.mark.parametrize("first", [ALL, ALL[::-1]], ids=["there and back", "downwards"])
def test_the_table_may_move_either_way(tmp_path, mark, first):
    write_passes(tmp_path, mark, (first, 0, 0), (ALL[::-1], 20, 0.5), (ALL, 40, 0.25))
    assert_volumes(tmp_path, BODY, BODY + 20, BODY + 40)


@each_mark
@pytest.mark.parametrize(("thickness", "offset"), [(None, 0.5), (1, 0.5), (5, 0.5), (GAP, 0)])
def test_a_short_phase_within_a_long_one_is_a_volume_of_its_own(tmp_path, mark, thickness, offset):
    write_passes(tmp_path, mark, (ALL[8:16], 0, offset), (ALL, 20, 0), SliceThickness=thickness)
    assert_volumes(tmp_path, BODY[8:16], BODY + 20)


@each_mark
@pytest.mark.parametrize("lost", [2, 5, 21])
def test_a_phase_with_a_missing_slice_lends_no_end_to_a_shorter_one(tmp_path, mark, lost):
    write_passes(tmp_path, mark, (ALL[6:20], 0, 0), ([k for k in ALL if k != lost], 20, 0.5), (ALL, 40, 0))
    assert [len(one.slices) for one in find_series(tmp_path)] == [14, COUNT - 1, COUNT]


def test_the_command_and_a_batch_offer_both_phases(tmp_path):
    write_passes(tmp_path, "acquisition number", (ALL, 0, 0), (ALL, 20, 0.5))
    with pytest.raises(InputError, match="holds 2 series"):
        read_volume(tmp_path)
    assert np.array_equal(read_volume(tmp_path, 2).array, BODY + 20)
    assert [(one.record.series, one.read().array.min() - BODY.min()) for one in find_scans(tmp_path)] == [
        (1, 0),
        (2, 20),
    ]


@pytest.mark.parametrize("count", [2, 3])
def test_volumes_numbered_place_by_place_are_told_apart(tmp_path, count):
    for k, n in np.ndindex(COUNT, count):
        write_slice(tmp_path, BODY[k] + n, k, InstanceNumber=k * count + n, AcquisitionTime=f"1200{k:02}")
    assert_volumes(tmp_path, *(BODY + n for n in range(count)))


def test_blank_slices_that_two_volumes_share_stay_in_both(tmp_path):
    volumes = [np.pad(BODY[2:-2] + n, ((2, 2), (0, 0), (0, 0))) for n in range(2)]
    for n, k in np.ndindex(2, COUNT):
        write_slice(tmp_path, volumes[n][k], k, InstanceNumber=n * COUNT + k)
    write_slice(tmp_path, volumes[0][5], 5, InstanceNumber=5)
    assert_volumes(tmp_path, *volumes)


@pytest.mark.parametrize("lost", [1, 9, 22])
def test_a_slice_that_one_volume_lacks_is_not_taken_from_the_other(tmp_path, lost):
    write_passes(tmp_path, "instance number", ([k for k in ALL if k != lost], 0, 0), (ALL, 20, 0))
    first, second = (one.read() for one in find_series(tmp_path))
    assert np.allclose(np.delete(first.array, lost, 0), np.delete(BODY, lost, 0), atol=1)
    assert "missing" in first.notices[0] and np.array_equal(second.array, BODY + 20)


@pytest.mark.parametrize("mark", [None, "instance number", "acquisition number"])
@pytest.mark.parametrize("again", [[7], [0, 0, 23], ALL], ids=["one", "ends", "all"])
def test_slices_saved_again_under_new_uids_count_once(tmp_path, mark, again):
    write_passes(tmp_path, mark, (ALL, 0, 0), (again, 0, 0))
    assert_volumes(tmp_path, BODY)


@each_mark
@pytest.mark.parametrize("order", [1, -1], ids=["upwards", "downwards"])
@pytest.mark.parametrize(
    "stations", [(ALL[:12], ALL[11:]), (ALL[:16], ALL[12:]), (ALL[:8], ALL[6:14], ALL[13:21], ALL[20:])], ids=str
)
def test_stations_are_one_volume_and_the_earlier_keeps_the_overlap(tmp_path, mark, stations, order):
    stations, expected = stations[::order], BODY.copy()
    write_passes(tmp_path, mark, *((slices, n, 0) for n, slices in enumerate(stations)))
    for n, slices in reversed(list(enumerate(stations))):
        expected[slices] = BODY[slices] + n
    assert_volumes(tmp_path, expected)


@pytest.mark.parametrize(("modality", "unit"), [("CT", 1), ("MR", 6)])
@pytest.mark.parametrize(("enhancement", "notices"), [(0, 0), (50, 1)])
def test_overlapping_phases_that_are_joined_get_a_notice_and_noisy_stations_none(
    tmp_path, modality, unit, enhancement, notices
):
    rng = np.random.default_rng(0)
    for n, slices in enumerate((ALL[:14], ALL[10:])):
        for k in slices:
            pixels = rng.normal(0, 20, (192, 216))
            pixels[30:160, 30:190] += 100
            pixels[50:100, 50:100] += n * enhancement
            write_slice(tmp_path, (unit * pixels).astype(np.int16), k, AcquisitionNumber=n + 1, Modality=modality)
    volume = read_volume(tmp_path)
    assert len(volume.array) == COUNT and len(volume.notices) == notices
    assert all("4 of their shared slices differ clearly" in one and "phases" in one for one in volume.notices)


def test_stations_whose_shared_slices_are_equal_may_overlap_by_any_length(tmp_path):
    write_passes(tmp_path, "acquisition number", (ALL[:20], 0, 0), (ALL[3:], 0, 0))
    assert_volumes(tmp_path, BODY)


def test_a_station_off_the_first_ones_grid_is_resampled(tmp_path):
    write_passes(tmp_path, "acquisition number", (ALL[:14], 0, 0), (ALL[11:], 0, 0.4))
    volume = read_volume(tmp_path)
    assert len(volume.array) == COUNT and "unevenly spaced" in volume.notices[0]


@pytest.mark.parametrize("mark", ["acquisition number", "time of the slice", "instance number"])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (0, 2, 3)], ids=["by phase", "by station", "one short"])
def test_each_phase_gets_its_own_stations(tmp_path, mark, order):
    passes = [(slices, added, 0) for added in (0, 20) for slices in (ALL[:13], ALL[12:])]
    write_passes(tmp_path, mark, *(passes[n] for n in order))
    assert_volumes(tmp_path, BODY if 1 in order else BODY[:13], BODY + 20)


def test_stations_that_abut_and_are_each_repeated_keep_their_volumes_apart(tmp_path):
    write_passes(
        tmp_path, "instance number", *((slices, added, 0) for slices in (ALL[:9], ALL[9:]) for added in (0, 20))
    )
    assert_volumes(tmp_path, BODY, BODY + 20)


def test_stations_that_are_shifted_sideways_stay_apart(tmp_path):
    write_passes(tmp_path, None, (ALL[:13], 0, 0), AcquisitionNumber=1)
    write_passes(tmp_path, None, (ALL[12:], 0, 0), AcquisitionNumber=2, x=40)
    assert_volumes(tmp_path, BODY[:13], BODY[12:])


@each_mark
def test_the_interleaved_passes_of_an_mri_are_one_volume(tmp_path, mark):
    write_passes(tmp_path, mark, (ALL[::2], 0, 0), (ALL[1::2], 0, 0))
    assert_volumes(tmp_path, BODY)


def test_two_phases_of_an_interleaved_mri_are_two_volumes(tmp_path):
    write_passes(tmp_path, "time of the slice", *((ALL[n::2], 20 * m, 0.4 * m) for m, n in np.ndindex(2, 2)))
    assert_volumes(tmp_path, BODY, BODY + 20)


@each_mark
def test_one_pass_of_overlapping_slices_is_one_volume(tmp_path, mark):
    write_passes(tmp_path, mark, (ALL, 0, 0), SliceThickness=2 * GAP)
    assert_volumes(tmp_path, BODY)


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_instance_numbers_split_nothing(tmp_path, seed):
    write_passes(tmp_path, "instance number", (np.random.default_rng(seed).permutation(COUNT), 0, 0), SliceThickness=5)
    assert_volumes(tmp_path, BODY)


@pytest.mark.parametrize("disorder", [1, 3, 8])
def test_slices_that_were_reconstructed_out_of_order_are_one_volume(tmp_path, disorder):
    order = np.argsort(np.random.default_rng(0).normal(ALL, disorder))
    for count, k in enumerate(order):
        write_slice(tmp_path, BODY[k], k, SliceThickness=2 * GAP, ContentTime=f"1200{count // 6:02}")
    assert_volumes(tmp_path, BODY)


@pytest.mark.parametrize("offset", [0, 0.05, 0.3])
@pytest.mark.parametrize("shuffled", [False, True])
def test_phases_that_nothing_tells_apart_are_refused(tmp_path, offset, shuffled):
    numbers = np.random.default_rng(0).permutation(2 * COUNT).reshape(2, -1) * shuffled
    for n, k in np.ndindex(2, COUNT):
        write_slice(tmp_path, BODY[k] + n, k + n * offset, InstanceNumber=int(numbers[n, k]))
    with pytest.raises(InputError, match="nothing tells them apart"):
        read_volume(tmp_path)


@pytest.mark.parametrize("name", ["DICOMDIR", "dicomdir", "DICOMDIR;1"])
def test_a_dicomdir_stands_for_its_folder(tmp_path, name, capsys):
    disc = FileSet()
    study = {"PatientID": "1", "StudyInstanceUID": "1.2", "StudyID": "1", "StudyDate": "20200101", "StudyTime": "12"}
    for k in ALL:
        disc.add(write_slice(tmp_path, BODY[k], k, InstanceNumber=k, SeriesNumber=1, **study))
    disc.write(tmp_path / "disc")
    index = (tmp_path / "disc/DICOMDIR").rename(tmp_path / "disc" / name)
    volume = read_volume(index)
    assert np.array_equal(volume.array, BODY) and not volume.notices
    assert main(["segment", str(index), "-o", str(tmp_path / "a.nii"), "--report", str(volume.source_files[0])]) == 2
    assert "also an input" in capsys.readouterr().err
