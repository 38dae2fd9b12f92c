import numpy as np
from geometry.shapes import ellipsoid
from PIL import Image

from deepaction import Volume
from deepaction.files.picture import write_picture
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine


def test_the_picture_of_an_mri_is_neither_white_nor_black(tmp_path):
    grid = Volume(np.zeros((40, 50, 60)), affine(np.eye(3) * 10))
    mri = Volume(np.random.default_rng(0).uniform(300, 900, grid.array.shape), grid.ijk_to_ras)
    write_picture(tmp_path / "a.png", mri, [(rasterise(ellipsoid(40, 220), grid), (255, 0, 0))], "")
    assert 90 < np.median(Image.open(tmp_path / "a.png").convert("L")) < 160
