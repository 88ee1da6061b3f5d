"""A whole sweep as one figure file, with a panel for each value of any axis beyond the second."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ergmjax.model.model import Model
from ergmjax.model.observables import ObservableSet
from ergmjax.phases.parameter_grid import MODEL_AXES, ParameterGrid
from ergmjax.phases.result_schema import ResultSchema
from ergmjax.plot.diagrams import draw_shared_scale_panels
from ergmjax.plot.figure_files import save_figure, validate_figure_path
from ergmjax.plot.labels import format_assignment, format_title
from ergmjax.runtime.validation import validate_choice

MAX_PANELS = 24


def check_sweep_figure(
    path: Path, model: Model, grid: Any, variable: str, equilibrium: bool, other_output: Path | None, overwrite: bool
) -> None:
    """Raises ValueError, before the sweep runs, if `save_sweep_figure` would fail with these arguments."""
    target = validate_figure_path(path, overwrite)
    if other_output and target.resolve() == other_output.expanduser().resolve():
        raise ValueError(f"The figure and the output cannot both be {path}.")
    parameter_grid = ParameterGrid.from_points(model, grid)
    validate_choice(
        "variable",
        variable,
        dict(ResultSchema.from_observables(ObservableSet(model.terms), parameter_grid, equilibrium).variables),
    )
    _select_panel_axes({dim: parameter_grid.sizes[dim] for dim in parameter_grid.dims})


def save_sweep_figure(result: xr.Dataset, variable: str, path: Path, overwrite: bool) -> None:
    panels = _select_panel_axes({str(dim): result.sizes[dim] for dim in result["resolved"].dims})
    panel_count = math.prod(panels.values())
    last_axis_size = [1, *panels.values()][-1]
    column_count = last_axis_size if last_axis_size <= 4 and panel_count <= 4 * last_axis_size else min(panel_count, 3)
    row_count = math.ceil(panel_count / column_count)
    figure = Figure(figsize=(5.6 * column_count, 4.6 * row_count), layout="constrained")
    slices = [result.isel(dict(zip(panels, index, strict=True))) for index in np.ndindex(*panels.values())]
    axes = [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]
    draw_shared_scale_panels(slices, variable, axes)
    if panels:
        figure.suptitle(format_title(result), parse_math=False, fontsize="medium")
        for panel, ax in zip(slices, axes, strict=True):
            ax.title.set_text(", ".join(format_assignment(dim, panel[dim].item()) for dim in panels))
    save_figure(figure, path, overwrite)


def _select_panel_axes(sizes: dict[str, int]) -> dict[str, int]:
    """Returns the sizes of the axes that are split into panels.

    These are all but two, which are the longest coefficient axes if there are that many.
    """
    dims = sorted((dim for dim in sizes if sizes[dim] > 1), key=lambda dim: (dim in MODEL_AXES, -sizes[dim]))
    if not dims:
        raise ValueError("A figure needs an axis with more than one value, but every coefficient is fixed.")
    panels = {dim: sizes[dim] for dim in dims[2:]}
    if (count := math.prod(panels.values())) > MAX_PANELS:
        raise ValueError(
            f"A figure has at most {MAX_PANELS} panels, but the values of {' and '.join(panels)} need {count:,}. "
            "Use fewer values, or save with --output and draw slices."
        )
    return panels
