"""The layout of a sweep's results in a float64 matrix (column_count, point_count), and its conversion to a dataset."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
import xarray as xr

from ergmjax.model.observables import ObservableSet
from ergmjax.phases.parameter_grid import ParameterGrid

# The variable that marks the points of an unfinished sweep that have not been computed.
MISSING_VARIABLE = "is_missing"


@dataclass(frozen=True)
class ResultSchema:
    """The name of each variable in a result matrix and its shape at one point, in the order of the matrix."""

    variables: list[tuple[str, tuple[int, ...]]]

    @classmethod
    def from_observables(cls, observable_set: ObservableSet, grid: ParameterGrid, is_equilibrium: bool) -> Self:
        estimates = observable_set.shapes + [("log_z", ()), ("entropy", ())] * is_equilibrium
        pairs = combinations_with_replacement(grid.models[0].names, 2) if is_equilibrium else ()
        variables = [
            ("resolved", ()),
            *estimates,
            *((f"{name}_se", shape) for name, shape in estimates),
            *((f"cov_{a}_{b}", ()) for a, b in pairs),
        ]
        dims = [dim for name, shape in estimates for dim in make_element_dims(name, shape)]
        name_counts = Counter(
            [*(name for name, _ in variables), *dims, *grid.coords, "point", "start_graph", MISSING_VARIABLE]
        )
        if duplicates := [name for name, count in name_counts.items() if count > 1]:
            raise ValueError(
                f"The result already has a variable named {duplicates[0]!r}: rename the observable or term."
            )
        return cls(variables)

    def __len__(self) -> int:
        return sum(math.prod(shape) for _, shape in self.variables)

    def build_dataset(self, matrix: np.ndarray, grid: ParameterGrid) -> xr.Dataset:
        """Returns a dataset whose numeric variables are views of `matrix`."""
        sizes, variables = grid.sizes, {}
        stops = np.cumsum([math.prod(shape) for _, shape in self.variables])
        for (name, shape), rows in zip(self.variables, np.split(matrix, stops[:-1]), strict=True):
            values = rows.reshape((*shape, *sizes.values()))
            variables[name] = (*make_element_dims(name, shape), *sizes), values != 0 if name == "resolved" else values
        return xr.Dataset(variables, grid.coords).transpose(*grid.dims, ...)


def make_element_dims(name: str, shape: tuple[int, ...]) -> list[str]:
    """Returns the dimension names of an array-valued variable, which it shares with its standard error."""
    return [f"{name.removesuffix('_se')}_dim{axis}" for axis in range(len(shape))]
