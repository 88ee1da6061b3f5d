"""Plots of fits: goodness of fit, traces, the cross-validation curve, and the estimate on a phase diagram."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from ergmjax.plot.diagrams import phase_diagram
from ergmjax.plot.labels import get_or_create_axes, set_labels

OBSERVED_COLOR, SIMULATED_COLOR = "tab:red", "0.25"
MAX_NUMERIC_TICKS, MAX_SLANTED_TICKS, MAX_NAMED_TICKS, PLOTTED_CHAIN_COUNT, MAX_TRACES = 14, 20, 100, 4, 24
# The 95% quantile of χ² with two degrees of freedom.
CHI_SQUARED_QUANTILE = -2 * math.log(0.05)
COUNT_UNITS = {"edgewise shared partners": "ties", "geodesic distance": "pairs", "triad census": "triads"}


def draw_goodness_of_fit(tables: Mapping[str, pd.DataFrame], simulated_sd: pd.Series, title: str) -> Figure:
    """Draws one panel per table. The first table holds the model's statistics, standardized by `simulated_sd`."""
    if len(simulated_sd) > MAX_SLANTED_TICKS:
        figure, axes = _create_panels(len(tables), len(tables) - 1, (3.8, 3.9), is_first_wide=True)
    else:
        figure, axes = _create_panels(6, 3, (4.6, 3.6))
    for ax, (kind, table) in zip(axes, tables.items(), strict=False):
        unit = COUNT_UNITS.get(kind, "nodes")
        if ax is axes[0]:
            table = table.sub(table["mean"], axis=0).div(simulated_sd.where(simulated_sd > 0, 1), axis=0)
            unit = "SD from the simulated mean"
        positions, is_numeric = np.arange(len(table)), pd.api.types.is_numeric_dtype(table.index)
        ax.vlines(
            positions,
            table["low"],
            table["high"],
            color="0.75",
            linewidth=min(7, 150 / len(positions)),
            label="95% of simulations",
        )
        ax.plot(positions, table["mean"], "_", color=SIMULATED_COLOR, label="simulated mean")
        ax.plot(positions, table["observed"], "o", color=OBSERVED_COLOR, markersize=4, label="observed")
        ticks = positions[::-1][:: math.ceil(len(positions) / (MAX_NUMERIC_TICKS if is_numeric else MAX_NAMED_TICKS))]
        names = [f"{value:g}".replace("inf", "∞") if is_numeric else str(value) for value in table.index[ticks]]
        tick_style: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 40 else {}
        tick_style = {"rotation": 90} if len(names) > MAX_SLANTED_TICKS else tick_style
        ax.set_xticks(ticks, names, parse_math=False, fontsize="small", **tick_style)
        ax.set_xlim(-0.7, len(positions) - 0.3)
        if unit in ("pairs", "triads"):
            ax.set_yscale("symlog", linthresh=1, linscale=0.4)
            ax.set_ylim(-0.3, 2 * max(table["high"].max(), table["observed"].max(), 1))
        set_labels(ax, kind, unit, "")
    handles = axes[0].get_legend_handles_labels()[0]
    if len(axes) > len(tables):
        axes[-1].axis("off")
        axes[-1].legend(handles=handles, loc="center", frameon=False)
    else:
        figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(textwrap.fill(title, 130, max_lines=3), parse_math=False)
    return figure


