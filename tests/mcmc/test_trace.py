"""`sample_statistics` against enumeration, and against the graphs of `simulate`."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ergmjax as ej
from ergmjax.mcmc.checkerboard import CheckerboardKernel
from tests.truth import brute

KEY = jax.random.key(0)
MODEL = ej.Model("edges + nsp(0)", 4, norm="epibolic")
THETA = np.tile([-0.5, -1.2], (20_000, 1))
DRAW_COUNT = 2
sample = partial(ej.sample_statistics, model=MODEL, theta=THETA, draw_count=DRAW_COUNT, burn_in=20, thinning=10)


def compute_pair_p_value(statistics):
    """Tests whether the two draws of each chain are independent draws from the model."""
    levels, level_index = np.unique(
        brute.compute_model_statistics(MODEL, brute.enumerate_graphs(4)) @ [100, 1], return_inverse=True
    )
    probabilities = np.bincount(level_index, brute.compute_distribution(MODEL, THETA[0])[0])
    pair_indices = np.searchsorted(levels, np.asarray(statistics) @ [100, 1]) @ [len(levels), 1]
    return brute.compute_p_value(pair_indices, np.outer(probabilities, probabilities).ravel())


def test_thinned_draws_are_independent_draws_from_the_model():
    assert compute_pair_p_value(sample(KEY).statistics) > 1e-3
    assert compute_pair_p_value(sample(KEY, thinning=1).statistics) < 1e-20
    assert compute_pair_p_value(sample(KEY, burn_in=0, thinning=1, start="complete").statistics) < 1e-20


def test_chi_square_rejects_an_invalid_kernel(monkeypatch):
    monkeypatch.setattr("ergmjax.mcmc.trace.select_kernel", lambda *_, **__: CheckerboardKernel(4))
    # The other term names make this a new program, which no other test uses.
    model = ej.Model("edges + offset(nsp(0))", 4, norm="epibolic", offset_coef=THETA[0, 1])
    assert compute_pair_p_value(sample(KEY, model=model, theta=THETA[:, :1]).statistics) < 1e-20


@pytest.mark.parametrize("start", ["empty", "random"])
def test_continued_run_equals_uninterrupted_run(start):
    first = sample(KEY, start=start, thinning=1)
    second = sample(KEY, start=first, burn_in=0, thinning=1)
    np.testing.assert_array_equal(second.statistics, sample(KEY, start=start, burn_in=22, thinning=1).statistics)
    assert (second.sweep_count == 24).all()
    assert (sample(jax.random.key(1), start=first, burn_in=0, thinning=1).statistics != second.statistics).any()


@pytest.mark.parametrize(
    ("formula", "n", "directed", "chain_count"),
    [
        ('edges + nodefactor("group") + edgecov("distance")', 40, True, 3),
        pytest.param('edges + nodematch("group") + gwesp(0.5, TRUE)', 34, False, 100, marks=pytest.mark.slow),
    ],
)
def test_draws_describe_the_graphs_of_simulate(formula, n, directed, chain_count):
    model = ej.Model(
        formula, net := ej.example_network(n, directed=directed), free=np.add.outer(range(n), range(n)) % 3 > 0
    )
    theta = np.random.default_rng(0).uniform(-1, 0.2, (chain_count, len(model.names)))
    trace = ej.sample_statistics(KEY, model, theta, 3, 1, 2, net, observables={"degrees": lambda y: y.sum(1)})
    y = np.stack([ej.simulate(KEY, model, theta, sweep_count, net) for sweep_count in (3, 5, 7)], axis=1, dtype=float)
    np.testing.assert_allclose(trace.statistics, brute.compute_model_statistics(model, y), rtol=1e-6)
    np.testing.assert_array_equal(trace.observables["degrees"], y.sum(-1))
    np.testing.assert_allclose(trace.observables["density"], y.sum((-2, -1)) / (n * (n - 1)), rtol=1e-6)
    np.testing.assert_allclose(trace.observables["centralization"], brute.compute_centralization(y), rtol=1e-6)


def test_jit_and_vmap_equal_single_calls_and_mark_invalid_chains():
    keys, theta = jax.random.split(KEY, 3), np.array([[0.3, -1], [np.nan, 0], [-1, 0.5]])

    @jax.jit
    @jax.vmap
    def sample_twice(key, theta):
        first = sample(key, theta=theta, start="random")
        return sample(key, theta=jnp.nan_to_num(theta), start=first, burn_in=0)

    trace, expected = sample_twice(keys, theta), sample(keys[2], theta=theta[2], start="random", burn_in=40)
    np.testing.assert_array_equal(trace.statistics[2], expected.statistics)
    assert np.isnan(trace.statistics).all((1, 2)).tolist() == [False, True, False]
    assert trace.sweep_count.tolist() == [60, -1, 60]


def test_counts_above_single_precision_are_exact():
    statistics = sample(KEY, model=ej.Model("edges + kstar(8)", 31), theta=[50.0, 0], start="complete").statistics
    assert statistics.tolist() == [[465, 31 * math.comb(30, 8)]] * DRAW_COUNT


def test_program_has_no_dense_graphs():
    run = jax.jit(lambda theta: sample(KEY, model=ej.Model("edges + triangle", 70), theta=theta))
    text = run.lower(np.zeros((48, 2))).as_text()
    assert "70x48x" in text
    assert not any(shape in text for shape in ("48x70x70x", "70x70x48x"))


def test_empty_batch_gives_an_empty_trace():
    assert sample(KEY, theta=np.zeros((0, 2))).statistics.shape == (0, DRAW_COUNT, 2)


def test_gradient_raises_an_error():
    with pytest.raises(ValueError, match="no derivative"):
        jax.jit(jax.grad(lambda theta: sample(KEY, theta=theta).statistics.sum())).lower(THETA)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key": 0}, "JAX random key"),
        ({"model": "edges"}, "with a Model as the model"),
        ({"theta": [np.inf, 0]}, "edges is inf"),
        ({"draw_count": 0}, "draw_count must be an integer from 1"),
        ({"burn_in": -1}, "burn_in must be an integer from 0"),
        ({"thinning": 0.5}, "thinning must be an integer from 1"),
        ({"thinning": 2**30}, "total number of sweeps"),
        ({"draw_count": 10**8, "thinning": 1}, "fewer chains or draws"),
        ({"start": "full"}, "Unknown start"),
        ({"start": np.zeros((3, 4, 4))}, "do not broadcast"),
        ({"observables": {"density": jnp.sum}}, "already has an observable named 'density'"),
        ({"schedule": "checkerboard"}, "wrong distribution"),
    ],
)
def test_invalid_argument_raises_a_descriptive_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        sample(**({"key": KEY} | arguments))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 5}, "n = 5"),
        ({"n": 4, "directed": True}, "directed = True"),
        ({"n": 4, "free": np.eye(4)[::-1]}, "not free"),
    ],
)
def test_trace_of_another_sample_space_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        sample(KEY, model=ej.Model("edges + isolates", **options), start=sample(KEY))
