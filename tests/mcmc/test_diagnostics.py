"""Convergence diagnostics, compared with ArviZ and with the exact values of autoregressive chains."""

import numpy as np
import pytest
from arviz_stats.base import array_stats as arviz

from ergmjax.mcmc import diagnostics

CORRELATIONS = np.array([0, 0.5, 0.9])


def draw_autoregressive_chains(draw_count, chain_count):
    """Returns stationary AR(1) chains of unit variance, with one statistic for each of CORRELATIONS."""
    draws = np.random.default_rng(0).normal(size=(draw_count, chain_count, len(CORRELATIONS)))
    for index in range(1, draw_count):
        draws[index] = CORRELATIONS * draws[index - 1] + np.sqrt(1 - CORRELATIONS**2) * draws[index]
    return draws


def test_effective_sample_size_of_long_chains_matches_arviz():
    # At a correlation of 0.9 these chains are too short for ArviZ, whose estimate is then 20% below the exact value.
    draws = draw_autoregressive_chains(400, 2048)[..., :2]
    expected = arviz.ess(draws.T, method="mean")
    np.testing.assert_allclose(diagnostics.estimate_effective_sample_size(draws), expected, rtol=4 * np.sqrt(2 / 2048))


@pytest.mark.parametrize("drift", [0, 10])
def test_autocorrelation_time_of_short_chains_is_exact_with_or_without_drift(drift):
    draws = draw_autoregressive_chains(6, 2**15) + drift * np.arange(6)[:, None, None]
    expected = (CORRELATIONS ** abs(np.arange(6) - np.arange(6)[:, None])[..., None]).sum((0, 1)) / 6
    np.testing.assert_allclose(diagnostics.estimate_autocorrelation_time(draws), expected, rtol=4 * np.sqrt(2 / 2**15))


@pytest.mark.parametrize(("draw_count", "group_count"), [(4, 1), (7, 4), (50, 8)])
def test_nested_r_hat_equals_that_of_arviz(draw_count, group_count):
    draws = draw_autoregressive_chains(draw_count, 32) + 0.05 * np.arange(32)[:, None]
    halves = np.hstack([draws[: draw_count // 2], draws[-(draw_count // 2) :]])
    expected = arviz.rhat_nested(halves.T, np.arange(2 * group_count).repeat(32 // group_count), method="identity")
    np.testing.assert_allclose(diagnostics.compute_nested_r_hat(draws, group_count), expected, rtol=1e-12)


def test_drift_is_detected_and_a_constant_statistic_is_stationary():
    draws = draw_autoregressive_chains(40, 128)
    assert diagnostics.is_stationary(draws).all()
    assert not diagnostics.is_stationary(draws + np.linspace(0, 2, 40)[:, None, None]).any()
    for constant in (0 * draws, 1e6 + 1e-9 * draws.cumsum(0), np.ones(draws.shape, int)):
        assert diagnostics.is_stationary(constant).all()
        assert (diagnostics.estimate_effective_sample_size(constant) == 40 * 128).all()
    with pytest.raises(ValueError, match="at least 4 draws"):
        diagnostics.compute_nested_r_hat(draws[:3])