def draw_traces(trace: np.ndarray, names: Sequence[str]) -> Figure:
    """Draws `trace`, of shape (draw_count, chain_count, statistic_count), for the first MAX_TRACES statistics."""
    figure, axes = _create_panels(min(len(names), MAX_TRACES), 2 if len(names) <= 6 else 3, (5.4, 2.2))
    for ax, name, values in zip(axes, names, np.moveaxis(trace, -1, 0), strict=False):
        ax.plot(values[:, :PLOTTED_CHAIN_COUNT], linewidth=0.8)
        histogram_ax = ax.inset_axes((1.02, 0, 0.2, 1), sharey=ax)
        levels = np.unique(values.round(6))
        bins = np.append(levels, levels[-1] + 1) - np.diff(levels).min(initial=1) / 2 if len(levels) < 60 else 25
        histogram_ax.hist(values.ravel(), bins, orientation="horizontal", color="0.7")
        histogram_ax.axis("off")
        for panel in (ax, histogram_ax):
            panel.axhline(0, color="black", linewidth=0.8)
        set_labels(ax, "draw", "", name)
    description = f"{PLOTTED_CHAIN_COUNT} chains, and the distribution over {trace.shape[1]}"
    figure.suptitle(
        f"Simulated minus observed statistics: {description}" + f" (the first {MAX_TRACES})" * (len(names) > MAX_TRACES)
    )
    return figure


def draw_validation_curve(curve: pd.Series, ax: Axes | None) -> Axes:
    """Draws the held-out log pseudo-likelihood against `l2`, and marks its maximum."""
    ax, best = get_or_create_axes(ax, (5.6, 4)), curve.idxmax()
    ax.semilogx(curve.index, curve, ".-", color=SIMULATED_COLOR)
    ax.plot(best, curve[best], "o", color=OBSERVED_COLOR, label=f"l2 = {best:.3g}")
    # The largest penalties score far worse, and would flatten the rest of the curve if the y-axis included them.
    y_range = 3 * (curve[best] - curve.quantile(0.3)) + 1
    ax.set_ylim(max(curve[best] - y_range, curve.min() - y_range / 20), curve[best] + y_range / 20)
    set_labels(ax, "l2", curve.name, "10-fold cross-validation over dyads")
    ax.legend(fontsize="small")
    return ax


def draw_estimate_on_diagram(
    result: xr.Dataset, variable: str, coef: pd.Series, cov: pd.DataFrame, ax: Axes | None
) -> Axes:
    """Draws the phase diagram of `result` with the estimate `coef` and the 95% confidence ellipse of `cov`."""
    names = [str(dim) for dim in result["resolved"].dims]
    # The colour limits follow the data, because the densities of a sparse network all lie near 0.
    ax = phase_diagram(result, variable, ax=ax, vmin=None, vmax=None)
    ax.locator_params(nbins=6)
    angle = np.linspace(0, 2 * np.pi, 200)
    circle = math.sqrt(CHI_SQUARED_QUANTILE) * np.stack([np.cos(angle), np.sin(angle)])
    outline = coef[names].to_numpy()[:, None] + np.linalg.cholesky(cov.loc[names, names]) @ circle
    style: dict[str, Any] = {
        "color": "white",
        "path_effects": [withStroke(linewidth=2.5, foreground="black")],
        "scalex": False,
        "scaley": False,
    }
    existing_handles = legend.legend_handles if (legend := ax.get_legend()) else []
    handles = ax.plot(*coef[names], "o", label="estimate", **style) + ax.plot(
        *outline, linewidth=1, label="95% region", **style
    )
    ax.legend(handles=[*handles, *filter(None, existing_handles)], fontsize="small")
    return ax


def _create_panels(
    count: int, max_column_count: int, size: tuple[float, float], is_first_wide: bool = False
) -> tuple[Figure, list[Axes]]:
    """Returns a figure with `count` axes of `size` inches each. If `is_first_wide`, the first spans a whole row."""
    import matplotlib.pyplot as plt

    column_count = min(count, max_column_count)
    first_span = column_count if is_first_wide else 1
    row_count = math.ceil((count + first_span - 1) / column_count)
    figure = plt.figure(figsize=(size[0] * column_count, size[1] * row_count + 0.3), layout="constrained")
    indices = [(1, first_span), *range(first_span + 1, first_span + count)]
    return figure, [figure.add_subplot(row_count, column_count, index) for index in indices]
