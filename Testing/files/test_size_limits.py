"""Files that claim to be huge are read in a process with little memory and little time."""

import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from files.test_dicom import change, write_series
from files.test_nifti import write_nifti

from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL, read_model, write_model

CAPPED = """
import json, resource, sys
import deepaction.files.dicom
from deepaction import InputError
from deepaction.files.images import read_volume
from deepaction.files.model_file import read_model

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 300_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        read_model(path, "segment") if path.endswith(".npz") else read_volume(path)
        print(json.dumps("accepted"))
    except InputError as error:
        print(json.dumps(str(error)))
"""


def write_claims(folder):
    """The words that each file's refusal must hold, by its name."""
    expected = {}
    for name, side, words in (("over", 30000, "the limit is 4,294,967,296"), ("under", 1500, "damaged")):
        write_nifti(folder / f"{name}.nii", dim=(3, side, side, side))
        sizes = f"{side} {side} {side}"
        nrrd = f"NRRD0004\ntype: short\ndimension: 3\nsizes: {sizes}\nendian: little\nencoding: gzip\n\n"
        meta = f"ObjectType = Image\nNDims = 3\nDimSize = {sizes}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
        (folder / f"{name}.nrrd").write_text(nrrd)
        (folder / f"{name}.mha").write_text(meta)
        for path in write_series(folder / f"{name} series"):
            change(path, Rows=side, Columns=side)
        expected |= {name + ending: words for ending in (".nii", ".nrrd", ".mha", " series")}

    with write_nifti(folder / "honest.nii", dim=(3, 1024, 1024, 3000)).open("ab") as file:
        file.truncate(352 + 2 * 1024 * 1024 * 3000)  # sparse

    header, arrays = read_model(DEFAULT_SEGMENTATION_MODEL, "segment")
    for name, size in (("width", 10**6), ("blocks", 10**6), ("subdivisions", 14)):
        levels = [{**level, name: size} for level in header["levels"]]
        write_model(folder / f"{name}.npz", "segment", {**header, "levels": levels}, arrays)
        expected[f"{name}.npz"] = "do not fit its header"
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(claim, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(folder / "array.npz", "w") as archive:
        archive.writestr("templates.npy", claim.getvalue())
    with zipfile.ZipFile(folder / "entry.npz", "w") as archive:
        archive.writestr("templates.npy", claim.getvalue())
        archive.filelist[0].file_size = 2**31 - 2
    return expected | {"honest.nii": "not enough memory", "array.npz": "damaged", "entry.npz": "claims more than"}


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_huge_claims_are_refused_within_300_mb(tmp_path):
    expected = write_claims(tmp_path)
    printed = subprocess.check_output(
        [sys.executable, "-c", CAPPED, *(tmp_path / name for name in expected)], text=True
    )
    answers = dict(zip(expected, map(json.loads, printed.splitlines()), strict=True))
    assert {name: answer for name, answer in answers.items() if expected[name] not in answer} == {}
