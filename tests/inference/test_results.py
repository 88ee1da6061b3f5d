"""A fit's summary, goodness of fit, simulation, plots, storage and command."""

import dataclasses
from collections import Counter
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path
from scipy.special import expit

import ergmjax as ej
from ergmjax.graphs.random import sample_random_graph
from ergmjax.inference.graph_distributions import count_distances, count_shared_partners
from tests.truth import brute
from tests.truth.exact import solve_ten_nodes

FLORENCE = ej.datasets.florentine_marriage()


@pytest.fixture(scope="module")
def fit():
    return ej.fit("edges + triangle", FLORENCE)


def test_summary_reports_the_estimator_and_its_caveats(fit):
    exact_summary = " ".join(ej.fit('edges + nodecov("wealth")', FLORENCE).summary().split())
    assert "edges -2.5949 0.5361 0 -4.841 <1e-04 *** nodecov.wealth 0.010546 0.004674 0 2.256 0.0241 *" in exact_summary
    assert "Log-likelihood: -51.554 AIC: 107.11 BIC: 112.68" in exact_summary
    assert "heuristic" not in exact_summary + fit.summary()
    assert "Monte Carlo maximum likelihood" in repr(fit)
    mple_summary = ej.fit("edges + triangle", FLORENCE, "mple").summary()
    assert "heuristic" in mple_summary
    assert "Log pseudo-likelihood: -5" in mple_summary
    assert "Log-likelihood:" not in mple_summary
    assert "heuristic" in ej.fit("edges", FLORENCE, l2=1).summary()


def test_diagnostics_explain_the_monte_carlo_errors(fit):
    assert fit.diagnostics.index.tolist() == ["edges", "triangle"]
    assert fit.diagnostics["r_hat"].between(1, 1.01).all()
    # The Monte Carlo error of an estimate is its standard error over the square root of the effective sample size.
    np.testing.assert_allclose(fit.mc_se / fit.se, fit.diagnostics["ess"] ** -0.5, rtol=0.3)
    exact = ej.fit("edges + offset(triangle)", FLORENCE, "mple", offset_coef=0.1).diagnostics
    pd.testing.assert_frame_equal(exact, pd.DataFrame(np.nan, ["edges"], ["ess", "r_hat"]))


@given(st.integers(2, 140), st.floats(0, 3), st.booleans(), st.integers(0, 2**31))
def test_distance_and_shared_partner_histograms_match_scipy(n, degree, directed, seed):
    y = np.stack([sample_random_graph(np.random.default_rng([seed, k]), n, directed, degree / n) for k in range(2)])
    for graph, distances, partners in zip(y, count_distances(y), count_shared_partners(y), strict=True):
        lengths = np.minimum(shortest_path(graph, unweighted=True), n)[~np.eye(n, dtype=bool)].astype(int)
        assert distances.tolist() == np.bincount(lengths, minlength=n + 1).tolist()
        assert partners.tolist() == np.bincount((graph.astype(int) @ graph)[graph], minlength=n + 1).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("net", [FLORENCE, ej.datasets.sampson()], ids=["undirected", "directed"])
def test_goodness_of_fit_counts_match_networkx(net):
    gof, graph = ej.fit("edges", net).gof(400), net.to_networkx()
    lengths = dict(nx.all_pairs_shortest_path_length(graph))
    pairs = [(a, b) for a in graph for b in graph if a < b or (net.directed and a != b)]
    expected = {
        "geodesic distance": Counter(lengths[a].get(b, np.inf) for a, b in pairs),
        "edgewise shared partners": Counter(sum(graph.has_edge(k, b) for k in graph[a]) for a, b in graph.edges),
    }
    if net.directed:
        expected |= {"in-degree": Counter(dict(graph.in_degree).values()), "triad census": nx.triadic_census(graph)}
    else:
        expected["degree"] = Counter(dict(graph.degree).values())
    for kind, counts in expected.items():
        assert gof[kind].query("observed > 0")["observed"].to_dict() == {k: v for k, v in counts.items() if v}
    ties, density = gof["model statistics"].loc["edges"], len(graph.edges) / len(pairs)
    half_width = 1.96 * np.sqrt(len(pairs) * density * (1 - density))
    np.testing.assert_allclose(
        ties[["low", "mean", "high"]] - len(graph.edges), [-half_width, 0, half_width], atol=0.3 * half_width
    )
    assert ties["p"] > 0.8
    assert len([ax for ax in gof.plot().axes if ax.axison]) == len(gof) == 5 + net.directed


