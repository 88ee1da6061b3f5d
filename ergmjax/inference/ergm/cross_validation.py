"""The choice of the L2 penalty by cross-validation of the pseudo-likelihood over dyads."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

from ergmjax.graphs.adjacency import get_dyad_indices
from ergmjax.inference.ergm.design import Design, compute_dyad_changes_jit
from ergmjax.inference.errors import ConvergenceError
from ergmjax.runtime.argument_format import format_argument, format_argument_name

FOLD_COUNT = 10
# A golden-section search between its neighbours refines the best of these values of log10(l2).
LOG_L2_GRID = np.arange(-6.0, 5.0)
LOG_L2_TOLERANCE = 0.01


def cross_validate(design: Design, seed: int, report_progress: Callable[[str], None]) -> pd.Series:
    """Returns the held-out log pseudo-likelihood, summed over the folds, at each l2 that was evaluated."""
    if (dyad_count := len(design.is_tied)) < FOLD_COUNT:
        raise ValueError(
            f"{format_argument('l2', 'cv')} needs at least {FOLD_COUNT} dyads, one for each fold, but the data have "
            f"{dyad_count} observed free dyads. Pass a number as {format_argument_name('l2')}."
        )
    # The folds are stratified by tie, because a sparse network could otherwise leave some folds without ties.
    rng = np.random.default_rng(seed)
    fold = np.lexsort([rng.random(dyad_count), design.is_tied]).argsort() % FOLD_COUNT
    splits = [
        (_impute_held_out_dyads(design, fold == k, rng).build_regression(fold != k), design.build_regression(fold == k))
        for k in range(FOLD_COUNT)
    ]
    scores: dict[float, float] = {}
    parameter_map = design.problem.parameter_map

    @cache
    def compute_loss(log_l2: float) -> float:
        report_progress(f"cross-validating l2 = {10**log_l2:.2g}")
        fits = [(test, design.solve_mple(10**log_l2, training)) for training, test in splits]
        scores[10**log_l2] = sum(test.compute_log_likelihood(parameter_map(theta).coefficients) for test, theta in fits)
        return np.nan_to_num(-scores[10**log_l2], nan=np.inf)

    best = int(np.argmin([compute_loss(log_l2) for log_l2 in LOG_L2_GRID]))
    if not np.isfinite(compute_loss(LOG_L2_GRID[best])):
        raise ConvergenceError(
            f"Cross-validation failed: no l2 from {min(scores):g} to {max(scores):g} gives a finite estimate in all "
            f"{FOLD_COUNT} folds. Standardize the covariates, or pass a number as {format_argument_name('l2')}."
        )
    if 0 < best < len(LOG_L2_GRID) - 1 and compute_loss(LOG_L2_GRID[best + 1]) > compute_loss(LOG_L2_GRID[best]):
        from scipy.optimize import minimize_scalar

        # SciPy's tolerance is relative, so the bracket is shifted to be centred on 1.
        shift = LOG_L2_GRID[best] - 1
        minimize_scalar(lambda x: compute_loss(x + shift), (0, 1, 2), method="golden", tol=LOG_L2_TOLERANCE)
    return build_validation_curve(scores)


def _impute_held_out_dyads(design: Design, is_held_out: np.ndarray, rng: np.random.Generator) -> Design:
    """Returns `design` with the held-out and the missing dyads drawn from a dyad-independent fit to the others.

    Held-out ties would otherwise leak into the training set through the other dyads' change statistics.
    """
    problem = design.problem
    if problem.terms.is_dyad_independent:
        return design
    references, graphs = design.fit_independent_model(0, design.build_regression(~is_held_out)), []
    for observation in problem.observations:
        model, y = observation.model, observation.ties.copy()
        i, j = get_dyad_indices(model.n, model.directed)
        is_known, is_imputed = observation.is_known[i, j], observation.is_missing[i, j]
        is_imputed[is_known], is_held_out = np.split(is_held_out, [is_known.sum()])
        changes = np.asarray(compute_dyad_changes_jit(model.terms, y, float))[is_imputed]
        log_odds = references[observation].compute_log_odds(changes)
        y[i[is_imputed], j[is_imputed]] = rng.logistic(size=len(log_odds)) < log_odds
        y[j, i] = y[j, i] if model.directed else y[i, j]
        graphs.append(y[None])
    return Design.from_problem(problem, graphs)


def build_validation_curve(scores: dict[float, float]) -> pd.Series:
    return pd.Series(scores, name="held-out log pseudo-likelihood").sort_index().rename_axis("l2")
