"""From the way of the mouse to a prompt's points."""

import numpy as np
import pytest

from deepaction.geometry.transform import affine

SQUARE = [(10, 10), (50, 10), (50, 40), (10, 40)]


@pytest.mark.parametrize(
    ("pixels", "count"),
    [
        ([(10, 10), (12, 13)], 1),  # a click with a shaking hand
        ([(10, 10), (50, 10)], 81),
        ([(10, 10), (50, 10), (10, 10)], 81),  # a loop that encloses nothing
        (SQUARE, 81 + 60 + 80),  # three sides of a square are a stroke
        ([*SQUARE, (10, 15)], 81 * 61),
    ],
)
def test_a_click_a_stroke_and_a_lasso_are_told_apart(application, pixels, count):
    from deepaction.slicer_support.slice_drawing import Drawing

    coronal = affine([[-2, 0, 0], [0, 0, 1], [0, 2, 0]], (100, 7, -30))
    points = Drawing(np.array(pixels, float), coronal).points(step_mm=1)
    assert len(points) == count and (points == (80, 7, -10)).all(axis=1).any() and (points[:, 1] == 7).all()
