import os
import shutil
import zipfile

import numpy as np
import pytest
import SimpleITK as sitk
from batch.generated import write_series

from deepaction import Volume
from deepaction.batch.scans import find_scans
from deepaction.files.images import read_volume

TINY = Volume(np.arange(6 * 5 * 4, dtype=np.int16).reshape(6, 5, 4), np.diag([-2, -3, 4, 1]))
SAME_UIDS = {"SeriesInstanceUID": "1.2.3", "StudyInstanceUID": "1.2", "FrameOfReferenceUID": "1.3"}


def listed(root, modality=None):
    return [(scan.record.path, scan.record.series, scan.record.status) for scan in find_scans(root, modality)]


def test_equal_and_similar_names_get_outputs_of_their_own_which_stay(tmp_path):
    names = ["a/ct.nii", "b/ct.nii", "a/ct.nii.gz", "a_ct.nii", "a/CT.NII", "a ct.nii", "é" * 100 + ".nii"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    before = {scan.record.path: scan.record.name for scan in find_scans(tmp_path)}
    assert len({name.casefold() for name in before.values()}) == len(names)
    (tmp_path / "a/0.nii").touch()
    assert before.items() < {scan.record.path: scan.record.name for scan in find_scans(tmp_path)}.items()


def test_series_and_echoes_in_one_folder_are_numbered_as_segment_numbers_them(tmp_path):
    for offset, tags in enumerate([{}, {**SAME_UIDS, "EchoNumbers": 1}, {**SAME_UIDS, "EchoNumbers": 2}]):
        write_series(tmp_path / "study", Volume(TINY.array + offset, TINY.ijk_to_ras), Modality="MR", **tags)
    scans = find_scans(tmp_path)
    assert listed(tmp_path) == [("study/", number, "waiting") for number in (1, 2, 3)]
    for scan in scans:
        assert np.array_equal(scan.read().array, read_volume(tmp_path / "study", scan.record.series).array)
    assert {scan.read().array.min() for scan in scans} == {0, 1, 2}


def test_a_series_over_two_folders_is_one_scan_but_a_copy_or_another_patient_is_not(tmp_path):
    write_series(tmp_path / "split/1", TINY, range(4), **SAME_UIDS)
    write_series(tmp_path / "split/2", TINY, range(4, 6), **SAME_UIDS)
    write_series(tmp_path / "other", TINY, range(1, 6), PatientID="another", **SAME_UIDS)
    shutil.copytree(tmp_path / "other", tmp_path / "copy")
    lengths = {scan.record.path: len(scan.read().array) for scan in find_scans(tmp_path)}
    assert lengths == {"copy/": 5, "other/": 5, "split/": 6}


def test_what_is_no_3d_ct_or_mri_is_skipped_and_damage_spoils_no_other_series(tmp_path):
    write_series(tmp_path / "ct", TINY)
    write_series(tmp_path / "mr", TINY, Modality="MR")
    write_series(tmp_path / "pet", TINY, Modality="PT")
    write_series(tmp_path / "scout", TINY, [0])
    (tmp_path / "ct/bad.dcm").write_bytes(b"cut")
    (tmp_path / "notes.txt").write_text("no scan")
    (tmp_path / "._ct.nii").touch()
    assert [(path, status) for path, _, status in listed(tmp_path)] == [
        ("ct/", "waiting"), ("ct/bad.dcm", "failed"), ("mr/", "waiting"), ("pet/", "skipped"), ("scout/", "skipped")
    ]  # fmt: skip
    assert "may lack slices" in find_scans(tmp_path)[0].read().notices[0]
    assert ("mr/", None, "skipped") in listed(tmp_path, "CT")


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd"])
def test_each_volume_of_a_4d_file_is_a_scan(tmp_path, ending):
    sitk.WriteImage(sitk.JoinSeries([TINY.to_image() + n for n in range(2)]), tmp_path / f"phases{ending}")
    assert [(scan.record.series, scan.read().array.min()) for scan in find_scans(tmp_path)] == [(1, 0), (2, 1)]


def test_each_series_of_an_archive_is_a_scan(tmp_path):
    for count in (4, 5):
        write_series(tmp_path / "study", TINY, range(count))
    shutil.make_archive(tmp_path / "scans/study", "zip", tmp_path / "study")
    (tmp_path / "scans/cut.zip").write_bytes(b"PK")
    cut, *series = find_scans(tmp_path / "scans")
    assert (cut.record.status, sorted(len(scan.read().array) for scan in series)) == ("failed", [4, 5])


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    write_series(tmp_path / "elsewhere", TINY)
    (tmp_path / "scans").mkdir()
    os.symlink(tmp_path / "elsewhere", tmp_path / "scans/linked")
    os.symlink(tmp_path / "scans", tmp_path / "scans/circle")
    assert listed(tmp_path / "scans") == [("linked/", None, "waiting")]


def test_a_damaged_header_that_claims_countless_volumes_gets_one_row(tmp_path):
    sitk.WriteImage(TINY.to_image(), tmp_path / "a.nii")
    with (tmp_path / "a.nii").open("r+b") as file:
        file.seek(40)
        file.write(np.array([7, 4, 5, 6, *[30_000] * 4], "<i2").tobytes())
    (tmp_path / "b.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 4\nsizes: 4 5 6 30000\nencoding: raw\n\n")
    assert listed(tmp_path) == [("a.nii", None, "waiting"), ("b.nrrd", None, "waiting")]


def test_an_archive_with_a_damaged_file_name_fails_alone(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("é.dcm", "")
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace("é".encode(), b"\xff\xff"))
    write_series(tmp_path / "b", TINY)
    assert listed(tmp_path) == [("a.zip", None, "failed"), ("b/", None, "waiting")]
