"""Compares annealing with reference values that are computed independently of it."""

from math import comb

import numpy as np
import pytest

import ergmjax as ej
from ergmjax.equilibrium.annealing import populations, strata
from tests.truth import exact

FORMULAS = ["edges + kstar(2)", "edges + nsp(0)", "edges + triangle"]


def run_annealing(model, points, **options):
    return ej.sweep(model, points, method="annealing", progress=False, **options)


def stack_values(records):
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def assert_accurate(result, expected):
    assert result["resolved"].mean() >= 0.99
    for name in expected.keys() & {"density", "centralization"}:
        assert abs(result[name] - expected[name]).max() < 0.05
    assert (abs(result["log_z"] - expected["log_z"]) / (result["log_z_se"] + 0.01)).max() < 5


def assert_calibrated(result, expected):
    for name in ("density", "centralization", "log_z", "entropy"):
        errors = result[f"{name}_se"].values
        z_scores = ((result[name].values - expected[name]) / errors)[errors > 5e-4]
        assert 0.7 < np.sqrt(np.mean(z_scores**2)) < 1.35, name


@pytest.mark.parametrize(
    "formula", [FORMULAS[0], *(pytest.param(each, marks=pytest.mark.slow) for each in FORMULAS[1:])]
)
def test_annealing_is_accurate_at_uniform_points_on_ten_nodes(formula):
    model, points = ej.Model(formula, 10), np.random.default_rng(0).uniform(-5, 5, (400, 2))
    result, expected = run_annealing(model, points), exact.solve_ten_nodes(model.names, points)
    assert_accurate(result, expected)
    assert_calibrated(result, expected)


@pytest.mark.slow
@pytest.mark.parametrize("formula", [FORMULAS[0], *(each for each in FORMULAS[1:])])
def test_annealing_is_accurate_at_maximum_susceptibility_on_ten_nodes(formula):
    model, points = ej.Model(formula, 10), np.random.default_rng(1).uniform(-5, 5, (8000, 2))
    points = points[np.argsort(exact.solve_ten_nodes(model.names, points)["cov_edges_edges"])[-20:]]
    results, expected = (
        [run_annealing(model, points, seed=seed) for seed in range(3)],
        exact.solve_ten_nodes(model.names, points),
    )
    for result in results:
        assert_accurate(result, expected)
    # A covariance has no standard error, and one estimate can be wrong by 50% if a rare phase dominates it.
    covariance = np.mean([result["cov_edges_edges"] for result in results], axis=0)
    np.testing.assert_allclose(covariance, expected["cov_edges_edges"], rtol=0.2)


@pytest.mark.slow
def test_annealing_matches_enumeration_with_a_norm_and_an_observable():
    model, axis = ej.Model("kstar(2) + triangle + nsp(0)", 7, norm="epibolic"), np.linspace(-0.9, 0.6, 5)
    options = {"observables": {"isolates": lambda y: (y.sum(0) == 0).sum()}, "progress": False}
    grid = dict.fromkeys(model.names, axis)
    result, expected = ej.sweep(model, grid, method="annealing", **options), ej.sweep(model, grid, **options)
    assert_accurate(result, dict(expected))
    assert (abs(result["isolates"] - expected["isolates"]) < 5 * result["isolates_se"] + 0.003).all()


@pytest.mark.slow
@pytest.mark.parametrize("n", [16, 32])
def test_both_phases_have_equal_probability_on_the_symmetry_line(n):
    slopes = np.array([5 / (n - 2), 1, 5])
    result = run_annealing(ej.Model("edges + kstar(2)", n), np.c_[-(n - 2) * slopes, slopes])
    np.testing.assert_allclose(result["density"], 0.5, atol=0.05)


@pytest.mark.slow
def test_broad_phases_have_equal_probability_on_64_nodes():
    result = run_annealing(ej.Model("edges + kstar(2)", 64), [[-3, 3 / 62]], tolerance=0.03)
    assert result["density"].item() == pytest.approx(0.5, abs=0.1)


