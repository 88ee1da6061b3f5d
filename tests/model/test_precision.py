"""Tests of counts and differences that single precision cannot represent, and of undefined derivatives."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy.special import expit

import ergmjax as ej
from tests.truth import brute

KEY, MODEL, THETA = jax.random.key(0), ej.Model("edges + triangle", 4), np.array([-0.5, 0.5], np.float32)
GRAPH = np.float32(np.eye(4, k=1) + np.eye(4, k=-1))


@pytest.mark.parametrize("n", [600, pytest.param(2048, marks=pytest.mark.slow)])
def test_counts_are_exact_beyond_float32_and_int32(n):
    y = 1 - np.eye(n)
    y[0, 1] = y[1, 0] = 0
    model = ej.Model("triangle + kstar(4) + cycle(4)", n)
    expected = [
        math.comb(n, 3) - (n - 2),
        (n - 2) * math.comb(n - 1, 4) + 2 * math.comb(n - 2, 4),
        3 * math.comb(n, 4) - (n - 2) * (n - 3),
    ]
    assert model.statistics(y).tolist() == expected


def test_small_counts_keep_the_callers_array_type():
    values = MODEL.statistics(GRAPH)
    assert isinstance(values, jax.Array)
    assert (values.dtype, values.tolist()) == (np.float32, [3, 0])


@pytest.mark.slow
def test_differences_and_means_of_large_counts_are_exact():
    n, complete = 40, 1 - np.eye(40)
    model, y = ej.Model("edges + kstar(9)", n), complete.copy()
    y[0, 1] = y[1, 0] = 0
    assert model.change_statistics(y)[0, 2, 1] == math.comb(n - 3, 8) + math.comb(n - 2, 8)
    gradient = jax.grad(lambda theta: ej.contrastive_loss(KEY, model, theta, y, 0, chains=1, start=complete))
    assert gradient(np.zeros(2)).tolist() == pytest.approx([1, 2 * math.comb(n - 2, 8)], rel=1e-7)
    result = ej.sweep(model, [[0, 0]], method="gibbs", sweeps=0, start="complete", progress=False)
    assert result["mean_kstar9"].item() == n * math.comb(n - 1, 9)


@pytest.mark.slow
def test_the_gradient_of_an_expectation_is_not_lost_beside_a_large_mean():
    def compute_mean(theta):
        return ej.expectation(KEY, ej.Model("edges", 12), theta, lambda y: 1e7 + y.sum() / 2)

    assert jax.grad(compute_mean)(jnp.array([3.0])).item() == pytest.approx(66 * expit(3) * expit(-3), rel=0.1)


def test_the_gradient_of_an_mple_that_only_its_penalty_determines():
    """Offsets of ±40 contradict every dyad, so the score is constant until a log-odds comes near 0."""
    y = brute.draw_random_graphs(np.random.default_rng(0), 6, [0.5], False)[0]
    contradiction = 40 * (1 - 2 * y)
    tied, untied = (np.argwhere(np.triu(y == value, 1))[:3] for value in (1, 0))
    x = np.zeros((6, 6))
    x[*tied.T], x[*untied.T] = [1, 2, 4.25], [3, 3, 1.25 - 2**-12]
    net = ej.Network(y, covariates={"x": x + x.T, "z": contradiction})
    model = ej.Model('edgecov("x") + offset(edgecov("z"))', net, offset_coef=[1])

    def compute_estimate(l2):
        return ej.mple(model, y, l2)[0]

    # The score is 2^-12 = 2·l2·θ.
    l2 = np.float32([1e-4, 2e-4])
    values, gradients = jax.vmap(jax.value_and_grad(jax.jit(compute_estimate)))(l2)
    np.testing.assert_allclose(values, 2**-13 / l2, rtol=1e-5)
    np.testing.assert_allclose(gradients, -(2**-13) / l2**2, rtol=1e-5)


def sample_graph(theta):
    return ej.simulate(KEY, MODEL, theta, sweeps=1)


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (sample_graph, THETA),
        (lambda y: ej.simulate(KEY, MODEL, THETA, start=y), GRAPH),
        (MODEL.statistics, GRAPH),
        (MODEL.change_statistics, GRAPH),
        (lambda y: ej.log_pseudolikelihood(MODEL, THETA, y), GRAPH),
        (lambda y: ej.contrastive_loss(KEY, MODEL, THETA, y), GRAPH),
        (lambda theta: ej.choice_process(KEY, MODEL, theta, 1), THETA),
        pytest.param(lambda y: ej.mple(MODEL, y, 1), GRAPH, marks=pytest.mark.slow),
        pytest.param(lambda rate: ej.choice_process(KEY, MODEL, THETA, 1, rates=rate), 1.0, marks=pytest.mark.slow),
    ],
)
def test_undefined_derivative_error_suggests_expectation(function, argument):
    with pytest.raises(ValueError, match=r"no derivative.*ergmjax\.expectation"):
        jax.jit(jax.grad(lambda argument: function(argument).sum()))(argument)


def test_eager_and_forward_derivatives_raise_too():
    for call in (
        lambda: jax.grad(lambda theta: sample_graph(theta).sum())(THETA),
        lambda: jax.jvp(sample_graph, (THETA,), (THETA,)),
        lambda: jax.jit(jax.jacfwd(sample_graph))(THETA),
    ):
        with pytest.raises(ValueError, match=r"ergmjax\.expectation"):
            call()


def test_graphs_that_are_constants_or_auxiliary_outputs_raise_nothing():
    def compute_loss(theta):
        before, after = (
            sample_graph(lax.stop_gradient(theta)),
            lax.stop_gradient(MODEL.statistics(chains := sample_graph(theta))),
        )
        return theta @ (MODEL.statistics(before) + after), chains

    gradient, chains = jax.grad(compute_loss, has_aux=True)(THETA)
    np.testing.assert_array_equal(gradient, 2 * brute.compute_statistics(MODEL.names, np.asarray(chains)))
