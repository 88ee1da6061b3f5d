"""An unfinished sweep as a dataset, assembled from the checkpoints of all its processes."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

from ergmjax.phases.parameter_grid import ParameterGrid
from ergmjax.phases.result_schema import MISSING_VARIABLE, ResultSchema
from ergmjax.runtime.checkpoints import CheckpointReader
from ergmjax.runtime.execution_context import State
from ergmjax.runtime.output_files import has_content

_CHECKPOINT_SUFFIX = r"\.partial(\.[0-9]+)?"


@dataclass(frozen=True)
class ResultLayout:
    """Everything in a sweep's dataset but the computed values. A checkpoint stores it, without the models."""

    grid: ParameterGrid
    schema: ResultSchema
    attrs: dict[str, Any]
    start_graph: np.ndarray | None

    @classmethod
    def from_arrays(cls, arrays: State) -> Self:
        record = json.loads(arrays["record"].item())
        coords = {
            name: (tuple(dims), arrays[f"coordinate_{index}"])
            for index, (name, dims) in enumerate(record["coordinates"].items())
        }
        grid = ParameterGrid(
            [], coords, tuple(record["model_dims"]), tuple(record["theta_dims"]), tuple(record["dims"])
        )
        schema = ResultSchema([(name, tuple(shape)) for name, shape in record["variables"]])
        return cls(grid, schema, record["attributes"], arrays.get("start_graph"))

    def to_arrays(self) -> State:
        grid = self.grid
        record = {
            "coordinates": {name: dims for name, (dims, _) in grid.coords.items()},
            "model_dims": grid.model_dims,
            "theta_dims": grid.theta_dims,
            "dims": grid.dims,
            "variables": self.schema.variables,
            "attributes": self.attrs,
        }
        arrays = {f"coordinate_{index}": values for index, (_, values) in enumerate(grid.coords.values())}
        arrays["record"] = np.array(json.dumps(record))
        return arrays if self.start_graph is None else arrays | {"start_graph": self.start_graph}

    def build_dataset(self, matrix: np.ndarray) -> xr.Dataset:
        """Labels the results, which have shape (column_count, point_count)."""
        dataset = self.schema.build_dataset(matrix, self.grid).assign_attrs(self.attrs)
        if self.start_graph is not None:
            dataset["start_graph"] = ("start_row", "start_column"), self.start_graph
        return dataset


def get_checkpoint_path(output_path: Path, process_index: int) -> Path:
    return output_path.with_name(f"{output_path.name}.partial" + (f".{process_index}" if process_index else ""))


def is_checkpoint_path(path: Path) -> bool:
    return bool(re.search(f"{_CHECKPOINT_SUFFIX}$", path.name))


def find_checkpoints(path: Path) -> list[Path]:
    """Returns the checkpoints of all processes, given the output path or one of them, which then comes first."""
    pattern = re.escape(re.sub(f"{_CHECKPOINT_SUFFIX}$", "", path.name)) + _CHECKPOINT_SUFFIX
    paths = [each for each in path.parent.glob("*.partial*") if re.fullmatch(pattern, each.name) and has_content(each)]
    return sorted(paths, key=lambda each: (each != path, each))


def load_unfinished_sweep(paths: list[Path]) -> xr.Dataset:
    """Returns the sweep of the first checkpoint, with the finished chunks of every checkpoint of the same job."""
    readers = [CheckpointReader(path) for path in paths]
    if (arrays := readers[0].read_layout()) is None:
        raise ValueError(
            f"Cannot read {paths[0]}: it does not record the sweep's coordinates. Resume the sweep, which adds them."
        )
    layout, job = ResultLayout.from_arrays(arrays), readers[0].read_note("job")
    sizes = layout.grid.sizes
    matrix = np.full((len(layout.schema), math.prod(sizes.values())), np.nan)
    for reader in readers:
        if reader.read_note("job") == job:
            for start, chunk in reader.read_finished_chunks():
                matrix[:, start : start + chunk.shape[1]] = chunk
    # The first row is `resolved`, which is 0 or 1 at every computed point.
    is_missing = np.isnan(matrix[0])
    matrix[0, is_missing] = 0
    dataset = layout.build_dataset(matrix)
    dataset[MISSING_VARIABLE] = xr.Variable(tuple(sizes), is_missing.reshape(tuple(sizes.values()))).transpose(
        *layout.grid.dims
    )
    # Without the attribute `job`, no copy of this dataset can be taken for the finished sweep.
    dataset.attrs["unfinished_job"] = dataset.attrs.pop("job")
    return dataset
