"""Validated access to the variables and coordinates of a result dataset."""

import numpy as np
import xarray as xr

from ergmjax.phases.parameter_grid import MODEL_AXES
from ergmjax.phases.result_schema import MISSING_VARIABLE
from ergmjax.runtime.validation import validate_choice


def get_coefficient_names(result: xr.Dataset | xr.DataArray) -> list[str]:
    """Returns the numeric coordinates except n and `point`. They can be integers after `reindex` or `interp`."""
    return [
        str(name)
        for name, values in result.coords.items()
        if name not in (*MODEL_AXES, "point") and values.dtype.kind in "fiu"
    ]


def convert_flag(flag: xr.DataArray) -> xr.DataArray:
    """Returns where a boolean variable is true, also if xarray has made it float or object to hold NaN."""
    return flag.astype(float) == 1


def classify_points(result: xr.Dataset, values: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """Returns the masks of the unresolved points and of the missing points of `values`, a variable of `result`.

    A point is missing if its sweep is unfinished, or if xarray added or masked it, which makes `resolved` NaN.
    """
    resolved = get_required_variable(result, "resolved", "sweep")
    density = result["density"] if "density" in result else values
    is_null = (density if values.name == "resolved" else values).isnull()
    is_missing = resolved.isnull()
    if MISSING_VARIABLE in result:
        is_missing = is_missing | convert_flag(result[MISSING_VARIABLE])
    is_unresolved = ~convert_flag(resolved) & ~is_missing
    # The method "gibbs" never sets `resolved`, and has no log_z. xarray may have dropped the attribute `method`.
    if result.attrs.get("method", "" if "log_z" in result else "gibbs") == "gibbs":
        is_unresolved = xr.zeros_like(is_unresolved)
    elif resolved.dtype != bool:
        # `combine_first` takes a value from the second sweep where the first is unresolved, but not its flag.
        is_unresolved = is_unresolved & is_null
    # `interp` gives a point without data the flag of its nearest neighbour. A computed density is never NaN.
    return is_unresolved, is_null & (is_missing | (density.isnull() & ~is_unresolved))


def find_runs(mask: np.ndarray) -> np.ndarray:
    """Returns the start and stop index of each run of true values in a vector, with shape (run_count, 2)."""
    return np.flatnonzero(np.diff(np.r_[False, mask, False])).reshape(-1, 2)


def merge_duplicate_points(result: xr.Dataset, variable: str) -> xr.Dataset:
    """Keeps one point for each label that `concat` has repeated: the first at which `variable` is not NaN."""
    for dim in get_scalar_variable(result, variable).dims:
        if dim != "point" and dim in result.indexes and not result.indexes[dim].is_unique:
            result = result[[name for name, array in result.data_vars.items() if dim in array.dims]]
            occurrence = result.indexes[dim].to_series().groupby(level=0).cumcount().to_numpy()
            merged = result.isel({dim: occurrence == 0})
            for index in range(1, occurrence.max() + 1):
                other = result.isel({dim: occurrence == index}).reindex({dim: merged[dim]})
                merged = merged.where(merged[variable].notnull() | other[variable].isnull(), other)
            result = merged
    return result


def get_required_variable(result: xr.Dataset, name: str, function_name: str) -> xr.DataArray:
    """Returns the variable `name`, which every result of the function `function_name` has."""
    if name not in result:
        raise ValueError(
            f"This needs the whole result of ergmjax.{function_name}, but the dataset has no variable {name!r}."
        )
    return result[name]


def get_scalar_variable(result: xr.Dataset, name: str) -> xr.DataArray:
    """Returns the variable `name`, or raises ValueError unless it has one number at each point."""
    if not isinstance(result, xr.Dataset):
        raise ValueError(f"Expected the dataset that a sweep returns, not a {type(result).__name__}.")
    values = result[validate_choice("variable", name, map(str, result.data_vars))]
    if element_dims := [dim for dim in values.dims if str(dim).startswith(f"{name.removesuffix('_se')}_dim")]:
        raise ValueError(f"{name} is an array at each point: select one element first, along {element_dims[0]}.")
    return values