def test_annealing_is_accurate_across_the_two_star_transition():
    points = [[-14 * slope + shift, slope] for slope in (0.12, 0.2, 0.3) for shift in (-0.02, -0.005, 0.01)]
    expected = stack_values([exact.solve_two_star(16, *point) for point in points])
    assert_accurate(run_annealing(ej.Model("edges + kstar(2)", 16), points), expected)


def test_the_two_star_reference_integral_matches_enumeration():
    integrated, enumerated = (
        exact.solve_two_star(10, -2.8, 0.345),
        exact.solve_ten_nodes(["edges", "kstar2"], [[-2.8, 0.345]]),
    )
    assert integrated == pytest.approx({name: enumerated[name][0] for name in integrated}, abs=0.01)


def make_triangle_transition_case(n):
    coexistence = np.logaddexp(0, 5) * comb(n, 2) / comb(n, 3)
    points = np.c_[np.full(5, -5), coexistence + np.array([-15, -1, 0, 1, 15]) / comb(n, 3)]
    return points, stack_values([exact.solve_empty_or_complete(n, *point) for point in points])


@pytest.mark.slow
@pytest.mark.parametrize("n", [16, 32])
def test_annealing_is_accurate_across_the_triangle_transition(n):
    points, expected = make_triangle_transition_case(n)
    assert_accurate(run_annealing(ej.Model("edges + triangle", n), points), expected)


def test_density_is_wrong_without_the_complete_graph_reference(monkeypatch):
    monkeypatch.setitem(populations.REFERENCE_SIGNS, "complete", populations.REFERENCE_SIGNS["empty"])
    points, expected = make_triangle_transition_case(16)
    assert abs(run_annealing(ej.Model("edges + triangle", 16), points)["density"] - expected["density"]).max() > 0.9


def test_log_z_is_overestimated_if_overlapping_paths_are_added(monkeypatch):
    def compute_unit_weights(stratum, *arguments):
        return np.ones(len(stratum)), strata.compute_path_weights(stratum, *arguments)[1]

    monkeypatch.setattr("ergmjax.equilibrium.annealing.path_combination.compute_path_weights", compute_unit_weights)
    model, points = ej.Model("edges + triangle", 10), [[0, 0]]
    assert run_annealing(model, points)["log_z"] - exact.solve_ten_nodes(model.names, points)["log_z"] > 1


def test_bipartite_graphs_are_counted_with_all_their_labellings():
    points = [[2, -4], [4.5, -3]]
    assert_accurate(
        run_annealing(ej.Model("edges + triangle", 16), points),
        stack_values([exact.solve_bipartite(16, e) for e, _ in points]),
    )


@pytest.mark.slow
def test_node_moves_are_needed_to_rearrange_cliques(monkeypatch):
    model, points = ej.Model("edges + nsp(0)", 16), [[4.95, 4.8], [5.06, 4.8]]
    expected = stack_values([exact.solve_cliques(16, *point) for point in points])
    assert_accurate(run_annealing(model, points), expected)
    monkeypatch.setattr("ergmjax.equilibrium.annealing.convergence.MIN_ACCEPTANCE_RATE", np.inf)
    with pytest.warns(ej.UnresolvedWarning), pytest.raises(AssertionError):
        assert_accurate(run_annealing(model, points, effort=2), expected)


def test_an_unresolved_point_is_nan_and_warns():
    with pytest.warns(ej.UnresolvedWarning, match="1 of 2 points are unresolved.*Raise effort"):
        result = run_annealing(ej.Model("edges + kstar(2)", 10), [[-2.8, 0.35], [-5, 0]], effort=0)
    assert result["resolved"].values.tolist() == [False, True]
    assert result.drop_vars("resolved").isel(point=0).to_dataarray().isnull().all()
    assert result.isel(point=1).to_dataarray().notnull().all()


@pytest.mark.slow
def test_annealing_handles_extreme_coefficients_and_two_nodes():
    model, points = ej.Model("edges + kstar(2)", 10), [[-50, 50], [50, -50], [-50, -50], [1e6, 0]]
    assert_accurate(run_annealing(model, points), exact.solve_ten_nodes(model.names, points))
    two_node_result = run_annealing(ej.Model("edges", 2), [[1.0]])
    assert two_node_result["density"].item() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.04)
    assert two_node_result["centralization"].isnull().all()