def test_simulate_draws_from_the_equilibrium_at_overridden_coefficients():
    fit = ej.fit("edges + triangle", brute.draw_random_graphs(np.random.default_rng(3), 10, [0.4])[0], "mple")
    for edges, triangle, norm in [(-1, 0.3, None), (-5, 1.52, "epibolic"), (-6, 2.6, None)]:
        y = fit.simulate(2000, coef={"edges": edges, "triangle": triangle}, norm=norm)
        expected = solve_ten_nodes(fit.model.names, [[edges + np.log(3) * bool(norm), triangle]])["density"][0]
        assert abs(ej.density(y).mean() - expected) < 0.03
    assert fit.simulate().shape == (10, 10)
    with pytest.raises(ValueError, match="Did you mean 'triangle'"):
        fit.simulate(coef={"triangel": 0})


def test_any_graphs_can_be_compared_with_the_observed_one(fit):
    graphs = np.stack([np.zeros((16, 16)), FLORENCE.adjacency, 1 - np.eye(16)])
    ties = fit.compare(graphs)["model statistics"].loc["edges"]
    assert ties[["observed", "mean"]].tolist() == pytest.approx([20, 140 / 3])
    with pytest.raises(ValueError, match="at least two graphs"):
        fit.compare(graphs[0])


def test_rarely_varying_statistic_is_not_detected_as_drift(monkeypatch):
    fit = ej.fit("edges + sociality", FLORENCE, l2=1)
    monkeypatch.setattr("ergmjax.inference.ergm.simulation.MAX_ANNEALED_NODES", 0)
    monkeypatch.setattr("ergmjax.inference.ergm.simulation.MAX_BURN_IN_ROUND_COUNT", 2)
    isolate_coefs = dict.fromkeys(fit.coef.index[1:11], -6.0)
    assert all(fit.simulate(seed=seed, coef=isolate_coefs).sum() < 30 for seed in range(5))


def test_loose_log_z_bound_neither_triggers_annealing_nor_hides_a_competing_mode(monkeypatch):
    fit = ej.fit("edges + triangle", FLORENCE, "mple")
    monkeypatch.setattr("ergmjax.inference.ergm.simulation.MAX_ANNEALED_NODES", 0)
    # In clustered networks such as faux.mesa.high, the lower bound is about 100 below log Z.
    monkeypatch.setattr("ergmjax.inference.ergm.simulation.compute_log_z_bounds", lambda *_: np.array([-100.0]))
    assert ej.density(fit.simulate(200)).mean() == pytest.approx(1 / 6, abs=0.02)
    # Chains from the observed network stay sparse, although the complete graph is more probable.
    with pytest.raises(ej.DegeneracyError, match="do not converge to the model's dominant mode"):
        fit.simulate(coef={"edges": -4.5, "triangle": 1.1})


def test_held_out_ties_do_not_leak_through_degrees():
    y = brute.draw_random_graphs(np.random.default_rng(0), 16, [0.25])[0]
    fit, density = ej.fit("edges + sociality + kstar(2)", y, "mple", "cv"), y.sum() / 240
    # No model predicts independent ties much better than their density does.
    assert fit.cv.max() < 0.9 * 120 * (density * np.log(density) + (1 - density) * np.log(1 - density))
    assert fit.l2 > 0.01


