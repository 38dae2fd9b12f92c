import json

import pytest

from deepaction import InputError
from deepaction.files.dataset import absent_organs, find_cases, label_values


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


def with_absent(folder, absent):
    (folder / "labels").mkdir()
    (folder / "labels/head.nii.gz").touch()
    (folder / "dataset.json").write_text(json.dumps({"labels": {"liver": 1, "stomach": 2}, "absent": absent}))
    return folder


@pytest.mark.parametrize("scan", ["head", "head.nii.gz"])
def test_absent_organs_may_be_spelt_as_label_names_are(tmp_path, scan):
    folder = with_absent(tmp_path, {scan: [" Liver", "kidney right", "stomach", "spleen"]})
    assert absent_organs(folder, ["liver", "right_kidney"]) == {"head": ("liver", "right_kidney")}


@pytest.mark.parametrize(
    ("absent", "cause"),
    [
        ({"haed": ["liver"]}, "no labelmap is named 'haed'"),
        ({"head": ["livre"]}, "unknown organ 'livre'"),
        ({"head": "liver"}, "expected a list"),
    ],
)
def test_an_absent_entry_that_would_teach_nothing_is_refused(tmp_path, absent, cause):
    with pytest.raises(InputError, match=cause):
        absent_organs(with_absent(tmp_path, absent), ["liver"])
