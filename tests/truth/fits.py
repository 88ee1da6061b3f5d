"""Reference estimates from their definitions, by enumeration and SciPy's optimizer, and from R's ergm."""

import json
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, logsumexp

import ergmjax as ej
from tests.truth import brute

# The loader of each data set, by its name in R.
DATASETS = {
    "flomarriage": ej.datasets.florentine_marriage,
    "flobusiness": ej.datasets.florentine_business,
    "samplk3": ej.datasets.sampson,
}
R_FITS = json.loads(Path(__file__).with_name("r_fits.json").read_text())["cases"]


def make_log_likelihood(model, y=None):
    """Returns the log-likelihood as a function of all coefficients. NaN in `y` marks a missing tie."""
    y = model.network.adjacency if y is None else y
    graphs = brute.enumerate_graphs(model.n, model.directed)
    is_allowed = (graphs == model.terms.space.get_fixed_graph())[:, ~model.terms.space.get_free_dyads()].all(1)
    is_consistent = is_allowed & (graphs == y)[:, ~np.isnan(y)].all(1)
    statistics, offsets = (
        brute.compute_model_statistics(model, graphs),
        brute.compute_tie_offset(model) * graphs.sum((1, 2)) / (2 - model.directed),
    )

    def compute_log_likelihood(theta):
        log_weights = statistics @ theta + offsets
        return logsumexp(log_weights[is_consistent]) - logsumexp(log_weights[is_allowed])

    return compute_log_likelihood


def make_log_pseudolikelihood(model, y, weights=1):
    """Returns the log-pseudolikelihood of `y` as a function of all coefficients."""
    (i, j), y = brute.get_dyad_indices(model.n, model.directed), np.asarray(y, float)
    toggled_graphs = np.tile(y, (2, len(i), 1, 1))
    for endpoints in [(i, j), (j, i)][: 2 - model.directed]:
        toggled_graphs[:, np.arange(len(i)), *endpoints] = [[0], [1]]
    untied, tied = (brute.compute_model_statistics(model, graphs) for graphs in toggled_graphs)
    dyad_weights = (model.terms.space.get_free_dyads() * weights)[i, j]
    return lambda theta: (
        dyad_weights @ log_expit((2 * y[i, j] - 1) * ((tied - untied) @ theta + brute.compute_tie_offset(model)))
    )


def find_maximum(objective, parameter_count):
    """Returns the maximizer of `objective`, and the standard errors from the Hessian there."""
    theta = minimize(
        lambda theta: -objective(theta), np.zeros(parameter_count), jac="3-point", options={"gtol": 1e-7}
    ).x
    steps = 1e-3 * np.eye(parameter_count)
    hessian = [
        [sum(a * b * objective(theta + a * s + b * t) for a in (1, -1) for b in (1, -1)) for s in steps] for t in steps
    ]
    return theta, np.sqrt(np.diag(np.linalg.inv(-np.array(hessian) / 4e-6)))


def compute_finite_differences(function, point, step=1e-4):
    """Returns the Jacobian of `function` at `point` by central differences, with the input's axes last."""
    point = np.asarray(point, float)
    unit_vectors = np.eye(point.size).reshape(-1, *point.shape)
    columns = [
        (np.asarray(function(point + step * unit)) - function(point - step * unit)) / (2 * step)
        for unit in unit_vectors
    ]
    return np.stack(columns, -1).reshape(*np.shape(columns[0]), *point.shape)
