"""Three or four bytes in each voxel need not be a colour."""

import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

from deepaction import InputError
from deepaction.files.images import count_frames, read_volume
from deepaction.phantom.phantom import read_phantom


def write_layers(path, count, kind="list", **fields):
    layers = np.ones((count, 4, 5, 6), np.uint8) * np.arange(count, dtype=np.uint8).reshape(-1, 1, 1, 1)
    grid = {"space": "left-posterior-superior", "space directions": np.vstack([np.full(3, np.nan), np.eye(3)])}
    nrrd.write(str(path), layers, {"kinds": [kind, "domain", "domain", "domain"], **grid, **fields})
    return path


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_a_phantom_of_several_layers_is_told_that_its_segments_overlap(tmp_path, count):
    slicers = write_layers(tmp_path / "a.seg.nrrd", count, Segment0_ID="liver")
    for phantom in slicers, write_layers(tmp_path / "b.seg.nrrd", count, "vector"), sitk.ReadImage(slicers):
        with pytest.raises(InputError, match="segments overlap"):
            read_phantom(phantom)


@pytest.mark.parametrize("count", [3, 4])
def test_a_sequence_of_8_bit_volumes_is_no_colour_image(tmp_path, count):
    path = write_layers(tmp_path / "a.seq.nrrd", count)
    assert count_frames(path) == count and (read_volume(path, 3).array == 2).all()
