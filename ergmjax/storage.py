"""`save` and `load`, for sweeps and for fits."""

from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from ergmjax.phases.unfinished import find_checkpoints, is_checkpoint_path, load_unfinished_sweep
from ergmjax.runtime import netcdf
from ergmjax.runtime.output_files import PathLike, has_content

if TYPE_CHECKING:
    from ergmjax.inference.result import FitResult


def save(result: "xr.Dataset | FitResult", path: PathLike, *, overwrite: bool = False) -> None:
    """Writes a sweep or a fit as NetCDF, with a checksum. The write is atomic, and keeps the file's permissions.

    An earlier result of ergmjax at `path` is replaced. Any other file raises ValueError, unless `overwrite` is set.
    """
    if isinstance(result, xr.Dataset):
        dataset = result.assign_attrs({"format_version": netcdf.FORMAT_VERSION} | result.attrs)
        return netcdf.save_dataset(dataset, path, overwrite)
    from ergmjax.inference.result import FitResult

    if not isinstance(result, FitResult):
        raise ValueError(f"Expected a fit or a dataset, such as result[['density']], not a {type(result).__name__}.")
    result.save(path, overwrite=overwrite)


def load(path: PathLike) -> "xr.Dataset | FitResult":
    """Reads a sweep or a fit that ergmjax wrote. A corrupt file raises ValueError.

    A sweep that was stopped or is still running is read from its checkpoints, given its output path or the `.partial`
    path. Its variable `is_missing` marks the points that have not been computed.
    """
    path = Path(path).expanduser()
    is_unfinished = is_checkpoint_path(path) and path.is_file() and not netcdf.is_result_file(path)
    if (is_unfinished or not has_content(path)) and (checkpoint_paths := find_checkpoints(path)):
        try:
            return load_unfinished_sweep(checkpoint_paths)
        except (ValueError, OSError):
            # A running sweep may have saved its result and deleted its checkpoints in the meantime.
            if is_unfinished or not has_content(path):
                raise
    dataset = netcdf.load_dataset(path)
    if "fit_format_version" in dataset.attrs:
        from ergmjax.inference.ergm.result import Fit
        from ergmjax.inference.result import FitResult

        classes = {result_class.family: result_class for result_class in (Fit, FitResult)}
        # A file that names no family is from a release that fitted only ERGMs.
        if (family := dataset.attrs.get("fit_family", Fit.family)) not in classes:
            raise ValueError(
                f"Cannot read a fit from {path}: its family {family!r} is unknown. Install a newer ergmjax."
            )
        return classes[family].from_dataset(dataset, path)
    netcdf.check_sweep_format(dataset, path)
    return dataset
