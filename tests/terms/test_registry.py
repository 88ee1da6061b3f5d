"""Tests that run on every registered term."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ergmjax as ej
from tests.terms.registry import build_full_formula, get_examples_by_family
from tests.truth import brute

BOTH_DIRECTIONS = pytest.mark.parametrize("directed", [False, True], ids=["undirected", "directed"])
SLOW_FAMILIES = [(family, True) for family in ("triad", "shared_partners", "dyadic", "cycles")] + [("degree", False)]
FAMILIES = [
    pytest.param(family, directed, marks=[pytest.mark.slow] * ((family, directed) in SLOW_FAMILIES))
    for directed in (False, True)
    for family in get_examples_by_family(directed)
]


def test_the_registry_has_the_terms_of_r():
    assert len({term for term in ej.terms.TERMS.values() if term.is_built_in}) >= 43


def compute_four_node_changes(values, directed):
    """Returns the change statistics of all graphs on four nodes, from their statistics `values` in code order."""
    codes, changes = np.arange(len(values)), np.zeros((len(values), 4, 4, values.shape[1]))
    for bit, (i, j) in enumerate(zip(*brute.get_dyad_indices(4, directed), strict=True)):
        changes[:, i, j] = values[codes | 1 << bit] - values[codes & ~(1 << bit)]
    return changes if directed else changes + changes.swapaxes(1, 2)


def assert_within_bounds(model, y, changes):
    linked, off_diagonal = (y | y.swapaxes(1, 2)).astype(int), ~np.eye(model.n, dtype=bool)
    parts = np.stack([np.ones_like(linked), linked @ linked, y.swapaxes(1, 2) * model.directed], -1)
    for index, statistic in model.terms.statistics_by_index.items():
        if bounds := statistic.get_change_bounds(model.directed):
            (minimum, maximum), actual = (
                np.moveaxis(parts[:, off_diagonal] @ bounds, -1, 0),
                changes[:, off_diagonal, index],
            )
            assert ((minimum - 1e-6 <= actual) & (actual <= maximum + 1e-6)).all(), statistic.name


@pytest.mark.parametrize(("family", "directed"), FAMILIES)
def test_every_term_conforms(family, directed):
    ej.check_term(" + ".join(get_examples_by_family(directed)[family]), ej.example_network(6, directed=directed))


@BOTH_DIRECTIONS
@pytest.mark.parametrize("n", [13, 65])
@pytest.mark.slow
def test_statistics_and_change_statistics_equal_their_definitions(n, directed):
    model, rng = (
        ej.Model(build_full_formula(directed), ej.example_network(n, directed=directed)),
        np.random.default_rng(n),
    )
    # Sparse and dense batches are separate, because they take different branches of a neighbor sum.
    for densities in ([0, 0.04, 0.2], [0.5, 0.8, 1]):
        y = brute.draw_random_graphs(rng, n, densities, directed)
        values, changes = brute.compute_model_statistics(model, y), np.asarray(model.change_statistics(y))
        np.testing.assert_allclose(model.statistics(y), values, rtol=2e-6)
        assert not changes[:, range(n), range(n)].any()
        assert directed or np.allclose(changes, changes.swapaxes(1, 2), rtol=1e-5)
        assert_within_bounds(model, y, changes)
        boundary_nodes = [k for k in (0, 31, 32, n - 1) if k < n]
        for i, j in [
            *zip(boundary_nodes, np.roll(boundary_nodes, 1), strict=True),
            *rng.permutation(n)[:6].reshape(3, 2),
        ]:
            toggled = y.copy()
            toggled[:, i, j] ^= 1
            toggled[:, j, i] ^= not directed
            expected = (brute.compute_model_statistics(model, toggled) - values) * (1 - 2 * y[:, i, j, None])
            np.testing.assert_allclose(changes[:, i, j], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", ["OTP", "ITP", "RTP", "OSP", "ISP"])
def test_every_type_of_shared_partner(kind):
    formula = f'esp(1, "{kind}") + nsp(0, "{kind}") + gwdsp(0.7, TRUE, type="{kind}")'
    formula += f' + gwesp(0.3, TRUE, type="{kind}")'
    model, y = ej.Model(formula, 4, directed=True), brute.enumerate_graphs(4, True)
    values, changes = brute.compute_model_statistics(model, y), np.asarray(model.change_statistics(y))
    np.testing.assert_allclose(model.statistics(y), values, rtol=1e-5)
    assert_within_bounds(model, y, changes)
    off_diagonal = ~np.eye(4, dtype=bool)
    np.testing.assert_allclose(
        changes[:, off_diagonal], compute_four_node_changes(values, True)[:, off_diagonal], atol=1e-5
    )


@pytest.mark.parametrize("directed", [False, pytest.param(True, marks=pytest.mark.slow)])
@given(seed=st.integers(0, 2**32 - 1), density=st.floats(0, 1))
def test_any_network_has_the_defined_statistics(directed, seed, density):
    model = ej.Model(build_full_formula(directed), ej.example_network(13, directed=directed, seed=seed % 1000))
    y = brute.draw_random_graphs(np.random.default_rng(seed), 13, [density, 1 - density], directed)
    np.testing.assert_allclose(model.statistics(y), brute.compute_model_statistics(model, y), rtol=2e-6)


@BOTH_DIRECTIONS
@pytest.mark.parametrize("n", [2, 3])
def test_the_smallest_graphs(n, directed):
    model = ej.Model("edges + triangle + balance + isolates + nsp(0) + gwesp(1, T) + cycle(4)", n, directed=directed)
    y = brute.enumerate_graphs(n, directed)
    np.testing.assert_allclose(model.statistics(y), brute.compute_model_statistics(model, y), rtol=1e-6)


@BOTH_DIRECTIONS
def test_change_bounds_hold_on_all_graphs_of_four_nodes(directed):
    model, y = (
        ej.Model(build_full_formula(directed), ej.example_network(4, directed=directed)),
        brute.enumerate_graphs(4, directed),
    )
    assert_within_bounds(model, y, compute_four_node_changes(brute.compute_model_statistics(model, y), directed))


def test_counts_above_32_bits_do_not_overflow():
    model, y = ej.Model("kstar(c(8, 20))", 65), 1 - np.eye(65, dtype=int)
    np.testing.assert_allclose(model.statistics(y), brute.compute_statistics(model.names, y), rtol=1e-5)


def test_shared_partners_on_rows_of_more_than_32_words():
    y = brute.draw_random_graphs(np.random.default_rng(0), 1060, [0.02], True)[0].astype(np.float32)
    expected = [((y @ y == d) * y).sum() for d in (1, 2)]
    assert min(expected) > 1000
    np.testing.assert_array_equal(ej.Model("esp(1:2)", 1060, directed=True).statistics(y), expected)
