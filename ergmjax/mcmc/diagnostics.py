"""Convergence diagnostics for many short parallel chains: autocorrelation time, effective sample size and R-hat.

Every function takes `draws` with shape (draw_count, chain_count, ...), and returns one value for each trailing index.
The estimators compare chains, so they need a few dozen of those, but only a few draws from each.
"""

import numpy as np

# A statistic is constant if its range is below this fraction of its magnitude, which rounding errors can explain.
CONSTANT_TOLERANCE = 1e-9


def estimate_autocorrelation_time(draws: np.ndarray) -> np.ndarray:
    """Estimates the number of consecutive draws that are equivalent to one independent draw.

    This is the method of batch means with each chain as one batch (Gelman and Rubin 1992; Vats and Knudson 2021), whose
    relative error is sqrt(2 / chain_count). The result is from 1 to draw_count, and is 1 for a constant statistic.
    """
    # Each draw is centred on the mean over the chains, so that a common drift is not mistaken for mixing.
    centred = draws - draws.mean(1, keepdims=True)
    ratio = _divide_variances((centred.mean(0) ** 2).mean(0), (centred**2).mean((0, 1)), draws)
    return np.maximum(len(draws) * ratio, 1)


def estimate_effective_sample_size(draws: np.ndarray) -> np.ndarray:
    """Estimates the number of independent draws whose mean would be as precise as the mean of all `draws`."""
    return draws.shape[0] * draws.shape[1] / estimate_autocorrelation_time(draws)


def compute_nested_r_hat(draws: np.ndarray, group_count: int = 4) -> np.ndarray:
    """Returns the nested R-hat (Margossian et al. 2024), which tends to 1 as the chains converge.

    The chains form `group_count` groups, which must divide chain_count. The first and the second half of each group's
    draws are separate superchains, so that a drift is detected even if all chains have the same initial state.
    """
    half_count, (_, chain_count, *shape) = len(draws) // 2, draws.shape
    if half_count < 2 or chain_count % group_count or chain_count < 2 * group_count:
        raise ValueError(
            f"R-hat needs at least 4 draws and {group_count} equal groups of at least 2 chains, but draws has shape "
            f"{draws.shape}."
        )
    halves = np.concatenate([draws[:half_count], draws[-half_count:]], axis=1)
    superchains = halves.reshape(half_count, 2 * group_count, -1, *shape)
    chain_means = superchains.mean(0)
    within = superchains.var(0, ddof=1).mean((0, 1)) + chain_means.var(1, ddof=1).mean(0)
    return np.sqrt(1 + _divide_variances(chain_means.mean(1).var(0, ddof=1), within, draws))


def is_stationary(draws: np.ndarray, z_score: float = 4.5, tolerance: float | np.ndarray = 0.1) -> np.ndarray:
    """Returns whether the nested R-hat of the two halves of `draws` is within its limit.

    The limit lets the halves' means differ by `z_score` standard errors or by `tolerance` standard deviations.
    """
    # Means that differ by d standard deviations give R-hat² = 1 + d² / 2. The variance of d is 4 / ESS.
    squared_limit = np.maximum(4 * z_score**2 / estimate_effective_sample_size(draws), tolerance**2)
    return compute_nested_r_hat(draws, group_count=1) ** 2 <= 1 + squared_limit / 2


def _divide_variances(numerator: np.ndarray, denominator: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Returns `numerator` / `denominator`, or 0 for the statistics that are constant in `draws`."""
    # NumPy reduces a leading axis several times as fast as two axes at once.
    low, high = draws.min(0).min(0), draws.max(0).max(0)
    is_varying = high - low > CONSTANT_TOLERANCE * np.maximum(abs(low), abs(high))
    with np.errstate(over="ignore"):
        return is_varying * numerator / np.maximum(denominator, np.finfo(denominator.dtype).tiny)
