"""Phase diagrams, and maps of the difference between two norms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch

from ergmjax.model.norms.offsets import NORM_TERM
from ergmjax.phases.reading import classify_points, find_runs, get_coefficient_names, merge_duplicate_points
from ergmjax.plot.labels import describe_method, format_title, get_or_create_axes, set_labels, show_legend
from ergmjax.plot.refinement import find_cell_indices
from ergmjax.runtime.validation import validate_choice

UNIT_INTERVAL_VARIABLES = ("density", "centralization")
# The style of each kind of point that has no value.
GAP_STYLES: dict[str, dict[str, Any]] = {
    "unresolved": {"facecolor": "white", "edgecolor": "0.3", "hatch": "//////", "linewidth": 0},
    "missing": {"facecolor": "0.8", "edgecolor": "none", "linewidth": 0},
}


def phase_diagram(
    result: xr.Dataset,
    variable: str = "density",
    *,
    x: str | None = None,
    y: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draws a variable over a sweep's two axes as colour, or along its one axis as a curve.

    Unresolved points are hatched, and missing ones are grey. `x` and `y` select the axes, and `style` is passed to
    matplotlib.
    """
    limits = {"vmin": 0, "vmax": 1} if variable in UNIT_INTERVAL_VARIABLES and "norm" not in style else {}
    return _add_colorbar(*_draw_variable(result, variable, x, y, ax, limits, style), variable)


def draw_shared_scale_panels(slices: Sequence[xr.Dataset], variable: str, axes: Sequence[Axes]) -> None:
    """Draws a phase diagram of each slice of one sweep, and one colour bar for all."""
    scale = Normalize()
    scale.autoscale(
        [0, 1] if variable in UNIT_INTERVAL_VARIABLES else np.ma.masked_invalid([panel[variable] for panel in slices])
    )
    for panel, ax in zip(slices, axes, strict=True):
        _, image = _draw_variable(panel, variable, None, None, ax, {"norm": scale}, {})
    _add_colorbar(ax, image, variable, axes)


