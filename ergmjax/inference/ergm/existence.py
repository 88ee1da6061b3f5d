"""The test of whether an unpenalized estimate exists.

It exists if the observed statistics lie in the interior of the convex hull of the attainable ones (Barndorff-Nielsen
1978). For the MLE, those are the statistics of all graphs. For the MPLE, they are those of the graphs one toggle away.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr, solve_triangular

from ergmjax.inference.ergm.design import Design
from ergmjax.inference.ergm.problem import Problem
from ergmjax.inference.errors import CollinearityError, InfiniteEstimateError, format_names
from ergmjax.runtime.argument_format import format_argument, format_argument_name

# Both tolerances are relative to the scale of a statistic.
COLLINEARITY_TOLERANCE, ZERO_TOLERANCE = 1e-9, 1e-7
MAX_SEARCH_COUNT, CONSTRAINT_BATCH_SIZE = 12, 200

# Maps a direction to the statistics, minus the observed ones, of some graphs that are extreme in that direction.
type SearchFunction = Callable[[np.ndarray], np.ndarray]


def check_estimate_exists(design: Design, search: SearchFunction | None) -> None:
    """Raises CollinearityError or InfiniteEstimateError unless the MLE exists or, without `search`, the MPLE."""
    # Each row holds the statistics of one attainable graph minus the observed ones.
    problem, differences = design.problem, design.toggle_changes
    for _ in range(MAX_SEARCH_COUNT):
        scale = np.where(differences.any(0), abs(differences).max(0), 1)
        null_vector = _find_null_vector(differences / scale)
        if null_vector is None and np.isfinite(design.mple).all():
            return
        direction = (_find_recession_direction(differences / scale) if null_vector is None else null_vector) / scale
        if not direction.any():
            return
        if search is not None:
            step = direction / abs(direction * scale).max()
            new_rows = search(step) if null_vector is None else np.vstack([search(step), search(-step)])
            differences, projections = np.vstack([differences, new_rows]), new_rows @ step
            tolerance = ZERO_TOLERANCE * np.maximum(abs(new_rows / scale).max(1), 1)
            if ((projections if null_vector is None else abs(projections)) > tolerance).any():
                continue
        if null_vector is not None:
            raise _make_collinearity_error(problem, direction, is_mple=search is None)
        is_each_extreme = bool((differences * direction <= 0).all())
        error = _make_infinite_estimate_error(problem, direction, is_each_extreme, is_mple=search is None)
        error.direction = direction
        raise error


def _find_null_vector(differences: np.ndarray) -> np.ndarray | None:
    """Returns the null vector for the first column that depends linearly on earlier ones, or None at full rank."""
    p = differences.shape[1]
    triangular = np.vstack([qr(differences, mode="r")[0][:p], np.zeros((p, p))])
    is_dependent = abs(triangular.diagonal()) <= COLLINEARITY_TOLERANCE * np.linalg.norm(differences, axis=0)
    if not is_dependent.any():
        return None
    k, weights = is_dependent.argmax(), np.zeros(p)
    weights[:k], weights[k] = -solve_triangular(triangular[:k, :k], triangular[:k, k]), 1
    return np.where(abs(weights) > ZERO_TOLERANCE, weights, 0)


def _find_recession_direction(differences: np.ndarray) -> np.ndarray:
    """Returns a direction on which no row of `differences` has a positive projection, or zeros if there is none."""
    if (signs := (differences <= 0).all(0) * 1.0 - (differences >= 0).all(0)).any():
        return signs
    from scipy.optimize import linprog

    # Few constraints are binding, so each is added only once a solution violates it.
    active, p = np.unique([differences.argmax(0), differences.argmin(0)]), differences.shape[1]
    while True:
        # Minimizing the L1 norm gives a sparse direction, so that the error names few terms.
        total = differences.sum(0)
        constraints = np.vstack([differences[active], total / max(abs(total).max(), ZERO_TOLERANCE)])
        solution = linprog(np.ones(2 * p), np.c_[constraints, -constraints], np.r_[np.zeros(len(active)), -1e-3])
        if solution.x is None:
            return np.zeros(p)
        direction = (solution.x[:p] - solution.x[p:]) / abs(solution.x).max()
        projections = differences @ direction
        violated = np.setdiff1d(np.flatnonzero(projections > ZERO_TOLERANCE), active)
        if not len(violated):
            return np.where(abs(direction) > ZERO_TOLERANCE, direction, 0) * (projections.max() <= ZERO_TOLERANCE)
        active = np.r_[active, violated[np.argsort(-projections[violated])[:CONSTRAINT_BATCH_SIZE]]]


def _make_collinearity_error(problem: Problem, weights: np.ndarray, is_mple: bool) -> CollinearityError:
    names, weights = problem.get_names(weights != 0), weights[weights != 0]
    is_mple = is_mple and not problem.terms.is_dyad_independent
    scope = " in the change statistics of the observed dyads" * is_mple
    if len(names) == 1:
        message = f"The coefficient of {names[0]} is not identifiable: the statistic has no variation{scope}. Remove it"
    else:
        relation = f"{names[-1]} = {_format_linear_combination(names[:-1], -weights[:-1] / weights[-1])}"
        message = f"The terms are collinear{scope}: up to a constant, {relation}. Remove one of them"
    return CollinearityError(
        f"{message}, or add a penalty with {format_argument_name('l2')}.{_format_mle_hint() * is_mple}", names
    )


def _make_infinite_estimate_error(
    problem: Problem, direction: np.ndarray, is_each_extreme: bool, is_mple: bool
) -> InfiniteEstimateError:
    """`is_each_extreme` is whether every statistic in `direction` is at its own minimum or maximum."""
    names, direction = problem.get_names(direction != 0), direction[direction != 0]
    is_mple = is_mple and not problem.terms.is_dyad_independent
    scope = "value among the graphs that differ in one dyad" if is_mple else "possible value"
    if is_each_extreme:
        limits = [f"{name} ({'+' if sign > 0 else '-'}inf)" for name, sign in zip(names, direction, strict=True)]
        extreme = "largest" if (direction > 0).all() else "smallest" if (direction < 0).all() else "most extreme"
        cause = f"is infinite for {format_names(limits)}: the observed statistic has the {extreme} {scope}"
    else:
        combination = _format_linear_combination(names, direction / abs(direction).max())
        cause = f"is infinite along a combination of terms: the observed {combination} has the largest {scope}"
    return InfiniteEstimateError(
        f"The {'MPLE' if is_mple else 'estimate'} {cause}. Remove a term or level, fix its coefficient with "
        f"offset(...), or add a penalty with {format_argument_name('l2')}.{_format_mle_hint() * is_mple}",
        names,
    )


def _format_mle_hint() -> str:
    return f" The MLE may still exist: try {format_argument('method', 'mle')}."


def _format_linear_combination(names: list[str], weights: np.ndarray) -> str:
    factors = ("" if f"{abs(weight):.4g}" == "1" else f"{abs(weight):.4g}*" for weight in weights)
    summands = zip(weights, factors, names, strict=True)
    return " ".join(f"{'+-'[int(weight < 0)]} {factor}{name}" for weight, factor, name in summands).removeprefix("+ ")
