"""Hysteresis loops, from chains that run while one coefficient is increased and then decreased."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from jax import Array

from ergmjax.equilibrium.columns import stack_sample_columns
from ergmjax.model.model import Model
from ergmjax.model.observables import ORDER_PARAMETER_INDICES, ObservableSet
from ergmjax.phases.gibbs import GibbsMethod, compute_mean_and_error
from ergmjax.phases.parameter_grid import ParameterGrid
from ergmjax.phases.result_schema import ResultSchema
from ergmjax.runtime.execution_context import validate_seed
from ergmjax.runtime.executor import Executor
from ergmjax.runtime.validation import validate_integer

# The branches are in different phases where an order parameter differs by this amount and this many standard errors.
MIN_GAP, MIN_GAP_Z_SCORE = 0.05, 4
BURN_IN_FACTOR = 10


def hysteresis(
    model: Model,
    ramp: Mapping[str, Any],
    seed: int = 0,
    *,
    sweeps: int = 20,
    chains: int = 256,
    start: Any = "empty",
    observables: Mapping[str, Callable[[Array], Any]] | None = None,
) -> xr.Dataset:
    """Ramps one coefficient up through its values and down again, with `sweeps` Gibbs sweeps at each value.

    `ramp` is a grid with one axis. The chains begin at `start`, and burn in for 10 * `sweeps` sweeps at each end.

    Returns:
        The variables of `sweep` with the method "gibbs", with a further axis `direction`; and `metastable`, which marks
        where the two directions are in different phases.
    """
    grid = ParameterGrid.from_points(model, ramp)
    if len(grid.dims) != 1 or grid.dims[0] not in model.names:
        raise ValueError(
            "ramp must give a list of values for one coefficient and one value for each other, but its axes are "
            f"{grid.dims}."
        )
    model, seed, chains = grid.models[0], validate_seed(seed), validate_integer("chains", chains, 2, 2**16)
    sweeps = validate_integer("sweeps", sweeps, 1, 2**30 // (grid.point_count + BURN_IN_FACTOR))
    observable_set = ObservableSet.from_terms(model.terms, observables)
    schema = ResultSchema.from_observables(observable_set, grid, is_equilibrium=False)
    method = GibbsMethod(observable_set, model, seed, 1, sweeps, start, chains, "auto")

    ascending = np.argsort(grid.coords[grid.dims[0]][1])
    stage_points = np.r_[ascending, ascending[::-1]]
    stage_sweep_counts = np.where(np.arange(len(stage_points)) % len(ascending) == 0, BURN_IN_FACTOR, 1) * sweeps
    with Executor.open() as executor:
        values = method.run_ramp(grid.get_theta(stage_points), np.cumsum(stage_sweep_counts), executor.create_context())
    means, errors = compute_mean_and_error(values)
    order = np.argsort(stage_points.reshape(2, -1), axis=1) + np.array([[0], [len(ascending)]])
    up, down = (stack_sample_columns(False, means[:, stages], errors[:, stages]) for stages in order)

    loop = xr.concat([schema.build_dataset(branch, grid) for branch in (up, down)], "direction").drop_vars("resolved")
    rows = np.array(ORDER_PARAMETER_INDICES)[:, None]
    gap = abs(means[rows, order[0]] - means[rows, order[1]])
    error = np.hypot(*(errors[rows, k] for k in order))
    loop["metastable"] = grid.dims, (gap > np.maximum(MIN_GAP, MIN_GAP_Z_SCORE * error)).any(0)
    loop.attrs = {"formula": model.formula, "seed": seed, "method": "ramp", "sweeps": sweeps, "chains": chains}
    return loop.assign_coords(direction=["up", "down"])
