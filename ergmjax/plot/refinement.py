"""The diagram of a coarse grid that was combined with a finer one.

xarray joins two grids into the product of their axes, most of whose points neither sweep has. Inside the coarse grid,
such a point belongs to the cell of the nearest computed one.
"""

from itertools import product

import numpy as np


def find_cell_indices(x: np.ndarray, y: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    """Returns the flat index of the point whose cell covers each point. That is its own, except in a gap of a join.

    `x` and `y` are sorted, and `is_present` has shape (len(y), len(x)).
    """
    indices = np.arange(is_present.size).reshape(is_present.shape)
    if (axes := _find_coarse_axes(x, y, is_present)) is not None:
        from scipy.spatial import KDTree

        points = np.stack(np.meshgrid(x, y), axis=-1)
        first, second, last = (np.array([axis[index] for axis in axes]) for index in (0, 1, -1))
        is_gap = ~is_present & ((first <= points) & (points <= last)).all(-1)
        scaled = points / (second - first)
        # The shift makes every point that is halfway between two others choose the same side.
        _, nearest = KDTree(scaled[is_present]).query(scaled[is_gap] - 1e-6)
        indices[is_gap] = indices[is_present][nearest]
    return indices


def _find_coarse_axes(x: np.ndarray, y: np.ndarray, is_present: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the axes of a complete, evenly spaced grid from one corner, if there are also points outside it."""
    # The missing points of a single evenly spaced grid were masked or are unfinished.
    if is_present.all() or all(len(_find_even_subset(axis)) == len(axis) for axis in (x, y)):
        return None
    for row, column in product((0, -1), repeat=2):
        rows, columns = np.flatnonzero(is_present[:, column]), np.flatnonzero(is_present[row])
        rows, columns = rows[_find_even_subset(y[rows])], columns[_find_even_subset(x[columns])]
        coarse_mask = is_present[np.ix_(rows, columns)]
        if min(coarse_mask.shape) > 2 and coarse_mask.all() and coarse_mask.size < is_present.sum():
            return x[columns], y[rows]
    return None


def _find_even_subset(axis: np.ndarray) -> np.ndarray:
    """Returns the indices of the values that span the sorted `axis` in steps of its widest gap, or none."""
    if len(axis) < 2 or axis.dtype.kind not in "fiu":
        return np.arange(0)
    step = np.diff(axis).max()
    expected = np.arange(axis[0], axis[-1] + step / 2, step)
    indices = np.searchsorted(axis, expected - 1e-6 * step).clip(max=len(axis) - 1)
    return indices if np.allclose(axis[indices], expected, rtol=0, atol=1e-6 * step) else np.arange(0)
