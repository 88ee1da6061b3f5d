"""Convergence diagnostics of an annealing estimate, and the choice of the paths to refine if it fails them."""

from dataclasses import dataclass

import numpy as np

from ergmjax.equilibrium.annealing.annealer import MIN_ACCEPTANCE_RATE
from ergmjax.equilibrium.annealing.path_combination import BOUND_Z_SCORE, CombinedEstimate
from ergmjax.model.observables import ORDER_PARAMETER_INDICES

LOG_Z_INDEX = -2
# A larger standard error of log Z means that too few families contribute for the standard errors to be reliable.
LOG_Z_TOLERANCE = 0.2
# The amount by which an unreliable path may underestimate the log mass of its mode. A path that crosses a transition
# late loses an amount that is proportional to the number of dyads and to its step size.
LOG_MASS_MARGIN, LOG_MASS_MARGIN_PER_DYAD = 6.0, 0.03


@dataclass(frozen=True)
class ConvergenceStatus:
    is_converged: np.ndarray  # (point_count,)
    needs_node_moves: np.ndarray  # (point_count,): whether the point must restart with node moves
    needs_refinement: np.ndarray  # (point_count, PATH_COUNT): whether the path must restart at the next level


def check_convergence(
    estimate: CombinedEstimate,
    levels: np.ndarray,
    uses_node_moves: np.ndarray,
    dyad_count: int,
    tolerance: float,
    effort: int,
) -> ConvergenceStatus:
    """Returns the status of each point. `levels` (point_count, PATH_COUNT) may rise to `effort`."""
    # These are each path's contributions to four squared errors, scaled so that the limit on their sum is 1.
    variances = np.nan_to_num(estimate.path_variances[[*ORDER_PARAMETER_INDICES, LOG_Z_INDEX]])
    bound = estimate.rare_mode_error_bound / (BOUND_Z_SCORE * tolerance)
    contributions = variances / np.square([tolerance, tolerance, LOG_Z_TOLERANCE])[:, None, None]
    contributions = np.vstack([contributions, [bound * bound.sum(1, keepdims=True)]])
    is_noisy = contributions.sum(2).max(0) > 1
    contribution = contributions.max(0)

    max_log_odds = estimate.log_mass_fraction + LOG_MASS_MARGIN + LOG_MASS_MARGIN_PER_DYAD * dyad_count / 2**levels
    odds = np.exp(np.minimum(max_log_odds, 50))
    # At low levels any discrepancy causes refinement. At higher levels it must exceed its standard error, because a
    # noisy path would otherwise be refined indefinitely.
    z_score = np.clip(levels / 2 - 0.5, 0, 2.5)
    discrepancy = estimate.between_path_discrepancy - z_score * estimate.discrepancy_error
    possible_bias = odds / (1 + odds) * estimate.unreliable_mode_distance
    is_flagged = (possible_bias > 2 * tolerance) | (discrepancy > 0.75 * tolerance)
    acceptance_rate = estimate.node_move_acceptance_rate * np.exp(estimate.log_mass_fraction)
    needs_node_moves = ~uses_node_moves & (acceptance_rate > MIN_ACCEPTANCE_RATE).any(1)

    max_contribution = np.where(levels < effort, contribution, 0).max(1, keepdims=True)
    needs_refinement = is_noisy[:, None] & (contribution >= max_contribution)
    # The other paths with non-negligible mass stay within one level: they are the check, and may be more efficient.
    is_imprecise = contributions[[0, 1, 3]].sum(2).max(0)[:, None] > 1
    target_level = np.where(needs_refinement & is_imprecise, levels + 1, 0).max(1, keepdims=True)
    needs_refinement |= is_flagged | (estimate.log_mass_fraction > -LOG_MASS_MARGIN) & (levels < target_level - 1)
    return ConvergenceStatus(
        ~is_noisy & ~is_flagged.any(1) & ~needs_node_moves,
        needs_node_moves,
        needs_refinement & (levels < effort) & ~needs_node_moves[:, None],
    )
