import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ergmjax as ej
from ergmjax.graphs import bitset, codes
from ergmjax.graphs.views import Graph, list_dyads
from tests.truth import brute


@given(st.sampled_from([2, 7, 31, 32, 33, 65]), st.integers(0, 2**32))
def test_pack_round_trip(n, seed):
    y = brute.draw_random_graphs(np.random.default_rng(seed), n, [0, 0.3, 1])
    np.testing.assert_array_equal(bitset.unpack(bitset.pack(y), np.int8), y)


@pytest.mark.parametrize(("n", "directed"), [(2, False), (3, False), (5, False), (8, False), (2, True), (6, True)])
def test_codec_round_trip(n, directed):
    rows = bitset.pack(brute.draw_random_graphs(np.random.default_rng(n), n, np.linspace(0, 1, 50), directed), directed)
    codec = codes.GraphCodec(n, directed, tuple(list_dyads(n, directed)))
    np.testing.assert_array_equal(
        Graph(codec.decode(codec.encode(Graph(rows, codec.directed))), codec.directed).get_packed_rows(), rows
    )


def test_observables_follow_their_definitions():
    y = brute.draw_random_graphs(np.random.default_rng(0), 9, np.linspace(0, 1, 20))
    np.testing.assert_allclose(ej.density(y), y.sum((1, 2)) / 72, rtol=1e-6)
    np.testing.assert_allclose(ej.centralization(y), brute.compute_centralization(y), rtol=1e-6)
    assert np.isnan(ej.centralization([[0, 1], [1, 0]]))