def test_tie_probabilities_equal_the_full_conditionals(fit):
    y, probabilities = FLORENCE.adjacency, fit.tie_probabilities()
    np.testing.assert_allclose(
        probabilities, np.where(np.eye(16), np.nan, expit(fit.coef["edges"] + fit.coef["triangle"] * y @ y))
    )
    assert list(probabilities.index) == list(FLORENCE.labels)


def test_plots_show_the_trace_phase_diagram_and_validation_curve(fit):
    assert len(fit.plot_trace().axes) == 2
    np.testing.assert_array_less(abs(fit.trace.mean((0, 1))), 0.3 * fit.trace.std((0, 1)))
    small = ej.fit("edges + triangle", brute.enumerate_graphs(6)[12345], l2="cv")
    ax = small.plot_phases("triangle", points=5)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("triangle", "edges")
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [small.coef[::-1]])
    assert small.plot_cv().lines[1].get_xdata() == [small.l2]
    with pytest.raises(ValueError, match="no trace"):
        small.plot_trace()


def assert_fits_equal(a, b):
    for field in dataclasses.fields(a):
        expected, actual = getattr(a, field.name), getattr(b, field.name)
        if field.name == "networks":
            for x, y in zip(expected, actual, strict=True):
                pd.testing.assert_frame_equal(x.attributes, y.attributes)
                np.testing.assert_equal(
                    (x.adjacency, x.directed, dict(x.covariates)), (y.adjacency, y.directed, dict(y.covariates))
                )
        else:
            np.testing.assert_equal(
                *(np.asarray(value) if hasattr(value, "iloc") else value for value in (expected, actual))
            )
    assert a.summary() == b.summary()


def test_save_and_load_preserve_every_field(fit, tmp_path):
    y = brute.enumerate_graphs(4, True)[1500].astype(float)
    y[0, 1] = np.nan
    nodes = {
        "id": ["NA", "007", "1.0", "=é/"],
        "rank": pd.Categorical(list("baab"), list("bac"), ordered=True),
        "score": [0.1 + 0.2, np.nan, np.inf, 1e-300],
        "smokes": [True, False, True, True],
        "job": ["1", None, "NA", "x"],
    }
    net = ej.Network(y, nodes=nodes, directed=True, covariates={"a/b": np.where(np.tri(4), np.nan, -1.5)})
    edge_case_fit = ej.fit(
        'edges + nodefactor("rank") + offset(mutual)',
        [net, net],
        l2="cv",
        offset_coef=1,
        free=np.tri(4, k=1),
        norm="epibolic",
    )
    for original in (fit, edge_case_fit):
        original.save(tmp_path / "fit.nc")
        assert_fits_equal(original, loaded := ej.load(tmp_path / "fit.nc"))
        assert loaded.models == original.models
    xr.load_dataset(tmp_path / "fit.nc").assign_attrs(fit_format_version=3).to_netcdf(tmp_path / "new.nc")
    with pytest.raises(ValueError, match="newer ergmjax"):
        ej.load(tmp_path / "new.nc")


def test_format_1_fit_loads():
    stored = ej.load(Path(__file__).with_name("format_1.nc"))
    np.testing.assert_allclose(stored.coef, [-1.673, 0.155], atol=0.03)
    np.testing.assert_array_equal(stored.model.statistics(stored.networks[0]), [20, 3])
    assert stored.networks[0].attribute("wealth")["Medici"] == 103
    assert stored.diagnostics["ess"].between(100, stored.trace[..., 0].size).all()
    assert stored.diagnostics["r_hat"].between(1, 1.05).all()


