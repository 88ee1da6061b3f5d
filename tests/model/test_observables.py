"""The double-precision statistics of packed graphs."""

import jax
import numpy as np
import pytest

import ergmjax as ej
from ergmjax.backends import CPU
from ergmjax.graphs import bitset
from ergmjax.model.observables import ObservableSet
from tests.truth import brute


@pytest.mark.parametrize("directed", [False, True])
def test_sums_over_the_ties_equal_the_definitions(directed):
    formula = 'nodefactor("group") + esp(0:1, type="ITP") + gwesp(0.5, TRUE) + edgecov("distance") + edges'
    formula = f"{'receiver' if directed else 'sociality'} + {formula}"
    model = ej.Model(formula, ej.example_network(67, directed=directed))
    y = brute.draw_random_graphs(np.random.default_rng(0), 67, [0, 0.02, 0.08, 0.5, 1], directed)
    with jax.enable_x64():
        statistics, tie_counts = (
            ObservableSet(model.terms)
            .tabulate_weights()
            .evaluate_statistics(bitset.pack_on_host(y != 0, directed), tile_size=2)
        )
    np.testing.assert_allclose(statistics, brute.compute_model_statistics(model, y), rtol=1e-10)
    np.testing.assert_array_equal(tie_counts, statistics[:, -1])


def test_per_node_statistics_get_no_weight_table():
    terms = ej.Model('edges + sender + absdiff("age")', ej.example_network(200, directed=True)).terms
    assert ObservableSet(terms, backend=CPU).tabulate_weights().tie_weights.shape == (200, 200, 1)
