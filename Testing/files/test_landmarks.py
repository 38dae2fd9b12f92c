import json

import numpy as np
import pytest

from deepaction import InputError
from deepaction.files.landmarks import Landmarks, UnknownCoordinateSystem, read_landmarks, write_landmarks

RAS = [[1.5, -2.25, 3.0], [-40.0, 5.0, 6.125]]
FCSV = "# Markups fiducial file version = 4.6\n# CoordinateSystem = {}\n" + (
    "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
    "1,{}1.5,{}2.25,3,0,0,0,1,1,1,0,A,,,2,0\n2,{}40,{}5,6.125,0,0,0,1,1,1,0,B,,,2,0\n"
)


def read(tmp_path, name, text, **options):
    (tmp_path / name).write_bytes(text.encode())
    return read_landmarks(tmp_path / name, **options)


@pytest.mark.parametrize("ending", [".mrk.json", ".fcsv", ".tag", ".csv"])
def test_points_and_labels_survive_every_format(tmp_path, ending):
    labels = ["sulcus, left", "=1+1", "007", "Gefäß; 50 % #2", "", "'quoted", "sulcus, left"]
    points = np.random.default_rng(0).normal(0, 50, (len(labels), 3))
    write_landmarks(tmp_path / f"a{ending}", Landmarks(points, labels), {"shift_mm": [1.5] * len(labels)})
    back = read_landmarks(tmp_path / f"a{ending}")
    np.testing.assert_allclose(back.points, points, atol=1e-6)
    assert back.labels == labels


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("ending", [".mrk.json", ".fcsv", ".tag", ".csv"])
def test_any_points_and_labels_come_back(tmp_path, ending, seed):
    rng = np.random.default_rng(seed)
    letters = list("abxyzRS019 ,;.-+=#%'|äß脳" + '"' * (ending != ".tag"))
    labels = ["".join(rng.choice(letters, rng.integers(0, 9))).strip() for _ in range(rng.integers(1, 30))]
    points = rng.normal(0, 1, (len(labels), 3)) * 10.0 ** rng.integers(-5, 4, (len(labels), 1))
    write_landmarks(tmp_path / f"a{ending}", Landmarks(points, labels), {"shift_mm": [0.5] * len(labels)})
    back = read_landmarks(tmp_path / f"a{ending}")
    np.testing.assert_allclose(back.points, points, atol=1e-6)
    assert back.labels == labels


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_a_spreadsheets_habits_gives_the_same_points(tmp_path, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 60, (rng.integers(1, 12), 3)).round(rng.integers(0, 5))
    separator, mark = [(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", ".")][rng.integers(5)]
    axes, signs = [("ras", 1), ("lps", (-1, -1, 1))][rng.integers(2)]
    case, unit = rng.choice([str.lower, str.upper, str.title]), rng.choice(["", " (mm)"])
    rows = [[case("label"), *(case(axis) + unit for axis in axes)]]
    rows += [[f"P{n}", *(f"{x:.4f}".replace(".", mark) for x in point)] for n, point in enumerate(points * signs)]
    order = rng.permutation(4)
    lines = [separator.join(np.array(row)[order]) for row in rows]
    for _ in range(rng.integers(3)):
        lines.insert(rng.integers(len(lines) + 1), rng.choice(["", separator * 3]))
    title = ["Landmarks of case 7"] * rng.integers(2)
    text = "\ufeff" * rng.integers(2) + rng.choice(["\n", "\r\n"]).join(title + lines)
    found = read(tmp_path, case("a.csv"), text)
    np.testing.assert_allclose(found.points, points, atol=1e-9)
    assert found.labels == [f"P{n}" for n in range(len(points))]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.fcsv", FCSV.format("RAS", "", "-", "-", "")),
        ("a.fcsv", FCSV.format("0", "", "-", "-", "")),
        ("a.FCSV", FCSV.format("LPS", "-", "", "", "-").replace("\n", "\r\n")),
        ("a.fcsv", FCSV.format("1", "-", "", "", "-")),
        ("a.csv", "label,l,p,s,defined\nA,-1.5,2.25,3,1\nB,40,-5,6.125,1\n"),
        ("a.csv", "\ufeffPatient 7;;;\r\n\r\nLabel;R (mm);A (mm);S (mm)\r\nA;1,5;-2,25;3\r\n;;;\r\nB;-40;5;6,125\r\n"),
        ("a.csv", "# Coordinate system: RAS\nZ\tname\tX\tY\n3\tA\t1.5\t-2.25\n6.125\tB\t-40\t5\n"),
        ("a.csv", 'name,x_ras,y_ras,z_ras\nA,"1,5","-2,25",3\nB,-40,5,"6,125"\n'),
        (
            "a.tag",
            'MNI Tag Point File\nVolumes = 2;\n% x\nPoints =\n 1.5 -2.25 3 9 9 9 "A"\n\n -40 5 6.125 8 8 8 1 2 3 B;',
        ),
    ],
)
def test_files_as_people_save_them_give_the_same_landmarks(tmp_path, name, text):
    found = read(tmp_path, name, text)
    assert (found.points.tolist(), found.labels) == (RAS, ["A", "B"])


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n1.5,-2.25,3\n-40,5,6.125\n",
        "A,1.5,-2.25,3\nB,-40,5,6.125\n",
        "# a comment\n#1,1.5,-2.25,3\n#2,-40,5,6.125\n",
        "Patient 7 (M)\nUnits: mm\nname,R-L,A-P,S-I\nA,1.5,-2.25,3\nB,-40,5,6.125\n",
    ],
)
def test_a_csv_that_does_not_name_its_system_is_asked_about(tmp_path, text):
    with pytest.raises(UnknownCoordinateSystem, match="RAS or LPS"):
        read(tmp_path, "a.csv", text)
    assert read(tmp_path, "a.csv", text, coordinates="ras").points.tolist() == RAS
    assert read(tmp_path, "a.csv", text, coordinates="LPS").points[1].tolist() == [40, -5, 6.125]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "label,l,p,s\nA,1,2,3\n", "says that it is in LPS"),
        ("a.csv", "label,r,a,s\nA,1,,3\n", "line 2 should have a number for a"),
        ("a.csv", "label,r,a,s\nA,1,5,2,5,3,5\n", "more cells"),
        ("a.csv", "label,r (cm),a (cm),s (cm)\nA,1,2,3\n", "must be mm"),
        ("a.csv", "label,r,a,s\nA,1,2,3\nTotal,1,2,3\n", "Total row"),
        ("a.fcsv", "# CoordinateSystem = RAS\n1,1,2,3\nTotal,1,2,3\n", "Total row"),
        ("a.csv", "Units: cm\nlabel,r,a,s\nA,1,2,3\n", "must be mm, got cm"),
        ("a.csv", "# unit = m\nA,1,2,3\n", "must be mm, got m"),
        ("a.csv", "# CoordinateSystem = RAS\nA,1,2,3\n# CoordinateSystem = LPS\nB,1,2,3\n", "two different"),
        *[("a.fcsv", FCSV.format("RAS", *[""] * 4).replace("B,,,2", f"B,,,{n}"), "line 5 has not been") for n in "013"],
        ("a.csv", "1,2,3,4\n", "expected a header"),
        ("a.csv", "label,r,a,s\n", "no landmarks"),
        ("a.fcsv", FCSV.format("2", "", "", "", ""), "IJK"),
        ("a.tag", "MNI Tag Point File\nVolumes = 1;\nPoints =\n 1 2 3", "cut short"),
        ("a.mrk.json", '{"markups": [{"controlPoints": [{"label": "A", "positionStatus": "undefined"}]}]}', "placed"),
        ("a.mrk.json", "[1, 2", "JSON"),
        ("a.xlsx", "", "must end in"),
    ],
)
def test_a_doubtful_file_is_refused_by_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text, coordinates="RAS")


