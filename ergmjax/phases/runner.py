"""Runs a sweep's chunks on every core, device and process, and checkpoints them as they finish."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from tqdm.auto import tqdm

from ergmjax.phases.method import SweepMethod
from ergmjax.phases.parameter_grid import ParameterGrid
from ergmjax.runtime.checkpoints import CheckpointStore
from ergmjax.runtime.cluster import ProcessGroup
from ergmjax.runtime.executor import Executor

GATHER_BATCH_SIZE = 2**16
NO_OWNER = -1
# The name of the checkpoint note that holds the chunk size of each model. It is part of the file format.
_CHUNK_SIZES_KEY = "chunk_points"


def run_chunks(
    grid: ParameterGrid,
    methods: list[SweepMethod],
    column_count: int,
    chunk_size: int | None,
    checkpoint: CheckpointStore | None,
    progress: bool,
    group: ProcessGroup,
) -> np.ndarray:
    """Returns the whole result, of shape (column_count, point_count), in every process."""
    results = np.empty((column_count, grid.point_count))
    # The index of the process that holds each point's result.
    owners = np.full(grid.point_count, NO_OWNER, np.int16)
    chunk_sizes = group.gather_arrays(np.array([chunk_size or method.points_per_chunk for method in methods]))[
        0
    ].tolist()
    if checkpoint:
        # A resumed run keeps the first run's chunks, whatever hardware it is on.
        chunk_sizes = checkpoint.read_note(_CHUNK_SIZES_KEY) or chunk_sizes
        checkpoint.write_note(_CHUNK_SIZES_KEY, chunk_sizes)
        for start, block in checkpoint.read_finished_chunks():
            results[:, start : start + block.shape[1]], owners[start : start + block.shape[1]] = block, group.index
    _synchronize_owners(owners, group)

    def evaluate_chunk(chunk: tuple[SweepMethod, range]) -> int:
        method, points = chunk
        point_index = np.arange(points.start, points.stop)
        block = method.evaluate_points(grid.get_theta(point_index), point_index, executor.create_context(points.start))
        results[:, points.start : points.stop], owners[points.start : points.stop] = block, group.index
        if checkpoint:
            checkpoint.write_finished_chunk(points.start, block)
        return len(points)

    def iterate_local_chunks(model_index: int) -> Iterator[range]:
        start, stop = model_index * grid.points_per_model, (model_index + 1) * grid.points_per_model
        size = chunk_sizes[model_index]
        chunks = (range(first, min(first + size, stop)) for first in range(start, stop, size))
        return islice(chunks, (group.index + model_index) % group.size, None, group.size)

    def is_pending(points: range) -> bool:
        return bool((owners[points.start : points.stop] == NO_OWNER).any())

    local_chunks = [points for model_index in range(len(methods)) for points in iterate_local_chunks(model_index)]
    progress_bar = tqdm(
        total=sum(map(len, local_chunks)),
        initial=sum(len(points) for points in local_chunks if not is_pending(points)),
        unit="point",
        unit_scale=True,
        disable=not progress or group.index > 0,
    )
    with progress_bar, Executor.open(checkpoint) as executor:
        for model_index, method in enumerate(methods):
            if chunks := [(method, points) for points in iterate_local_chunks(model_index) if is_pending(points)]:
                executor.chunk_pool.submit(
                    method.prepare_shared_data, executor.create_context(-1 - model_index)
                ).result()
                for point_count in executor.map_unordered(evaluate_chunk, chunks):
                    progress_bar.update(point_count)
    _synchronize_owners(owners, group)
    _gather_results(results, owners, group)
    return results


def _synchronize_owners(owners: np.ndarray, group: ProcessGroup) -> None:
    for batch in _split_into_batches(len(owners), group):
        owners[batch] = group.gather_arrays(owners[batch]).max(0)


def _gather_results(results: np.ndarray, owners: np.ndarray, group: ProcessGroup) -> None:
    for batch in _split_into_batches(len(owners), group):
        # The values are sent as 32-bit words, because JAX would round float64 to float32.
        words = group.gather_arrays(np.ascontiguousarray(results[:, batch]).view(np.uint32))
        results[:, batch] = np.take_along_axis(words.view(np.float64), owners[None, None, batch], 0)[0]


def _split_into_batches(point_count: int, group: ProcessGroup) -> list[slice]:
    """Returns the slices in which processes exchange results. A single process exchanges none."""
    size = max(1, GATHER_BATCH_SIZE // group.size)
    return [slice(start, start + size) for start in range(0, point_count, size)] if group.size > 1 else []
