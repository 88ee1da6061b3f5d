"""The parameter sweep, which evaluates a model's observables over a grid or a list of coefficient vectors."""

import json
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import xarray as xr
from jax import Array

from ergmjax.equilibrium.annealed import DEFAULT_EFFORT, DEFAULT_TOLERANCE, AnnealingMethod, warn_if_unresolved
from ergmjax.equilibrium.enumerated import ExactMethod
from ergmjax.equilibrium.enumeration import is_enumerable
from ergmjax.mcmc.chains import DEFAULT_SWEEP_COUNT
from ergmjax.model.model import Model
from ergmjax.model.observables import ObservableSet
from ergmjax.phases import runner
from ergmjax.phases.gibbs import GibbsMethod
from ergmjax.phases.identity import describe_job
from ergmjax.phases.method import SweepMethod
from ergmjax.phases.output import SweepOutput
from ergmjax.phases.parameter_grid import ParameterGrid
from ergmjax.phases.result_schema import ResultSchema
from ergmjax.phases.unfinished import ResultLayout
from ergmjax.runtime import netcdf
from ergmjax.runtime.cluster import ProcessGroup
from ergmjax.runtime.execution_context import validate_seed
from ergmjax.runtime.output_files import PathLike
from ergmjax.runtime.resources import check_memory
from ergmjax.runtime.validation import validate_choice, validate_integer
from ergmjax.runtime.version import VERSION

MAX_POINTS = 2**32
_GIBBS_OPTIONS = {"sweeps": DEFAULT_SWEEP_COUNT, "start": "empty", "chains": 1, "schedule": "auto"}
_ANNEALING_OPTIONS = {"tolerance": DEFAULT_TOLERANCE, "effort": DEFAULT_EFFORT}
_METHOD_OPTIONS: dict[str, dict[str, Any]] = {
    "auto": _ANNEALING_OPTIONS,
    "exact": {},
    "annealing": _ANNEALING_OPTIONS,
    "gibbs": _GIBBS_OPTIONS,
}


