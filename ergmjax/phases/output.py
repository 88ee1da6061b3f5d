"""The output file and checkpoint of a sweep, with the checks that keep different jobs from sharing them."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import xarray as xr

from ergmjax.phases.identity import find_job_differences
from ergmjax.phases.unfinished import ResultLayout, get_checkpoint_path
from ergmjax.runtime import netcdf
from ergmjax.runtime.checkpoints import RESUME_HINT, CheckpointStore, DamagedCheckpointError, has_checkpoint_schema
from ergmjax.runtime.output_files import (
    PathLike,
    format_overwrite_hint,
    has_content,
    restrict_permissions,
    validate_output_path,
)


class SweepOutput:
    def __init__(
        self, path: PathLike, job: dict[str, Any], layout: ResultLayout, overwrite: bool, process_index: int
    ) -> None:
        self.path, self.job, self.layout, self.overwrite = validate_output_path(path), job, layout, overwrite
        self.checkpoint_path = get_checkpoint_path(self.path, process_index)

    def load_finished_result(self) -> xr.Dataset | None:
        """Returns this job's stored result, or None if the file may be written. Any other content is a ValueError."""
        if self.overwrite or not has_content(self.path):
            return None
        try:
            result = netcdf.load_dataset(self.path)
            netcdf.check_sweep_format(result, self.path)
        except ValueError as error:
            raise ValueError(f"The output {self.path} exists already. {error} {format_overwrite_hint()}") from None
        if "unfinished_job" in result.attrs:
            self._check_job(self.path, json.loads(result.attrs["unfinished_job"]))
            return None
        # A dataset that was sliced or masked and saved again still has the attributes of the whole sweep.
        job = json.loads(result.attrs.get("job", "{}"))
        self._check_job(self.path, job | {"shape": {dim: result.sizes.get(dim) for dim in job.get("shape", {})}})
        if difference := self._find_difference(result):
            raise ValueError(f"{self.path} holds only a part of this sweep: {difference}. {format_overwrite_hint()}")
        return result

    def delete_redundant_checkpoint(self) -> None:
        """Deletes the checkpoint of this finished job. Any other file at that path is left as it is."""
        if has_content(self.checkpoint_path):
            with suppress(ValueError, OSError):
                with closing(self._open_store()) as checkpoint:
                    job = checkpoint.read_note("job")
                if job and not find_job_differences(self.job, job):
                    self.checkpoint_path.unlink()

    @contextmanager
    def open_checkpoint(self) -> Iterator[CheckpointStore]:
        """Yields this job's checkpoint, which is deleted if the block succeeds or if nothing was written to it."""
        checkpoint, should_delete = self._open_store_for_job(), False
        try:
            restrict_permissions(self.checkpoint_path, template=self.path)
            checkpoint.initialize(self.job, self.layout.to_arrays())
            yield checkpoint
            should_delete = True
        finally:
            with suppress(ValueError, OSError):
                should_delete = should_delete or checkpoint.is_empty()
            checkpoint.close()
            if should_delete:
                self.checkpoint_path.unlink(missing_ok=True)

    def save_result(self, result: xr.Dataset) -> None:
        # Another file may have been put at the path while the sweep ran.
        self.load_finished_result()
        try:
            netcdf.save_dataset(result, self.path, overwrite=True)
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror} {RESUME_HINT}") from error

    def _open_store(self) -> CheckpointStore:
        return CheckpointStore(self.checkpoint_path, template=self.path)

    def _open_store_for_job(self) -> CheckpointStore:
        """Opens the checkpoint. That of another job is replaced if it is empty or if `overwrite` is set."""
        try:
            checkpoint = self._open_store()
        except DamagedCheckpointError:
            if not (self.overwrite and self.checkpoint_path.is_file() and has_checkpoint_schema(self.checkpoint_path)):
                raise
        else:
            job = checkpoint.read_note("job")
            if checkpoint.is_empty() if job is None else not find_job_differences(self.job, job):
                return checkpoint
            with closing(checkpoint):
                if not (self.overwrite or checkpoint.is_empty()):
                    self._check_job(self.checkpoint_path, job or {})
        self.checkpoint_path.unlink()
        return self._open_store()

    def _find_difference(self, result: xr.Dataset) -> str | None:
        for name, _ in self.layout.schema.variables:
            if name not in result:
                return f"{name} is missing"
        for name, (dims, values) in self.layout.grid.coords.items():
            if name not in result.coords or not result[name].variable.equals(xr.Variable(dims, values)):
                return f"the coordinate {name} differs"
        return None if result["resolved"].dtype == bool else "some points are masked"

    def _check_job(self, path: Path, stored_job: dict[str, Any]) -> None:
        if keys := find_job_differences(self.job, stored_job):
            raise ValueError(
                f"{path} belongs to a different sweep, with other {', '.join(keys)}. {format_overwrite_hint()}"
            )
