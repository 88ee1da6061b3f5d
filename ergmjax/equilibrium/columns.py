"""The matrix (column_count, point_count) in which a method returns its results."""

from typing import Any

import numpy as np


def stack_sample_columns(resolved: Any, means: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Returns the result matrix of a method that estimates only the means of the observables."""
    return np.vstack([np.broadcast_to(resolved, means.shape[1:]), means, errors])


def stack_equilibrium_columns(
    resolved: Any, estimates: np.ndarray, errors: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Returns the result matrix of an equilibrium method, with NaN at unresolved points.

    The rows of `estimates` and `errors` are the observables, log Z and the entropy.
    """
    columns = np.vstack([stack_sample_columns(resolved, estimates, errors), covariance])
    columns[1:, columns[0] == 0] = np.nan
    return columns
