"""The paper's two models on 7 nodes, compared with ergmx."""

import math
import tempfile

import numpy as np

from tests.benchmarks import peer
from tests.benchmarks.harness import (
    draw_coefficients,
    format_duration,
    format_number,
    print_table,
    record_speedup,
    run_isolated,
    time_call,
)

# Maps each formula to its target speedup.
PAPER_TARGETS = {"edges + kstar(2)": 100, "edges + nsp(0)": 200}
CHAIN_COUNT, SWEEP_COUNT, DYAD_COUNT = 30_720, 780, 21


def measure_ergmjax_rates(formula):
    """Returns the updates per second: called directly, inside the caller's jit, under vmap, and under both."""
    import jax

    import ergmjax as ej

    model, theta, keys = (
        ej.Model(formula, 7),
        jax.numpy.asarray(draw_coefficients(CHAIN_COUNT)),
        jax.random.split(jax.random.key(0), CHAIN_COUNT),
    )

    def simulate(key, theta):
        return ej.simulate(key, model, theta, SWEEP_COUNT)

    calls = [
        (simulate, keys[0]),
        (jax.jit(simulate), keys[0]),
        (jax.vmap(simulate), keys),
        (jax.jit(jax.vmap(simulate)), keys),
    ]
    timings = [time_call(lambda f=f, key=key: f(key, theta).block_until_ready(), 3) for f, key in calls]
    return [CHAIN_COUNT * SWEEP_COUNT * DYAD_COUNT / timing for timing in timings]


def measure_ergmx_rate(formula, n, point_count=40):
    """Returns the proposals per second. The chains are long, so that the overhead of a call is negligible."""
    proposal_count = min(10**6, 10**8 // n**2) if "nsp" in formula else 10**6
    points = draw_coefficients(point_count)
    peer.simulate_statistics(formula, n, points[0], nsim=1)
    timing = time_call(
        lambda: [peer.simulate_statistics(formula, n, t, nsim=1, burnin=proposal_count, interval=1) for t in points]
    )
    return len(points) * proposal_count / timing


def measure_ergmjax_efficiency(formula):
    """Returns the effective samples of the edge count per update, at each of 100 points."""
    import jax

    import ergmjax as ej

    model, theta = ej.Model(formula, 7), np.repeat(draw_coefficients(100)[:, None], 100, axis=1)
    key = jax.random.key(0)

    def run_sweep(y, key):
        y = ej.simulate(key, model, theta, 1, start=y)
        return y, y.sum((-1, -2)) / 2

    start = ej.simulate(key, model, theta, 780)
    tie_counts = np.asarray(jax.lax.scan(run_sweep, start, jax.random.split(key, 500))[1])
    return [estimate_efficiency(tie_counts[:, point].T, 21) for point in range(len(theta))]


def measure_ergmx_efficiency(formula):
    chains = [
        peer.simulate_statistics(formula, 7, t, nsim=50_000, burnin=780 * 21, interval=21)[:, 0]
        for t in draw_coefficients(100)
    ]
    return [estimate_efficiency(chain.reshape(100, 500), 21) for chain in chains]


def estimate_efficiency(batches, updates_per_draw):
    """Returns the effective samples per update by the method of batch means, or NaN for nearly constant draws."""
    if batches.var() < 0.05:
        return math.nan
    return float(batches.var() / batches.mean(1).var(ddof=1) / batches.shape[1] / updates_per_draw)


def run_paper_job():
    import ergmjax as ej

    for formula in PAPER_TARGETS:
        for norm in ("epibolic", "symphonic"):
            ej.sweep(
                ej.Model(formula, 7, norm=norm), draw_coefficients(100_000), method="gibbs", sweeps=780, progress=False
            )


def time_ergmx_paper_job(sample_size):
    """Returns the seconds that the paper's job would take on one core, from a sample of its points."""
    peer.simulate_statistics("edges + kstar(2)", 7, [0, 0], nsim=1)
    jobs = [
        (f, t + np.array([sign * math.log(3), 0]))
        for f in PAPER_TARGETS
        for sign in (1, -1)
        for t in draw_coefficients(sample_size)
    ]
    timing = time_call(
        lambda: [peer.simulate_statistics(f, 7, t, nsim=1, burnin=780 * 21 - 1, interval=1) for f, t in jobs]
    )
    return timing * 100_000 / sample_size


def time_warm_sweep(formula):
    import ergmjax as ej

    model, points = ej.Model(formula, 7), draw_coefficients(60_000)
    return time_call(lambda: ej.sweep(model, points, method="gibbs", sweeps=780, progress=False), 3)


def run_saved_sweep(axis_length):
    import ergmjax as ej

    axis = np.linspace(-5, 5, axis_length)
    with tempfile.TemporaryDirectory() as directory:
        ej.sweep(
            ej.Model("edges + kstar(2)", 7), {"edges": axis, "kstar2": axis}, path=f"{directory}/a.nc", progress=False
        )


def benchmark_seven_nodes():
    def make_row(formula):
        ergmjax_rate, *transformed_rates = run_isolated(measure_ergmjax_rates, formula)[0]
        ergmx_rate = run_isolated(measure_ergmx_rate, formula, 7)[0]
        efficiencies = (run_isolated(f, formula)[0] for f in (measure_ergmjax_efficiency, measure_ergmx_efficiency))
        effective_speedup = np.nanmedian(np.divide(*efficiencies) * ergmjax_rate / ergmx_rate)
        rates = (
            format_number(ergmjax_rate / 1e6),
            format_number(ergmx_rate / 1e6),
            record_speedup(f"simulate, {formula}, n = 7", ergmjax_rate / ergmx_rate, PAPER_TARGETS[formula]),
        )
        serial_seconds, parallel_seconds = (run_isolated(time_warm_sweep, formula, cores=cores)[0] for cores in (1, 2))
        relative_rates = ", ".join(f"{rate / ergmjax_rate:.2f}" for rate in transformed_rates)
        return [
            formula,
            *rates,
            f"{effective_speedup:.0f}x",
            relative_rates,
            f"{serial_seconds / parallel_seconds:.2f}",
        ]

    header = ["model", "M updates/s", "ergmx", "ratio", "in effective samples", "jit, vmap, both", "two cores"]
    print_table(header, map(make_row, PAPER_TARGETS))
    _, ergmjax_seconds, gigabytes = run_isolated(run_paper_job, cores=2)
    ergmx_seconds = run_isolated(time_ergmx_paper_job, 500)[0] / 2
    cells = (
        format_duration(ergmjax_seconds),
        f"{gigabytes:.2f}",
        format_duration(ergmx_seconds),
        record_speedup("the paper's job, cold", ergmx_seconds / ergmjax_seconds),
    )
    print_table(["the paper's job", "GB", "ergmx", "ratio"], [cells])
    grids = ((axis_length, *run_isolated(run_saved_sweep, axis_length, cores=2)[1:]) for axis_length in (1000, 3163))
    print_table(
        ["points", "time", "GB"],
        ([f"{axis_length**2:,}", format_duration(t), f"{gigabytes:.2f}"] for axis_length, t, gigabytes in grids),
    )
