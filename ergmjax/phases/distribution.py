"""The equilibrium distribution at one coefficient vector, as a weighted sample of graphs."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr
from jax import Array

from ergmjax.equilibrium.annealed import DEFAULT_EFFORT, DEFAULT_TOLERANCE, AnnealingMethod, warn_if_unresolved
from ergmjax.equilibrium.enumeration import is_enumerable
from ergmjax.equilibrium.weighted_draws import DISTRIBUTION_LEVEL, draw_weighted_graphs, resample_by_density
from ergmjax.graphs import bitset
from ergmjax.model.model import Model
from ergmjax.model.observables import ObservableSet
from ergmjax.phases.parameter_grid import ParameterGrid
from ergmjax.phases.result_schema import make_element_dims
from ergmjax.runtime.argument_format import format_argument_name
from ergmjax.runtime.execution_context import validate_seed
from ergmjax.runtime.executor import Executor
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.runtime.resources import check_memory
from ergmjax.runtime.validation import validate_integer

EXACT_DRAW_COUNT = 2**16


def distribution(
    model: Model,
    theta: Any,
    seed: int = 0,
    *,
    observables: Mapping[str, Callable[[Array], Any]] | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    effort: int = DEFAULT_EFFORT,
) -> xr.Dataset:
    """Returns a weighted sample of the equilibrium at one coefficient vector, in which each phase has its probability.

    Probabilities below about 1 in 10,000 may be wrong by a factor of a few. The options are those of `sweep`.

    Returns:
        Along the dimension `draw`: a `graph`, its `probability`, and its density, centralization, statistics and
        observables. The probabilities are NaN if the point is not `resolved`.
    """
    grid = ParameterGrid.from_points(model, theta)
    if grid.point_count != 1:
        raise ValueError(f"theta must be one coefficient vector, but it has {grid.point_count:,}.")
    model, seed, theta = grid.models[0], validate_seed(seed), grid.get_theta(np.arange(1))
    observable_set, is_exact = ObservableSet.from_terms(model.terms, observables), is_enumerable(model.terms)
    with Executor.open() as executor:
        method = AnnealingMethod(
            observable_set, model.offset, seed, tolerance, effort, initial_level=min(DISTRIBUTION_LEVEL, effort)
        )
        rows, probability, resolved = draw_weighted_graphs(method, theta, EXACT_DRAW_COUNT, executor.create_context())
    warn_if_unresolved(resolved, effort, stacklevel=3)

    with jax.enable_x64():
        values, graphs = _measure_and_unpack(observable_set, rows)
    variables: dict[str, Any] = {
        "graph": (("draw", "node", "partner"), np.asarray(graphs)),
        "probability": ("draw", probability if resolved[0] else np.full_like(probability, np.nan)),
        "resolved": resolved[0],
    }
    stops = np.cumsum([np.prod(shape, dtype=int) for _, shape in observable_set.shapes])
    for (name, shape), value in zip(observable_set.shapes, np.split(np.asarray(values), stops[:-1]), strict=True):
        name = name.replace("mean_", "count_", 1) if name.removeprefix("mean_") in model.names else name
        if name in variables or name in grid.coords:
            raise ValueError(f"The result already has a variable named {name!r}: rename the observable or term.")
        variables[name] = ("draw", *make_element_dims(name, shape)), value.T.reshape(-1, *shape)
    coords = {name: values.item() for name, (_, values) in grid.coords.items()}
    return xr.Dataset(
        variables, coords, {"formula": model.formula, "seed": seed, "method": "exact" if is_exact else "annealing"}
    )


@bounded_jit
def _measure_and_unpack(observable_set: ObservableSet, rows: Array) -> tuple[Array, Array]:
    return observable_set(rows), bitset.unpack(rows, np.int8)


def typical_graphs(model: Model, theta: Any, count: int = 4, seed: int = 0, **options: Any) -> np.ndarray:
    """Returns graphs (count, n, n) from the equilibrium at `theta`, at evenly spaced quantiles of density.

    Each phase thus appears in proportion to its probability. The options are those of `distribution`.
    """
    count = validate_integer("count", count, 1)
    sample = distribution(model, theta, seed, **options)
    check_memory(f"{count:,} graphs", count * (model.n**2 + 16), "Use a smaller count.")
    if not sample["resolved"]:
        raise ValueError(
            "The equilibrium at theta is unresolved, so typical graphs cannot be selected. Raise "
            f"{format_argument_name('effort')}."
        )
    rows = bitset.pack_on_host(sample["graph"].values != 0)
    indices = resample_by_density(rows, sample["probability"].values, count, seed, shift=0.5)
    return bitset.unpack_on_host(rows[..., indices]).astype(np.int8)