def sweep(
    model: Model,
    points: Any,
    seed: int = 0,
    *,
    method: str = "auto",
    observables: Mapping[str, Callable[[Array], Any]] | None = None,
    n: Any = None,
    norm: Any = None,
    tolerance: float | None = None,
    effort: int | None = None,
    sweeps: int | None = None,
    start: Any = None,
    chains: int | None = None,
    schedule: str | None = None,
    path: PathLike | None = None,
    overwrite: bool = False,
    chunk_size: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Evaluates a model at many coefficient vectors.

    Args:
        model: The model.
        points: A grid, as a mapping from each coefficient's name to its values or to one fixed value; or a
            list, as an array (m, p) or a data frame with a column for each coefficient.
        seed: The seed of all random numbers.
        method: "auto" gives the equilibrium, by "exact" enumeration on few nodes and otherwise by "annealing".
            "gibbs" runs chains of a fixed length, which can stay in the phase where they start.
        observables: Additional variables, by name: jax.numpy functions from one adjacency matrix to a number or array.
        n, norm: A list of values adds an axis. These axes may also be given in the grid.
        tolerance: For "annealing": the largest standard error of density and centralization to accept (0.01).
        effort: For "annealing": the maximum number of refinement levels, each of which quadruples the
            computation of a point that has not converged (6).
        sweeps, start, chains, schedule: For "gibbs": each chain's length (200) and start ("empty"), the number of
            chains at each point (1), and the schedule as in `simulate`.
        path: A NetCDF file to save to. Progress is saved beside it: the same call resumes from there, and
            `load` reads the points that are finished.
        overwrite: Whether to replace a file at `path` that is not the result of this sweep.
        chunk_size: The number of points that are evaluated together. It does not change the result, except that
            annealing with a GPU may make different draws.
        progress: Whether to show a progress bar.

    Returns:
        density, centralization, mean_<statistic> and the observables, each with its standard error <name>_se, and
        `resolved`. An equilibrium also has log_z, entropy and cov_<statistic>_<statistic>.

    >>> model = Model("edges + kstar(2)", n=7)
    >>> round(float(sweep(model, {"edges": -2, "kstar2": 0.3}, progress=False)["density"]), 5)
    0.21561
    """
    grid = ParameterGrid.from_points(model, points, n=n, norm=norm)
    seed = validate_seed(seed)
    chunk_size = None if chunk_size is None else validate_integer("chunk_size", chunk_size, 1)
    options = _resolve_options(
        method, tolerance=tolerance, effort=effort, sweeps=sweeps, start=start, chains=chains, schedule=schedule
    )
    methods = [_create_method(method, each, observables, seed, grid.point_count, options) for each in grid.models]
    if not isinstance(start, str | None):
        options["start"] = model.validate_graphs(start, "The start graph")
    schema = _build_schema(methods, grid)
    attrs = _build_attributes(grid, methods, seed, options)
    job = describe_job(grid, methods, attrs, options)

    start_graph = np.asarray(options["start"], np.int8) if attrs.get("start") == "graph" else None
    attrs = attrs | {"job": json.dumps(job), "ergmjax_version": VERSION}
    layout = ResultLayout(grid, schema, attrs, start_graph)

    with ProcessGroup() as group:
        output = None if path is None else SweepOutput(path, job, layout, overwrite, group.index)
        if output:
            stored_result = output.load_finished_result()
            if group.gather_arrays(np.array(stored_result is not None)).all() and stored_result is not None:
                output.delete_redundant_checkpoint()
                return _report_unresolved(stored_result)
        with output.open_checkpoint() if output else nullcontext() as checkpoint:
            matrix = runner.run_chunks(grid, methods, len(schema), chunk_size, checkpoint, progress, group)
            result = layout.build_dataset(matrix)
            if output and group.index == 0:
                output.save_result(result)
            # No process may delete its checkpoint before the result is saved.
            group.wait_for_all()
    return _report_unresolved(result)


def _report_unresolved(result: xr.Dataset) -> xr.Dataset:
    if result.attrs["method"] != "gibbs":
        warn_if_unresolved(result["resolved"].values, result.attrs.get("effort", 0), stacklevel=4)
    return result


def _resolve_options(method: str, **options: Any) -> dict[str, Any]:
    """Returns the options of `method`, with defaults for those that are None. Other methods' options are rejected."""
    defaults = _METHOD_OPTIONS[validate_choice("method", method, _METHOD_OPTIONS)]
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - defaults.keys():
        owning_method = next(each for each in reversed(_METHOD_OPTIONS) if name in _METHOD_OPTIONS[each])
        raise ValueError(f'{name} is an option of the method "{owning_method}", but the method is "{method}".')
    return defaults | options


def _create_method(
    name: str, model: Model, observables: Any, seed: int, point_count: int, options: dict[str, Any]
) -> SweepMethod:
    observable_set = ObservableSet.from_terms(model.terms, observables)
    if name == "gibbs":
        return GibbsMethod(observable_set, model, seed, point_count, **options)
    if name == "annealing" or (name == "auto" and not is_enumerable(model.terms)):
        return AnnealingMethod(observable_set, model.offset, seed, **options)
    return ExactMethod(observable_set, model.offset)


def _build_schema(methods: list[SweepMethod], grid: ParameterGrid) -> ResultSchema:
    """Returns the schema that all methods share, after checking that the result fits in memory."""
    observable_set = methods[0].observable_set
    if any(method.observable_set.terms.names != observable_set.terms.names for method in methods):
        raise ValueError("With n as an axis, the model must have the same coefficients at every n.")
    if any(method.observable_set.shapes != observable_set.shapes for method in methods):
        raise ValueError("With n as an axis, each observable must have the same shape at every n.")
    schema = ResultSchema.from_observables(observable_set, grid, is_equilibrium=methods[0].name != "gibbs")
    if grid.point_count > MAX_POINTS:
        raise ValueError(f"A sweep has at most {MAX_POINTS:,} points, but this one has {grid.point_count:,}.")
    # Saving may copy up to two variables.
    byte_count = 8 * (len(schema) + 2) * grid.point_count
    check_memory(f"The result for {grid.point_count:,} points", byte_count, "Use fewer points, or split the sweep.")
    return schema


def _build_attributes(
    grid: ParameterGrid, methods: list[SweepMethod], seed: int, options: dict[str, Any]
) -> dict[str, Any]:
    """Returns the attributes of the result, which are also part of its stored job."""

    def join_unique(values: Any) -> str:
        return ", ".join(dict.fromkeys(map(str, values)))

    model, sizes = grid.models[0], [each.n for each in grid.models]
    if all(method.name == "exact" for method in methods):
        options = {}
    scalar_options = {
        name: np.asarray(value).item() if np.ndim(value) == 0 else "graph" for name, value in options.items()
    }
    # The name of a custom Norm does not determine its offset, so the offset is stored too.
    offsets = {str(each.norm): each.mean_norm_offset for each in grid.models if not isinstance(each.norm, str)}
    return {
        "formula": model.formula,
        "n": join_unique(sizes) if "n" in grid.dims else sizes[0],
        "norm": join_unique(each.norm for each in grid.models),
        **({"norm_offsets": json.dumps(offsets)} if offsets else {}),
        **({"directed": 1} if model.directed else {}),
        **({"reference": model.reference} if model.reference != "counting" else {}),
        "seed": seed,
        "method": join_unique(method.name for method in methods),
        **scalar_options,
        "format_version": netcdf.FORMAT_VERSION,
    }
