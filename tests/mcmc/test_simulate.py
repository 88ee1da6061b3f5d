from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import ergmjax as ej
from tests.truth import brute

KEY = jax.random.key(0)
MODEL = ej.Model("edges + triangle", 4, norm="symphonic")
THETA = np.array([0.8, 0.5])


def are_pairs_independent(first, second):
    probabilities = brute.compute_distribution(MODEL, THETA)[0]
    pair_indices = 64 * brute.get_graph_index(first).ravel() + brute.get_graph_index(second).ravel()
    return brute.compute_p_value(pair_indices, np.outer(probabilities, probabilities).ravel()) > 1e-3


@pytest.mark.parametrize("schedule", ["auto", "checkerboard"])
def test_chains_in_one_call_are_independent_draws_from_the_model(schedule):
    y = ej.simulate(KEY, MODEL, np.tile(THETA, (60_000, 2, 1)), sweeps=20, schedule=schedule)
    assert are_pairs_independent(y[:, 0], y[:, 1])
    assert not are_pairs_independent(y[:, 0], y[:, 0])


def test_calls_under_vmap_are_independent_and_equal_single_calls():
    keys, theta = jax.random.split(KEY, 60_000), np.tile(THETA, (2, 1))
    # On a GPU, "auto" selects different schedules for 120,000 chains and for two.
    simulate = partial(ej.simulate, model=MODEL, theta=theta, sweeps=20, schedule="sequential")
    y = jax.jit(jax.vmap(simulate))(keys)
    assert are_pairs_independent(y[::2], y[1::2])
    np.testing.assert_array_equal(y[77], simulate(keys[77]))


@pytest.mark.slow
def test_vmap_over_the_number_of_sweeps():
    y = jax.vmap(lambda sweep_count: ej.simulate(KEY, MODEL, THETA, sweep_count, start="complete"))(jnp.arange(3))
    np.testing.assert_array_equal(
        y, [ej.simulate(KEY, MODEL, THETA, sweep_count, start="complete") for sweep_count in range(3)]
    )


@pytest.mark.slow
def test_zero_sweeps_return_the_start_graphs():
    theta, start_graphs = np.zeros((4000, 2)), brute.draw_random_graphs(np.random.default_rng(0), 4, np.full(4000, 0.3))
    assert not ej.simulate(KEY, MODEL, theta, sweeps=0).any()
    assert (ej.density(ej.simulate(KEY, MODEL, theta, sweeps=0, start="complete")) == 1).all()
    np.testing.assert_array_equal(ej.simulate(KEY, MODEL, theta, sweeps=0, start=start_graphs), start_graphs)
    random_starts = ej.simulate(KEY, MODEL, theta + 9, sweeps=0, start="random")
    assert brute.compute_p_value(brute.get_graph_index(random_starts), np.full(64, 1 / 64)) > 1e-3


@pytest.mark.parametrize("n", [7, pytest.param(40, marks=pytest.mark.slow)])
def test_a_norm_works_without_an_edges_term(n):
    y = ej.simulate(KEY, ej.Model("triangle", n, norm="epibolic"), np.zeros((2000, 1)), sweeps=1)
    assert ej.density(y).mean() == pytest.approx(expit(np.log(3)), abs=4 * 0.433 / np.sqrt(1000 * n * (n - 1)))


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["edges + kstar(2)", "edges + nsp(0)"])
def test_extreme_coefficients_cause_no_improbable_transition(formula):
    model, theta = ej.Model(formula, 7), np.repeat([[-50.0, 0], [50, 0], [50, -50], [-50, -50], [50, 50]], 4000, axis=0)
    y = np.asarray(ej.simulate(KEY, model, theta, sweeps=50, start="random")).reshape(5, 4000, 7, 7)
    assert np.isin(y, (0, 1)).all()
    assert not y[0].any()
    assert (ej.density(y[1]) == 1).all()
    # The dyad that was updated last must not be in a state with log-odds of -50 or less.
    last_log_odds = (np.asarray(model.change_statistics(y))[:, :, 6, 5] * theta.reshape(5, 4000, 2)).sum(-1)
    assert (np.where(y[:, :, 6, 5] == 1, last_log_odds, -last_log_odds) >= 0).all()


def test_invalid_input_under_jit_returns_nan():
    simulate = jax.jit(lambda theta, start: ej.simulate(KEY, MODEL, theta, 2, start))
    starts = np.zeros((4, 4, 4))
    starts[3, 0, 1] = 1
    y = simulate(np.array([[0, 0], [np.nan, 0], [0, np.inf], [0, 0]]), starts)
    assert np.isnan(y).all((1, 2)).tolist() == [False, True, True, True]
    assert np.isfinite(y[0]).all()


@pytest.mark.slow
def test_double_precision_gives_the_same_draws():
    with jax.enable_x64(False):
        single = ej.simulate(KEY, MODEL, np.tile(THETA, (50, 1)))
    with jax.enable_x64():
        double = ej.simulate(KEY, MODEL, np.tile(THETA, (50, 1)))
    assert (single.dtype, double.dtype) == (np.float32, np.float64)
    np.testing.assert_array_equal(single, double)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"theta": [1, 2, 3]}, r"2 coefficients \(edges, triangle\)"),
        ({"theta": [[0, 0], [0, np.nan]]}, "triangle is nan at index 1"),
        ({"theta": [np.inf, 0]}, "edges is inf"),
        ({"theta": {"edges": 1}}, "No value is given for triangle"),
        ({"start": np.triu(np.ones((4, 4)), 1)}, "asymmetric"),
        ({"start": 2 - 2 * np.eye(4)}, "only 0 and 1"),
        ({"start": np.eye(4)}, "self-ties"),
        ({"start": np.zeros((5, 5))}, r"shape \(..., 4, 4\)"),
        ({"start": "full"}, "Unknown start"),
        ({"sweeps": -1}, "sweeps must be an integer"),
        ({"key": 0}, "JAX random key"),
        ({"schedule": "chequerboard"}, "Did you mean 'checkerboard'"),
        ({"model": ej.Model("edges + nsp(0)", 4), "schedule": "checkerboard"}, "wrong distribution: under nsp0"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        ej.simulate(**({"key": KEY, "model": MODEL, "theta": THETA} | arguments))