@pytest.mark.parametrize("label", ["TRUE", "Sept2", "Mar-1", "@SUM(1)", "+1", "1e5"])
def test_a_label_that_a_spreadsheet_would_convert_is_marked_as_text(tmp_path, label):
    write_landmarks(tmp_path / "a.csv", Landmarks(np.array(RAS), [label, "margin"]))
    assert [line.split(",")[0] for line in (tmp_path / "a.csv").read_text().splitlines()[1:]] == ["'" + label, "margin"]
    assert read_landmarks(tmp_path / "a.csv").labels == [label, "margin"]


def test_labels_stay_text_in_a_spreadsheet_and_markups_are_lps(tmp_path):
    landmarks = Landmarks(np.array(RAS), ["=HYPERLINK(1)", "1-2"])
    write_landmarks(tmp_path / "a.csv", landmarks)
    assert [line.split(",")[0] for line in (tmp_path / "a.csv").read_text().splitlines()[1:]] == [
        "'=HYPERLINK(1)",
        "'1-2",
    ]
    write_landmarks(tmp_path / "a.mrk.json", landmarks)
    markup = json.loads((tmp_path / "a.mrk.json").read_text())["markups"][0]
    assert (markup["coordinateSystem"], markup["controlPoints"][0]["position"]) == ("LPS", [-1.5, 2.25, 3])


