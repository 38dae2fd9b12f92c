import numpy as np
import pytest
from geometry.shapes import ellipsoid

from deepaction.geometry.folds import _pierces, crossing_faces, folded_faces, unfold, untangle
from deepaction.geometry.icosphere import icosphere


def test_a_fold_is_smoothed_out_and_the_rest_stays():
    sphere, vertices = icosphere(3), ellipsoid(50).vertices
    first, second = sphere.edges[100]
    vertices[first] += 1.6 * (vertices[second] - vertices[first])
    assert len(folded_faces(vertices, sphere))
    mended = unfold(vertices, sphere)
    assert not len(folded_faces(mended, sphere))
    assert (mended != vertices).any(axis=1).sum() < 20


def test_sheets_that_cross_are_parted():
    sphere, vertices = (
        icosphere(3),
        ellipsoid((60, 50, 6)).vertices + np.random.default_rng(0).normal(0, 0.05, (642, 3)),
    )
    assert not len(crossing_faces(vertices, sphere))
    vertices[:, 2] -= (vertices[:, 2] > 0) * 16 * np.exp(-(vertices[:, :2] ** 2).sum(axis=1) / 150)
    assert len(crossing_faces(vertices, sphere))
    assert not len(crossing_faces(untangle(vertices, sphere), sphere))


@pytest.mark.parametrize("suspects", [None, np.arange(3, 320, 7)])
def test_the_search_for_crossings_finds_what_trying_every_pair_finds(suspects):
    sphere = icosphere(2)
    vertices = sphere.vertices + np.random.default_rng(0).normal(0, 0.15, sphere.vertices.shape)
    pairs = np.array(np.triu_indices(len(sphere.faces), 1))
    first, second = sphere.faces[pairs]
    pairs = pairs[:, ~(first[:, :, None] == second[:, None]).any(axis=(1, 2))]
    pairs = pairs if suspects is None else pairs[:, np.isin(pairs, suspects).any(axis=0)]
    first, second = vertices[sphere.faces[pairs]].transpose(0, 2, 1, 3)
    expected = pairs[:, _pierces(first, second) | _pierces(second, first)]
    assert expected.size
    assert sorted(crossing_faces(vertices, sphere, suspects)) == sorted(expected.ravel())
