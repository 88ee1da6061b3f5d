"""The estimation code that every model family shares, on problems that are not ERGMs."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ergmjax as ej
from ergmjax.inference.result import Estimate, FitResult
from ergmjax.inference.stochastic_approximation import run_gradient_steps


def test_stochastic_approximation_finds_the_log_rates_of_poisson_counts():
    rng, observed = np.random.default_rng(0), np.array([3.0, 400.0])

    def estimate_gradient(theta):
        counts = rng.poisson(np.exp(theta))
        return observed - counts, counts

    iterates, counts = run_gradient_steps(estimate_gradient, np.log([1, 300]), np.diag(observed), 0.05, 2000, 10)
    assert (iterates.shape, len(counts)) == ((2001, 2), 2000)
    np.testing.assert_array_less(abs(iterates[400:].mean(0) - np.log(observed)), 4 / np.sqrt(1600 * observed))


def test_generic_result_has_a_table_a_summary_and_a_file(tmp_path):
    draws = np.random.default_rng(0).normal(size=(8, 64, 2))
    estimate = Estimate(np.array([1.96, -3]), np.diag([1.0, 4]), np.zeros(2), "Monte Carlo", -10, 0, draws=draws)
    result = FitResult.from_estimate(
        estimate, ["a", "b", "c"], {"b": 0.5}, formula="y ~ a + b + c", method="method of moments", observation_count=50
    )
    np.testing.assert_allclose(
        result.table[["estimate", "se", "p"]], [[1.96, 1, 0.05], [0.5, 0, np.nan], [-3, 2, 0.1336]], atol=1e-4
    )
    assert (result.aic, result.bic) == pytest.approx((24, 20 + 2 * np.log(50)))
    assert "Data: 50 observations\n\nMethod of moments results:" in result.summary()
    ej.save(result, path := tmp_path / "fit.nc")
    loaded = ej.load(path)
    assert type(loaded) is FitResult
    assert loaded.summary() == result.summary()
    pd.testing.assert_frame_equal(loaded.diagnostics, result.diagnostics)
    xr.load_dataset(path).drop_attrs().assign_attrs(fit_format_version=2, fit_family="other").to_netcdf(path)
    with pytest.raises(ValueError, match="family 'other' is unknown"):
        ej.load(path)