TABLE = "A,1.5,-2.25,3{0}\nB,-40,5,6.125{0}\n"
POINTS, WITH_CELL = TABLE.format(""), TABLE.format
TAG = "MNI Tag Point File\nVolumes = 1;\n{}\nPoints =\n1.5 -2.25 3 {}\n-40 5 6.125 {}\n;\n".format
IN_RAS = FCSV.format("RAS", "", "-", "-", "")
SLICER_3 = "# Fiducial List file /data/lps/a.fcsv\n# name = LPS cm\n# numPoints = 2\n# color = 0.4,1,1\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[("a.fcsv", IN_RAS.replace(",2,0\n", f"{end},2,0\n")) for end in ("\r", "\r\n", "\r,2,0\r")],
        ("a.fcsv", SLICER_3 + "# columns = label,x,y,z,sel,vis\n" + WITH_CELL(",1,1")),
        ("a.fcsv", SLICER_3 + WITH_CELL(",1,1")),
        ("a.tsv", "label\tr\ta\ts\n" + POINTS.replace(",", "\t")),
        *[("a.csv", f"label,r,a,s,{other}\n" + WITH_CELL(",1")) for other in ("S.No", "S/N", "s_no", "A-scan", "R2")],
        ("a.csv", "S.No,label,r,a,s\n1,A,1.5,-2.25,3\n2,B,-40,5,6.125\n"),
        ("a.csv", "label,r,a,s\n,mm,mm,mm\n" + POINTS),
        ("a.csv", "label,r,a,s\nA,1.5 mm,-2.25 mm,3 mm\nB,-40mm,5mm,6.125mm\n"),
        ("a.csv", "Landmarks (LPS)\nlabel,x,y,z\nA,-1.5,2.25,3\nB,40,-5,6.125\n"),
        ("a.csv", "label,x,y,z,space\n" + WITH_CELL(",RAS")),
    ],
)
def test_other_programs_habits_give_the_same_landmarks(tmp_path, name, text):
    found = read(tmp_path, name, text)
    assert (found.points.tolist(), found.labels) == (RAS, ["A", "B"])


@pytest.mark.parametrize("labels", [("1 7 1 7", "1 8 1 8"), ("7", "8")])
def test_a_tag_files_labels_may_be_numbers(tmp_path, labels):
    found = read(tmp_path, "a.tag", TAG("", *labels))
    assert (found.points.tolist(), found.labels) == (RAS, ["7", "8"])


def test_a_tsv_is_written_with_tabs(tmp_path):
    write_landmarks(tmp_path / "a.tsv", Landmarks(np.array(RAS), ["A, left", "B"]))
    assert (tmp_path / "a.tsv").read_text().splitlines()[:2] == ["label\tr\ta\ts", "A, left\t1.5\t-2.25\t3.0"]
    assert read_landmarks(tmp_path / "a.tsv").points.tolist() == RAS


def test_a_point_whose_status_follows_a_carriage_return_must_be_placed_too(tmp_path):
    with pytest.raises(InputError, match="has not been placed"):
        read(tmp_path, "a.fcsv", IN_RAS.replace("B,,,2,0", "B,,\r,0,0"))


