"""Logistic regression, computed in JAX or in NumPy according to the type of its arrays."""

from typing import Any, NamedTuple

import jax
import numpy as np


class Regression(NamedTuple):
    """Rows `x` of predictors, with log-odds x·θ + offset. `successes` and `failures` weight each row's outcomes."""

    x: Any
    offset: Any
    successes: Any
    failures: Any

    @property
    def is_on_host(self) -> bool:
        return isinstance(self.x, np.ndarray)

    def compute_log_odds(self, theta: Any) -> Any:
        return self.x @ theta + self.offset

    def compute_log_likelihood(self, theta: Any) -> Any:
        log_odds, softplus = self.compute_log_odds(theta), _softplus if self.is_on_host else jax.nn.softplus
        return -(self.successes * softplus(-log_odds) + self.failures * softplus(log_odds)).sum()

    def compute_derivatives(self, theta: Any) -> tuple[Any, Any]:
        """Returns the score (p,) and the information matrix (p, p) at `theta`."""
        log_odds, sigmoid = self.compute_log_odds(theta), _sigmoid if self.is_on_host else jax.nn.sigmoid
        p_success, p_failure = sigmoid(log_odds), sigmoid(-log_odds)
        score = (self.successes * p_failure - self.failures * p_success) @ self.x
        return score, self.x.T * ((self.successes + self.failures) * p_success * p_failure) @ self.x


# SciPy's versions of these two functions are slower, because they do not use SIMD instructions.
def _sigmoid(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-z, 700)))


def _softplus(z: np.ndarray) -> np.ndarray:
    return np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))
