"""End-to-end jobs on random inputs: sweeps, estimators, goodness of fit and files."""

import math
import re
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from tests.benchmarks import peer
from tests.benchmarks.harness import (
    format_duration,
    make_rng,
    print_table,
    record_speedup,
    run_isolated,
    run_jobs,
    run_python,
    time_call,
    time_isolated,
)

GWESP = "gwesp(0.5, fixed=TRUE)"
FIT_FORMULA = f'edges + nodematch("group") + {GWESP}'
# A method, the term added to edges, n, and the number of values on each axis of the grid.
SWEEP_JOBS = [
    ("exact", "kstar(2)", 7, 201),
    ("exact", "triangle", 8, 33),
    ("gibbs", "kstar(2)", 13, 65),
    ("gibbs", GWESP, 33, 13),
    ("gibbs", "triangle", 150, 13),
    ("annealing", "kstar(2)", 13, 21),
    ("annealing", "nsp(0)", 13, 9),
    ("annealing", "triangle", 33, 5),
]
GIBBS_SWEEP_COUNT, ERGMX_AXIS_LENGTH = 50, 5
FIT_NODE_COUNTS = {
    "mple": (13, 150),
    "cv": (65,),
    "cd": (13, 65, 150),
    "persistent": (65,),
    "mle": (13, 33, 65, 150, 300),
    "gof": (33, 150),
}
FILE_NAMES = ["edges.csv", "matrix.csv", "edges.xlsx", "graph.graphml", "graph.net"]
# The modules with per-model caches. The last two are their locations in release 0.7.2.
CACHE_MODULES = [
    "ergmjax.equilibrium.enumerated",
    "ergmjax.equilibrium.annealing.candidate_modes",
    "ergmjax.phases.enumerated",
    "ergmjax.annealing.witnesses",
]
HEADER = ["cold", "warm", "GB", "command, and again", "ergmx", "ratio"]


def time_command(*arguments):
    """Returns the durations of two runs of the command, with an empty and then a filled compilation cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        run_command = partial(
            run_python,
            ["-m", "ergmjax", *arguments],
            2,
            XDG_CACHE_HOME=cache_directory,
            JAX_ENABLE_COMPILATION_CACHE="1",
        )
        return ", ".join(format_duration(run_command()[1]) for _ in range(2))


def make_model_and_grid(term, n, axis_length):
    import ergmjax as ej

    model, axis_limits = ej.Model(f"edges + {term}", n), make_rng().uniform(4, 5, (2, 2)) * [-1, 1]
    return model, {name: (*pair.tolist(), axis_length) for name, pair in zip(model.names, axis_limits, strict=True)}


def prepare_ergmjax_sweep(method, *job):
    import ergmjax as ej

    (model, axes), options = make_model_and_grid(*job), {"sweeps": GIBBS_SWEEP_COUNT} if method == "gibbs" else {}
    axes = {name: np.linspace(*axis) for name, axis in axes.items()}
    # This access imports the modules. Their caches are private dictionaries, whose names differ between releases.
    sweep = ej.sweep
    caches = [
        value
        for module in filter(None, map(sys.modules.get, CACHE_MODULES))
        for name, value in vars(module).items()
        if re.match("_[a-z]", name) and isinstance(value, dict)
    ]
    assert len(caches) == 2, f"Expected the caches of densities of states and candidate modes, but found {len(caches)}."

    def run_sweep():
        # With filled caches, a repeated sweep would skip much of the work.
        for model_cache in caches:
            model_cache.clear()
        result = sweep(model, axes, method=method, progress=False, **options)
        if method != "gibbs" and not result["resolved"].all():
            raise RuntimeError(f"{int((~result['resolved']).sum())} points are unresolved.")

    return run_sweep


def time_ergmx_sweep(method, term, n, axis_length):
    """Returns seconds, extrapolated from a coarser grid and to two cores. Gibbs chains are as long as ergmjax's."""
    options = (
        {"nsim": 1, "burnin": GIBBS_SWEEP_COUNT * math.comb(n, 2), "interval": 1}
        if method == "gibbs"
        else {"nsim": 100}
    )
    run_chain = partial(peer.simulate_statistics, f"edges + {term}", n)
    run_chain([0, 0], nsim=1)
    axes = make_model_and_grid(term, n, axis_length)[1].values()
    points = product(*(np.linspace(low, high, ERGMX_AXIS_LENGTH) for low, high, _ in axes))
    elapsed_seconds = time_call(lambda: [run_chain(theta, **options) for theta in points])
    return elapsed_seconds * (axis_length / ERGMX_AXIS_LENGTH) ** 2 / 2


def make_sweep_row(method, term, n, axis_length):
    timing = time_isolated(prepare_ergmjax_sweep, method, term, n, axis_length, cores=2)
    ergmx_seconds = run_isolated(time_ergmx_sweep, method, term, n, axis_length)[0]
    axes = [
        f"--grid={name}={':'.join(map(str, axis))}"
        for name, axis in make_model_and_grid(term, n, axis_length)[1].items()
    ]
    options = ["--method", method, *["--sweeps", GIBBS_SWEEP_COUNT] * (method == "gibbs")]
    command_timings = time_command("sweep", f"edges + {term}", "-n", n, *axes, *options, "-q")
    speedup = record_speedup(f"sweep, {method}", ergmx_seconds / timing.warm)
    return [
        method,
        term.split("(0.5")[0],
        n,
        f"{axis_length**2:,}",
        *timing.format_cells(),
        command_timings,
        format_duration(ergmx_seconds),
        speedup,
    ]


