import csv
from dataclasses import replace

from batch.generated import table

from deepaction.batch.record import OrganMeasurement, Review, Row, ScanRecord
from deepaction.batch.table import write_table
from deepaction.files.batch_folder import ScanSource
from deepaction.segmentation.measurements import LiverToSpleen


def done(path, error_mm=1.0, flags=()):
    organs = {"liver": OrganMeasurement(1234.56, (), 0.1), "spleen": OrganMeasurement(200.0, flags, error_mm)}
    return Row(ScanRecord(path, None, "name", "stamp", "done", organs=organs, not_found=("left_kidney",)))


def test_flags_stand_beside_each_volume(tmp_path):
    rows = [done("a.nii", 2.345, ("partial", "check this"))]
    write_table(tmp_path / "volumes.csv", rows, ["liver", "spleen", "left_kidney"])
    assert [*table(tmp_path)[0].values()][5:14] == [
        "1234.6", "", "0.1", "200.0", "partial, check this", "2.35", "", "not found", ""
    ]  # fmt: skip


def test_a_rejected_scan_has_only_its_automatic_volumes(tmp_path):
    record = replace(done("a.nii").automatic, liver_to_spleen=LiverToSpleen(60, 48), segmentations=("a.nrrd",))
    rows = [Row(record, Review(verdict, record, ScanSource())) for verdict in ("accepted", "rejected")]
    write_table(tmp_path / "volumes.csv", rows, ["liver", "spleen"])
    columns = "verdict", "liver_ml", "liver_to_spleen_ratio", "segmentation", "liver_automatic_ml"
    assert [[row[name] for name in columns] for row in table(tmp_path)] == [
        ["accepted", "1234.6", "1.25", "a.nrrd", "1234.6"],
        ["rejected", "", "", "", "1234.6"],
    ]


def test_file_names_stay_text_in_a_spreadsheet(tmp_path):
    risky, plain = ["=1+1.nii", "-2.nii", "@a.nii", "007/", "1-2/"], ['größe, "a"\n.nii', "a;=1+1.nii"]
    write_table(tmp_path / "volumes.csv", [done(name) for name in [*risky, *plain, "bad\udcff.nii"]], ["liver"])
    assert [row["path"] for row in table(tmp_path)] == [*("'" + name for name in risky), *plain, r"bad\udcff.nii"]
    with (tmp_path / "volumes.csv").open(encoding="utf-8-sig", newline="") as file:  # as a German Excel opens it
        assert not any(cell.startswith("=") for line in csv.reader(file, delimiter=";") for cell in line)
