"""The sparse scan must reproduce the draws of the dense scan, which test_kernels.py compares with enumeration."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ergmjax as ej
from ergmjax.backends import CPU
from ergmjax.graphs import bitset
from ergmjax.mcmc import prng
from ergmjax.mcmc.chains import run_chains
from ergmjax.mcmc.conditional import FullConditional
from ergmjax.mcmc.kernel import ChainState
from ergmjax.mcmc.sparse_scan import SparseScan, supports_sparse_scan
from ergmjax.mcmc.systematic_scan import SystematicScanKernel
from ergmjax.runtime.execution_context import derive_chain_keys
from ergmjax.terms.lookup_table import LookupTable
from tests.truth import brute

CHAIN_COUNT = 16
CHAIN_KEYS = derive_chain_keys(0, np.array(0), np.arange(CHAIN_COUNT))


def make_masked_terms(formula, n, directed):
    net, rng = ej.example_network(n, directed=directed), np.random.default_rng(0)
    terms, (free, fixed) = ej.Model(formula, net).terms, brute.draw_random_graphs(rng, n, [0.8, 0.02], directed)
    return terms.restrict_dyads(free != 0, fixed != 0)


@pytest.mark.parametrize(
    ("formula", "n", "directed"),
    [
        ('edges + gwesp(0.5, TRUE) + nodematch("group") + gwdegree(0.5, TRUE) + triangle("group")', 67, False),
        pytest.param(
            'edges + gwesp(0.5, TRUE, type="ITP") + mutual + ttriple + esp(0)', 45, True, marks=pytest.mark.slow
        ),
    ],
    ids=["undirected", "directed"],
)
def test_sparse_and_dense_scans_give_identical_draws(formula, n, directed):
    terms, run_jitted = make_masked_terms(formula, n, directed), jax.jit(partial(run_chains, CPU))
    rows, densities = np.zeros((terms.word_count, n, CHAIN_COUNT), np.uint32), []
    # A sweep at time -1 makes a dense start.
    for edges, start_time in [(-6, 0), (-5, 0), (-4.5, 0), (-4, 0), (-3, 0), (-5, -1), (0, 0)]:
        theta = np.vstack([np.full(CHAIN_COUNT, edges), np.random.default_rng(1).uniform(-0.6, 0.6, (4, CHAIN_COUNT))])
        kernels = (SystematicScanKernel(n, 1, directed, uses_sparse_scan) for uses_sparse_scan in (True, False))
        sparse_result, dense_result = (
            run_jitted(terms, kernel, ChainState(rows, CHAIN_KEYS, start_time), theta, 0.3, 9 - start_time).rows
            for kernel in kernels
        )
        np.testing.assert_array_equal(sparse_result, dense_result)
        densities.append(np.bitwise_count(dense_result).sum() / (2 * terms.dyad_count * CHAIN_COUNT))
    assert densities[0] < 0.02 < 0.3 < densities[-1]


def test_sparse_scan_finishes_sparse_graphs_and_stops_early_on_dense_ones():
    terms, y = ej.Model("edges + transitiveties", 40, directed=True).terms, np.zeros((CHAIN_COUNT, 40, 40), bool)

    @jax.jit
    def run_sparse_scan(edges):
        conditional = FullConditional.from_terms(CPU, terms, jax.numpy.array([[edges], [0.0]]), lambda _: 0)
        return SparseScan(conditional, CHAIN_KEYS, 0)(bitset.pack_on_host(y, True))

    rows, stop_row = run_sparse_scan(-4.0)
    assert stop_row == 40
    assert np.bitwise_count(rows).sum() / (2 * terms.dyad_count * CHAIN_COUNT) == pytest.approx(0.018, abs=0.003)
    assert run_sparse_scan(0.0)[1] <= 2


@pytest.mark.slow
def test_overflowing_bounds_make_dyads_candidates():
    terms = ej.Model("edges + gwesp(0.5, TRUE)", 40).terms
    huge_term = ej.terms.Triad("huge", LookupTable((0,) * 7 + (10**26,), summand_count=1))
    terms, rows = replace(terms, parts=(*terms.parts, huge_term)), np.zeros((2, 40, CHAIN_COUNT), np.uint32)
    theta, run_jitted = np.tile([[-4], [0], [1e20]], CHAIN_COUNT), jax.jit(partial(run_chains, CPU))
    sparse_result, dense_result = (
        run_jitted(
            terms, SystematicScanKernel(40, 1, False, uses_sparse_scan), ChainState(rows, CHAIN_KEYS, 0), theta, 0, 1
        ).rows
        for uses_sparse_scan in (True, False)
    )
    assert dense_result.any()
    np.testing.assert_array_equal(sparse_result, dense_result)


def test_sparse_scan_requires_tightly_bounded_change_statistics():
    assert supports_sparse_scan(
        CPU, ej.Model("edges + gwesp(0.5, TRUE) + gwdegree(1, TRUE) + isolates + triangle", 100).terms
    )
    for unbounded_term in ("gwdsp(0.5, TRUE)", "kstar(2)", "cycle(4)", "balance"):
        assert not supports_sparse_scan(CPU, ej.Model(f"edges + gwesp(0.5, TRUE) + {unbounded_term}", 100).terms)


@given(st.sets(st.integers(0, 95)), st.sets(st.integers(0, 95)))
def test_approximate_shared_partner_count_is_an_upper_bound(a, b):
    rows = (tuple(np.uint32(sum(1 << k % 32 for k in nodes if k // 32 == w)) for w in range(3)) for nodes in (a, b))
    bound, common = bitset.bound_intersection_count(*rows), a & b
    assert bound == (len(common) if len({k % 32 for k in common}) == len(common) else 96)


@given(st.integers(0, 2**32 - 1), st.integers(0, 32))
def test_logistic_lower_bound_is_tight_in_the_lower_tail(word, shift):
    word = np.uint32(word >> shift)
    bound, variate = prng.compute_logistic_lower_bound(word), prng.compute_logistic_variate(word)
    assert bound < variate
    assert not 100 < word < 2**27 or variate < bound + 0.15
