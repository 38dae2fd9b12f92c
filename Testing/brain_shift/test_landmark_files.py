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
