import math

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ergmjax.terms.arguments import make_geometric_weight
from ergmjax.terms.lookup_table import GATHER_COST, LookupTable


@given(st.lists(st.integers(-1000, 1000), min_size=1, max_size=6), st.integers(1, 40), st.booleans())
def test_table_reproduces_its_function(coefficients, size, is_irregular):
    def function(x):
        return sum(c * x**power for power, c in enumerate(coefficients[:4])) + is_irregular * (x * 7919 % 13)

    table = LookupTable.from_function(function, size, summand_count=1)
    assert np.asarray(table(jnp.arange(size, dtype=np.int32))).tolist() == [function(x) for x in range(size)]


@pytest.mark.parametrize("decay", [0, 1e-5, 0.25, math.log(2), 3, 10, 25, 1000])
@pytest.mark.parametrize("size", [4, 127, 2047])
def test_geometric_weights_keep_their_precision_and_need_no_gather(decay, size):
    table = LookupTable.from_function(make_geometric_weight(decay, True, 30)[1], size, summand_count=1)
    increments = (1 - math.exp(-decay)) ** np.arange(size - 1)
    for lookup, expected in ((table, np.r_[0, increments.cumsum()]), (table.compute_differences(), increments)):
        np.testing.assert_allclose(lookup(jnp.arange(len(expected))), expected, rtol=2e-6, atol=1e-7)
        assert lookup.cost < GATHER_COST
