"""The errors of annealing against reference values, compared with those of ergmx."""

import math
import warnings

import numpy as np

from tests.benchmarks import peer
from tests.benchmarks.harness import draw_coefficients, print_table
from tests.truth import exact

FORMULAS = ["edges + kstar(2)", "edges + triangle", "edges + nsp(0)"]


def format_accuracy(result, deviations, standard_errors):
    z_scores = (deviations / standard_errors)[standard_errors > 1e-3]
    resolved = f"{int(result['resolved'].sum())} of {result['resolved'].size}"
    return (
        resolved,
        f"{np.nanmax(abs(deviations)):.3f}",
        f"{np.sqrt(np.mean(z_scores**2)):.2f}",
        f"{np.mean(abs(z_scores) < 2):.0%}",
    )


def make_error_row(label, formula, n, points, solve=None):
    """Compares annealing with `solve(n, *point)`, or with exact enumeration if `solve` is None."""
    import ergmjax as ej

    model = ej.Model(formula, n)
    result = ej.sweep(model, points, method="annealing", progress=False)
    if solve is not None:
        solutions = [solve(n, *point) for point in points]
        expected = {name: np.array([solution[name] for solution in solutions]) for name in solutions[0]}
    else:
        expected = (
            exact.solve_ten_nodes(model.names, points) if n == 10 else dict(ej.sweep(model, points, progress=False))
        )
    names = sorted(expected.keys() & {"density", "centralization"})
    deviations = np.concatenate([result[name] - expected[name] for name in names])
    standard_errors = np.concatenate([result[f"{name}_se"] for name in names])
    ergmx_densities = [
        peer.simulate_statistics(formula, n, theta, nsim=100)[:, 0].mean() / math.comb(n, 2) for theta in points[:200]
    ]
    ergmx_failure_fraction = np.mean(abs(ergmx_densities - np.asarray(expected["density"])[:200]) > 0.05)
    return [formula, n, label, *format_accuracy(result, deviations, standard_errors), f"{ergmx_failure_fraction:.0%}"]


def solve_symmetry_line(n, edges, kstar2):
    return {"density": 0.5}


def generate_cases():
    rng = np.random.default_rng(3)
    for formula in FORMULAS:
        for n in (7, 8, 10):
            yield "uniform", formula, n, draw_coefficients(1000)
    for formula, name in zip(FORMULAS, ("kstar2", "triangle", "nsp0"), strict=True):
        points = draw_coefficients(10_000)
        yield (
            "most susceptible",
            formula,
            10,
            points[np.argsort(exact.solve_ten_nodes(["edges", name], points)["cov_edges_edges"])[-100:]],
        )
    for n in (16, 24, 32):
        dyad_count, kstar2_values = n * (n - 1) / 2, rng.uniform(1.5, 8, 40) / (n - 2)
        yield (
            "on the transition",
            FORMULAS[0],
            n,
            np.c_[rng.normal(-(n - 2) * kstar2_values, 2 / dyad_count), kstar2_values],
            exact.solve_two_star,
        )
        edges = rng.uniform(-6, -5, 40)
        triangle = 3 / (n - 2) * rng.normal(np.logaddexp(0, -edges), 2 / dyad_count)
        yield "on the transition", FORMULAS[1], n, np.c_[edges, triangle], exact.solve_empty_or_complete
    for n in (16, 32, 64):
        kstar2_values = np.array([3 / (n - 2), 4 / (n - 2), 8 / (n - 2), 0.5, 1, 5])
        yield (
            "on the symmetry line",
            FORMULAS[0],
            n,
            np.c_[-(n - 2) * kstar2_values, kstar2_values],
            solve_symmetry_line,
        )
    for n in (16, 24):
        nsp0 = rng.uniform(4.2, 4.7, 20)
        yield "on the transition", FORMULAS[2], n, np.c_[nsp0 + rng.uniform(1, 6, 20) / n, nsp0], exact.solve_cliques


def make_network_error_row(label, model, points, density):
    import ergmjax as ej

    result = ej.sweep(model, points, method="annealing", progress=False)
    deviations = (result["density"] - density).values
    return [model.formula, model.n, label, *format_accuracy(result, deviations, result["density_se"].values)]


def generate_network_cases():
    import ergmjax as ej

    rng = np.random.default_rng(4)
    for model in (
        ej.Model("edges + mutual + ttriple", 5, directed=True),
        ej.Model('edges + nodematch("group") + gwesp(0.5, fixed=TRUE)', ej.example_network(7)),
    ):
        points = rng.uniform(-5, 5, (300, 3))
        yield "uniform", model, points, ej.sweep(model, points, progress=False)["density"].values
    group, triangle = np.arange(20) % 2, rng.uniform(0.5, 4, 60)
    net = ej.Network(np.zeros((20, 20)), nodes={"group": group})
    model = ej.Model('nodematch("group", diff=TRUE) + triangle', net, free=group[:, None] == group)
    points = np.c_[rng.normal(-8 / 3 * triangle[:, None], 0.5, (60, 2)), triangle]
    density = sum(exact.solve_ten_nodes(("edges", "triangle"), points[:, [k, 2]])["density"] for k in (0, 1)) * 45 / 190
    yield "two groups near their transitions", model, points, density


def benchmark_equilibrium_errors():
    warnings.simplefilter("ignore")
    header = ["model", "n", "points", "resolved", "largest error", "RMS of error / se", "within 2 se", "ergmx off"]
    print_table(header, (make_error_row(*case) for case in generate_cases()))
    print_table(header[:-1], (make_network_error_row(*case) for case in generate_network_cases()))
