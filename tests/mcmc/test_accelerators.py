"""The code paths for a GPU, tested on a CPU with a mock backend."""

import os
from functools import partial

import jax
import numpy as np
import pytest

import ergmjax as ej
from ergmjax.backends import ACCELERATOR
from ergmjax.equilibrium.annealing.annealer import Annealer
from ergmjax.equilibrium.annealing.populations import PARTICLE_COUNT, PopulationState
from ergmjax.equilibrium.enumeration import decode_graphs, make_graph_code
from ergmjax.mcmc.schedules import select_kernel
from ergmjax.mcmc.systematic_scan import SystematicScanKernel
from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.devices import is_cpu_device, use_host_device
from tests.truth import brute
from tests.truth.exact import solve_ten_nodes


@pytest.fixture
def mock_gpu_backend(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def lower_for_cuda(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.usefixtures("mock_gpu_backend")
def test_every_kernel_lowers_for_cuda_without_host_callbacks():
    for formula, n, schedule in [
        ("edges + kstar(2)", 4, "auto"),
        ("edges + nsp(0)", 7, "auto"),
        ("edges + nsp(0)", 40, "auto"),
        ("edges + triangle", 40, "sequential"),
        ("edges + triangle", 40, "checkerboard"),
        ('edgecov("distance") + cyclicalties("group")', ej.example_network(40, directed=True), "auto"),
        ('nodematch("group") + ttriple', ej.example_network(40, directed=True), "checkerboard"),
    ]:
        model = ej.Model(formula, n)
        hlo_text = lower_for_cuda(
            lambda key, theta, model=model, schedule=schedule: ej.simulate(key, model, theta, schedule=schedule),
            jax.random.key(0),
            np.zeros((2**20 if n == 4 else 4096, 2)),
        )
        assert "popcnt" in hlo_text
        assert not any(operation in hlo_text for operation in ("callback", "infeed", "outfeed", "stablehlo.send"))

    model = ej.Model("edges + triangle", 40, norm="epibolic")
    assert "callback" not in lower_for_cuda(
        lambda key, theta: ej.choice_process(key, model, theta, [1, 2]), jax.random.key(0), np.zeros((4096, 2))
    )

    observables = ObservableSet(ej.Model("edges + triangle", 12).terms)
    chain_keys = np.zeros((4, 4, PARTICLE_COUNT), np.uint32)
    populations = PopulationState.from_references(
        observables, np.zeros((4, 2)), np.arange(4), 0.5, True, chain_keys, -1
    )
    for annealer, anchor in [
        (
            Annealer(
                observables,
                select_kernel(ACCELERATOR, observables.terms, "auto", PARTICLE_COUNT),
                populations_per_tile=4,
                uses_node_moves=True,
            ),
            populations.anchor,
        ),
        (
            Annealer(
                observables,
                SystematicScanKernel.from_terms(ACCELERATOR, observables.terms),
                populations_per_tile=4,
                uses_node_moves=False,
                is_seeded=True,
            ),
            populations.rows,
        ),
    ]:
        with jax.enable_x64():
            hlo_text = lower_for_cuda(
                annealer.run_tile, populations._replace(anchor=anchor), 0.0, np.int32(9), np.int32(1)
            )
        assert "callback" not in hlo_text


@pytest.mark.slow
@pytest.mark.usefixtures("mock_gpu_backend")
def test_enumeration_and_losses_lower_for_cuda_without_host_callbacks():
    model = ej.Model('edges + absdiff("age") + gwesp(0.5, TRUE)', net := ej.example_network(6))
    key, y, theta = jax.random.key(0), net.adjacency, np.zeros(3)
    observables, codes = ObservableSet(model.terms), np.arange(64, dtype=np.uint32)
    for function, argument in [
        (jax.grad(lambda theta: ej.log_pseudolikelihood(model, theta, y)), theta),
        (jax.grad(lambda theta: ej.contrastive_loss(key, model, theta, y)), theta),
        (jax.jacrev(lambda l2: ej.mple(model, y, l2)), 0.1),
        (lambda codes: observables(decode_graphs(model.terms, make_graph_code(model.terms), codes)), codes),
    ]:
        assert "callback" not in lower_for_cuda(function, argument)


def test_matrix_products_use_highest_precision():
    def count_closed_walks(y):
        return (y @ y @ y @ y).trace()

    model, key, theta = ej.Model("edges + triangle", 4), jax.random.key(0), np.zeros(2, np.float32)
    y, observables = (
        ej.example_network(4).adjacency,
        ObservableSet.from_terms(model.terms, {"walks": count_closed_walks}),
    )
    for function, argument in [
        (jax.grad(lambda theta: ej.log_pseudolikelihood(model, theta, y)), theta),
        (jax.jacrev(lambda l2: ej.mple(model, y, l2)), 0.1),
        (jax.grad(lambda theta: ej.expectation(key, model, theta, count_closed_walks)), theta),
        (observables, np.zeros((1, 4, 8), np.uint32)),
    ]:
        products = [line for line in lower_for_cuda(function, argument).splitlines() if "dot_general" in line]
        assert products
        assert all("[HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.usefixtures("mock_gpu_backend")
@pytest.mark.parametrize("sample", [ej.simulate, ej.sample_statistics, partial(ej.choice_process, times=1)])
def test_backend_of_a_traced_call_is_chosen_when_lowering(sample):
    model = ej.Model("edges + gwesp(0.5, TRUE)", 17)
    traced = jax.jit(lambda theta: sample(jax.random.key(0), model, theta)).trace(np.zeros((16, 2)))
    # Only the CPU's loops over neighbors count leading zeros.
    assert "count_leading_zeros" in traced.lower(lowering_platforms=("cpu",)).as_text()
    assert "count_leading_zeros" not in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_tile_size_scales_with_device_memory(monkeypatch):
    terms = ej.Model("edges + triangle", 150).terms
    for gigabytes in (4, 80):
        monkeypatch.setattr("ergmjax.backends.accelerator.get_device_memory", lambda size=gigabytes * 10**9: size)
        assert 0.01 < ACCELERATOR.choose_tile_size(terms) * 150 * 5 * 4 / (gigabytes * 10**9) < 0.02


@pytest.mark.slow
@pytest.mark.usefixtures("mock_gpu_backend")
def test_gpu_layouts_sample_the_exact_distribution():
    model, theta = ej.Model("edges + triangle", 4), [-0.3, 0.6]
    y = ej.simulate(jax.random.key(0), model, np.tile(theta, (20_000, 1)), sweeps=40)
    assert brute.compute_p_value(brute.get_graph_index(y), brute.compute_distribution(model, theta)[0]) > 1e-3
    y = ej.choice_process(jax.random.key(0), model, np.tile(theta, (20_000, 1)), 30)
    assert brute.compute_p_value(brute.get_graph_index(y), brute.compute_distribution(model, theta)[0]) > 1e-3


@pytest.mark.slow
@pytest.mark.usefixtures("mock_gpu_backend")
def test_annealing_moves_the_last_populations_from_accelerator_to_host(monkeypatch):
    monkeypatch.setattr("ergmjax.backends.accelerator.MAX_POPULATIONS_PER_TILE", 8)
    monkeypatch.setattr("ergmjax.equilibrium.annealing.scheduler.CORES_PER_ACCELERATOR", 2 * os.process_cpu_count())
    calls, original_advance = [], Annealer.advance_populations

    def record_advance(annealer, populations, *arguments):
        calls.append(
            (
                is_cpu_device(),
                np.count_nonzero(~populations.is_finished),
                populations.sweep_count[~populations.is_finished].max(),
            )
        )
        return original_advance(annealer, populations, *arguments)

    monkeypatch.setattr(Annealer, "advance_populations", record_advance)
    model, points = ej.Model("edges + triangle", 10), [[-4, 1.5], [-4, 1.52], [1, -1]]
    result = ej.sweep(model, points, progress=False)
    np.testing.assert_array_less(abs(result["density"] - solve_ten_nodes(model.names, points)["density"]), 0.04)
    is_on_host, active_counts, time = np.transpose(calls)
    assert active_counts[is_on_host == 0].min() > 4 >= active_counts[is_on_host == 1].max()
    assert time[is_on_host == 1].max() > 0, "The host must continue populations that have already started."


@pytest.mark.usefixtures("mock_gpu_backend")
def test_host_device_is_available_without_the_cpu_backend(monkeypatch):
    def list_accelerator_devices(backend=None, list_real_devices=jax.local_devices):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return list_real_devices()

    monkeypatch.setattr(jax, "local_devices", list_accelerator_devices)
    with use_host_device():
        assert is_cpu_device()
        assert jax.numpy.arange(4).sum() == 6
