import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ergmjax as ej
from tests.truth import brute

NORMS = ["epibolic", "unilateral", "symphonic"]
COEFFICIENT_STRATEGY = st.floats(-50, 50)


@pytest.mark.parametrize(
    ("formula", "theta", "density", "centralization"),
    [
        ("edges + kstar(2)", (-5, 1.2), (0.99969, 0.99907, 0.11482), (0.00043, 0.00130, 0.00770)),
        ("edges + kstar(2)", (-2, 0.3), (0.81539, 0.21561, 0.05107), (0.22337, 0.31373, 0.13279)),
        ("edges + nsp(0)", (-2.5, -2.5), (0.46816, 0.35785, 0.30639), (0.50158, 0.82656, 0.96402)),
    ],
)
def test_enumeration_matches_reference_values_on_seven_nodes(formula, theta, density, centralization):
    result = ej.sweep(ej.Model(formula, 7), [theta], norm=NORMS, progress=False).squeeze()
    np.testing.assert_allclose(result["density"], density, atol=5.1e-6)
    np.testing.assert_allclose(result["centralization"], centralization, atol=5.1e-6)


@given(
    st.tuples(COEFFICIENT_STRATEGY, COEFFICIENT_STRATEGY, COEFFICIENT_STRATEGY),
    st.sampled_from(NORMS),
    st.sampled_from([0.02, 1]),
)
def test_every_variable_equals_brute_force(theta, norm, scale):
    model, theta = ej.Model("kstar(2) + triangle + nsp(0)", 5, norm=norm), scale * np.array(theta)
    result = ej.sweep(model, [theta], progress=False).squeeze()
    (probability, log_z), y = brute.compute_distribution(model, theta), brute.enumerate_graphs(5)
    statistics = brute.compute_statistics(model.names, y)
    expected = {
        "density": probability @ y.sum((1, 2)) / 20,
        "centralization": probability @ brute.compute_centralization(y),
        "mean_nsp0": probability @ statistics[:, 2],
        "log_z": log_z,
        "entropy": -probability @ np.log(probability + 1e-300),
        "cov_kstar2_nsp0": np.cov(statistics.T, aweights=probability, ddof=0)[0, 2],
        "cov_triangle_triangle": np.cov(statistics.T, aweights=probability, ddof=0)[1, 1],
        "density_se": 0,
        "resolved": 1,
    }
    assert {name: float(result[name]) for name in expected} == pytest.approx(expected, abs=1e-9)


def test_observables_may_depend_on_labels_and_be_arrays():
    model, theta = ej.Model("edges + triangle", 6), [-0.5, 0.4]
    observables = {"path": lambda y: y[0, 1] * y[1, 2], "degrees": lambda y: jnp.sort(y.sum(0))}
    result = ej.sweep(model, [theta], observables=observables, progress=False).squeeze()
    probability, y = brute.compute_distribution(model, theta)[0], brute.enumerate_graphs(6)
    assert float(result["path"]) == pytest.approx(probability @ (y[:, 0, 1] * y[:, 1, 2]))
    np.testing.assert_allclose(result["degrees"], probability @ np.sort(y.sum(1)))


def test_a_changed_observable_invalidates_the_cache():
    def compute_scaled_sum(y):
        return factor * y.sum()

    for factor in (1, 3):
        result = ej.sweep(ej.Model("edges", 3), [[0]], observables={"f": compute_scaled_sum}, progress=False)
        assert result["f"].item() == pytest.approx(3 * factor)


@pytest.mark.parametrize("n", [2, 7, 8])
def test_enumeration_counts_every_graph_once(n):
    slopes = np.array([0, 0.3, 4])
    result = ej.sweep(ej.Model("edges + kstar(2)", n), np.c_[-(n - 2) * slopes, slopes], progress=False)
    assert result["log_z"][0] == pytest.approx(n * (n - 1) / 2 * np.log(2), abs=1e-12)
    np.testing.assert_allclose(result["density"], 0.5, atol=1e-12)


def test_the_density_of_states_is_cached_per_model(monkeypatch):
    ej.sweep(ej.Model("edges + kstar(3)", 5), [[0, 0]], progress=False)
    monkeypatch.delattr("ergmjax.equilibrium.enumeration.Enumeration.tabulate_block")
    assert ej.sweep(ej.Model("~edges+kstar(k=3)", 5, norm="epibolic"), [[0, 0]])["density"] == pytest.approx(0.75)
