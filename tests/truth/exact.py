"""Reference equilibrium values for graphs too large for ergmjax to enumerate, by methods that share no code with it."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import comb, expit, logsumexp, softmax


def solve_ten_nodes(names, theta):
    """Returns exact values at `theta` (point_count, len(names)), from the density of states on 10 nodes."""
    state_counts = pd.DataFrame(dict(np.load(Path(__file__).with_name("census_10.npz"))))
    state_counts = state_counts.groupby(list(dict.fromkeys(["edges", *names])), as_index=False)[
        ["count", "max_degree_sum"]
    ].sum()
    edges, statistics = state_counts["edges"].to_numpy(), state_counts[list(names)].to_numpy()
    log_weights = np.asarray(theta) @ statistics.T + np.log(state_counts["count"].to_numpy())
    probability, log_z = softmax(log_weights, axis=1), logsumexp(log_weights, axis=1)
    return {
        "density": probability @ edges / 45,
        "centralization": probability
        @ (10 * state_counts["max_degree_sum"] / state_counts["count"] - 2 * edges).to_numpy()
        / 72,
        "log_z": log_z,
        "entropy": log_z - (probability @ statistics * theta).sum(1),
        "cov_edges_edges": probability @ edges**2 - (probability @ edges) ** 2,
    }


def solve_two_star(n, edges, kstar2, draw_count=20_000, seed=0):
    """Solves the edge/2-star model with kstar2 > 0, at any n, by importance sampling of its Hubbard-Stratonovich form.

    With one normal field for each node, the ties are independent: logit P(ij) = edges - kstar2 + field i + field j.
    The fields' mean is drawn from its mean-field profile, so both phases are covered whatever lies between them.
    """
    rng, (i, j) = np.random.default_rng(seed), np.triu_indices(n, 1)
    means, step = np.linspace(-6 * np.sqrt(kstar2), kstar2 * (n - 1) + 6 * np.sqrt(kstar2), 8001, retstep=True)
    proposal_probabilities = softmax(
        (len(i) * np.logaddexp(0, edges - kstar2 + 2 * means) - n * means**2 / (2 * kstar2)) / 3
    )
    indices = np.searchsorted(np.cumsum(proposal_probabilities), (np.arange(draw_count) + 0.5) / draw_count)
    mean = means[indices] + step * rng.uniform(-0.5, 0.5, draw_count)
    tie_probability = expit(edges - kstar2 + 2 * mean)
    variance = kstar2 / np.maximum(1 - kstar2 * (n - 2) * tie_probability * (1 - tie_probability), 0.25)
    normal_variates = rng.normal(size=(draw_count, n))
    normal_variates -= normal_variates.mean(1, keepdims=True)
    fields = mean[:, None] + np.sqrt(variance)[:, None] * normal_variates
    log_odds = edges - kstar2 + fields[:, i] + fields[:, j]
    log_weight = np.logaddexp(0, log_odds).sum(1) - (fields**2).sum(1) / (2 * kstar2) + (normal_variates**2).sum(1) / 2
    log_weight += (n - 1) / 2 * np.log(variance / kstar2) + np.log(
        step / proposal_probabilities[indices] * np.sqrt(n / kstar2 / 2 / np.pi)
    )

    y = np.zeros((draw_count, n, n), np.int8)
    y[:, i, j] = y[:, j, i] = rng.logistic(size=log_odds.shape) < log_odds
    degrees, probability = y.sum(2), softmax(log_weight)
    return {
        "density": probability @ expit(log_odds).mean(1),
        "centralization": probability @ (n * degrees.max(1) - degrees.sum(1)) / ((n - 1) * (n - 2)),
        "log_z": logsumexp(log_weight) - np.log(draw_count),
    }


def _compute_log_z_and_density(compute_log_z, n, edges):
    return {
        "log_z": compute_log_z(edges),
        "density": (compute_log_z(edges + 1e-4) - compute_log_z(edges - 1e-4)) / 2e-4 / comb(n, 2),
    }


def solve_empty_or_complete(n, edges, triangle):
    """Solves the edge/triangle model for `edges` so negative that graphs are either nearly empty or complete."""
    dyad_count, triple_count = comb(n, 2), comb(n, 3)
    return _compute_log_z_and_density(
        lambda e: np.logaddexp(dyad_count * np.logaddexp(0, e), e * dyad_count + triangle * triple_count), n, edges
    )


def solve_bipartite(n, edges):
    """Solves the edge/triangle model for positive `edges`, with triangles so penalized that graphs are bipartite."""
    part_sizes = np.arange(1, n)
    return _compute_log_z_and_density(
        lambda e: logsumexp(np.log(comb(n, part_sizes) / 2) + part_sizes * (n - part_sizes) * np.logaddexp(0, e)),
        n,
        edges,
    )


def solve_cliques(n, edges, nsp0):
    """Solves the edge/nsp(0) model for large coefficients, at which a graph splits into small or dense components.

    A component of up to 6 nodes is enumerated. A larger one is assumed to have diameter 2.
    """

    @cache
    def enumerate_connected_graphs(k):
        """Returns, for each connected graph on `k` nodes, its tie count and its count of dyads within distance 2."""
        y, (i, j) = np.zeros((2 ** int(comb(k, 2)), k, k), int), np.triu_indices(k, 1)
        y[:, i, j] = y[:, j, i] = np.arange(len(y))[:, None] >> np.arange(len(i)) & 1
        y = y[np.linalg.matrix_power(y + np.eye(k, dtype=int), k).all((1, 2))]
        return y[:, i, j].sum(1), ((y + y @ y)[:, i, j] > 0).sum(1)

    def compute_log_z(e):
        def compute_component_log_z(k):
            return (
                logsumexp(e * enumerate_connected_graphs(k)[0] - nsp0 * enumerate_connected_graphs(k)[1])
                if k <= 6
                else comb(k, 2) * (np.logaddexp(0, e) - nsp0)
            )

        component_log_z, log_z_by_size = [compute_component_log_z(k) for k in range(1, n + 1)], [0.0]
        for m in range(1, n + 1):
            log_z_by_size.append(
                logsumexp([np.log(comb(m - 1, k)) + component_log_z[k] + log_z_by_size[m - 1 - k] for k in range(m)])
            )
        return log_z_by_size[n] + nsp0 * comb(n, 2)

    return _compute_log_z_and_density(compute_log_z, n, edges)
