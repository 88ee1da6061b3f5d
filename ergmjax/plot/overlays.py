"""Overlays for a phase diagram. They do not change its axis limits."""

import json
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from ergmjax.model.model import Model
from ergmjax.model.norms.norm import to_norm
from ergmjax.model.norms.offsets import NORM_TERM
from ergmjax.phases import transitions
from ergmjax.plot.labels import get_or_create_axes

# A black line with a white outline is visible on every colour of a diagram.
_OUTLINE_STYLE: dict[str, Any] = {
    "color": "black",
    "linewidth": 1.2,
    "path_effects": [withStroke(linewidth=2.6, foreground="white")],
}
_MARKER_STYLE: dict[str, Any] = {"color": "red", "linestyle": "", "marker": ".", "markersize": 4, "markeredgewidth": 0}


def star_cone(source: Model | xr.Dataset, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Outlines the utilities at which the star is locally stable in the edge/nsp(0) model of a sweep or a Model.

    No single tie toggle makes the star more likely where edges < 0 and nsp0 < edges / (n - 1). These are the
    ERGM's coefficients, so the norm's offset moves the cone along the edges axis.
    """
    if isinstance(source, Model):
        model, offset, is_offset_uniform = source, source.offset, NORM_TERM not in source.names
    elif "formula" not in source.attrs:
        raise ValueError(
            "This dataset has no attribute 'formula'. Pass the Model or the original sweep result as source."
        )
    elif source["n"].size > 1 or source["norm"].size > 1:
        raise ValueError("The star's cone depends on n and the norm: select one of each first.")
    else:
        options = {"directed": "directed" in source.attrs, "reference": source.attrs.get("reference", "counting")}
        model, norm = Model(source.attrs["formula"], source["n"].item(), **options), source["norm"].item()
        custom_offsets = json.loads(source.attrs.get("norm_offsets", "{}"))
        offset = model.offset + (custom_offsets[norm] if norm in custom_offsets else to_norm(norm).offset)
        is_offset_uniform = norm not in custom_offsets or NORM_TERM not in source.coords
    if sorted(model.formula_terms.names) != ["edges", "nsp0"]:
        raise ValueError(f"The star's cone is for the model edges + nsp(0), not {model.formula}.")
    if not is_offset_uniform:
        raise ValueError("The star's cone needs a norm whose offset is the same on every tie.")
    ax = get_or_create_axes(ax)
    extent = 2 * max(np.abs([*ax.get_xlim(), *ax.get_ylim()])) + 2
    outline = {"edges": np.array([-extent, 0, 0]) - offset, "nsp0": np.array([-extent / (model.n - 1), 0, -extent])}
    x, y = _order_coordinates(ax, outline)
    ax.add_artist(Line2D(x, y, **(_OUTLINE_STYLE | style)))
    return ax


def transition_line(result: xr.Dataset, variable: str = "density", *, ax: Axes | None = None, **options: Any) -> Axes:
    """Marks the transitions that `ergmjax.transition_line` finds. `options` holds its options and matplotlib's."""
    detection_options = {name: options.pop(name) for name in ("jump", "within") if name in options}
    points = transitions.transition_line(result, variable, **detection_options)
    names = [name for name in result.dims if name in points and result.sizes[name] > 1]
    if len(names) != 2:
        raise ValueError(f"A transition line is drawn over two axes, but this sweep has {len(names)}.")
    ax = get_or_create_axes(ax)
    coordinates = _order_coordinates(ax, {str(name): points[name].to_numpy() for name in names})
    ax.plot(*coordinates, scalex=not ax.has_data(), scaley=not ax.has_data(), **(_MARKER_STYLE | options))
    return ax


def _order_coordinates(ax: Axes, coordinates: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the two `coordinates` as (x, y), in the order that matches the x label of `ax`."""
    (_, first), (second_name, second) = coordinates.items()
    return (second, first) if ax.get_xlabel() == second_name else (first, second)
