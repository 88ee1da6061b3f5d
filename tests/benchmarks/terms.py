"""A term of each family compared with ergmx, from sparse graphs to dense ones."""

import math
import time

import numpy as np

from tests.benchmarks import peer
from tests.benchmarks.harness import (
    format_duration,
    format_number,
    make_rng,
    print_table,
    record_speedup,
    run_isolated,
    time_call,
)

GWESP, GWDSP = "gwesp(0.5, fixed=TRUE)", "gwdsp(0.5, fixed=TRUE)"
DYADIC_TERMS = 'nodematch("group") + nodefactor("group") + absdiff("age")'
# A family, its term on undirected graphs, and on directed ones. A sweep of dyadic terms alone would be skipped.
FAMILIES = [
    ("dyadic", f"isolates + {DYADIC_TERMS}", f"mutual + {DYADIC_TERMS}"),
    ("reciprocity", None, "mutual"),
    ("degree", "gwdegree(0.5, fixed=TRUE)", "gwidegree(0.5, fixed=TRUE)"),
    ("triad", "triangle", "ttriple"),
    ("shared partners", GWESP, GWESP),
    ("four-cycles", "cycle(4)", "cycle(4)"),
]
NODE_COUNTS, SPARSE_NODE_COUNTS = (5, 13, 33, 65, 100, 150, 200), (33, 100, 200)
DENSITY_COUNT = 8
# A term, its coefficient, and the mean degree that the graph would have without it.
SPARSE_CASES = [(GWESP, 0.3, 1), (GWESP, 0.3, 3), (GWDSP, -0.05, 4), ("cycle(4)", 0.03, 3)]


def make_model_and_graph(term, n, directed):
    import ergmjax as ej

    net = ej.example_network(n, directed=directed, seed=make_rng().integers(2**31))
    return ej.Model(f"edges + {term}", net), peer.to_networkx(net.with_ties(np.zeros((n, n))))


def measure_update_rates(term, n, directed, is_compared):
    """Returns ergmjax's updates and ergmx's proposals per second, from the same graphs, and the cold seconds."""
    import jax

    import ergmjax as ej

    (model, empty_graph), key = make_model_and_graph(term, n, directed), jax.random.key(0)
    density = np.geomspace(0.02, 0.9, DENSITY_COUNT) * make_rng().uniform(0.95, 1.05, DENSITY_COUNT)
    theta = np.c_[np.log(density / (1 - density)), np.zeros((DENSITY_COUNT, len(model.names) - 1))]
    # These coefficients are small enough to leave each density about unchanged.
    theta[:, 1:] = 0.2 / np.maximum(abs(model.change_statistics(1 - np.eye(n))).max((0, 1))[1:], 1)
    batch_theta = np.tile(theta, (240 if n < 50 else 64 if n < 120 else 32, 1))
    y = np.zeros((len(batch_theta), n, n), np.float32)
    cold_seconds = time_call(lambda: ej.simulate(key, model, batch_theta, 0, y).block_until_ready())
    y = ej.simulate(key, model, batch_theta, 2, y).block_until_ready()

    def time_sweeps(sweep_count):
        return time_call(lambda: ej.simulate(key, model, batch_theta, sweep_count, y).block_until_ready())

    sweep_count = max(2, math.ceil(0.4 / time_sweeps(2)))
    # Like real chains, these are long enough to amortize reading and writing the dense graphs.
    sweep_count = sweep_count if term in (GWESP, "cycle(4)") and n > 50 else max(sweep_count, 20)
    ergmjax_seconds = min(time_sweeps(sweep_count), time_sweeps(sweep_count))

    def time_proposal(point_index):
        graph = empty_graph.copy()
        graph.add_edges_from(np.argwhere(y[point_index]).tolist())

        def time_ergmx(proposal_count):
            return time_call(
                lambda: peer.simulate_statistics(
                    model.formula, graph, theta[point_index], nsim=1, burnin=proposal_count, interval=1
                ),
                2,
            )

        # The overhead of a call is subtracted from ergmx's time.
        proposal_count, overhead_seconds = 500, time_ergmx(1)
        while (elapsed_seconds := time_ergmx(proposal_count) - overhead_seconds) < max(0.02, overhead_seconds):
            proposal_count *= 3
        return elapsed_seconds / proposal_count

    ergmx_rate = is_compared and 1 / np.mean([time_proposal(point_index) for point_index in range(len(theta))])
    return len(batch_theta) * sweep_count * math.comb(n, 2) * (1 + directed) / ergmjax_seconds, ergmx_rate, cold_seconds


def estimate_effective_rate(series, elapsed_seconds):
    """Returns the lowest effective samples per second, by batch means of `series` (batch, draw, statistic)."""
    return float((series.var((0, 1)) / series.mean(1).var(0, ddof=1)).min() * len(series) / elapsed_seconds)


