import numpy as np
import pytest

from ergmjax.graphs import bitset
from ergmjax.graphs.sample_space import SampleSpace
from ergmjax.mcmc import node_moves
from tests.truth import brute


def apply_all_moves(y, directed=False, free=None):
    """Returns the source index, resulting graph and log Hastings ratio of the 2n² moves per graph and direction."""
    n = y.shape[-1]
    source, i, k, is_tied, direction = np.indices((len(y), n, n, 2, 3 if directed else 1), np.uint32).reshape(5, -1)
    rows = bitset.pack(y[source], directed)
    old_row, new_row, log_hastings = node_moves.propose_row(
        SampleSpace(n, directed, free), rows, node_moves.NodeMove(i, k, is_tied == 1, direction)
    )
    moved = bitset.toggle_ties(rows, i, bitset.symmetric_difference(old_row, new_row))
    np.testing.assert_array_equal(moved, bitset.pack(bitset.unpack(moved, np.int8), directed))
    return source, np.asarray(bitset.unpack(moved, np.int8)), log_hastings


def test_moves_preserve_fixed_dyads():
    y, free = brute.enumerate_graphs(3, True), np.tri(3, k=-1, dtype=bool)
    source, moved, log_hastings = apply_all_moves(y, True, bitset.pack(free[None], True))
    is_changed = (moved != y[source])[np.isfinite(log_hastings)]
    np.testing.assert_array_equal(is_changed.any(0), free)


@pytest.mark.parametrize(
    ("n", "directed"), [(2, False), (3, False), (5, False), (3, True), pytest.param(4, True, marks=pytest.mark.slow)]
)
def test_moves_satisfy_detailed_balance(n, directed):
    y = brute.enumerate_graphs(n, directed)
    source, moved, log_hastings = apply_all_moves(y, directed)
    for hastings, is_balanced in ((np.exp(log_hastings), True), (np.ones(len(source)), n == 2)):
        flows = np.zeros((len(y), len(y)))
        np.add.at(flows, (source, brute.get_graph_index(moved, directed)), np.minimum(hastings, 1))
        assert np.allclose(flows, flows.T, atol=1e-5) == is_balanced


@pytest.mark.slow
def test_moves_support_rows_of_two_words():
    n = 34
    y = np.kron(np.eye(2, dtype=np.int8), np.ones((17, 17), np.int8)) - np.eye(n, dtype=np.int8)
    _, moved, log_hastings = apply_all_moves(y[None])
    moved, log_hastings = moved.reshape(n, n, 2, n, n), np.reshape(log_hastings, (n, n, 2))
    assert moved[33, 0, 1, 33].tolist() == moved[33, 0, 1, :, 33].tolist() == [1] * 17 + [0] * 17
    assert log_hastings[33, 0, 1] == pytest.approx(np.log(16 / 17))
    assert moved[33, 33, 1, 33].sum() == 33
    assert moved[33, 33, 0, 33].sum() == 0
