"""Tests block patterns, and the modes that only seeded populations find."""

from itertools import permutations
from math import comb, log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ergmjax as ej
from ergmjax.equilibrium.annealing.patterns import list_block_patterns
from ergmjax.graphs import bitset
from tests.truth import brute


def list_labellings(pattern):
    """Returns one permutation of the nodes for each distinct labelling of `pattern`."""
    orders = np.array(list(permutations(range(pattern.n))))
    labelled_graphs = pattern.build_graph()[orders[:, :, None], orders[:, None]]
    return orders[np.unique(brute.get_graph_index(labelled_graphs), return_index=True)[1]]


@pytest.mark.parametrize("n", [6, 7])
def test_labellings_are_counted_exactly(n):
    assert len(list_block_patterns(n)) > n
    for pattern in list_block_patterns(n):
        assert pattern.log_labelling_count == pytest.approx(log(len(list_labellings(pattern))))


def test_basins_are_disjoint_and_contain_their_patterns():
    n, rng, basin_counts = 7, np.random.default_rng(0), 0
    noise = brute.draw_random_graphs(rng, n, np.full(len(list_block_patterns(n)), 0.05)) != 0
    graphs = np.stack([pattern.build_graph() for pattern in list_block_patterns(n)])
    rows = bitset.pack_on_host(np.concatenate([graphs, graphs ^ noise]))
    for pattern in list_block_patterns(n):
        orders = list_labellings(pattern)
        is_in_basin = pattern.is_in_basin(np.repeat(rows, len(orders), axis=-1), np.tile(orders, (rows.shape[-1], 1)))
        basin_counts += is_in_basin.reshape(-1, len(orders)).sum(1)
    assert (basin_counts[: len(graphs)] == 1).all()
    assert basin_counts.max() == 1


@given(st.sampled_from([2, 7, 32, 33, 65]), st.integers(0, 2**32 - 1))
def test_packing_on_the_host_agrees_with_the_device(n, seed):
    y = brute.draw_random_graphs(np.random.default_rng(seed), n, [0.2, 0.7]) != 0
    np.testing.assert_array_equal(bitset.pack_on_host(y), bitset.pack(y))
    np.testing.assert_array_equal(bitset.unpack_on_host(bitset.pack_on_host(y)), y)


def compute_two_hub_reference(nsp2):
    """Returns log Z and the density of edges + nsp(2) on 16 nodes at edges = -5.

    The model has two modes: a nearly empty graph, and two hubs that may be tied to each other.
    """
    hub_log_mass = log(120) - 5 * 28 + nsp2 * comb(14, 2) + np.logaddexp(0, -5) * (1 + comb(14, 2))
    log_z = np.logaddexp(hub_log_mass, 120 * np.logaddexp(0, -5))
    hub_probability = np.exp(hub_log_mass - log_z)
    return log_z, hub_probability * 28 / 120 + (1 - hub_probability) * 0.0067


def sweep_two_hub_model(nsp2, **options):
    return ej.sweep(ej.Model("edges + nsp(2)", 16), {"edges": -5, "nsp2": nsp2}, progress=False, **options)


@pytest.mark.slow
def test_seeding_finds_a_mode_that_unseeded_paths_miss():
    nsp2 = np.array([1.4, 1.48, 1.49, 1.5, 1.7, 1.9])
    result = sweep_two_hub_model(nsp2)
    # A tie between two leaves is less likely than the reference assumes, so its log Z is up to 0.6 too high.
    lower_bound, upper_bound = (np.array(compute_two_hub_reference(nsp2 - shift / 91)) for shift in (0.65, 0))
    assert result["resolved"].all()
    assert (lower_bound[0] - 4 * result["log_z_se"] < result["log_z"]).all()
    assert (result["log_z"] < upper_bound[0] + 4 * result["log_z_se"]).all()
    assert ((lower_bound[1] - 0.02 < result["density"]) & (result["density"] < upper_bound[1] + 0.02)).all()


def test_seeding_corrects_paths_that_reach_a_mode_too_late():
    model, points = ej.Model("edges + nsp(2)", 16), np.array([[-4.5, 5], [-4, 3.5]])
    result = ej.sweep(model, points, effort=4, progress=False)
    np.testing.assert_allclose(result["log_z"], log(120) + points @ [28, comb(14, 2)], atol=0.6)


@pytest.mark.slow
def test_a_missed_mode_is_unresolved_without_seeding(monkeypatch):
    monkeypatch.setattr("ergmjax.equilibrium.annealing.candidate_modes.MIN_SEEDED_FRACTION", 2)
    with pytest.warns(ej.UnresolvedWarning):
        assert not sweep_two_hub_model([1.6, 1.7], effort=2)["resolved"].any()


@pytest.mark.slow
def test_seeded_populations_match_enumeration_for_a_label_dependent_observable(monkeypatch):
    model, points = ej.Model("edges + nsp(3)", 7), [[-4, 10], [-7, 11]]
    options = {"observables": {"first": lambda y: y[0].sum()}, "progress": False}
    expected = ej.sweep(model, points, **options)

    def suppress_unseeded_weights(populations):
        return np.where(populations.mode_index[:, None] < 0, populations.log_weight - 20, populations.log_weight)

    monkeypatch.setattr(
        "ergmjax.equilibrium.annealing.populations.PopulationState.compute_final_log_weight", suppress_unseeded_weights
    )
    result = ej.sweep(model, points, method="annealing", **options)
    for name, tolerance in (("log_z", 0.05), ("density", 0.01), ("first", 0.02)):
        np.testing.assert_array_less(abs(result[name] - expected[name]), 4 * result[f"{name}_se"] + tolerance)
