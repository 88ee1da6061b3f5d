"""Locates the transitions between phases in the result of a parameter sweep."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ergmjax.phases.reading import (
    convert_flag,
    find_runs,
    get_coefficient_names,
    get_required_variable,
    get_scalar_variable,
    merge_duplicate_points,
)
from ergmjax.phases.result_schema import MISSING_VARIABLE
from ergmjax.runtime.validation import validate_positive

# Limits on the ratio of a neighbouring step's slope to the steepest slope. Below the first, the grid does not resolve
# the transition. Below the second, the point between the two steps is in a single phase.
MAX_SHARP_SLOPE_RATIO, MAX_PURE_SLOPE_RATIO = 0.2, 0.02


def transition_line(
    result: xr.Dataset, variable: str = "density", *, jump: float = 0.3, within: float = 0.5
) -> pd.DataFrame:
    """Finds where a variable changes abruptly along the lines of a grid, and interpolates between grid points.

    A graph of finite size has no true singularity. A transition here is the steepest point of a change by at least
    `jump` between neighbouring grid points, or within a span of `within` in one coefficient.

    Points that are NaN are skipped, but no transition is reported across the missing points of an unfinished sweep.

    Returns:
        A row for each crossing: its coordinates, the axis it was found `along`, and its signed `jump`.
    """
    values = get_scalar_variable(result, variable)
    jump, within = validate_positive("jump", jump), validate_positive("within", within)
    # An axis that `concat` added, such as one of seeds, has no statistic, and is not a coefficient.
    axes = [name for name in get_coefficient_names(result) if values.sizes.get(name, 0) > 1]
    axes = [name for name in axes if f"mean_{name}" in result] or axes
    if not axes:
        raise ValueError("Transitions are found along the axes of a grid, but result has no coefficient as an axis.")
    rows, result = [], merge_duplicate_points(result, variable)
    for axis in axes:
        sorted_result, other_dims = result.sortby(axis), [dim for dim in values.dims if dim != axis]
        names = [variable, f"mean_{axis}", *(["log_z"] if "log_z" in result else [])]
        is_missing = convert_flag(sorted_result.get(MISSING_VARIABLE, xr.DataArray(False)))
        is_missing, *variables = xr.broadcast(
            is_missing, *(get_required_variable(sorted_result, name, "sweep") for name in names)
        )
        missing_mask, *arrays = (each.transpose(*other_dims, axis).values for each in (is_missing, *variables))
        x = sorted_result[axis].values.astype(float)
        labels = {dim: sorted_result[dim].values for dim in other_dims}
        for line_index in np.ndindex(arrays[0].shape[:-1]):
            coordinates = {dim: labels[dim][k] for dim, k in zip(other_dims, line_index, strict=True)}
            # The points that an unfinished sweep has yet to compute may hide any change, so they split the line.
            is_gap = missing_mask[line_index] & np.isnan(arrays[0][line_index])
            for start, stop in find_runs(~is_gap):
                segments = [array[line_index][start:stop] for array in arrays]
                for position, change in _find_crossings(x[start:stop], segments, jump, within):
                    rows.append({**coordinates, axis: position, "along": axis, "jump": change})
    table = pd.DataFrame(rows, columns=[*values.dims, "along", "jump"])
    return table.sort_values([str(dim) for dim in values.dims], ignore_index=True)


def _find_crossings(x: np.ndarray, arrays: list[np.ndarray], jump: float, within: float) -> Any:
    """Yields the position and the signed change of each transition along one line with coordinates `x`.

    `arrays` holds the variable, the mean statistic of the line's coefficient and, if it is available, log Z.
    """
    # The import is deferred because it takes longer than most sweeps.
    from scipy.signal import find_peaks

    is_finite = np.isfinite(arrays[0])
    x, (values, *thermodynamics) = x[is_finite], (array[is_finite] for array in arrays)
    slopes = np.diff(values) / np.diff(x)
    for sign in (1, -1) if len(x) > 1 else ():
        steepness = np.pad(np.maximum(sign * slopes, 0), 1)
        peaks = find_peaks(steepness)[0] - 1
        # A gradual rise that is steepest at the end of the line may be steeper still beyond it.
        is_at_end = (peaks == 0) | (peaks == len(slopes) - 1)
        peaks = peaks[
            ~is_at_end | (steepness[peaks] + steepness[peaks + 2] < MAX_SHARP_SLOPE_RATIO * steepness[peaks + 1])
        ]
        accepted_midpoints: list[float] = []
        for step in peaks[np.argsort(-steepness[peaks + 1])]:
            midpoint = (x[step] + x[step + 1]) / 2
            span = np.clip(np.array([-0.5, 0.5]) * max(within, x[step + 1] - x[step]) + midpoint, x[0], x[-1])
            change = float(np.diff(np.interp(span, x, values))[0])
            if sign * change >= jump and all(abs(midpoint - other) > within for other in accepted_midpoints):
                accepted_midpoints.append(midpoint)
                yield _locate_transition(x, thermodynamics, step, steepness[step : step + 3]), change


def _locate_transition(x: np.ndarray, thermodynamics: list[np.ndarray], step: int, steepness: Any) -> float:
    """Returns the position of a transition whose steepest step is from x[step] to x[step + 1]."""
    left_slope, peak_slope, right_slope = steepness
    first, last = max(step - 1, 0), min(step + 2, len(x) - 1)
    is_sharp = min(left_slope, right_slope) < MAX_SHARP_SLOPE_RATIO * peak_slope
    if is_sharp and len(thermodynamics) == 2:
        # In each phase, log Z is nearly linear, with the mean statistic as its slope. The phases coexist where the two
        # tangents intersect, however coarse the grid is. If the nearest point mixes both phases, the next one is used.
        statistic, log_z = thermodynamics
        a = first if left_slope > MAX_PURE_SLOPE_RATIO * peak_slope else step
        b = last if right_slope > MAX_PURE_SLOPE_RATIO * peak_slope else step + 1
        if statistic[b] > statistic[a]:
            intersection = (log_z[b] - log_z[a] + statistic[a] * x[a] - statistic[b] * x[b]) / (
                statistic[a] - statistic[b]
            )
            if x[a] <= intersection <= x[b]:
                return float(intersection)
    # Otherwise the grid resolves the rise, and the log of its slope is close to a parabola.
    shift = 0.0
    if min(left_slope, right_slope) > 0 and (curvature := np.log(left_slope * right_slope / peak_slope**2)) < 0:
        shift = np.log(left_slope / right_slope) / curvature / 2
    return float(x[step] + (0.5 + shift) * (x[step + 1] - x[step]))
