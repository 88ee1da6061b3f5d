"""Checks and times the device that JAX finds, within ten minutes: python -m tests.benchmarks.accelerator"""

import math
import os
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np

from tests.benchmarks import harness
from tests.benchmarks.harness import (
    describe_machine,
    draw_coefficients,
    format_duration,
    format_number,
    print_table,
    run_isolated,
    run_jobs,
    time_call,
    time_isolated,
)
from tests.benchmarks.speed import PAPER_TARGETS, measure_ergmx_rate

TWO_STAR, NSP, TRIANGLE = *PAPER_TARGETS, "edges + triangle"
TEST_PATHS = [f"tests/mcmc/test_{name}.py" for name in ("prng", "accelerators", "kernels", "simulate")]
TEST_PATHS += [
    "tests/equilibrium/test_enumeration.py",
    "tests/inference/test_losses.py",
    "tests/dynamics/test_theorem.py",
]
TEST_TIMEOUT_SECONDS, TOTAL_TIMEOUT_SECONDS, MAX_TEST_WORKERS = 240, 580, 12
# A formula, n, and the number of chains on an accelerator. A CPU gets fewer.
SIMULATION_JOBS = [(TWO_STAR, 7, 2**20), (NSP, 7, 2**20), (TWO_STAR, 7, 2**14), (TRIANGLE, 33, 2**17)]
SIMULATION_JOBS += [(TRIANGLE, 33, 2**10), (NSP, 33, 2**17), (TRIANGLE, 150, 2**13), (NSP, 150, 2**13)]
# A method, a formula, n, and the number of points for each of the host's cores, up to 16.
SWEEP_JOBS = [("exact", TWO_STAR, 7, 62_500), ("gibbs", TRIANGLE, 33, 2500), ("annealing", NSP, 13, 8)]
SWEEP_JOBS += [("annealing", TRIANGLE, 13, 625), ("annealing", TWO_STAR, 65, 16)]
MAX_SWEEP_COUNT, MIN_CALL_SECONDS = 780, 1


def measure_ergmjax_rate(formula, n, chain_count):
    """Returns the chain and sweep counts, the seconds of the first call, and the updates per second of later ones."""
    import jax

    import ergmjax as ej

    chain_count = chain_count // 64 if jax.default_backend() == "cpu" else chain_count
    model, theta, key = ej.Model(formula, n), jax.numpy.asarray(draw_coefficients(chain_count)), jax.random.key(0)

    def time_sweeps(sweep_count):
        return time_call(lambda: ej.simulate(key, model, theta, sweep_count).block_until_ready())

    cold_seconds, sweep_count = time_sweeps(0), 1
    while (elapsed_seconds := time_sweeps(sweep_count)) < MIN_CALL_SECONDS and sweep_count < MAX_SWEEP_COUNT:
        sweep_count = min(4 * sweep_count, MAX_SWEEP_COUNT)
    return chain_count, sweep_count, cold_seconds, chain_count * sweep_count * math.comb(n, 2) / elapsed_seconds


def measure_cusna_rate(n, chain_count, proposal_count):
    """Returns cusna's proposals per second for `edges` alone, at its fastest coefficient. It lacks the other terms."""
    from cusna.ergm.tnt_gpu import ErgmTntSampler

    sampler, empty_graph = ErgmTntSampler(), np.zeros((n, n))

    def time_sampler(edges):
        options = {"seed": 0, "burnin": proposal_count - 1, "interval": 1, "samplesize": 1}
        return time_call(lambda: sampler.sample(empty_graph, [edges], [("edges", 0)], chain_count, **options), 2)

    return chain_count * proposal_count / min(map(time_sampler, (-5, -2, 0)))


def make_simulation_row(formula, n, chain_count):
    chain_count, sweep_count, cold_seconds, rate = run_isolated(
        measure_ergmjax_rate, formula, n, chain_count, cores=os.cpu_count()
    )[0]
    speedups = [f"{format_number(rate / run_isolated(measure_ergmx_rate, formula, n, 10)[0])}x", ""]
    if (formula, n) == (TWO_STAR, 7) and find_spec("cusna"):
        cusna_rate = run_isolated(measure_cusna_rate, n, chain_count, sweep_count * math.comb(n, 2))[0]
        speedups[1] = f"{format_number(rate / cusna_rate)}x"
    return [formula, n, f"{chain_count:,}", sweep_count, format_duration(cold_seconds), f"{rate / 1e9:.3g}", *speedups]


def prepare_sweep(method, formula, n, point_count):
    import ergmjax as ej

    return lambda: ej.sweep(ej.Model(formula, n), draw_coefficients(point_count), method=method, progress=False)


def make_sweep_row(method, formula, n, point_count):
    """Times a parameter sweep on the device, and then on all of the host's cores."""
    job = method, formula, n, point_count * min(os.process_cpu_count(), 16)
    timings = (
        time_isolated(prepare_sweep, *job, cores=os.cpu_count(), **environment)
        for environment in ({}, {"JAX_PLATFORMS": "cpu"})
    )
    return [*job, *(", ".join(timing.format_cells()[:2]) for timing in timings)]


def run_tests():
    """Runs the tests against enumeration, in parallel because they mostly compile. Returns the exit status."""
    worker_count = min(os.process_cpu_count(), MAX_TEST_WORKERS)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-n", str(worker_count), *TEST_PATHS]
    exit_status = subprocess.run(
        ["timeout", "--signal=INT", "--kill-after=10", str(TEST_TIMEOUT_SECONDS), *command]
    ).returncode
    print({0: "The tests passed.", 124: "The tests timed out."}.get(exit_status, "The tests FAILED."))
    return exit_status


if __name__ == "__main__":
    harness.deadline = time.monotonic() + TOTAL_TIMEOUT_SECONDS
    # Several processes share the device.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print(run_isolated(describe_machine)[0], flush=True)
    exit_status = run_tests()
    header = ["model", "n", "chains", "sweeps", "first call", "G updates/s", "over one core of ergmx", "over cusna"]
    print_table(header, run_jobs(make_simulation_row, SIMULATION_JOBS))
    print_table(["sweep", "model", "n", "points", "cold, warm", "on the CPU"], run_jobs(make_sweep_row, SWEEP_JOBS))
    sys.exit(exit_status)
