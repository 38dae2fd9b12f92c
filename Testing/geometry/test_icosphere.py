import numpy as np
import pytest
from geometry.shapes import ellipsoid

from deepaction.geometry.icosphere import icosphere


def test_icospheres_are_nested_closed_and_face_outwards():
    coarse, fine = icosphere(3), icosphere(4)
    assert (len(coarse.vertices), len(fine.vertices)) == (642, 2562)
    assert fine.vertices[:642] == pytest.approx(coarse.vertices)
    assert len(fine.vertices) - len(fine.edges) + len(fine.faces) == 2
    assert ellipsoid((10, 20, 30), subdivisions=4).volume_ml == pytest.approx(4 / 3 * np.pi * 6, rel=0.005)
