"""Newton's method for logistic regression, in NumPy and under jit."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import ergmjax as ej
from ergmjax.inference.newton import maximize_likelihood, maximize_likelihood_on_host
from ergmjax.inference.regression import Regression

maximize_likelihood_jit = jax.jit(maximize_likelihood)


@given(st.integers(0, 2**31), st.sampled_from([0, 1, 8]), st.sampled_from([0.0, 1e-3, 1.0]))
def test_both_solvers_converge_when_full_steps_overshoot(seed, offset_scale, l2):
    rng = np.random.default_rng(seed)
    x, offset = rng.normal(size=(12, 4)) * 10.0 ** rng.integers(-3, 4, 4), offset_scale * rng.normal(size=12)
    tied, untied = rng.integers(1, 50, (2, 12)).astype(float)
    centre, is_estimated, fixed_values = rng.normal(size=4), np.array([True, True, False, True]), 1 / abs(x).max(0)
    problem = Regression(x, offset, tied, untied), np.full(4, l2), centre, is_estimated, fixed_values
    with jax.enable_x64():
        estimates = maximize_likelihood_on_host(*problem), np.asarray(maximize_likelihood_jit(*problem))
    for theta in estimates:
        gradient = (tied - (tied + untied) * expit(x @ theta + offset)) @ x - 2 * l2 * (theta - centre)
        assert (abs(gradient) < 1e-8 * (1 + abs(x).sum(0)))[is_estimated].all()
        assert theta[2] == fixed_values[2]


def test_host_solver_returns_nan_for_separated_or_collinear_columns():
    ones, ramp = np.ones(4), np.arange(4.0)
    for column, tied in [(ramp, ramp // 2), (2 * ones, ramp % 2)]:
        regression = Regression(np.c_[ones, column], 0 * ones, tied, 1 - tied)
        assert np.isnan(maximize_likelihood_on_host(regression, 0.0, np.zeros(2), np.ones(2, bool), np.zeros(2))).all()
        assert np.isfinite(
            maximize_likelihood_on_host(regression, 0.1, np.zeros(2), np.ones(2, bool), np.zeros(2))
        ).all()


def test_solver_converges_with_an_outlier_covariate():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = np.c_[np.ones(60), np.r_[6e6, rng.normal(size=59)]]
        tied = (rng.logistic(size=60) < x @ [-1, 2]) * 1.0
        theta = maximize_likelihood_on_host(
            Regression(x, 0 * tied, tied, 1 - tied), 0.1, np.zeros(2), np.ones(2, bool), 0 * x[0]
        )
        np.testing.assert_allclose((tied - expit(x @ theta)) @ x, 0.2 * theta, atol=1e-5, equal_nan=False)


def test_weights_and_the_penalty_scale_together_on_an_empty_graph():
    model, empty = ej.Model("edges + sociality", 10), np.zeros((10, 10))
    scaled, unscaled = (ej.mple(model, empty, scale / 1e4, weights=empty + scale) for scale in (1e4, 1.0))
    assert np.isfinite(scaled).all()
    np.testing.assert_allclose(scaled, unscaled, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-160, 1e-200])
def test_variance_overflow_raises_fit_error(unit):
    net = ej.example_network(9, seed=2)
    net = ej.Network(net.adjacency, covariates={"x": unit * net.covariate("distance")})
    with pytest.raises(ej.FitError):
        ej.fit('edges + edgecov("x")', net)
