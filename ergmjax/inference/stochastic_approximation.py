"""Stochastic approximation (Robbins and Monro 1951) with optax, in coordinates that whiten the gradient."""

from collections.abc import Callable

import jax
import numpy as np
import optax
from scipy.linalg import solve_triangular


def run_gradient_steps[Output](
    estimate_gradient: Callable[[np.ndarray], tuple[np.ndarray, Output]],
    initial_theta: np.ndarray,
    metric: np.ndarray,
    learning_rate: float,
    step_count: int,
    max_gradient_norm: float = 2.0,
) -> tuple[np.ndarray, list[Output]]:
    """Returns the iterates (step_count + 1, p) of stochastic gradient ascent, and the other output of each step.

    Args:
        estimate_gradient: Maps θ to a noisy gradient (p,), or another estimating function, and any other output.
        initial_theta: The first iterate (p,).
        metric: An approximation (p, p) of the negative Jacobian of the gradient, which preconditions the steps.
        learning_rate: The fraction of a Newton step that each step takes.
        step_count: The number of steps.
        max_gradient_norm: The Mahalanobis norm in `metric` at which a gradient is clipped.
    """
    cholesky, u, iterates, outputs = np.linalg.cholesky(metric), np.zeros(len(metric)), [initial_theta], []
    for _ in range(step_count):
        gradient, output = estimate_gradient(iterates[-1])
        loss_gradient = -solve_triangular(cholesky, gradient, lower=True)
        u = np.asarray(_apply_gradient(u, loss_gradient, learning_rate, max_gradient_norm))
        iterates.append(initial_theta + solve_triangular(cholesky.T, u))
        outputs.append(output)
    return np.array(iterates), outputs


@jax.jit
def _apply_gradient(u: jax.Array, gradient: jax.Array, learning_rate: float, max_gradient_norm: float) -> optax.Params:
    optimizer = optax.chain(optax.clip_by_global_norm(max_gradient_norm), optax.sgd(learning_rate))
    return optax.apply_updates(u, optimizer.update(gradient, optimizer.init(u))[0])
