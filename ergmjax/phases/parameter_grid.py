"""The points of a sweep: a grid or a list of coefficient vectors, for each number of nodes and each norm."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from ergmjax.graphs.adjacency import to_real_array
from ergmjax.model.coefficients import order_by_names
from ergmjax.model.model import Model, align_norm_terms
from ergmjax.model.norms.norm import to_norm
from ergmjax.runtime.validation import validate_choice

MODEL_AXES = ("n", "norm")


@dataclass(frozen=True)
class ParameterGrid:
    """The points of a sweep, indexed by model and then along `theta_dims`, of which the last varies fastest."""

    models: list[Model]
    coords: dict[str, tuple[tuple[str, ...], np.ndarray]]
    model_dims: tuple[str, ...]
    theta_dims: tuple[str, ...]
    # All the dimensions, in the order in which the user gave them.
    dims: tuple[str, ...]

    @classmethod
    def from_points(cls, model: Model, points: Any, **model_axes: Any) -> Self:
        """Validates the arguments `model`, `points`, `n` and `norm` of `sweep`, and returns their grid."""
        if not isinstance(model, Model):
            raise ValueError(f"model must be a Model, not {model!r}.")
        axes = {name: values for name, values in model_axes.items() if values is not None}
        if isinstance(points, Mapping):
            for name in points:
                validate_choice("grid axis", name, (*model.names, *MODEL_AXES))
                if name in axes:
                    raise ValueError(f"{name} is given twice: in the grid and as an argument.")
            axes |= points

        model_axis_values = [np.asarray(axes.get(name, getattr(model, name)), dtype=object) for name in MODEL_AXES]
        for name, values in zip(MODEL_AXES, model_axis_values, strict=True):
            _validate_axis(name, values)
        models = [
            model.replace(n=n, norm=norm) for n, norm in product(*(values.ravel() for values in model_axis_values))
        ]
        if len({str(each.norm) for each in models}) < len({to_norm(each.norm) for each in models}):
            raise ValueError("Two different norms have the same name. Give each a unique one with Norm(..., name=).")
        model, *models = align_norm_terms([model, *models])

        if isinstance(points, Mapping):
            coords = _build_grid_coords(
                model, {name: values for name, values in axes.items() if name not in MODEL_AXES}
            )
        else:
            coords = _build_list_coords(model, points)
        theta_dims = tuple(dict.fromkeys(dim for dims, _ in coords.values() for dim in dims))
        model_dims = tuple(name for name, values in zip(MODEL_AXES, model_axis_values, strict=True) if values.ndim)
        for name, values in zip(MODEL_AXES, model_axis_values, strict=True):
            coords[name] = (name,) * values.ndim, values.astype(int if name == "n" else str)
        dims = sorted(model_dims + theta_dims, key=[*axes, "point"].index)
        return cls(models, coords, model_dims, theta_dims, tuple(dims))

    @property
    def sizes(self) -> dict[str, int]:
        sizes = {dims[0]: len(values) for dims, values in self.coords.values() if dims}
        return {dim: sizes[dim] for dim in self.model_dims + self.theta_dims}

    @property
    def points_per_model(self) -> int:
        return math.prod(self.sizes[dim] for dim in self.theta_dims)

    @property
    def point_count(self) -> int:
        return self.points_per_model * len(self.models)

    def get_theta(self, index: np.ndarray) -> np.ndarray:
        """Returns the coefficients of the points in `index`, with shape (p, len(index))."""
        shape = [len(self.models), *(self.sizes[dim] for dim in self.theta_dims)]
        axis_indices = dict(zip(self.theta_dims, np.unravel_index(index, shape)[1:], strict=True))
        columns = (self.coords[name] for name in self.models[0].names)
        return np.stack(
            [values[axis_indices[dims[0]]] if dims else np.full(len(index), values) for dims, values in columns]
        )

    def compute_digest(self) -> str:
        """Returns the SHA-256 digest of the axes and coefficients, which is stored in the sweep's job."""
        digest = hashlib.sha256(repr((self.dims, self.sizes)).encode())
        for name in self.models[0].names:
            digest.update(self.coords[name][1].tobytes())
        return digest.hexdigest()


def _build_grid_coords(model: Model, axes: dict[str, Any]) -> dict[str, Any]:
    axes = axes | {name: value for name, value in model.offset_coef.items() if name not in axes}
    order_by_names(model.names, axes, "grid axis")
    coords = {}
    for name, axis in axes.items():
        values = np.array(to_real_array(axis, f"The axis {name}"), float)
        _validate_axis(name, values)
        model.coefficients(dict.fromkeys(axes, 0.0) | model.offset_coef | {name: values})
        coords[name] = (name,) * values.ndim, values
    return coords


def _build_list_coords(model: Model, points: Any) -> dict[str, Any]:
    theta = np.array(model.coefficients(points), float, ndmin=2)
    if theta.ndim > 2 or not theta.size:
        raise ValueError(f"A list of points must have shape (m, {len(model.names)}) with m > 0, not {theta.shape}.")
    return {name: (("point",), column) for name, column in zip(model.names, theta.T, strict=True)}


def _validate_axis(name: str, values: np.ndarray) -> None:
    if values.ndim > 1 or not values.size:
        raise ValueError(f"The axis {name} must be one value or a list of values, but has shape {values.shape}.")
