"""Analyses of one model that have no counterpart in ergmx: gradients, distributions, hysteresis and potential games."""

import math
from functools import partial
from itertools import starmap

import numpy as np

from tests.benchmarks.harness import print_table, time_isolated
from tests.benchmarks.workflows import GWESP

PURE_FUNCTIONS = ["statistics", "change_statistics", "log_pseudolikelihood", "mple", "contrastive_loss"]
# Maps each function's name to two values of n.
JOBS = dict.fromkeys(PURE_FUNCTIONS, (13, 150)) | dict.fromkeys(["expectation", "distribution"], (5, 33))
JOBS |= {"hysteresis": (13, 33), "check_potential": (5, 33)}


def prepare_analysis(name, n):
    import jax

    import ergmjax as ej

    model, key = (
        ej.Model(f"edges + {GWESP}", n, norm="symphonic" if name == "check_potential" else "unilateral"),
        jax.random.key(0),
    )
    theta = jax.numpy.array([math.log(3 / n) - 0.5, 0.3])
    y = ej.simulate(key, model, np.tile(theta, (100, 1)), 10).block_until_ready()
    call = {
        "statistics": lambda: model.statistics(y),
        "change_statistics": lambda: model.change_statistics(y),
        "log_pseudolikelihood": partial(jax.jit(jax.grad(lambda t: ej.log_pseudolikelihood(model, t, y[0]))), theta),
        "mple": partial(jax.jit(jax.jacrev(lambda l2: ej.mple(model, y[0], l2))), 0.1),
        "contrastive_loss": partial(jax.jit(jax.grad(lambda t: ej.contrastive_loss(key, model, t, y[0]))), theta),
        "expectation": partial(jax.jit(jax.grad(lambda t: ej.expectation(key, model, t, ej.density))), theta),
        "distribution": partial(ej.distribution, model, theta),
        "hysteresis": partial(ej.hysteresis, model, {"edges": np.linspace(-4, 0, 11), model.names[1]: 0.3}),
        "check_potential": partial(ej.check_potential, model, ej.PerAgent(np.outer(np.linspace(1, 2, n), theta))),
    }[name]
    return lambda: jax.block_until_ready(call())


def benchmark_analyses():
    def make_row(name, sizes):
        cells = (time_isolated(prepare_analysis, name, n, cores=2).format_cells() for n in sizes)
        return [f"`{name}`", ", ".join(map(str, sizes)), *map(", ".join, zip(*cells, strict=True))]

    print_table(["function", "n", "cold", "warm", "GB"], starmap(make_row, JOBS.items()))
