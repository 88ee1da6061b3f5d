"""The errors of fits whose estimate does not exist, is degenerate or does not converge."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import linprog
from scipy.special import comb

import ergmjax as ej
from ergmjax.inference.ergm.config import EstimatorConfig, MleConfig, SamplingConfig
from tests.truth import brute, fits
from tests.truth.shared import read_shared_network, requires_shared_data

FLORENCE = ej.datasets.florentine_marriage()


def build_cliques(*sizes):
    return block_diag(*(1 - np.eye(size) for size in sizes))


def test_two_triangles_have_an_mle_but_no_mple():
    with pytest.raises(ej.InfiniteEstimateError, match=r"MPLE is infinite for triangle \(\+inf\).*method=.mle"):
        ej.fit("edges + triangle", build_cliques(3, 3, 1), "mple")
    np.testing.assert_allclose(ej.fit("edges + triangle", build_cliques(3, 3, 1)).coef, [-1.403, 0.812], atol=5e-4)


@pytest.mark.parametrize("is_enumerated", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_mle_is_infinite_exactly_on_the_boundary_of_the_convex_hull(is_enumerated, monkeypatch):
    if not is_enumerated:
        monkeypatch.setattr("ergmjax.inference.ergm.ensembles.is_enumerable", lambda _: False)
    graphs = brute.enumerate_graphs(6)
    points, indices = np.unique(brute.compute_statistics(("edges", "triangle"), graphs), axis=0, return_index=True)
    for point, y in list(zip(points, graphs[indices], strict=True))[:: 1 if is_enumerated else 3]:
        # A point is in the interior of the hull if it is a convex combination with positive weights on all points.
        is_interior = linprog(np.zeros(len(points)), A_eq=(points - point).T, b_eq=[0, 0], bounds=(1, None)).success
        if is_interior:
            assert np.isfinite(ej.fit("edges + triangle", y).se).all()
        else:
            with pytest.raises(ej.InfiniteEstimateError):
                ej.fit("edges + triangle", y)


@pytest.mark.parametrize("method", ["mle", "mple", "cd"])
@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("edges + sociality", ej.InfiniteEstimateError, r"sociality12 \(-inf\): .* smallest possible value.* l2"),
        ("edges + kstar(1)", ej.CollinearityError, r"kstar1 = 2\*edges"),
        ("edges + degree(9)", ej.FitError, r"degree9"),
    ],
)
def test_error_names_the_terms_and_a_penalty_gives_a_finite_estimate(formula, error, message, method):
    with pytest.raises(error, match=message) as error_info:
        ej.fit(formula, FLORENCE, method)
    assert error_info.value.terms[-1] in message
    assert np.isfinite(ej.fit(formula, FLORENCE, method, l2=0.1).table.drop(columns=["z", "p"])).all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mle", "mple", "cd"])
def test_infinite_estimate_is_detected_with_missing_ties(method):
    y = FLORENCE.to_numpy()
    y[8:] = np.where(np.eye(16), 0, np.nan)[8:]
    with pytest.raises(ej.InfiniteEstimateError, match=r"mutual.*missing ties"):
        ej.fit("edges + mutual", ej.Network(y, directed=True), method)


@pytest.mark.slow
def test_missing_ties_can_make_the_mle_of_an_extreme_statistic_finite():
    # No observed in-degree is 6, but missing ties allow it. In-degrees are independent, so the likelihood factorizes.
    def build_incomplete_graph(seed):
        y = brute.draw_random_graphs(np.random.default_rng(seed), 16, [0.27], directed=True)[0].astype(float)
        y[:5] = np.where(np.eye(16), 0, np.nan)[:5]
        return y

    with pytest.raises(ej.InfiniteEstimateError, match="idegree6"):
        ej.fit("edges + idegree(6)", build_incomplete_graph(1), directed=True)
    y = build_incomplete_graph(3)
    observed_degrees, missing_counts, degrees = np.nansum(y, 0), np.isnan(y).sum(0), np.arange(16)[:, None]
    assert 6 not in observed_degrees

    def compute_loglik(theta):
        weight = np.exp(theta[0] * degrees + theta[1] * (degrees == 6))
        return np.log(
            (comb(missing_counts, degrees - observed_degrees) * weight).sum(0) / (comb(15, degrees) * weight).sum()
        ).sum()

    coef, se = fits.find_maximum(compute_loglik, 2)
    fit = ej.fit("edges + idegree(6)", ej.Network(y, directed=True))
    np.testing.assert_array_less(abs(fit.coef - coef) / se, 0.2)
    np.testing.assert_allclose(fit.se, se, rtol=0.15)


def test_separation_along_a_linear_combination_is_detected():
    x = np.arange(8.0)
    net = ej.Network((np.add.outer(x, x) > 7.5) & ~np.eye(8, dtype=bool), nodes={"x": x})
    with pytest.raises(ej.InfiniteEstimateError, match=r"combination.* - edges \+ 0\.1\d+\*nodecov\.x"):
        ej.fit('edges + nodecov("x")', net)


def test_unsampled_dense_mode_raises_degeneracy_error(monkeypatch):
    y = block_diag(build_cliques(3, 3), np.diag(np.arange(33) % 4 < 3, 1) + np.diag(np.arange(33) % 4 < 3, -1))
    with pytest.raises(ej.DegeneracyError, match=r"under triangle.* with 780 ties.*gwesp"):
        ej.fit("edges + triangle", y)
    # Without the search for competing modes, the same chains give an estimate and no error.
    monkeypatch.setattr("ergmjax.inference.ergm.finalization.find_competing_mode", lambda *_: None)
    fit = ej.fit("edges + triangle", y)
    assert fit.coef @ [780, 9880] > 1000
    assert fit.simulate(3).mean() > 0.97


def test_unsampled_single_hub_mode_raises_degeneracy_error():
    # The model factorizes by column. At the estimate, an in-degree of 63 has a probability of about exp(-4), behind a
    # barrier of exp(-23) that no chain crosses. The complete graph, with 64 such nodes, is negligible.
    in_degrees, nodes = np.repeat(np.arange(6), [18, 18, 13, 9, 4, 2]), np.arange(64)
    y = ((nodes[:, None] - nodes - 1) % 64 < in_degrees).astype(float)
    with pytest.raises(ej.DegeneracyError, match=r"under istar2.*do not reach"):
        ej.fit("edges + istar(2)", y, directed=True)


@pytest.mark.parametrize("options", [{}, {"method": "cd", "persistent": True}])
def test_diverging_chains_raise_degeneracy_error(options):
    with pytest.raises(ej.DegeneracyError, match="under triangle"):
        ej.fit("edges + triangle", build_cliques(4, 4, 3, 2, 1, 1, 1), **options)


@requires_shared_data
@pytest.mark.slow
def test_triangle_model_of_faux_mesa_high_is_degenerate():
    with pytest.raises(ej.DegeneracyError, match="under triangle"):
        ej.fit("edges + triangle", read_shared_network("faux.mesa.high"))


def test_iteration_limit_raises_convergence_error():
    with pytest.raises(ej.ConvergenceError, match=r"did not converge for .* in 1 iterations, the limit at effort=1"):
        ej.fit("edges + triangle", build_cliques(3, 3, 1), config=EstimatorConfig(mle=MleConfig(max_iteration_count=1)))


def test_slow_mixing_raises_convergence_error():
    sampling = SamplingConfig(max_autocorrelation_time=0.5, max_updates_per_draw=1)
    with pytest.raises(ej.ConvergenceError, match=r"for triangle: the autocorrelation time is \d sweeps"):
        ej.fit("edges + triangle", FLORENCE, config=EstimatorConfig(sampling=sampling))


def test_invalid_config_raises_value_error():
    with pytest.raises(ValueError, match="initial_radius must be"):
        MleConfig(initial_radius=0)
    with pytest.raises(ValueError, match="max_iteration_count must be"):
        MleConfig(max_iteration_count=2.5)
    with pytest.raises(ValueError, match="mle must be a MleConfig"):
        EstimatorConfig(mle=SamplingConfig())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "mcmle"}, "Did you mean 'mle'"),
        ({"l2": -1}, "non-negative"),
        ({"l2": "auto"}, 'one number or "cv"'),
        ({"sweeps": 3}, 'options of the method "cd"'),
        ({"precision": 1}, "precision must be"),
        ({"effort": 0.5}, "effort must be at least 1, not 0.5"),
        ({"config": MleConfig()}, "config must be an EstimatorConfig"),
        ({"network": []}, "empty"),
        ({"network": [FLORENCE, ej.datasets.sampson()]}, "all directed or all undirected"),
        ({"network": np.where(np.eye(3), 0, np.nan)}, "Every free dyad is missing"),
        ({"formula": "offset(edges)", "offset_coef": 1}, "no coefficient to estimate"),
        (
            {"formula": "sociality", "network": [build_cliques(2, 2), build_cliques(3, 2)]},
            "only one of them has sociality5",
        ),
        ({"formula": 'nodecov("wealth")', "network": [FLORENCE, build_cliques(2, 2)]}, "network 2 of 2.*wealth"),
    ],
)
def test_invalid_arguments_raise_specific_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        ej.fit(**{"formula": "edges", "network": FLORENCE} | arguments)
