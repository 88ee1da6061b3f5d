"""The equilibrium of directed models, and of models with attributes and masks."""

from itertools import permutations

import numpy as np
import pytest
from scipy.special import comb, gammaln, logsumexp, softmax

import ergmjax as ej
from ergmjax.equilibrium.annealing.rankings import Ranking, Ring, list_rankings
from ergmjax.graphs import bitset
from tests.truth import brute
from tests.truth.exact import solve_ten_nodes


def assert_close(result, density, log_z):
    assert result["resolved"].all()
    np.testing.assert_array_less(abs(result["density"] - density), 4 * result["density_se"] + 0.003)
    np.testing.assert_array_less(abs(result["log_z"] - log_z), 4 * result["log_z_se"] + 0.03)


@pytest.mark.slow
@pytest.mark.parametrize("directed", [False, True])
def test_both_methods_equal_brute_force_under_a_mask(directed):
    n = 4 if directed else 6
    network, free = ej.example_network(n, directed=directed, seed=1), np.add.outer(range(n), range(n)) % 4 != 1
    network = network.with_ties(np.eye(n)[::-1] + np.eye(n, k=1) * directed * (np.arange(n) == 1))
    model = ej.Model('edges + edgecov("distance") + triangle', network, free=free, norm="epibolic", reference="sparse")
    y, points = brute.enumerate_graphs(n, directed), np.random.default_rng(0).uniform(-3, 3, (20, 3))
    is_allowed = ((y == network.adjacency) | free).all((1, 2))
    assert (network.adjacency * ~free).any()
    probabilities, log_z = map(
        np.array, zip(*(brute.compute_distribution(model, t, is_allowed) for t in points), strict=True)
    )

    exact_result = ej.sweep(model, points, progress=False)
    assert exact_result.attrs["method"] == "exact"
    np.testing.assert_allclose(exact_result["log_z"], log_z)
    np.testing.assert_allclose(exact_result["centralization"], probabilities @ brute.compute_centralization(y))
    np.testing.assert_allclose(
        exact_result["mean_triangle"], probabilities @ brute.compute_statistic("triangle", y, directed)
    )
    density = probabilities @ y.sum((1, 2)) / (n * (n - 1))
    assert_close(ej.sweep(model, points, method="annealing", progress=False), density, log_z)
    draws = ej.distribution(model, points[0])["graph"].values
    assert brute.compute_p_value(brute.get_graph_index(draws, directed), probabilities[0]) > 1e-3


@pytest.mark.slow
def test_annealing_is_accurate_when_each_sender_has_its_own_transition():
    """Under ostar, each node's ties are independent of the others', and are nearly all present or all absent."""
    n, ostar2 = 12, 0.7
    edges, out_degree = -5 * ostar2 + np.array([-1, -0.15, 0, 0.1, 1]), np.arange(n)
    log_mass = np.log(comb(n - 1, out_degree)) + edges[:, None] * out_degree + ostar2 * comb(out_degree, 2)
    result = ej.sweep(
        ej.Model("edges + ostar(2)", n, directed=True), {"edges": edges, "ostar2": ostar2}, progress=False
    )
    assert_close(result, softmax(log_mass, 1) @ out_degree / (n - 1), n * logsumexp(log_mass, 1))


@pytest.mark.slow
def test_seeding_finds_a_hierarchy_that_unseeded_paths_miss():
    """Ties are so costly, and mutual ones so rare, that only the nearly empty graph and the n! rankings have mass."""
    n, ttriple = 24, np.array([1.2])
    ranking_log_mass = gammaln(n + 1) - 9 * comb(n, 2) + ttriple * comb(n, 3)
    log_z = np.logaddexp(ranking_log_mass, comb(n, 2) * np.log1p(2 * np.exp(-9)))
    model = ej.Model("edges + mutual + ttriple", n, directed=True)
    result = ej.sweep(model, {"edges": -9, "mutual": -60, "ttriple": ttriple}, progress=False)
    assert_close(result, np.exp(ranking_log_mass - log_z) / 2, log_z)