def measure_effective_rates(term, coefficient, degree, n, directed):
    """Returns the mean degree, and the effective samples per second of ergmjax and of ergmx."""
    import jax

    import ergmjax as ej

    (model, empty_graph), keys = (
        make_model_and_graph(term, n, directed),
        jax.random.split(jax.random.key(make_rng().integers(2**31)), 41),
    )
    theta = [math.log(degree / (n - 1 - degree)), coefficient]
    batch_theta = np.tile(theta, (128, 1))
    y, series = ej.simulate(keys[0], model, batch_theta, 8, np.zeros((len(batch_theta), n, n), np.float32)), []
    # Several sweeps in a call time the sampler, and single ones give the correlation between sweeps.
    sweep_count = 16 if n > 50 else 200
    sweep_seconds = (
        time_call(lambda: ej.simulate(keys[0], model, batch_theta, sweep_count, y).block_until_ready(), 2) / sweep_count
    )
    for key in keys[1:]:
        y = ej.simulate(key, model, batch_theta, 1, y)
        series.append(model.statistics(y))
    ergmjax_rate = estimate_effective_rate(np.stack(series, 1).astype(float), len(series) * sweep_seconds)

    # As for ergmjax, a batch spans a few dozen autocorrelation times.
    interval, start_time = int(4 * np.mean(series, (0, 1))[0]), time.perf_counter()
    draws = peer.simulate_statistics(
        model.formula, empty_graph, theta, nsim=100 * 80, burnin=20 * interval, interval=interval
    )
    return (
        float(y.sum() / len(y) / n),
        ergmjax_rate,
        estimate_effective_rate(draws.reshape(100, 80, -1), time.perf_counter() - start_time),
    )


def time_single_chain(n):
    """Returns the seconds for one sweep of one sparse chain, cold and warm, and for as many proposals of ergmx."""
    import jax

    import ergmjax as ej

    (model, empty_graph), theta = make_model_and_graph(GWESP, n, False), [math.log(2 / n), 0.3]
    ergmjax_seconds = [
        time_call(lambda: ej.simulate(jax.random.key(0), model, theta, 1).block_until_ready()) for _ in range(2)
    ]
    return *ergmjax_seconds, time_call(
        lambda: peer.simulate_statistics(model.formula, empty_graph, theta, nsim=1, burnin=math.comb(n, 2), interval=1),
        2,
    )


def benchmark_term_families():
    costs = {n: [] for n in NODE_COUNTS}

    def make_cell(family, term, n, directed):
        # ergmx needs minutes to count the four-cycles of one large dense graph.
        (ergmjax_rate, ergmx_rate, cold_seconds), _, gigabytes = run_isolated(
            measure_update_rates, term, n, directed, family != "four-cycles" or n <= 100
        )
        costs[n].append((cold_seconds, gigabytes))
        return format_number(ergmjax_rate / 1e6) + (
            f", {record_speedup(f'simulate, {family}', ergmjax_rate / ergmx_rate, 20)}" if ergmx_rate else ""
        )

    jobs = [
        (family, term, bool(directed)) for family, *terms in FAMILIES for directed, term in enumerate(terms) if term
    ]
    header = [f"n = {n}" for n in NODE_COUNTS]
    rows = (
        [family + ", directed" * directed, *(make_cell(family, term, n, directed) for n in NODE_COUNTS)]
        for family, term, directed in jobs
    )
    print_table(["family", *header], rows)
    cold_timings, memory = np.transpose(list(costs.values()), (2, 0, 1))
    rows = (
        ["median first call", *map(format_duration, np.median(cold_timings, 1))],
        ["longest", *map(format_duration, cold_timings.max(1))],
    )
    print_table(["", *header], [*rows, ["peak memory, GB", *(f"{peak:.2f}" for peak in memory.max(1))]])


def benchmark_sparse_graphs():
    def make_row(term, coefficient, degree, directed=False):
        measurements = [
            run_isolated(measure_effective_rates, term, coefficient, degree, n, directed)[0] for n in SPARSE_NODE_COUNTS
        ]
        cells = (
            f"{ergmjax_rate:,.0f}, {record_speedup('simulate, sparse graphs', ergmjax_rate / ergmx_rate, 2)}"
            for _, ergmjax_rate, ergmx_rate in measurements
        )
        return [f"{term.split('(0')[0]}, {coefficient}{', directed' * directed}", f"{measurements[1][0]:.1f}", *cells]

    cases = [*SPARSE_CASES, (*SPARSE_CASES[1], True)]
    print_table(
        ["term, coefficient", "mean degree", *(f"n = {n}" for n in SPARSE_NODE_COUNTS)],
        (make_row(*case) for case in cases),
    )
    single_chain_rows = (
        (n, *map(format_duration, run_isolated(time_single_chain, n, cores=2)[0])) for n in (205, 1024)
    )
    print_table(["n", "first call", "one sweep", "ergmx"], single_chain_rows)
