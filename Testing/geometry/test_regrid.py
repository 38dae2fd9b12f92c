import numpy as np
import pytest

from deepaction.geometry.regrid import even_slices


@pytest.mark.parametrize("seed", range(4))
def test_uneven_slices_of_a_ramp_are_resampled_to_the_ramp(seed):
    heights = np.cumsum(np.random.default_rng(seed).uniform(0.5, 6, 9))
    even = even_slices(heights[:, None, None] * np.ones((9, 2, 3)), heights, 14)
    assert even[:, 1, 2] == pytest.approx(np.linspace(heights[0], heights[-1], 14), abs=1e-4)