@pytest.mark.slow
def test_ranking_basins_do_not_overlap():
    """On average over the random tie-breaking, a graph is in the basin of at most one labelling of one ranking."""
    n, rng = 6, np.random.default_rng(0)
    orders, replicate_count = np.array(list(permutations(range(n)))), 200
    for mode_type in (Ranking, Ring):
        competing_modes = [each for each in list_rankings(n) if type(each) is mode_type][-4:]
        for mode in competing_modes:
            labelled_graphs = mode.build_graph()[orders[:, :, None], orders[:, None]]
            assert np.log(len(np.unique(labelled_graphs, axis=0))) == pytest.approx(mode.log_labelling_count)
            excited = mode.build_graph() ^ (np.arange(n * n).reshape(n, n) == 1)
            for y, min_total in ((mode.build_graph(), 0.8), (excited, 0)):
                rows, labels = (
                    np.repeat(bitset.pack_on_host(y[None], True), replicate_count * len(orders), -1),
                    np.tile(orders, (replicate_count, 1)),
                )
                total = sum(
                    each.is_in_basin(rows, labels, competing_modes, rng).mean() * np.exp(each.log_labelling_count)
                    for each in competing_modes
                )
                assert min_total <= total < 1.2


def sweep_two_groups(**options):
    """Returns the result and the expected values for two separate groups of ten, on either side of their transition."""
    group = np.arange(20) % 2
    network = ej.Network(np.zeros((20, 20)), nodes={"group": group})
    model = ej.Model('nodematch("group", diff=TRUE) + triangle', network, free=group[:, None] == group)
    points = np.array([[-7.9, -8.3, 3], [-10.9, -10.5, 4], [-13.2, -14, 5]])
    first, second = (solve_ten_nodes(("edges", "triangle"), points[:, [k, 2]]) for k in (0, 1))
    expected = (first["density"] + second["density"]) * 45 / 190, first["log_z"] + second["log_z"]
    return ej.sweep(model, points, progress=False, **options), expected


@pytest.mark.slow
def test_one_group_can_be_cohesive_while_another_is_not():
    result, expected = sweep_two_groups()
    np.testing.assert_allclose(expected[0], 45 / 190, atol=0.01)
    assert_close(result, *expected)


@pytest.mark.slow
def test_a_cohesive_group_is_missed_without_templates(monkeypatch):
    monkeypatch.setattr("ergmjax.equilibrium.annealing.candidate_modes.build_templates", lambda _: ([], []))
    monkeypatch.setattr("ergmjax.equilibrium.annealing.candidate_modes._mode_set_cache", {})
    result, (density, _) = sweep_two_groups()
    assert abs(result["density"] - density).max() > 0.2


def test_a_saved_sweep_keeps_its_names_and_rejects_other_data(tmp_path):
    def run_sweep(levels):
        model = ej.Model(
            'offset(edges) + nodefactor("kind")', ej.Network(np.zeros((3, 3)), nodes={"kind": levels}), offset_coef=-1
        )
        return ej.sweep(model, {"nodefactor.kind.x/y": [0, 1]}, path=tmp_path / "a.nc", progress=False)

    assert run_sweep(["a", "x/y", "a"]).identical(ej.load(tmp_path / "a.nc"))
    assert run_sweep(["a", "x/y", "a"])["offset(edges)"] == -1
    with pytest.raises(ValueError, match="other data"):
        run_sweep(["a", "x/y", "x/y"])


@pytest.mark.slow
def test_the_sparse_scan_does_not_change_annealing_results(monkeypatch):
    model, points = ej.Model("edges + gwesp(0.5, TRUE)", 34), [[-4, 0.5], [-5, 1.5]]
    expected = ej.sweep(model, points, progress=False)
    monkeypatch.setattr("ergmjax.mcmc.sparse_scan.MIN_SPARSE_SCAN_NODES", 34)
    assert ej.sweep(model, points, progress=False).equals(expected)