def norm_shift(
    before: xr.Dataset,
    after: xr.Dataset | None = None,
    variable: str = "density",
    *,
    x: str | None = None,
    y: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draws after - before for two sweeps of the same points, on a diverging scale that is white at zero.

    If `after` is omitted, `before` must have a norm axis, and the shift is from its first norm to its last.
    """
    if not isinstance(after, xr.Dataset):
        if "norm" not in before.dims:
            raise ValueError("A norm shift needs two sweeps, or one that has norm as an axis.")
        before, after = before.isel(norm=0), before.isel(norm=-1)
    before_points, after_points = _select_variable(before, variable), _select_variable(after, variable)
    if not xr.Coordinates.equals(
        *(result.drop_vars(["norm", NORM_TERM], errors="ignore").coords for result in (before, after))
    ):
        raise ValueError("The two sweeps must have the same coefficients, points and n.")
    if describe_method(before) != describe_method(after) and "gibbs" in (
        before.attrs.get("method"),
        after.attrs.get("method"),
    ):
        raise ValueError(
            f"The two sweeps must use the same method, or their difference is not due to the norm alone. They use "
            f"{describe_method(before)!r} and {describe_method(after)!r}."
        )
    change = after_points["value"] - before_points["value"]
    max_change = float(np.nanmax(abs(change.values), initial=0)) or 1.0
    limits = {"cmap": "RdBu_r"} | ({} if "norm" in style else {"vmin": -max_change, "vmax": max_change})
    title = format_title(before, f"{before['norm'].item()} → {after['norm'].item()}")
    gaps = {kind: before_points[kind] | after_points[kind] for kind in GAP_STYLES}
    gaps["unresolved"] &= ~gaps["missing"]
    points, name = xr.Dataset({"value": change, "error": change * 0, **gaps}), f"change in {variable}"
    return _add_colorbar(*_draw_points(points, name, title, x, y, ax, limits, style), name)


def _draw_variable(result: xr.Dataset, variable: str, *draw_arguments: Any) -> tuple[Axes, Any]:
    return _draw_points(_select_variable(result, variable), variable, format_title(result), *draw_arguments)


def _select_variable(result: xr.Dataset, variable: str) -> xr.Dataset:
    """Returns the variables `value` and `error`, and a mask for each key of GAP_STYLES, all of one shape."""
    result = merge_duplicate_points(result, variable)
    values = result[variable].astype(float, copy=False)
    is_unresolved, is_missing = classify_points(result, values)
    error = result.get(f"{variable}_se", values * 0)
    points = xr.Dataset({"value": values, "error": error, "unresolved": is_unresolved, "missing": is_missing})
    return xr.broadcast(points)[0].transpose(*values.dims, ...)


def _add_colorbar(ax: Axes, image: Any, name: object, parent_axes: Sequence[Axes] | None = None) -> Axes:
    """Adds a colour bar for `image`, if there is one, next to `parent_axes` or `ax`. Returns `ax`."""
    if image is not None:
        ax.figure.colorbar(image, ax=list(parent_axes) if parent_axes else ax).set_label(str(name), parse_math=False)
    return ax


def _select_axes(sizes: dict[Any, int], varying: list[str], x: str | None, y: str | None) -> list[str]:
    """Returns the names on the one or two plot axes. For a list of points, they are the `varying` coefficients."""
    dims = [str(dim) for dim, size in sizes.items() if size > 1]
    candidates = [name for dim in dims for name in (varying if dim == "point" else [dim])]
    requested = [name and validate_choice("axis", name, candidates) for name in (x, y)]
    if "point" in dims and all(requested) and len(dims) == 1:
        candidates = [str(name) for name in requested]
    if not 1 <= len(candidates) <= 2 or ("point" in dims and len(dims) > 1):
        hint = f" Select a slice first, as in result.isel({dims[0]}=0), or fix the others." if dims else ""
        raise ValueError(f"A plot needs one or two axes, but this sweep has {', '.join(candidates) or 'none'}.{hint}")
    if (
        requested[0] == candidates[-1]
        or requested[1] == candidates[0]
        or (candidates[0] in ("n", "norm") and not any(requested))
    ):
        return candidates[::-1]
    return candidates


def _draw_points(
    data: xr.Dataset,
    variable: str,
    title: str,
    x: str | None,
    y: str | None,
    ax: Axes | None,
    color_style: dict[str, Any],
    style: dict[str, Any],
) -> tuple[Axes, Any]:
    """Draws curves, a mesh or a scatter plot. Returns the axes and the colour-mapped artist, or None for curves."""
    values = data["value"]
    varying = [name for name in get_coefficient_names(values) if values[name].max() > values[name].min()]
    names = _select_axes(dict(values.sizes), varying, x, y)
    data, ax, image = data.squeeze(), get_or_create_axes(ax), None
    if len(names) == 1 or names[1] in ("n", "norm"):
        _draw_curves(ax, data, names, style)
        set_labels(ax, names[0], variable, title)
    else:
        color_style = {"cmap": "viridis", "rasterized": True} | color_style | style
        if "point" in data.dims:
            image = _draw_scatter(ax, data, names, color_style)
        else:
            data = _fill_gaps(data.sortby(names).transpose(*names[::-1]), names)
            image = _draw_mesh(ax, data, names, color_style)
        set_labels(ax, names[0], names[1], title)
    handles = ax.get_legend_handles_labels()[0]
    handles += [Patch(label=kind, **gap_style) for kind, gap_style in GAP_STYLES.items() if data[kind].any()]
    if handles:
        show_legend(ax, handles)
    return ax, image


def _fill_gaps(data: xr.Dataset, names: list[str]) -> xr.Dataset:
    """Gives each gap between a coarse and a fine grid the masks of the covering cell, and its value as `gap_value`."""
    x, y = (data[name].values for name in names)
    indices = find_cell_indices(x, y, ~data["missing"].values)
    filled = data.map(lambda array: array.copy(data=array.values.ravel()[indices]))
    return filled.assign(value=data["value"], gap_value=filled["value"].where(data["missing"]))


def _draw_mesh(ax: Axes, data: xr.Dataset, names: list[str], style: dict[str, Any]) -> Any:
    x, y = (data[name].values for name in names)
    image = ax.pcolormesh(x, y, data["value"].values, shading="nearest", **style)
    if data["gap_value"].notnull().any():
        shared_style: dict[str, Any] = style | {"norm": image.norm, "vmin": None, "vmax": None}
        ax.pcolormesh(x, y, data["gap_value"].values, shading="nearest", **shared_style)
    if data["missing"].any():
        # Most cells can be missing, and a mesh is drawn much faster than the polygons that hatching needs.
        gaps = np.ma.masked_where(~data["missing"].values, np.zeros((len(y), len(x))))
        colormap = ListedColormap([GAP_STYLES["missing"]["facecolor"]])
        ax.pcolormesh(x, y, gaps, shading="nearest", cmap=colormap, rasterized=True)
    if data["unresolved"].any():
        gaps = np.ma.masked_where(~data["unresolved"].values, np.zeros((len(y), len(x))))
        gap_style = GAP_STYLES["unresolved"]
        ax.pcolor(x, y, gaps, cmap=ListedColormap([gap_style["facecolor"]]), **gap_style)
    return image


def _draw_scatter(ax: Axes, data: xr.Dataset, names: list[str], style: dict[str, Any]) -> Any:
    x, y = (data[name].values for name in names)
    # The markers are sized to cover the plane, up to a limit when there are few.
    style = {"s": np.clip(6e5 / len(x), 1.5, 60), "marker": "s", "linewidths": 0} | style
    image = ax.scatter(x, y, c=data["value"].values, **style)
    for kind, gap_style in GAP_STYLES.items():
        if (gaps := data[kind].values).any():
            ax.scatter(x[gaps], y[gaps], s=max(np.max(style["s"]), 20), marker="s", **gap_style)
    ax.margins(0 if len(x) > 1000 else 0.03)
    return image


def _draw_curves(ax: Axes, data: xr.Dataset, names: list[str], style: dict[str, Any]) -> None:
    x, *group_names = names
    data = data.sortby(x)
    lines = [data.isel({group_names[0]: k}) for k in range(data.sizes[group_names[0]])] if group_names else [data]
    for line in lines:
        positions, value, error = (line[name].values for name in (x, "value", "error"))
        name = f"{group_names[0]} = {line[group_names[0]].item()}" if group_names else None
        defaults: dict[str, Any] = {
            "label": name,
            "marker": "." if len(positions) < 50 or np.isnan(value).any() else "",
        }
        color = ax.plot(positions, value, **(defaults | style))[0].get_color()
        ax.fill_between(positions, value - 2 * error, value + 2 * error, color=color, alpha=0.25, linewidth=0)
        # Each point's span reaches halfway to its neighbours. Strings are at the positions 0, 1, ... of their axis.
        is_numeric = positions.dtype.kind in "fiu"
        edges = (
            np.r_[positions[0], (positions[:-1] + positions[1:]) / 2, positions[-1]]
            if is_numeric
            else np.arange(len(positions) + 1) - 0.5
        )
        for kind, gap_style in GAP_STYLES.items():
            for start, stop in find_runs(line[kind].values):
                ax.axvspan(edges[start], edges[stop], zorder=0, **gap_style)
