"""SIENA's structural zeros and ones are fixed dyads."""

import jax
import numpy as np
import pytest

import ergmjax as ej

CODED = np.array([[0, 1, 10, 0], [0, 0, 10, 9], [10, 10, 10, 10], [11, 1, 10, 0]])
IS_FIXED = (CODED >= 10) & ~np.eye(4, dtype=bool)


def test_a_fit_counts_only_the_free_dyads(tmp_path):
    net = ej.Network(CODED, directed=True, missing=9, structural=True)
    fit = ej.fit("edges", net)
    # Of the four free dyads that were observed, two are tied.
    assert fit.coef["edges"] == pytest.approx(0, abs=1e-6)
    assert "4 nodes, 3 directed ties, 4 dyads, 1 missing dyad\n" in fit.summary()
    fit.save(tmp_path / "fit.nc")
    for model in (ej.load(tmp_path / "fit.nc").model, ej.Model("edges", ej.Network(net.to_networkx()))):
        np.testing.assert_array_equal(model.terms.space.get_free_dyads(), ~IS_FIXED & ~np.eye(4, dtype=bool))


def test_simulation_keeps_them_beside_a_mask():
    net = ej.Network(np.where(CODED == 9, 0, CODED), directed=True)
    free = np.ones((4, 4)) - np.eye(4, k=3)
    y = ej.simulate(jax.random.key(0), ej.Model("edges", net, free=free), [[-50.0], [50.0]], sweeps=1)
    assert np.argwhere(y[0]).tolist() == [[3, 0]]
    assert np.argwhere(y[1]).tolist() == [[0, 1], [1, 0], [1, 3], [3, 0], [3, 1]]


@pytest.mark.parametrize(
    ("rule", "ties", "is_fixed"), [("mutual", [0, 1, 0], [1, 0, 1]), ("either", [1, 1, 1], [0, 1, 1])]
)
def test_a_symmetrized_pair_is_fixed_if_its_fixed_directions_decide_it(rule, ties, is_fixed):
    net = ej.Network([[0, 10, 11], [1, 0, 10], [1, 11, 0]], symmetrize=rule)
    upper = np.triu_indices(3, 1)
    assert (net.adjacency[upper].tolist(), net.covariates["fixed_dyads"][upper].tolist()) == (ties, is_fixed)


def test_a_threshold_takes_them_as_weights():
    net = ej.Network([[0, 10, 1], [0, 0, 0], [0, 0, 0]], directed=True, threshold=1)
    assert (net.adjacency.sum(), list(net.covariates)) == (2, [])