def test_format_1_fit_keeps_its_level_order(tmp_path):
    stored = ej.load(Path(__file__).with_name("format_1_levels.nc"))
    stored.save(tmp_path / "fit.nc")
    for loaded in (stored, ej.load(tmp_path / "fit.nc")):
        model, network = loaded.models[0], loaded.networks[0]
        assert list(model.names[1:3]) == ["nodefactor.city.Warszawa", "nodefactor.city.Łódź"]
        np.testing.assert_array_equal(model.statistics(network), [18, 13, 12, 9, 10, 10])
    # These are the values of the release that wrote the file.
    np.testing.assert_allclose(stored.tie_probabilities()[0].iloc[0, 1:4], [0.277484, 0.285688, 0.293741], atol=1e-6)
    graph = stored.simulate(coef={"nodefactor.city.Łódź": -50})[0]
    assert graph.any()
    assert not graph[network.attribute("city") == "Łódź"].any()
    assert ej.Model(stored.formula, network).names[1] == "nodefactor.city.Poznań"


def test_save_replaces_only_results_and_load_detects_corruption(fit, tmp_path):
    (path := tmp_path / "edges.csv").write_text("from,to")
    for save in (fit.save, lambda path: ej.save(fit, path)):
        with pytest.raises(ValueError, match="overwrite=True"):
            save(path)
    assert path.read_text() == "from,to"
    fit.save(path, overwrite=True)
    path.write_bytes(path.read_bytes().replace(b"Medici", b"Medicj"))
    with pytest.raises(ValueError, match="is damaged"):
        ej.load(path)


def test_fit_command_writes_outputs_and_validates_options(run_cli, tmp_path):
    FLORENCE.to_edge_list().to_csv("edges.csv", index=False)
    FLORENCE.attributes.to_csv("nodes.csv")
    command = ["fit", "edges + triangle", "edges.csv", "--nodes", "nodes.csv"]
    status, summary, _ = run_cli(
        *command, "-o", "fit.nc", "--table", "table.csv", "--gof", "gof.png", "--trace", "trace.svg"
    )
    assert status == 0
    assert summary.strip() == ej.load("fit.nc").summary()
    np.testing.assert_allclose(pd.read_csv("table.csv", index_col="term")["estimate"], [-1.673, 0.155], atol=0.03)
    assert all((tmp_path / name).stat().st_size > 5000 for name in ("gof.png", "trace.svg"))
    assert (
        "fixed" in run_cli("fit", "edges + offset(triangle)", "edges.csv", "edges.csv", "--offset", "triangle=0.1")[1]
    )
    (tmp_path / "unrelated.png").write_text("unrelated")
    for arguments, message in [
        (["--table", "edges.csv", "--overwrite"], "named twice"),
        (["--table", "table.csv"], "exists already"),
        (["--gof", "gof.txt"], "figure format"),
        (["--gof", "unrelated.png"], "not recognized as output of ergmjax"),
        (["--phases", "phases.png", "--axis", "triangel"], "Did you mean 'triangle'"),
        (["--l2", "some"], "needs a number"),
    ]:
        status, summary, error = run_cli(*command, *arguments)
        assert (status, summary) == (2, "")
        assert message in error
    assert "sociality12" in run_cli("fit", "edges + sociality", *command[2:])[2]


@pytest.mark.parametrize("directed", [False, True])
def test_format_1_fit_with_two_spellings_of_a_level_loads(tmp_path, monkeypatch, directed):
    example = ej.example_network(12, directed=directed)
    net = ej.Network(example, nodes={"team": ["Sales", "sales", "Ops"] * 4}, label_column=False)
    with monkeypatch.context() as patch:
        patch.setattr("ergmjax.terms.context.find_misspelled_levels", lambda _: None)
        fit = ej.fit('edges + nodefactor("team") + edgecov("distance")', net)
        expected = fit.tie_probabilities()
    fit.save(tmp_path / "fit.nc")
    dataset = xr.load_dataset(tmp_path / "fit.nc").drop_vars(["ess", "r_hat"]).drop_attrs()
    dataset.assign_attrs(fit_format_version=1).to_netcdf(tmp_path / "fit.nc")
    loaded = ej.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.tie_probabilities(), expected)
    pd.testing.assert_frame_equal(loaded.networks[0].attributes, net.attributes)