@pytest.mark.parametrize("unit", ["cm", "m", "µm", "inches", "Voxels"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "label,r/{0},a/{0},s/{0}\n" + POINTS),
        ("a.csv", "label,r,a,s [{}]\n" + POINTS),
        ("a.csv", "Point ({}),r,a,s\n" + POINTS),
        ("a.csv", "label,r,a,s,unit\n" + WITH_CELL(",{0}")),
        ("a.csv", "label,r,a,s,Units\nA,1,2,3,mm\nB,1,2,3,{}\n"),
        ("a.csv", "label,r,a,s,Unit: {}\n" + POINTS),
        ("a.csv", "Coordinates, {}\nlabel,r,a,s\n" + POINTS),
        ("a.csv", "Landmarks of case,7,12,2024,{}\nlabel,r,a,s\n" + POINTS),
        ("a.csv", ",Position / {},,\nlabel,r,a,s\n" + POINTS),
        ("a.csv", "label,r,a,s\n" + POINTS + "# Coordinates: {}\n"),
        ("a.fcsv", "# Coordinates: {}\n" + IN_RAS),
        ("a.tag", TAG("% Units: {}", "A", "B")),
    ],
)
def test_another_unit_is_refused_wherever_it_is_named(tmp_path, name, text, unit):
    with pytest.raises(InputError, match=f"must be mm, got {unit}"):
        read(tmp_path, name, text.format(unit))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[("a.csv", f"{title}\nlabel,x,y,z\n" + POINTS) for title in ("Landmarks (LPS)", "# space: lps", "Frame,LPS")],
        ("a.csv", "Landmarks in LPS\n" + POINTS),
        ("a.csv", "Landmarks (LPS)\nlabel,r,a,s\n" + POINTS),
        ("a.csv", "label (LPS),x,y,z\n" + POINTS),
        ("a.csv", "label,x,y,z,system\n" + WITH_CELL(",LPS")),
        ("a.csv", "label,x,y,z\n" + POINTS + "# LPS\n"),
        ("a.tag", TAG("% LPS", "A", "B")),
    ],
)
def test_a_conflict_with_the_system_asked_for_is_refused_wherever_it_is_named(tmp_path, name, text):
    with pytest.raises(InputError, match=r"LPS.*RAS"):
        read(tmp_path, name, text, coordinates="RAS")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[
            ("a.csv", f"{title}\nlabel,r,a,s\n" + POINTS)
            for title in ("A 3 cm tumour", "Voxel size 0.5 mm", "Converted from LPS to RAS", "Points of M. Smith")
        ],
        ("a.csv", "label,r,a,s,depth (cm),rater,sex,unit\n" + WITH_CELL(",4,CM,m,mm")),
        ("a.tag", TAG("% Volume: /data/cm/t1_lps.mnc", "A", "B")),
    ],
)
def test_words_that_are_not_about_the_coordinates_change_nothing(tmp_path, name, text):
    assert read(tmp_path, name, text).points.tolist() == RAS


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        *[(f"label,r_{unit},a_{unit},s_{unit}\n" + POINTS, unit) for unit in ("in", "cms", "centimètres")],
        *[(f"{title} m\nlabel,r,a,s\n" + POINTS, "m") for title in ("Einheit:", "Lengths,")],
        *[(f"Units: {unit}\nlabel,r,a,s\n" + POINTS, unit.split()[-1]) for unit in ("in", "1 cm", "nanometers")],
        ("Case 3 [m]\nlabel,r,a,s\n" + POINTS, "m"),
        *[(f"label,r,a,s,{name}\n" + WITH_CELL(",m"), "m") for name in ("length_unit", "CoordinateUnits", "Einheit")],
        ("label,r,a,s,length unit\n" + WITH_CELL(",CM"), "CM"),
        ("label,r,a,s,measure\n" + WITH_CELL(",Centimeters"), "Centimeters"),
        ("label,r,a,s,note\n" + WITH_CELL(",in cm"), "cm"),
        ("label,r,a,s,(cm)\n" + POINTS, "cm"),
    ],
)
def test_another_unit_is_refused_however_it_is_spelled(tmp_path, text, unit):
    with pytest.raises(InputError, match=f"must be mm, got {unit}"):
        read(tmp_path, "a.csv", text)


@pytest.mark.parametrize(
    "text",
    [
        *[
            f"{title}\nlabel,x,y,z\n" + POINTS
            for title in ("Left-Posterior-Superior", "left posterior superior coordinates", "L-P-S", "LandmarksLPS")
        ],
        *[f"{title}\nlabel,x,y,z\n" + POINTS for title in ("LPS (not RAS)", "Converted from RAS to LPS")],
        *["label,x,y,z,space\n" + WITH_CELL(f",{cell}") for cell in ("lps", "LPS mm", "left-posterior-superior")],
        *[f"label,{axes}\n" + POINTS for axes in ("x (L),y (P),z (S)", "x_left,y_posterior,z_superior", "x,y,z,LPS")],
    ],
)
def test_a_coordinate_system_is_heeded_however_it_is_spelled(tmp_path, text):
    assert read(tmp_path, "a.csv", text).points.tolist() == (np.array(RAS) * [-1, -1, 1]).tolist()
    with pytest.raises(InputError, match=r"LPS.*RAS"):
        read(tmp_path, "a.csv", text, coordinates="RAS")


@pytest.mark.parametrize(
    "text",
    [
        *[
            f"{title}\nlabel,x,y,z\n" + POINTS
            for title in ("Converted from LPS", "Left posterior superior iliac spine", "Units in mm", "L. A. S. Smith")
        ],
        "label,x,y,z,side,frame\n" + WITH_CELL(",left posterior superior,1"),
        "label,x (R-L),y (A-P),z (S-I)\n" + POINTS,
    ],
)
def test_words_that_only_resemble_a_coordinate_system_name_none(tmp_path, text):
    assert read(tmp_path, "a.csv", text, coordinates="RAS").points.tolist() == RAS
