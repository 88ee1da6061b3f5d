"""The throughput of the choice process, compared with `simulate`."""

import numpy as np

from tests.benchmarks.harness import print_table, run_isolated, time_call

NODE_COUNTS = (13, 33, 100)
# A term, whether the graph is directed, and what differs from shared utilities at equal rates.
JOBS = [
    ("triangle", False, ""),
    ("gwesp(0.5, fixed=TRUE)", False, ""),
    ("mutual", True, ""),
    ("triangle", False, "rates by agent"),
    ("triangle", False, "coefficients by agent"),
    ("triangle", False, "a function"),
]


def measure_rates(term, directed, variant, n):
    """Returns the events and the Gibbs updates per second, timed alternately, and the first call's seconds."""
    import jax

    import ergmjax as ej

    model, key = ej.Model(f"edges + {term}", n, norm="symphonic", directed=directed), jax.random.key(0)
    theta = np.c_[np.linspace(-2, 2, 1920 if n < 100 else 256), np.full(1920 if n < 100 else 256, -0.1 / n)]
    utilities, options = theta, {"rates": np.linspace(0.5, 1.5, n)} if variant == "rates by agent" else {}
    if variant == "coefficients by agent":
        utilities = ej.PerAgent(np.repeat(theta[:, None], n, axis=1))
    if variant == "a function":
        utilities = ej.Utility(lambda agent, y, t: t[0] * y[agent].sum() + t[1] * (y[agent] @ y @ y[agent]) / 2, theta)
    update_count = len(theta) * n * (n - 1) // (2 - directed)
    sweep_count = max(8, 2 * 10**7 // update_count)
    end_time = sweep_count / 2 / (n**2 / 20 if variant == "a function" else 1)

    def run_process(end_time):
        return ej.choice_process(key, model, utilities, [end_time], **options).block_until_ready()

    cold_seconds = time_call(lambda: run_process(0))
    calls = lambda: run_process(end_time), lambda: ej.simulate(key, model, theta, sweep_count).block_until_ready()
    process_seconds, gibbs_seconds = np.min([[time_call(call) for call in calls] for _ in range(3)], axis=0)
    return 2 * end_time * update_count / process_seconds, sweep_count * update_count / gibbs_seconds, cold_seconds


def benchmark_choice_process():
    cold_timings, peak_gigabytes = [], []

    def make_cell(*job):
        (event_rate, update_rate, cold_seconds), _, gigabytes = run_isolated(measure_rates, *job)
        cold_timings.append(cold_seconds)
        peak_gigabytes.append(gigabytes)
        return f"{update_rate / 1e6:,.0f} / {event_rate / 1e6:.3g} = {update_rate / event_rate:,.1f}"

    rows = ([", ".join(filter(None, (job[0], job[2]))), *(make_cell(*job, n) for n in NODE_COUNTS)] for job in JOBS)
    print_table(["term", *(f"n = {n}" for n in NODE_COUNTS)], rows)
    print(
        f"\nFirst calls took {min(cold_timings):.1f} to {max(cold_timings):.1f} s, "
        f"and the peak memory was {max(peak_gigabytes):.2f} GB."
    )