def write_network(directory, n, degree):
    """Writes one simulated network in every format. Its mean degree is 0.6 * `degree`, or more with many triangles."""
    import jax
    import networkx as nx
    import pandas as pd

    import ergmjax as ej

    nodes, key = ej.example_network(n), jax.random.key(make_rng().integers(2**31))
    y = np.asarray(ej.simulate(key, ej.Model(FIT_FORMULA, nodes), [math.log(degree / n) - 0.9, 0.7, 0.4], 20), int)
    edges, graph = (
        pd.DataFrame(np.argwhere(np.triu(y)) + 1, columns=["from", "to"]),
        nx.from_numpy_array(y, edge_attr=None),
    )
    directory = Path(directory)
    nodes.attributes.rename_axis("id").to_csv(directory / "nodes.csv")
    edges.to_csv(directory / "edges.csv", index=False)
    edges.to_excel(directory / "edges.xlsx", index=False)
    np.savetxt(directory / "matrix.csv", y, "%d", ",")
    graph = nx.relabel_nodes(graph, lambda node: str(node + 1))
    nx.write_graphml(graph, directory / "graph.graphml")
    nx.write_pajek(graph, directory / "graph.net")


def prepare_read(directory, name="edges.csv"):
    import ergmjax as ej

    return lambda: ej.read_network(f"{directory}/{name}", nodes=f"{directory}/nodes.csv")


def get_fit_options(method):
    special_options = {
        "cv": {"method": "mple", "l2": "cv"},
        "persistent": {"method": "cd", "persistent": True},
        "gof": {},
    }
    return special_options.get(method, {"method": method})


def prepare_ergmjax_fit(directory, method):
    import ergmjax as ej

    fit = partial(ej.fit, FIT_FORMULA, prepare_read(directory)(), progress=False, **get_fit_options(method))
    return partial(fit().gof, 100) if method == "gof" else fit


def prepare_ergmx_fit(directory, method):
    import ergmx

    fit = partial(ergmx.ergm, peer.to_networkx(prepare_read(directory)()), FIT_FORMULA, seed=0, n_chains=2)
    return (
        partial(ergmx.gof, fit(), nsim=100, seed=0, n_chains=2)
        if method == "gof"
        else partial(fit, estimate=method.upper())
    )


def make_fit_row(directories, method, n):
    directory = directories[n]
    timing, comparison_cells = time_isolated(prepare_ergmjax_fit, directory, method, cores=2), ["", ""]
    # ergmx has no cross-validation, and its contrastive divergence takes 8 proposals where ergmjax takes 8 sweeps.
    if method not in ("cv", "cd", "persistent"):
        ergmx_seconds = time_isolated(prepare_ergmx_fit, directory, method, cores=2).warm
        comparison_cells = [
            format_duration(ergmx_seconds),
            record_speedup("goodness of fit" if method == "gof" else f"fit, {method}", ergmx_seconds / timing.warm),
        ]
    options = [f"--{name}={value}".removesuffix("=True") for name, value in get_fit_options(method).items()]
    options += ["--gof", f"{directory}/gof.png"] * (method == "gof")
    command_timings = time_command(
        "fit", FIT_FORMULA, f"{directory}/edges.csv", "--nodes", f"{directory}/nodes.csv", *options, "-q"
    )
    return [method, n, *timing.format_cells(), command_timings, *comparison_cells]


def benchmark_sweeps():
    print_table(["method", "term", "n", "points", *HEADER], run_jobs(make_sweep_row, SWEEP_JOBS))
    print(f"\n`ergmjax --help` took {time_command('--help')}.")


def benchmark_estimators():
    with tempfile.TemporaryDirectory() as root:
        directories = {n: tempfile.mkdtemp(dir=root) for n in FIT_NODE_COUNTS["mle"]}
        for n, directory in directories.items():
            run_isolated(write_network, directory, n, 4)
        print_table(
            ["job", "n", *HEADER],
            run_jobs(
                partial(make_fit_row, directories), [(job, n) for job, sizes in FIT_NODE_COUNTS.items() for n in sizes]
            ),
        )


def benchmark_file_formats():
    with tempfile.TemporaryDirectory() as small_directory, tempfile.TemporaryDirectory() as large_directory:
        for directory, n in ((small_directory, 100), (large_directory, 1000)):
            run_isolated(write_network, directory, n, 10)
        rows = (
            [
                name,
                *time_isolated(prepare_read, small_directory, name).format_cells(),
                *time_isolated(prepare_read, large_directory, name).format_cells(),
            ]
            for name in FILE_NAMES
        )
        print_table(["file", "n = 100, cold", "warm", "GB", "n = 1,000, cold", "warm", "GB"], rows)
