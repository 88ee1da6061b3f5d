"""Fits, compared with exact enumeration and with R's ergm."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ergmjax as ej
from ergmjax.inference.ergm.config import EstimatorConfig, SamplingConfig
from tests.truth import brute, fits
from tests.truth.exact import solve_ten_nodes
from tests.truth.shared import load_reference_cases, read_shared_network

FLORENCE = ej.datasets.florentine_marriage()
FLORENTINE_CASE = next(case for case in fits.R_FITS if case["formula"] == "edges + triangle")
FLORENTINE_MLE = [FLORENTINE_CASE[key] for key in ("mle", "mle_se", "loglik")]
# The samples end as soon as they meet `precision`.
SHORT_CHAINS = EstimatorConfig(sampling=SamplingConfig(target_ess=1))
FORMULA = 'edges + triangle + edgecov("distance")'


def assert_fit_close(fit, coef, se, loglik=None, loglik_se=0):
    coef, se = np.array(coef), np.array(se)
    np.testing.assert_array_less(abs(fit.coef.to_numpy()[: len(coef)] - coef) / se, 0.2)
    np.testing.assert_allclose(fit.se[: len(coef)], se, rtol=0.15)
    if loglik is not None:
        assert abs(fit.loglik - loglik) < 4 * np.hypot(fit.loglik_se, loglik_se) + 1e-6


def generate_small_networks(has_missing):
    """Yields networks of 5 or 6 nodes, each with one fixed dyad."""
    for seed, n in enumerate([6, 5, 6, 6, 5, 6]):
        net, free = ej.example_network(n, seed=seed), 1 - np.eye(n)
        free[0, 1] = free[1, 0] = 0
        y = brute.draw_random_graphs(np.random.default_rng(seed), n, [0.55])[0].astype(float)
        if has_missing and seed % 2:
            y[[2, 4, 3, 4], [4, 2, 4, 3]] = np.nan
        yield ej.Network(y, nodes=net.attributes, covariates={"distance": net.covariate("distance"), "free": free})


@pytest.fixture(scope="module")
def all_options_case():
    """A fit function, and the exact estimates, standard errors and log-likelihood function of its problem.

    The problem has several networks, a norm, a reference measure, an offset, fixed dyads, missing ties and a penalty.
    """
    options = {"norm": "symphonic", "reference": "sparse", "free": "free", "offset_coef": -0.1}
    formula, networks = f"{FORMULA} + offset(kstar(2))", list(generate_small_networks(has_missing=True))
    objectives = [fits.make_log_likelihood(ej.Model(formula, net, **options)) for net in networks]

    def compute_loglik(theta):
        return sum(objective([*theta, -0.1]) for objective in objectives)

    coef, se = fits.find_maximum(
        lambda theta: compute_loglik(theta) - 0.05 * ((theta - [np.log(3), 0, 0]) ** 2).sum(), 3
    )
    return (
        (lambda **extra_options: ej.fit(formula, networks, l2=0.05, **options, **extra_options)),
        coef,
        se,
        compute_loglik,
    )


def test_small_networks_are_solved_exactly(all_options_case):
    run_fit, coef, se, compute_loglik = all_options_case
    fit = run_fit()
    np.testing.assert_allclose([fit.coef, fit.se], [[*coef, -0.1], [*se, 0]], atol=1e-4)
    assert (fit.computation, fit.loglik_se, fit.mc_se.max()) == ("exact", 0, 0)
    assert fit.observation_count == 4 * 14 + 2 * 9 - 6
    assert fit.loglik == pytest.approx(compute_loglik(coef), abs=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"method": "cd", "sweeps": 20}, {"method": "cd", "sweeps": 1, "persistent": True}]
)
def test_monte_carlo_estimates_match_enumeration(all_options_case, options, monkeypatch):
    run_fit, coef, se, compute_loglik = all_options_case
    monkeypatch.setattr("ergmjax.inference.ergm.ensembles.is_enumerable", lambda _: False)
    fit = run_fit(**options)
    assert fit.computation == "Monte Carlo"
    assert_fit_close(fit, coef, se, None if options.get("sweeps") == 20 else compute_loglik(fit.coef[:3]))


@pytest.mark.parametrize("config", [SHORT_CHAINS, pytest.param(None, marks=pytest.mark.slow)], ids=["short", "default"])
def test_monte_carlo_errors_are_calibrated(config):
    y = brute.draw_random_graphs(np.random.default_rng(3), 10, [0.4])[0]
    names, observed = ("edges", "triangle"), brute.compute_statistics(("edges", "triangle"), y)

    def compute_loglik(theta):
        return theta @ observed - solve_ten_nodes(names, [theta])["log_z"][0]

    coef, se = fits.find_maximum(compute_loglik, 2)
    results = [ej.fit("edges + triangle", y, seed=seed, config=config) for seed in range(20)]
    assert_fit_close(results[0], coef, se, compute_loglik(coef))
    errors = [
        [*((fit.coef - coef) / fit.mc_se), (fit.loglik - compute_loglik(fit.coef.to_numpy())) / fit.loglik_se]
        for fit in results
    ]
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(errors), 0)), 1, atol=0.45)


@pytest.mark.parametrize(("first_error_factor", "expected_is_max_length"), [(1, [False]), (100, [False, True])])
def test_path_sampling_is_repeated_only_if_its_error_exceeds_the_precision(
    first_error_factor, expected_is_max_length, monkeypatch
):
    from ergmjax.inference.ergm import finalization

    estimate_log_z, is_max_length = finalization.estimate_log_z, []

    def record_call(paths, draw_count, context):
        paths, log_z, errors = estimate_log_z(paths, draw_count, context)
        is_max_length.append(draw_count == SHORT_CHAINS.sampling.max_path_draw_factor / 0.04**2)
        return paths, log_z, errors * (first_error_factor if len(is_max_length) == 1 else 1)

    monkeypatch.setattr(finalization, "estimate_log_z", record_call)
    fit = ej.fit("edges + triangle", FLORENCE, config=SHORT_CHAINS)
    assert is_max_length == expected_is_max_length
    assert fit.loglik_se < 0.02
    assert_fit_close(fit, *FLORENTINE_MLE, 0.0008)


def test_sparse_metropolis_kernel_gives_the_same_fit(monkeypatch):
    from ergmjax.inference.kernel_selection import SamplerConfig, SparseMetropolisKernel

    monkeypatch.setattr(
        "ergmjax.inference.ergm.ensembles.configure_sampler",
        lambda terms, y, **_: SamplerConfig(SparseMetropolisKernel(terms.n, terms.directed), 16, 128),
    )
    assert_fit_close(ej.fit("edges + triangle", FLORENCE), *FLORENTINE_MLE, 0.0008)


@pytest.mark.parametrize("options", [{}, {"method": "cd", "sweeps": 30}, {"method": "cd", "persistent": True}])
def test_florentine_triangle_fit_matches_r_and_is_reproducible(options):
    fit = ej.fit("edges + triangle", FLORENCE, **options)
    assert_fit_close(fit, *FLORENTINE_MLE[: 2 if "sweeps" in options else 3], loglik_se=0.0008)
    assert fit.coef.equals(ej.fit("edges + triangle", FLORENCE, **options).coef)


@pytest.mark.slow
def test_cd_with_one_sweep_solves_its_estimating_equation():
    import jax

    net = ej.datasets.florentine_business()
    fit = ej.fit("edges + triangle", net, "cd", sweeps=1)
    simulated = fit.model.statistics(ej.simulate(jax.random.key(0), fit.model, np.tile(fit.coef, (20_000, 1)), 1, net))
    np.testing.assert_array_less(abs(simulated.mean(0) - fit.model.statistics(net)) / simulated.std(0), 0.1)
    assert np.isnan(fit.loglik)


def test_the_mple_of_several_networks_sums_their_pseudolikelihoods():
    networks, options = list(generate_small_networks(has_missing=False)), {"norm": "epibolic", "free": "free"}
    objectives = [fits.make_log_pseudolikelihood(ej.Model(FORMULA, net, **options), net.adjacency) for net in networks]
    coef, se = fits.find_maximum(lambda theta: sum(objective(theta) for objective in objectives), 3)
    fit = ej.fit(FORMULA, networks, "mple", **options)
    np.testing.assert_allclose([fit.coef, fit.se], [coef, se], atol=1e-4)
    assert fit.pseudo_loglik == pytest.approx(sum(objective(coef) for objective in objectives))
    assert np.isnan([fit.loglik, fit.aic, fit.bic]).all()


@pytest.mark.slow
def test_mple_distinguishes_missing_from_absent_ties():
    import jax

    model, theta = ej.Model("edges + mutual", 60, directed=True), np.array([-2.0, 3.0])
    y = np.array(ej.simulate(jax.random.key(0), model, theta))
    y[(np.random.default_rng(0).random(y.shape) < 0.3) & ~np.eye(60, dtype=bool)] = np.nan
    with_missing, zero_filled = (
        ej.fit(model.formula, ej.Network(matrix, directed=True), "mple") for matrix in (y, np.nan_to_num(y))
    )
    assert abs(with_missing.coef - theta).max() < 0.25 < 0.6 < abs(zero_filled.coef - theta).max()


def test_dyad_independent_fit_omits_missing_dyads():
    y = FLORENCE.to_numpy()
    y[0, 1:] = y[1:, 0] = np.nan
    fit = ej.fit("edges", y)
    assert fit.coef["edges"] == pytest.approx(np.log(19 / (105 - 19)))
    assert fit.bic == pytest.approx(np.log(105) - 2 * (19 * np.log(19 / 105) + 86 * np.log(86 / 105)))


def test_levels_are_shared_between_networks():
    def build_network(levels, ties):
        return ej.Network(np.array(ties)[[[0, 1, 2], [1, 0, 3], [2, 3, 0]]], nodes={"g": list(levels)})

    fit = ej.fit('edges + nodefactor("g")', [build_network("aaa", [0, 1, 0, 0]), build_network("bbb", [0, 1, 1, 0])])
    assert fit.coef.to_dict() == pytest.approx({"edges": -np.log(2), "nodefactor.g.b": np.log(2)})


@pytest.mark.slow
@settings(max_examples=6)
@given(st.integers(-8, 8), st.sampled_from([0, 1e6]), st.sampled_from(["mple", "mle"]))
def test_affine_covariate_transform_changes_only_its_coefficient_and_edges(power, origin, method):
    def fit_with_wealth(wealth):
        return ej.fit(
            'edges + triangle + nodecov("wealth")', ej.Network(FLORENCE.adjacency, nodes={"wealth": wealth}), method
        )

    wealth = FLORENCE.attribute("wealth").to_numpy()
    baseline, scaled = fit_with_wealth(wealth), fit_with_wealth((wealth + origin) * 10.0**power)
    restored = scaled.coef * [1, 1, 10.0**power]
    restored["edges"] += 2 * origin * restored["nodecov.wealth"]
    np.testing.assert_array_less(abs(restored - baseline.coef), 5 * baseline.mc_se + 1e-5 * baseline.se)


def test_norm_shifts_only_the_edges_coefficient():
    baseline, symphonic_fit = (
        ej.fit("edges + triangle", FLORENCE, "mple", 0.5, norm=norm) for norm in ("unilateral", "symphonic")
    )
    np.testing.assert_allclose(symphonic_fit.coef - baseline.coef, [np.log(3), 0], atol=1e-8)


def test_cross_validation_maximizes_the_held_out_score():
    fit = ej.fit("edges + sociality", FLORENCE, "mple", "cv")
    assert fit.l2 == fit.cv.idxmax()
    assert np.diff(np.log10(fit.cv.index)).min() < 0.02
    assert fit.cv.iloc[0] < fit.cv.max() - 1 > fit.cv.iloc[-1]
    assert fit.coef.equals(ej.fit("edges + sociality", FLORENCE, "mple", fit.l2).coef)
    # With edges alone, each of ten folds holds 2 of the 20 ties and 10 of the 100 other dyads.
    assert ej.fit("edges", FLORENCE, l2="cv").cv.iloc[0] == pytest.approx(20 * np.log(1 / 6) + 100 * np.log(5 / 6))


@pytest.mark.parametrize(("dataset_count", "tolerance"), [(50, 0.09), pytest.param(150, 0.04, marks=pytest.mark.slow)])
def test_confidence_intervals_have_nominal_coverage(dataset_count, tolerance):
    model, theta, rng = ej.Model("edges + triangle", 6), np.array([-0.6, 0.3]), np.random.default_rng(0)
    indices = rng.choice(2**15, (dataset_count, 8), p=brute.compute_distribution(model, theta)[0])
    results = (ej.fit(model.formula, dataset) for dataset in brute.enumerate_graphs(6)[indices])
    z_scores = np.array([(fit.coef - theta) / fit.se for fit in results])
    np.testing.assert_allclose(np.mean(abs(z_scores) < 1.96, 0), 0.95, atol=tolerance)
    # Coverage alone would not detect intervals that are too wide.
    np.testing.assert_allclose(np.sqrt(np.mean(z_scores**2, 0)), 1, atol=3 / np.sqrt(2 * dataset_count))


@pytest.mark.slow
def test_user_defined_term_is_fitted():
    import jax.numpy as jnp

    @ej.terms.term("closed_walks")
    def build_closed_walks(net):
        return ej.terms.WholeGraph.of(net, "closed_walks", lambda y: jnp.trace(y @ y @ y) / 6)

    try:
        assert_fit_close(ej.fit("edges + closed_walks", FLORENCE), *FLORENTINE_MLE, 0.0008)
    finally:
        del ej.terms.TERMS["closed_walks"]


def list_reference_params(kind):
    """Returns R's fits of `kind`: those in the repository, and those of other networks if they are beside it."""
    cases = fits.R_FITS + [case for case in load_reference_cases() if case["network"] not in fits.DATASETS]
    return [
        pytest.param(
            case,
            id=f"{case['network']}-{len(case['names'])}",
            marks=() if case["network"] in fits.DATASETS else pytest.mark.slow,
        )
        for case in cases
        if kind in case
    ]


def load_network(case):
    name = case["network"]
    return fits.DATASETS[name]() if name in fits.DATASETS else read_shared_network(name, case["directed"])


@pytest.mark.parametrize("case", list_reference_params("mple") + list_reference_params("ridge_mple"))
def test_mple_matches_r(case):
    for expected in case.get("ridge_mple", [{"lambda": 0, "coef": case.get("mple")}]):
        fit = ej.fit(case["formula"], load_network(case), "mple", expected["lambda"])
        np.testing.assert_allclose(fit.coef, expected["coef"], atol=1e-6)


@pytest.mark.parametrize("case", list_reference_params("mle"))
def test_mle_matches_r(case):
    fit = ej.fit(case["formula"], load_network(case))
    assert_fit_close(fit, case["mle"], case["mle_se"], case["loglik"], case.get("loglik_mc_se", 0))
