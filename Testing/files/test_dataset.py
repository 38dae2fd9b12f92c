import json

import pytest

from deepaction import InputError
from deepaction.files.dataset import find_cases, label_values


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
