"""Hysteresis loops and distributions."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ergmjax.phases.reading import convert_flag, get_required_variable, get_scalar_variable, merge_duplicate_points
from ergmjax.plot.labels import format_title, get_or_create_axes, set_labels

MAX_BIN_COUNT = 60


def hysteresis(loop: xr.Dataset, variable: str = "density", *, ax: Axes | None = None) -> Axes:
    """Draws both branches of the result of `ergmjax.hysteresis`, and shades the metastable band."""
    loop = merge_duplicate_points(loop, variable)
    metastable = convert_flag(get_required_variable(loop, "metastable", "hysteresis"))
    # `where` and `concat` can give the flag the dimension of the branches.
    metastable = metastable.any("direction") if "direction" in metastable.dims else metastable
    if metastable.ndim != 1:
        raise ValueError(
            f"A hysteresis loop must have one axis besides direction, not {metastable.dims}. Select a slice."
        )
    name = metastable.dims[0]
    values, metastable = loop[variable].sortby(name), metastable.sortby(name)
    positions, ax = values[name].values, get_or_create_axes(ax)
    for direction, marker in (("up", ">"), ("down", "<")):
        branch = values.sel(direction=direction).values
        ax.plot(
            positions,
            branch,
            marker=marker,
            markevery=max(1, len(positions) // 20),
            markersize=5,
            label=f"ramped {direction}",
        )
    if (band := metastable.values).any():
        transform = ax.get_xaxis_transform()
        ax.fill_between(
            positions, 0, 1, where=band, step="mid", transform=transform, color="0.88", zorder=0, label="metastable"
        )
    set_labels(ax, name, variable, format_title(loop))
    ax.legend(fontsize="small")
    return ax


def distribution(sample: xr.Dataset, variable: str = "density", *, ax: Axes | None = None) -> Axes:
    """Draws the distribution of a variable in the result of `ergmjax.distribution`."""
    values, weights = (
        get_scalar_variable(sample, variable).values,
        get_required_variable(sample, "probability", "distribution").values,
    )
    # A draw that xarray has masked or inserted has neither a value nor a probability.
    is_present = ~(np.isnan(values) & np.isnan(weights))
    values, weights, ax = values[is_present], weights[is_present], get_or_create_axes(ax)
    if values.size and np.isfinite(values).all() and np.isfinite(weights).all():
        # Graph observables take values on a lattice. Each bin covers equally many of them, to avoid aliasing.
        levels = np.unique(values.round(9))
        spacing = np.diff(levels).min() if len(levels) > 1 else 0.01
        bin_width = spacing * np.ceil((np.ptp(levels) / spacing + 1) / MAX_BIN_COUNT)
        edges = np.arange(levels[0] - spacing / 2, levels[-1] + bin_width, bin_width)
        ax.hist(values, edges.tolist(), weights=weights)
    else:
        ax.text(0.5, 0.5, "unresolved", ha="center", transform=ax.transAxes)
    set_labels(ax, variable, "probability", format_title(sample))
    return ax
