"""Reference distributions by brute-force enumeration, in NumPy."""

import math
from functools import cache

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import chi2

from tests.truth.definitions import compute_statistic

NORM_OFFSETS = {"unilateral": 0.0, "epibolic": math.log(3), "symphonic": -math.log(3)}


def compute_statistics(names, y, directed=False, net=None):
    return np.stack([compute_statistic(name, y, directed, net) for name in names], axis=-1)


def compute_model_statistics(model, y):
    names = [name.removeprefix("offset(").removesuffix(")") for name in model.names]
    return compute_statistics(names, y, model.directed, model.network)


def compute_centralization(y):
    degrees, n = (np.sum(y, -1) + np.sum(y, -2)) / 2, np.shape(y)[-1]
    return (degrees.max(-1, keepdims=True) - degrees).sum(-1) / ((n - 1) * (n - 2))


def draw_random_graphs(rng, n, densities, directed=False):
    y = (rng.random((len(densities), n, n)) < np.reshape(densities, (-1, 1, 1))) & ~np.eye(n, dtype=bool)
    return (y if directed else np.triu(y) | np.triu(y).swapaxes(1, 2)).astype(np.int8)


def get_dyad_indices(n, directed):
    return np.nonzero(~np.eye(n, dtype=bool)) if directed else np.triu_indices(n, 1)


@cache
def enumerate_graphs(n, directed=False):
    """Returns all graphs on `n` nodes, with shape (2^dyad_count, n, n)."""
    i, j = get_dyad_indices(n, directed)
    y = np.zeros((2 ** len(i), n, n), np.int8)
    y[:, i, j] = np.arange(len(y))[:, None] >> np.arange(len(i)) & 1
    return y if directed else y | y.swapaxes(1, 2)


def get_graph_index(y, directed=False):
    """Returns the index of each graph of `y` (..., n, n) in `enumerate_graphs`."""
    i, j = get_dyad_indices(np.shape(y)[-1], directed)
    return np.asarray(y)[..., i, j].astype(np.int64) @ (1 << np.arange(len(i)))


def compute_tie_offset(model):
    """Returns the log-odds that the norm and the reference measure add to every tie."""
    return NORM_OFFSETS[model.norm] - (model.reference == "sparse") * math.log(model.n)


def compute_distribution(model, theta, is_allowed=True):
    """Returns the probabilities of `enumerate_graphs`, restricted to the mask `is_allowed`, and log Z."""
    y = enumerate_graphs(model.n, model.directed)
    log_weights = compute_model_statistics(model, y) @ np.asarray(theta) + compute_tie_offset(
        model
    ) * compute_statistic("edges", y, model.directed)
    log_weights = np.where(is_allowed, log_weights, -np.inf)
    return softmax(log_weights), logsumexp(log_weights)


def compute_p_value(categories, probabilities):
    """Returns the p-value of Pearson's chi-square test on drawn `categories`. Expected counts below 5 are pooled."""
    counts, expected = (
        np.bincount(categories, minlength=len(probabilities)),
        len(categories) * np.asarray(probabilities),
    )
    is_rare = expected < 5
    counts, expected = (
        np.r_[counts[~is_rare], counts[is_rare].sum()],
        np.r_[expected[~is_rare], expected[is_rare].sum() + 1e-9],
    )
    return chi2.sf(((counts - expected) ** 2 / expected).sum(), (~is_rare).sum() - (not is_rare.any()))
