"""Axes, labels and titles. Names come from users, so they are never parsed as mathtext."""

import textwrap
from collections.abc import Sequence
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.category import StrCategoryConverter

from ergmjax.model.norms.offsets import NORM_TERM

TITLE_WIDTH = 56


def get_or_create_axes(ax: Axes | None, size: tuple[float, float] = (5.6, 4.6)) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def set_labels(ax: Axes, x: Any, y: Any, title: str) -> None:
    ax.set_xlabel(str(x), parse_math=False)
    ax.set_ylabel(str(y), parse_math=False)
    ax.set_title(title, parse_math=False, fontsize="medium")
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(axis.get_converter(), StrCategoryConverter):
            axis.set_ticks(axis.get_ticklocs(), [tick.get_text() for tick in axis.get_ticklabels()], parse_math=False)


def show_legend(ax: Axes, handles: Sequence[Any]) -> None:
    for text in ax.legend(handles=handles, fontsize="small").get_texts():
        text.set_parse_math(False)


def format_title(result: xr.Dataset, norm: str | None = None) -> str:
    """Returns a title with the model on one line, and the method and the fixed coefficients on the next."""
    fixed = {str(name): values.item() for name, values in result.coords.items() if values.ndim == 0}
    fixed.pop(NORM_TERM, None)
    n, result_norm = fixed.pop("n", None), fixed.pop("norm", None)
    model = [" ".join(result.attrs.get("formula", "").split()), n and f"n = {n}", norm or result_norm]
    model += ["directed" * ("directed" in result.attrs), "sparse reference" * ("reference" in result.attrs)]
    settings = [describe_method(result), *(format_assignment(name, value) for name, value in fixed.items())]
    lines = (", ".join(filter(None, line)) for line in (model, settings))
    return "\n".join(textwrap.fill(line, TITLE_WIDTH, max_lines=3, placeholder=" …") for line in lines).strip()


def format_assignment(name: str, value: Any) -> str:
    return f"{name} = {value if isinstance(value, str) else format(value, 'g')}"


def describe_method(result: xr.Dataset) -> str:
    """Returns a description of the method that computed `result`, or "" if its attributes do not record one."""
    attrs = result.attrs
    # Combining sweeps drops the attributes in which they differ.
    if attrs.get("method") == "gibbs":
        sweeps = f": {attrs['sweeps']} sweeps" if "sweeps" in attrs else ""
        return f"plain chains{sweeps}" + (f" from {attrs['start']}" if "start" in attrs else "")
    if attrs.get("method") == "ramp":
        return f"{attrs['sweeps']} sweeps at each value" if "sweeps" in attrs else ""
    return {None: "", "exact": "exact equilibrium"}.get(attrs.get("method"), "equilibrium")
