"""Newton's method for L2-penalized logistic regression.

The same code is traced by JAX, for derivatives, or runs in NumPy, because compiling takes far longer than running.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtrtri

from ergmjax.inference.regression import Regression

MAX_STEP_COUNT, MAX_BACKTRACKING_COUNT = 100, 60
# A value below this many rounding errors is treated as 0.
ROUNDING_FACTOR = 100
# A change of m in the log-odds multiplies the curvature by at most exp(m), so a full Newton step that changes no
# log-odds by more than this always decreases the loss.
MAX_SAFE_LOG_ODDS_CHANGE = 1.75
# A longer step must achieve this fraction of the decrease that its slope predicts.
ARMIJO_FRACTION = 1e-4
# At a more extreme success rate, the curvature could round to 0 in single precision.
MIN_INITIAL_RATE = 1e-3
# Beyond this, a row's probability is saturated, so the tolerance on its log-odds is relative.
SATURATED_LOG_ODDS = 100


def maximize_likelihood(
    regression: Regression, l2: Array, centre: Array, is_estimated: Array, fixed_values: Array, data_epsilon: float = 0
) -> Array:
    """Returns the θ that maximizes the log-likelihood minus Σ l2·(θ - centre)², or NaN if there is no maximum.

    Coefficients that are not estimated keep their `fixed_values`. Derivatives use implicit differentiation.
    `data_epsilon` is the relative rounding error of the data, if they were converted from a lower precision.
    """
    with jax.default_matmul_precision("highest"):
        objective, is_identified = _Objective.from_regression(
            regression, l2, centre, is_estimated, fixed_values, data_epsilon
        )

        def find_root(_: Any, initial_point: Array) -> tuple[Array, Array]:
            u, is_converged = _run_newton(objective, initial_point, lax.while_loop)
            return u, jnp.where(is_converged & is_identified, 1, jnp.nan).astype(u.dtype)

        def solve_tangent(linear_map: Any, target: Array) -> Array:
            return jnp.linalg.solve(jax.jacfwd(linear_map)(target), target)

        start = lax.stop_gradient(objective.compute_initial_point())
        u, one_or_nan = lax.custom_root(objective.compute_gradient, start, find_root, solve_tangent, has_aux=True)
        # Multiplying by NaN, unlike selecting it, also makes the gradients NaN.
        return jnp.where(is_estimated, objective.basis @ u, fixed_values) * one_or_nan


def maximize_likelihood_on_host(
    regression: Regression, l2: Any, centre: np.ndarray, is_estimated: np.ndarray, fixed_values: np.ndarray
) -> np.ndarray:
    """Returns the result of `maximize_likelihood`, computed in NumPy."""
    with np.errstate(all="ignore"):
        objective, is_identified = _Objective.from_regression(regression, l2, centre, is_estimated, fixed_values)
        try:
            start = objective.compute_initial_point()
            u, is_converged = _run_newton(objective, start, _run_while_loop) if is_identified else (None, False)
        except np.linalg.LinAlgError:
            is_converged = False
    if not is_converged:
        return np.full(len(fixed_values), np.nan)
    return np.where(is_estimated, objective.basis @ u, fixed_values)


class _Objective(NamedTuple):
    """The loss as a function of u, where θ = basis·u. The columns are orthonormal in u, so units have no effect."""

    regression: Regression
    basis: Any
    l2: Any
    centre: Any

    @classmethod
    def from_regression(
        cls, regression: Regression, l2: Any, centre: Any, is_estimated: Any, fixed_values: Any, data_epsilon: float = 0
    ) -> tuple[Self, Any]:
        """Returns the objective, and whether the estimated coefficients are identified."""
        xp = regression.x.__array_namespace__()
        offset, l2 = regression.compute_log_odds(xp.where(is_estimated, 0, fixed_values)), xp.where(is_estimated, l2, 1)
        x, weights = regression.x * is_estimated, regression.successes + regression.failures
        columns = xp.concatenate([x * xp.sqrt(weights)[:, None], xp.diag(xp.sqrt(2 * l2))])
        columns = columns if regression.is_on_host else lax.stop_gradient(columns)
        triangular = xp.linalg.qr(columns, mode="r")
        min_pivot = ROUNDING_FACTOR * max(xp.finfo(x.dtype).eps, data_epsilon) * xp.sqrt((triangular**2).sum(0))
        basis = _invert_upper_triangular(triangular)
        # The product is transposed so that NumPy stores each column contiguously.
        whitened = regression._replace(x=(basis.T @ x.T).T, offset=offset)
        return cls(whitened, basis, l2, centre * is_estimated), (abs(triangular.diagonal()) > min_pivot).all()

    def compute_initial_point(self) -> Any:
        """Returns the u whose log-odds are closest to those of the observed success rate.

        At u = 0, the offsets could saturate the probability of every row.
        """
        x, offset, successes, failures = self.regression
        pseudocount = 0.5 + MIN_INITIAL_RATE * (successes + failures).sum()
        log_odds = x.__array_namespace__().log((successes.sum() + pseudocount) / (failures.sum() + pseudocount))
        return ((successes + failures) * (log_odds - offset)) @ x

    def compute_loss(self, u: Any) -> Any:
        return self.l2 @ (self.basis @ u - self.centre) ** 2 - self.regression.compute_log_likelihood(u)

    def compute_gradient(self, u: Any) -> Any:
        return self.compute_derivatives(u)[0]

    def compute_derivatives(self, u: Any) -> tuple[Any, Any]:
        """Returns the gradient and the Hessian of the loss."""
        (score, information), penalty_map = self.regression.compute_derivatives(u), 2 * self.l2 * self.basis.T
        return penalty_map @ (self.basis @ u - self.centre) - score, penalty_map @ self.basis + information


def _run_newton(objective: _Objective, start: Any, while_loop: Callable[..., Any]) -> tuple[Any, Any]:
    """Returns the last iterate, and whether it converged. `while_loop` has the signature of `lax.while_loop`."""
    xp, (x, _, successes, failures) = start.__array_namespace__(), objective.regression
    eps, has_weight = xp.finfo(start.dtype).eps, successes + failures > 0
    jitter = eps * xp.eye(len(start), dtype=start.dtype)

    def take_step(state: tuple[Any, ...]) -> Any:
        u, step_count, *_ = state
        gradient, hessian = objective.compute_derivatives(u)
        inverse_factor = _invert_upper_triangular(xp.linalg.cholesky(hessian + jitter).T)
        direction = -inverse_factor @ (gradient @ inverse_factor)
        # If the estimate is infinite, each step changes the log-odds by about 1 while the curvature tends to 0.
        max_change = (changes := xp.where(has_weight, abs(x @ direction), 0)).max()
        tolerance = 8 * eps**0.5 * xp.maximum(abs(objective.regression.compute_log_odds(u)) / SATURATED_LOG_ODDS, 1)
        is_singular = ~((inverse_factor**2).sum() * ROUNDING_FACTOR * eps < len(u) ** 0.5)
        has_failed = is_singular & ~(max_change > ROUNDING_FACTOR)
        update = _backtrack_step(objective, u, direction, gradient, max_change)
        return u + update, step_count + 1, (changes < tolerance).all() & ~is_singular, has_failed

    def is_running(state: tuple[Any, ...]) -> Any:
        _, step_count, is_converged, has_failed = state
        return (step_count < MAX_STEP_COUNT) & ~is_converged & ~has_failed

    u, _, is_converged, _ = while_loop(is_running, take_step, (start, np.int32(0), np.False_, np.False_))
    return u, is_converged


def _backtrack_step(objective: _Objective, u: Any, step: Any, gradient: Any, max_change: Any) -> Any:
    """Returns `step`, halved until the loss decreases sufficiently. `max_change` is its largest change of log-odds."""
    compute_loss = objective.compute_loss
    if not objective.regression.is_on_host:
        rtol = ROUNDING_FACTOR * jnp.finfo(u.dtype).eps
        search = optax.scale_by_backtracking_linesearch(MAX_BACKTRACKING_COUNT, decrease_factor=0.5, rtol=rtol)
        loss = compute_loss(u)
        return search.update(step, search.init(u), u, value=loss, grad=gradient, value_fn=compute_loss)[0]
    # Without compilation, optax's line search takes a thousand times as long as a Newton step.
    if max_change > MAX_SAFE_LOG_ODDS_CHANGE:
        loss = compute_loss(u)
        for _ in range(MAX_BACKTRACKING_COUNT):
            if (
                max_change < MAX_SAFE_LOG_ODDS_CHANGE
                or compute_loss(u + step) < loss + ARMIJO_FRACTION * gradient @ step
            ):
                break
            step, max_change = step / 2, max_change / 2
    return step


def _invert_upper_triangular(matrix: Any) -> Any:
    if isinstance(matrix, np.ndarray):
        return dtrtri(matrix)[0]
    return solve_triangular(matrix, jnp.eye(len(matrix), dtype=matrix.dtype))


def _run_while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    while condition(state):
        state = body(state)
    return state
