import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import ergmjax as ej
from tests.truth import brute

MODEL = ej.Model("edges + kstar(2)", 5, norm="symphonic")
POINTS = np.random.default_rng(0).uniform(-0.5, 0.5, (40, 2))


def run_sweep(points=POINTS, model=MODEL, **options):
    return ej.sweep(model, points, progress=False, **options)


def test_a_grid_keeps_the_order_of_its_axes_and_agrees_with_a_list():
    grid = run_sweep({"kstar2": [0.1, 0.2, 0.3], "norm": ["epibolic", "symphonic"], "edges": [-1, 1], "n": [4, 5]})
    assert grid["density"].dims == ("kstar2", "norm", "edges", "n")
    for norm in ("epibolic", "symphonic"):
        list_result = run_sweep([[1, 0.2]], ej.Model(MODEL.formula, 4, norm=norm))
        assert grid["density"].sel(n=4, norm=norm, edges=1, kstar2=0.2) == pytest.approx(list_result["density"].item())


def test_a_scalar_fixes_a_coefficient():
    assert run_sweep({"edges": [0, 1], "kstar2": 0.5})["density"].dims == ("edges",)
    assert run_sweep({"edges": 0, "kstar2": 0})["density"].item() == pytest.approx(0.25)


def test_a_data_frame_is_a_list_of_points_joined_by_name():
    xr.testing.assert_identical(run_sweep(pd.DataFrame({"kstar2": POINTS[:, 1], "edges": POINTS[:, 0]})), run_sweep())


def test_gibbs_chains_have_calibrated_errors_and_are_not_resolved():
    observables = {"path": lambda y: y[0, 1] * y[1, 2]}
    result = run_sweep(method="gibbs", chains=3000, sweeps=40, start="random", observables=observables)
    expected = run_sweep(observables=observables)
    for name in ("density", "centralization", "mean_kstar2", "path"):
        assert 0.7 < np.sqrt((((result[name] - expected[name]) / result[f"{name}_se"]) ** 2).mean()) < 1.3
    assert not result["resolved"].any()
    assert (result.attrs["start"], result.attrs["sweeps"], result.attrs["method"]) == ("random", 40, "gibbs")


def test_one_chain_stays_in_its_phase_and_has_no_standard_error():
    result = run_sweep([[-9, 2]], ej.Model(MODEL.formula, 7), method="gibbs", sweeps=5)
    assert result["density"].item() == 0
    assert np.isnan(result["density_se"].item())


def test_a_start_graph_is_used_and_recorded():
    start = brute.draw_random_graphs(np.random.default_rng(0), 5, [0.5])[0]
    result = run_sweep(method="gibbs", sweeps=0, start=start)
    assert (result["mean_edges"] == start.sum() / 2).all()
    np.testing.assert_array_equal(result["start_graph"], start)


@given(st.integers(1, 50), st.sampled_from([1, 7, 1000]))
def test_draws_do_not_depend_on_the_chunk_size(chunk_size, chains):
    options = {"method": "gibbs", "chains": chains, "sweeps": 3}
    xr.testing.assert_identical(run_sweep(chunk_size=chunk_size, **options), run_sweep(**options))


def test_draws_do_not_depend_on_the_sweeps_per_call(monkeypatch):
    options = {"method": "gibbs", "chains": 100, "sweeps": 23, "start": "random"}
    expected = run_sweep(**options)
    monkeypatch.setattr("ergmjax.phases.gibbs.MAX_CALL_SECONDS", 4e-5)
    xr.testing.assert_identical(run_sweep(**options), expected)
    assert not run_sweep(seed=2**40, **options)["density"].equals(expected["density"])


def test_annealing_does_not_depend_on_the_chunk_size():
    xr.testing.assert_allclose(run_sweep(method="annealing", chunk_size=3), run_sweep(method="annealing"), rtol=1e-9)


def test_the_progress_bar_counts_the_points(capsys):
    ej.sweep(MODEL, POINTS)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": {"edges": 0, "kstar": [1]}}, "Unknown grid axis 'kstar'. Did you mean 'kstar2'"),
        ({"points": {"edges": [0, 1]}}, "No value is given for kstar2"),
        ({"points": {"edges": [], "kstar2": 0}}, "axis edges must be one value or a list"),
        ({"points": {"edges": [0, np.nan], "kstar2": 0}}, "edges is nan"),
        ({"points": {"edges": "a", "kstar2": 0}}, "real numbers"),
        ({"points": np.zeros((4, 3))}, "2 coefficients"),
        ({"points": np.zeros((0, 2))}, "m > 0"),
        ({"points": {"edges": np.zeros(10**5), "kstar2": np.zeros(10**5)}}, "at most 4,294,967,296 points"),
        ({"points": {"edges": np.zeros(2**16), "kstar2": np.zeros(2**16)}}, "GB of memory"),
        ({"method": "gibs"}, "Did you mean 'gibbs'"),
        ({"sweeps": 780}, 'sweeps is an option of the method "gibbs"'),
        ({"method": "gibbs", "effort": 2}, 'effort is an option of the method "annealing"'),
        ({"method": "exact", "n": 9}, "at most 8 nodes"),
        ({"n": 1000}, "at most 256 nodes"),
        ({"n": 9, "tolerance": 0}, "tolerance must be a positive number"),
        ({"seed": -1}, "seed must be .* from 0 to"),
        ({"observables": {"density": lambda y: y.sum()}}, "already has a variable named 'density'"),
        ({"observables": {"a/b": lambda y: y.sum()}}, "name must start with a letter"),
        ({"observables": {"rank": np.linalg.matrix_rank}}, "'rank' must be a function, written with jax.numpy"),
        ({"observables": {"degrees": lambda y: y.sum(0)}, "n": [4, 5]}, "same shape at every n"),
    ],
)
def test_invalid_arguments_raise_specific_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        run_sweep(**arguments)
