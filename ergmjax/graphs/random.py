"""Bernoulli random graphs, sampled on the host, as test inputs for statistics."""

import numpy as np


def sample_random_graph(rng: np.random.Generator, n: int, directed: bool, density: float) -> np.ndarray:
    """Returns a boolean matrix (n, n) in which each dyad is tied independently with probability `density`."""
    y = (rng.random((n, n)) < density) & ~np.eye(n, dtype=bool)
    return y if directed else np.triu(y) | np.triu(y).T
