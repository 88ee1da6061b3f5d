"""Chi-square tests of every kernel against enumeration, with invalid kernels as negative controls."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import expit

import ergmjax as ej
from ergmjax.backends import ACCELERATOR, CPU, get_backend
from ergmjax.graphs import bitset
from ergmjax.mcmc.categorical import CategoricalTable
from ergmjax.mcmc.chains import run_chains
from ergmjax.mcmc.checkerboard import CheckerboardKernel, build_matchings
from ergmjax.mcmc.conditional import FullConditional
from ergmjax.mcmc.kernel import ChainState
from ergmjax.mcmc.prng import make_chain_keys
from ergmjax.mcmc.single_word import SingleWordKernel
from ergmjax.mcmc.sparse_metropolis import SparseMetropolisKernel
from ergmjax.mcmc.systematic_scan import SystematicScanKernel
from ergmjax.runtime.devices import use_host_device
from ergmjax.runtime.execution_context import derive_chain_keys
from tests.truth import brute

MARKOV_MODEL = "edges + kstar(2) + triangle", [-0.4, -0.15, 0.7]
NON_MARKOV_MODEL = "edges + nsp(0)", [-0.5, -1.2]
DIRECTED_MODEL = "edges + mutual + ttriple + istar(2) + isolates", [-1.2, 0.9, 0.25, -0.3, 0.5]
DIRECTED_NON_MARKOV_MODEL = 'edges + gwesp(0.5, TRUE, type="ITP") + cycle(4)', [-1.4, 0.5, -0.8]


def draw_graphs(model, kernel, theta, chain_count, sweep_count):
    rows = np.zeros((model.terms.word_count, model.n, chain_count), np.uint32)
    chains = ChainState(rows, derive_chain_keys(1, np.arange(chain_count), np.array(0)), 0)
    theta = np.tile(np.array(theta)[:, None], chain_count if kernel.is_gibbs else 1)
    # The lambda is a new function, so JAX traces it again after a test has patched the kernel.
    with nullcontext() if kernel.is_gibbs else use_host_device():
        chains = jax.jit(lambda *inputs: run_chains(get_backend(), *inputs))(
            model.terms, kernel, chains, theta, model.offset, sweep_count
        )
    return bitset.unpack_on_host(np.asarray(chains.rows)[: bitset.count_words(model.n)]).astype(np.int8)


def compute_kernel_p_value(kernel, formula, theta, true_norm="epibolic"):
    model = ej.Model(formula, kernel.n, norm="epibolic", directed=kernel.directed)
    samples = brute.get_graph_index(draw_graphs(model, kernel, theta, 200_000, 40), kernel.directed)
    return brute.compute_p_value(samples, brute.compute_distribution(model.replace(norm=true_norm), theta)[0])


@pytest.mark.parametrize(
    ("kernel", "model"),
    [
        (SingleWordKernel(4, True), DIRECTED_MODEL),
        (SystematicScanKernel(4, 3, True), DIRECTED_MODEL),
        (CheckerboardKernel(4, True), DIRECTED_MODEL),
        pytest.param(CheckerboardKernel(3, True), DIRECTED_MODEL, marks=pytest.mark.slow),
        (SingleWordKernel(4, True), DIRECTED_NON_MARKOV_MODEL),
        (SystematicScanKernel(4, 1, True), DIRECTED_NON_MARKOV_MODEL),
    ],
)
def test_directed_kernels_draw_from_the_model(kernel, model):
    assert compute_kernel_p_value(kernel, *model) > 1e-3


@pytest.mark.parametrize(("n", "directed", "model"), [(4, True, DIRECTED_MODEL), (5, False, NON_MARKOV_MODEL)])
def test_sparse_metropolis_draws_from_the_model(n, directed, model):
    model, theta = ej.Model(model[0], n, directed=directed), model[1]
    assert compute_metropolis_p_value(model, theta) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("directed", [False, True])
def test_sparse_metropolis_with_nonuniform_proposals_and_a_mask(directed, monkeypatch):
    net, free = ej.example_network(5 - directed, directed=directed), np.ones((5 - directed,) * 2)
    free[[0, 1, 2, 3], [1, 0, 3, 2]] = 0
    model = ej.Model('edges + nodecov("age") + gwesp(0.5, TRUE)', net, free=free)
    theta = [-5, 0.06, 0.4]
    is_allowed = (brute.enumerate_graphs(net.n, directed) == net.adjacency)[:, free == 0].all(1)
    assert compute_metropolis_p_value(model, theta, is_allowed) > 1e-3
    monkeypatch.setattr(CategoricalTable, "get_probability", lambda *_: np.full(1, 0.25, np.float32))
    assert compute_metropolis_p_value(model, theta, is_allowed) < 1e-20


@pytest.mark.slow
def test_sparse_metropolis_agrees_with_gibbs_on_multiword_rows():
    model, theta = (
        ej.Model('edges + gwesp(0.3, TRUE) + edgecov("distance")', ej.example_network(70, directed=True)),
        [-4, 0.9, 1],
    )
    metropolis_graphs = draw_graphs(model, SparseMetropolisKernel(70, True), theta, 256, 60)
    gibbs_graphs = ej.simulate(jax.random.key(0), model, np.tile(theta, (256, 1)), 30)
    a, b = (np.c_[model.statistics(y), y.sum(1)] for y in (metropolis_graphs, gibbs_graphs))
    np.testing.assert_array_less(abs(a.mean(0) - b.mean(0)), 4 * np.sqrt((a.var(0) + b.var(0)) / 256))


def compute_metropolis_p_value(model, theta, is_allowed=True):
    y = draw_graphs(model, SparseMetropolisKernel(model.n, model.directed), theta, 20_000, 8)
    samples = brute.get_graph_index(y, model.directed)
    return brute.compute_p_value(samples, brute.compute_distribution(model, theta, is_allowed)[0])


def test_chi_square_rejects_checkerboard_with_directed_cycles():
    assert compute_kernel_p_value(CheckerboardKernel(4, True), *DIRECTED_NON_MARKOV_MODEL) < 1e-20


def test_simulate_with_mask_offset_and_sparse_reference():
    net = ej.example_network(5).with_ties(np.multiply.outer(*[np.arange(5) < 3] * 2) * (1 - np.eye(5)))
    free = np.add.outer(range(5), range(5)) % 3 > 0
    formula = 'nodefactor("group") + offset(triangle) + edgecov("distance")'
    model = ej.Model(formula, net, norm="epibolic", reference="sparse", free=free, offset_coef=0.8)
    is_allowed = ((brute.enumerate_graphs(5) == net.adjacency) | free).all((1, 2))
    expected = brute.compute_distribution(model, [0.5, -0.5, 0.8, 0.4], is_allowed)[0]
    assert (net.adjacency * ~free).any()
    for start, sweep_count in (("empty", 0), ("complete", 0), ("random", 0), ("random", 20)):
        samples = brute.get_graph_index(
            ej.simulate(jax.random.key(0), model, np.tile([0.5, -0.5, 0.4], (50_000, 1)), sweep_count, start)
        )
        assert is_allowed[samples].all()
        assert (brute.compute_p_value(samples, expected) > 1e-3) == (sweep_count > 0)
    with pytest.raises(ValueError, match="changes a dyad that is not free"):
        ej.simulate(jax.random.key(0), model, [0, 0, 0], start=np.zeros((5, 5)))


def test_independent_dyads_have_their_logistic_probabilities():
    net = ej.example_network(40, directed=True)
    model = ej.Model('edges + sender(nodes=2) + nodeicov("age") + edgecov("distance")', net)
    y = ej.simulate(jax.random.key(0), model, np.tile([-2, 1, 0.03, 1], (4000, 1)))
    probability = expit(
        -2 + (np.arange(40) == 1)[:, None] + 0.03 * net.attribute("age").to_numpy() + net.covariate("distance")
    )
    z = ((y.mean(0) - probability) / np.sqrt(probability * (1 - probability) / 4000))[~np.eye(40, dtype=bool)]
    assert abs(z).max() < 4.5
    assert z.std() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    "kernel",
    [
        SingleWordKernel(5),
        SystematicScanKernel(5, 1),
        SystematicScanKernel(5, 3),
        pytest.param(SystematicScanKernel(6, 5), marks=pytest.mark.slow),
    ],
    ids=repr,
)
@pytest.mark.parametrize("model", [MARKOV_MODEL, NON_MARKOV_MODEL], ids=["markov", "non_markov"])
def test_sequential_kernels_draw_from_the_model(kernel, model):
    assert compute_kernel_p_value(kernel, *model) > 1e-3


@pytest.mark.parametrize("n", [2, 4, 5, pytest.param(6, marks=pytest.mark.slow)])
def test_the_checkerboard_draws_from_the_model(n):
    assert compute_kernel_p_value(CheckerboardKernel(n), *MARKOV_MODEL) > 1e-3


def test_chi_square_rejects_checkerboard_with_nsp():
    assert compute_kernel_p_value(CheckerboardKernel(5), *NON_MARKOV_MODEL) < 1e-20


def test_chi_square_rejects_the_wrong_norm():
    assert compute_kernel_p_value(SingleWordKernel(5), *MARKOV_MODEL, true_norm="unilateral") < 1e-20


@pytest.mark.parametrize("n", [2, 3, 8, 33])
def test_matchings_contain_each_dyad_once(n):
    matchings = build_matchings(n)
    assert all(len(set(pairs.ravel())) == pairs.size for pairs in matchings)
    pairs = sorted(tuple(sorted(pair)) for pair in matchings.swapaxes(1, 2).reshape(-1, 2).tolist())
    assert pairs == [(i, j) for i in range(n) for j in range(i + 1, n)]


@pytest.mark.parametrize(
    ("n", "formula", "schedule"),
    [
        pytest.param(n, formula, schedule, marks=[pytest.mark.slow] * (n == 65))
        for n in (13, 33, 65)
        for formula, schedule in [("triangle", "sequential"), ("triangle", "checkerboard"), ("nsp(0)", "sequential")]
    ],
)
def test_deterministic_sweep_equals_brute_force_on_multiword_rows(n, formula, schedule):
    """With huge coefficients each update is the sign of its log-odds, so a whole sweep can be replayed."""
    model = ej.Model(f"edges + kstar(2) + {formula}", n)
    theta = 1000 * np.array([n / 4 + 0.1, -1, 0.5] if formula == "triangle" else [n / 8 + 0.1, -1, -1])
    y = brute.draw_random_graphs(np.random.default_rng(n), n, [0.15])[0]
    samples = ej.simulate(jax.random.key(0), model, theta, sweeps=1, start=y, schedule=schedule)

    order = np.transpose(np.tril_indices(n, -1)) if schedule == "sequential" else build_matchings(n).swapaxes(1, 2)
    for i, j in order.reshape(-1, 2):
        toggled_graphs = np.stack([y, y])
        toggled_graphs[:, i, j] = toggled_graphs[:, j, i] = 0, 1
        y = toggled_graphs[np.argmax(brute.compute_statistics(model.names, toggled_graphs) @ theta)]
    assert 0.03 < y.mean() < 0.9
    np.testing.assert_array_equal(samples, y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "formula", "schedule", "density"),
    [
        (35, 'mutual + ctriple("group")', "sequential", 0.2),
        (35, 'mutual + ctriple("group")', "checkerboard", 0.2),
        (35, 'cyclicalties("group") + dsp(1, "OSP")', "sequential", 0.03),
        (18, 'nsp(2, "RTP") + gwesp(1, TRUE)', "sequential", 0.6),
    ],
)
def test_deterministic_directed_sweep_equals_brute_force(n, formula, schedule, density):
    model = ej.Model(f'edges + edgecov("distance") + {formula}', ej.example_network(n, directed=True))
    theta = 1e6 * np.array([-0.6051, 1, 0.3, -0.2])
    y = brute.draw_random_graphs(np.random.default_rng(n), n, [density], directed=True)[0]
    samples = ej.simulate(jax.random.key(0), model, theta, sweeps=1, start=y, schedule=schedule)

    order = (
        np.transpose(brute.get_dyad_indices(n, True))
        if schedule == "sequential"
        else build_matchings(n, True).swapaxes(1, 2)
    )
    for i, j in order.reshape(-1, 2):
        toggled_graphs = np.stack([y, y])
        toggled_graphs[:, i, j] = 0, 1
        y = toggled_graphs[np.argmax(brute.compute_model_statistics(model, toggled_graphs) @ theta)]
    assert 0.03 < y.mean() < 0.9
    np.testing.assert_array_equal(samples, y)


@pytest.mark.slow
@pytest.mark.parametrize("directed", [False, True])
def test_draws_are_independent_of_the_tile_code_path(directed, monkeypatch):
    """Tiles loop per lane or scan all nodes, skip saturated and bound-decided lanes, and are sorted by density."""
    model = ej.Model("edges + esp(9) + gwdsp(0.3, TRUE) + transitiveties", 20, directed=directed)
    theta = np.c_[np.random.default_rng(0).uniform(-4, 4, 300), np.tile([0.4, -0.1, 0.3], (300, 1))]
    with use_host_device():
        looped = np.asarray(ej.simulate(jax.random.key(0), model, theta, 12))
        np.testing.assert_array_equal(ej.simulate(jax.random.key(0), model, theta[:5], 12), looped[:5])
    assert ej.density(looped).min() < 0.03 < 0.97 < ej.density(looped).max()

    # The steps and random numbers are the same, but every neighbor sum is unrolled and evaluated in every lane.
    def evaluate_unrolled(conditional, *arguments):
        return replace(conditional, backend=ACCELERATOR).exceeds_threshold_exactly(*arguments)

    monkeypatch.setattr(FullConditional, "exceeds_threshold", evaluate_unrolled)
    rows = np.zeros((model.terms.word_count, 20, 300), np.uint32)
    chains = ChainState(rows, make_chain_keys(jax.random.key(0), 300), 0)
    run_unrolled = jax.jit(partial(run_chains, CPU, model.terms, SystematicScanKernel(20, 1, directed)))
    np.testing.assert_array_equal(bitset.unpack(run_unrolled(chains, theta.T, 0, 12).rows, float), looped)


def test_density_sorting_preserves_the_order_of_points(monkeypatch):
    model, points = ej.Model("edges + gwesp(0.5, TRUE)", 18), np.c_[np.cos(np.arange(150)) * 4, np.zeros(150)]
    single_call_result = ej.sweep(model, points, method="gibbs", sweeps=3, progress=False)
    monkeypatch.setattr("ergmjax.phases.gibbs.MAX_CALL_SECONDS", 1e-9)
    assert ej.sweep(model, points, method="gibbs", sweeps=3, progress=False).equals(single_call_result)
    np.testing.assert_allclose(single_call_result["density"], expit(points[:, 0]), atol=0.15)


@pytest.mark.slow
def test_large_graph_code_path_gives_identical_draws(monkeypatch):
    model = ej.Model('edges + gwesp(0.5, TRUE) + cyclicalties("group")', ej.example_network(34, directed=True))
    theta = np.array([[-3, 0.3, 0.5], [-1, 0.1, -0.5]])

    def draw_with_both_kernels():
        jax.clear_caches()
        metropolis_graphs = draw_graphs(model, SparseMetropolisKernel(34, True), theta[0], 2, 5)
        return np.r_[ej.simulate(jax.random.key(0), model, theta, 3), metropolis_graphs]

    expected = draw_with_both_kernels()
    monkeypatch.setattr("ergmjax.graphs.views.MAX_SINGLE_THREAD_BYTES", 0)
    monkeypatch.setattr("ergmjax.backends.neighbor_loops.MAX_FUSED_REDUCTION_LENGTH", 0)
    np.testing.assert_array_equal(draw_with_both_kernels(), expected)
    jax.clear_caches()
