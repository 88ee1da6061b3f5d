"""Fits to the published networks compared with ergmx, large fits, and the coverage of their intervals."""

import time

import numpy as np

from tests.benchmarks import peer
from tests.benchmarks.harness import format_duration, make_rng, print_table, record_speedup, run_isolated, time_call
from tests.truth.shared import load_reference_cases, read_shared_network

LARGE_FORMULA = 'edges + nodematch("group") + gwesp(0.5, fixed=TRUE)'
LAW_FIRM_FORMULA = 'edges + nodematch("office") + nodematch("status") + absdiff("age") + gwesp(0.5, fixed=TRUE)'


def list_cases():
    """Returns the reference cases that have R's MLE, and one model for each other network."""
    r_cases = [case for case in load_reference_cases() if "mle" in case]
    others = [("flobusiness", 'edges + nodecov("wealth") + gwesp(0.25, fixed=TRUE)')]
    others += [(name, LAW_FIRM_FORMULA) for name in ("lazega_friends", "lazega_friends_siena")]
    return r_cases and r_cases + [{"network": name, "directed": False, "formula": formula} for name, formula in others]


def make_fit_function(library, formula, net):
    """Returns a function from a seed to the coefficients, their standard errors, the log-likelihood and its error."""
    if library == "ergmjax":
        import ergmjax as ej

        def fit_ergmjax(seed):
            fit = ej.fit(formula, net, seed=seed, progress=False)
            return fit.coef.tolist(), fit.se.tolist(), fit.loglik, fit.loglik_se

        return fit_ergmjax
    import ergmx

    def fit_ergmx(seed):
        fit = ergmx.ergm(graph, formula, seed=seed, n_chains=2)
        return list(fit.coef.values()), None, fit.loglik, fit.loglik_se or 0

    graph = peer.to_networkx(net)
    return fit_ergmx


def time_repeated_fits(library, case, seed_count):
    """Returns the first call's seconds, the mean of later ones, and each seed's results."""
    fit = make_fit_function(library, case["formula"], read_shared_network(case["network"], case["directed"]))
    timings, results = [], []
    for seed in make_rng().integers(2**31, size=seed_count).tolist():
        timings.append(time_call(lambda: results.append(fit(seed))))  # noqa: B023
    return timings[0], np.mean(timings[1:]), results


def make_comparison_row(case):
    seed_count, cells = 6 if case["network"] == "faux.mesa.high" else 10, []
    measurements = [
        run_isolated(time_repeated_fits, library, case, seed_count, cores=2)[0] for library in ("ergmjax", "ergmx")
    ]
    se = np.mean([result[1] for result in measurements[0][2]], 0)
    for cold, warm, results in measurements:
        coef, _, loglik, loglik_se = zip(*results, strict=True)
        errors = np.sqrt(np.mean(np.var(coef, 0, ddof=1) / se**2)), np.std(loglik, ddof=1), np.mean(loglik_se)
        max_deviation = f"{(abs(np.array(coef) - case['mle']) / case['mle_se']).max():.2f}" if "mle" in case else "–"
        cells.append(
            [format_duration(cold), format_duration(warm), *(f"{error:.3f}" for error in errors), max_deviation]
        )
    last_term = case["formula"].split(" + ")[-1].split("(")[0]
    speedup = record_speedup("MLE, published networks", measurements[1][1] / measurements[0][1], 2)
    return [f"{case['network']}, {last_term}", *map(" / ".join, zip(*cells, strict=True)), speedup]


def time_batched_mples(formula, n, theta):
    """Returns the seconds for 1,000 MPLEs: in ergmjax's first call, in a later one, and in ergmx."""
    import ergmx
    import jax

    import ergmjax as ej

    model = ej.Model(formula, n)
    y = ej.simulate(jax.random.key(0), model, np.tile(theta, (1000, 1)))
    estimate = jax.jit(jax.vmap(lambda y: ej.mple(model, y)))
    ergmjax_seconds = [time_call(lambda: estimate(y).block_until_ready(), repeat_count) for repeat_count in (1, 3)]
    graphs = [peer.to_networkx(ej.Network(adjacency)) for adjacency in y[np.isfinite(estimate(y)).all(1)][:200]]
    ergmx_seconds = time_call(lambda: [ergmx.ergm(graph, formula, estimate="MPLE") for graph in graphs], 2)
    return *ergmjax_seconds, ergmx_seconds * 1000 / len(graphs)


def time_large_fit(method):
    """Returns the seconds for a fit to a simulated network of 1,000 nodes, and its largest error in standard errors."""
    import jax

    import ergmjax as ej

    net, theta = ej.example_network(1000), [-6.8, 1, 1]
    net = ej.Network(ej.simulate(jax.random.key(0), ej.Model(LARGE_FORMULA, net), theta, 30), nodes=net.attributes)
    start_time = time.perf_counter()
    fit = ej.fit(LARGE_FORMULA, net, method, progress=False)
    return time.perf_counter() - start_time, float((abs(fit.coef - theta) / fit.se).max())


def measure_coverage(formula, n, theta, network_count):
    """Returns how many simulated networks had a fit, and each coefficient's coverage by its 95% intervals."""
    import jax

    import ergmjax as ej

    is_covered = []
    for y in np.asarray(ej.simulate(jax.random.key(0), ej.Model(formula, n), np.tile(theta, (network_count, 1)))):
        try:
            fit = ej.fit(formula, y, progress=False)
        except ej.FitError:
            continue
        is_covered.append(abs(fit.coef - theta) < 1.96 * fit.se)
    return len(is_covered), ", ".join(f"{fraction:.1%}" for fraction in np.mean(is_covered, 0))


def benchmark_fits():
    header = ["network, last term", "cold", "warm", "spread of estimates", "of log-likelihood", "its stated error"]
    print_table([*header, "farthest", "ratio"], map(make_comparison_row, list_cases()))

    def make_mple_row(formula, n, theta):
        timings = run_isolated(time_batched_mples, formula, n, theta, cores=2)[0]
        return [
            formula,
            n,
            *map(format_duration, timings),
            record_speedup("1,000 MPLEs under vmap", timings[2] / timings[1], 10),
        ]

    def make_large_fit_row(method):
        (timing, error), _, gigabytes = run_isolated(time_large_fit, method, cores=2)
        return [method, format_duration(timing), f"{gigabytes:.2f}", f"{error:.1f}"]

    jobs = [("edges + triangle", 16, [-1.4, 0.1]), ("edges + gwesp(0.5, fixed=TRUE)", 32, [-2.5, 0.4])]
    print_table(["model", "n", "cold", "warm", "ergmx", "ratio"], (make_mple_row(*job) for job in jobs))
    print_table(
        ["method", "time", "GB", "distance from the truth, in standard errors"],
        map(make_large_fit_row, ("mple", "mle")),
    )


def benchmark_interval_coverage():
    jobs = [("edges + triangle", 8, [-0.5, 0.1]), ("edges + gwesp(0.25, fixed=TRUE)", 16, [-1.8, 0.4])]
    print_table(
        ["model", "n", "fits of 300", "covered"],
        (
            [formula, n, *run_isolated(measure_coverage, formula, n, theta, 300, cores=2)[0]]
            for formula, n, theta in jobs
        ),
    )
