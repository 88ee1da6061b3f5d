from math import comb

import numpy as np
import pytest
import xarray as xr

import ergmjax as ej
from tests.truth import brute, exact


@pytest.mark.parametrize("axis_length", [11, 41, 201])
def test_the_two_star_transition_is_found_on_the_symmetry_line_between_grid_points(axis_length):
    grid = {"edges": np.linspace(-9, 4, axis_length), "kstar2": np.linspace(-2.1, 2.05, axis_length)}
    line = ej.transition_line(ej.sweep(ej.Model("edges + kstar(2)", 7), grid, progress=False)).query("edges < -3")
    assert set(line["along"]) == {"edges", "kstar2"}
    assert (line["jump"] > 0.3).all()
    step = np.where(line["along"] == "edges", 13, 5 * 4.15) / (axis_length - 1)
    assert (abs(line["edges"] + 5 * line["kstar2"]) < 0.1 * step).all()


def test_the_triangle_transition_is_located_on_a_coarse_grid():
    result = ej.sweep(ej.Model("edges + triangle", 16), {"edges": -5, "triangle": [0, 0.5, 1, 1.5]}, progress=False)
    coexistence = np.logaddexp(0, 5) * comb(16, 2) / comb(16, 3)
    assert ej.transition_line(result)["triangle"].tolist() == pytest.approx([coexistence], abs=0.002)


def test_a_gradual_change_is_not_a_transition():
    assert ej.transition_line(ej.sweep(ej.Model("edges", 5), {"edges": np.linspace(-5, 5, 41)})).empty
    with pytest.raises(ValueError, match="axes of a grid"):
        ej.transition_line(ej.sweep(ej.Model("edges", 5), [[0], [1]]))


def test_hysteresis_occurs_only_around_a_first_order_transition():
    model, edges = ej.Model("edges + kstar(2)", 16), np.linspace(0, -8.4, 43)
    loop = ej.hysteresis(model, {"edges": edges, "kstar2": 0.3})
    metastable_edges = edges[loop["metastable"].values]
    assert metastable_edges.min() < -4.8
    assert metastable_edges.min() + metastable_edges.max() == pytest.approx(-8.4, abs=0.21)
    up, down = loop["density"].sel(edges=-4.2, method="nearest").values
    assert up < 0.05 < 0.95 < down
    assert not ej.hysteresis(model, {"edges": edges, "kstar2": 0.05})["metastable"].any()
    with pytest.raises(ValueError, match="ramp must give a list of values for one coefficient"):
        ej.hysteresis(model, {"edges": edges, "kstar2": [0, 1]})


def test_exact_draws_pass_a_chi_square_test():
    model, theta = ej.Model("edges + nsp(0)", 5, norm="epibolic"), [-1.5, -1]
    sample = ej.distribution(model, theta, observables={"first": lambda y: y[0].sum()})
    assert (
        brute.compute_p_value(brute.get_graph_index(sample["graph"]), brute.compute_distribution(model, theta)[0])
        > 1e-3
    )
    np.testing.assert_array_equal(sample["first"], sample["graph"][:, 0].sum("partner"))
    np.testing.assert_array_equal(sample["count_nsp0"], brute.compute_statistic("nsp0", sample["graph"]))


def test_a_distribution_has_the_probabilities_of_both_phases():
    model, theta = ej.Model("edges + triangle", 16), {"edges": -5, "triangle": 1.0745}
    sample = ej.distribution(model, theta)
    dense_probability = sample["probability"].where(sample["density"] > 0.9).sum()
    assert dense_probability == pytest.approx(exact.solve_empty_or_complete(16, **theta)["density"], abs=0.03)
    assert sample["probability"].sum() == pytest.approx(1)
    xr.testing.assert_allclose(sample["density"], sample["graph"].sum(["node", "partner"]) / 240)
    assert ej.density(ej.typical_graphs(model, theta, count=3)).round().tolist() == [0, 1, 1]


def test_an_unresolved_point_has_no_typical_graph():
    with pytest.warns(ej.UnresolvedWarning), pytest.raises(ValueError, match="unresolved"):
        ej.typical_graphs(ej.Model("edges + kstar(2)", 16), [-2.8, 0.2], effort=0)


@pytest.mark.slow
def test_a_distribution_has_an_effective_sample_size_near_its_draw_count():
    model, theta = ej.Model("edges + triangle", 10), [-1, 0.2]
    expected = exact.solve_ten_nodes(model.names, [theta])
    samples = [ej.distribution(model, {"edges": theta[0], "triangle": theta[1]}, seed) for seed in range(8)]
    errors = [float(each["density"] @ each["probability"]) - expected["density"][0] for each in samples]
    # The few hundred graphs of the pilot run alone would give five times this error.
    assert np.sqrt(np.mean(np.square(errors))) < 2 * np.sqrt(expected["cov_edges_edges"][0] / 4096) / 45


def test_a_distribution_keeps_a_phase_of_very_low_probability():
    edges, triangle = -5, 1.04
    sample = ej.distribution(ej.Model("edges + triangle", 16), {"edges": edges, "triangle": triangle})
    log_odds = 120 * (edges - np.logaddexp(0, edges)) + 560 * triangle
    assert np.log(sample["probability"][sample["density"] > 0.5].sum()) == pytest.approx(log_odds, abs=0.6)


@pytest.mark.slow
def test_a_phase_with_the_probability_of_one_draw_is_unbiased():
    model, point = ej.Model("edges + kstar(2)", 16), {"edges": -4.69, "kstar2": 0.33}
    samples = [ej.distribution(model, point, seed) for seed in range(6)]
    dense_probability = np.mean([each["probability"][each["density"] > 0.5].sum() for each in samples])
    # Complements pair the two phases, and their odds follow from the distance to the line edges = -14 kstar2.
    sparse_sample = samples[0].where(samples[0]["density"] < 0.5, drop=True)
    expected = sparse_sample["probability"] @ np.exp(-0.07 * 120 * (1 - 2 * sparse_sample["density"]))
    assert dense_probability == pytest.approx(float(expected), rel=0.12)
