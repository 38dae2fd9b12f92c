import numpy as np
import pytest
import torch
from geometry.shapes import GRID, bean, ellipsoid

from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.training.augmentation.distortion import tensor
from deepaction.training.shape_model import ShapeModel, fit_template, mean_shape
from deepaction.training.truth import truth_of


def test_the_template_is_the_mean_shape_and_fits_a_new_one():
    truths = [truth_of(bean(seed)[1], np.random.default_rng(0)) for seed in range(5)]
    template = mean_shape(truths[:4], 3, rounds=2, max_cases=4)
    assert template.amax(0).numpy() == pytest.approx((40, 30, 25), rel=0.15)
    fit = Mesh(fit_template(template, truths[4], 3).numpy(), icosphere(3).faces)
    assert dice(rasterise(fit, GRID), bean(4)[1]) > 97


def test_the_first_mode_is_how_the_fits_differ_wherever_they_lie():
    fits = torch.stack([tensor(ellipsoid((width, 30, 25), (0, width, 9)).vertices) for width in (35, 45)])
    modes = ShapeModel.around(tensor(ellipsoid((40, 30, 25)).vertices), fits).modes
    assert modes[0].abs().amax(0).tolist() == pytest.approx([5, 0, 0], abs=0.01)


def test_the_edge_of_a_scan_is_no_boundary():
    half = bean(0)[1].crop(np.zeros(3, int), np.array([48, 44, 19]))
    truth = truth_of(half, np.random.default_rng(0))
    assert truth.is_cut
    assert truth.distance.interpolate(torch.tensor([0.0, 0, 3])) < -10
