"""`simulate` from one chain to 100,000, and how its cost grows with the work."""

import math

from tests.benchmarks import peer
from tests.benchmarks.harness import (
    draw_coefficients,
    format_duration,
    print_table,
    record_speedup,
    run_isolated,
    time_call,
    time_isolated,
)

MODELS = [("edges + kstar(2)", 7), ("edges + gwesp(0.5, fixed=TRUE)", 13), ("edges + triangle", 33)]
CHAIN_COUNTS = (1, 10, 100, 1000, 10_000, 100_000)
UPDATES_PER_CHAIN, ERGMX_CHAIN_COUNT = 4000, 100
# (n, chain_count, sweep_count) of a base job, and then with ten times its chains, its sweeps and its dyads.
SCALING_JOBS = [(65, 330, 33), (65, 3300, 33), (65, 330, 330), (204, 330, 33)]


def prepare_simulation(formula, n, chain_count, sweep_count):
    import jax

    import ergmjax as ej

    model, theta, key = ej.Model(formula, n), draw_coefficients(chain_count), jax.random.key(0)
    return lambda: ej.simulate(key, model, theta, sweep_count).block_until_ready()


def time_ergmx_chain(formula, n, sweep_count):
    """Returns the mean seconds per chain, including the overhead of the call."""

    def run_chains():
        for theta in draw_coefficients(ERGMX_CHAIN_COUNT):
            peer.simulate_statistics(formula, n, theta, nsim=1, burnin=sweep_count * math.comb(n, 2) - 1, interval=1)

    return time_call(run_chains, 2) / ERGMX_CHAIN_COUNT


def benchmark_batch_sizes():
    def generate_rows():
        for formula, n in MODELS:
            sweep_count = max(20, UPDATES_PER_CHAIN // math.comb(n, 2))
            ergmx_seconds = run_isolated(time_ergmx_chain, formula, n, sweep_count)[0]
            for chain_count in CHAIN_COUNTS:
                timing = time_isolated(prepare_simulation, formula, n, chain_count, sweep_count)
                speedup = record_speedup("simulate, 1 to 100,000 chains", chain_count * ergmx_seconds / timing.warm)
                name = formula.removeprefix("edges + ").split("(0.5")[0]
                yield [
                    name,
                    n,
                    sweep_count,
                    f"{chain_count:,}",
                    *timing.format_cells(),
                    format_duration(chain_count * ergmx_seconds),
                    speedup,
                ]

    print_table(["term", "n", "sweeps", "chains", "cold", "warm", "GB", "ergmx", "ratio"], generate_rows())
    scaling_rows = (
        [*job, *time_isolated(prepare_simulation, "edges + triangle", *job).format_cells()] for job in SCALING_JOBS
    )
    print_table(["n", "chains", "sweeps", "cold", "warm", "GB"], scaling_rows)
