"""Datasets as NetCDF-4 files with a checksum."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from ergmjax.runtime.checksums import append_checksum, find_trailer, verify_checksum
from ergmjax.runtime.output_files import PathLike, check_replaceable, replace_atomically, validate_output_path
from ergmjax.runtime.stored_names import decode_names, encode_names

# This number is part of every sweep's identity, so raising it would make finished sweeps count as other jobs.
FORMAT_VERSION = 1
_COMPRESSION_KEYS = ("zlib", "complevel", "shuffle", "compression", "compression_opts")


class _DeferredErrorFile(io.FileIO):
    """A file that records a failed write in `error` without raising it, because HDF5 crashes on a full disk."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = buffer = memoryview(data).cast("B")
        with self._defer_error():
            while remaining:
                remaining = remaining[super().write(remaining) :]
        return len(buffer)

    def truncate(self, size: int | None = None) -> int:
        with self._defer_error():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _defer_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = error


def save_dataset(dataset: xr.Dataset, path: PathLike, overwrite: bool) -> None:
    """Writes `dataset` atomically. A file that is not a result of ergmjax is replaced only if `overwrite` is set."""
    target = validate_output_path(path)
    check_replaceable(target, overwrite, is_result_file)
    encoded = encode_names(_normalize_dtypes(dataset))
    with replace_atomically(target) as temporary_path:
        with _DeferredErrorFile(temporary_path, "r+") as file:
            try:
                encoded.to_netcdf(file, engine="h5netcdf")
            finally:
                if file.error:
                    raise file.error
        append_checksum(temporary_path)


def load_dataset(path: Path) -> xr.Dataset:
    """Reads a NetCDF-4 file into memory. Raises ValueError if it is missing or damaged."""
    with _open_dataset(path) as dataset:
        # A stored encoding would cast NaN to True if `resolved` were reindexed and written again.
        return decode_names(dataset.load().drop_encoding())


def check_sweep_format(dataset: xr.Dataset, path: Path) -> None:
    version = dataset.attrs.get("format_version")
    if version != FORMAT_VERSION:
        cause = "ergmjax did not write it" if version is None else f"its format, {version}, needs a newer ergmjax"
        cause = "it holds a fit" if "fit_format_version" in dataset.attrs else cause
        raise ValueError(f"Cannot read a sweep from {path}: {cause}.")


def is_result_file(path: Path) -> bool:
    with path.open("rb") as file:
        if find_trailer(file) is not None:
            return True
    try:
        with _open_dataset(path) as dataset:
            keys = dataset.attrs.keys()
    except ValueError:
        return False
    # Other programs use the attribute `format_version` too.
    is_sweep = keys == {"format_version"} or keys >= {"format_version", "formula", "method"}
    return is_sweep or "fit_format_version" in keys


@contextmanager
def _open_dataset(path: Path) -> Iterator[xr.Dataset]:
    """Opens a verified file. Any error in parsing it, also inside the block, becomes a ValueError."""
    try:
        # Given a file object, HDF5 takes no lock, which some file systems would reject.
        file = path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise ValueError(f"Cannot read {path}: there is no such file.") from None
    except IsADirectoryError:
        raise ValueError(f"Cannot read {path}: it is a directory.") from None
    with file:
        try:
            verify_checksum(file)
        except ValueError as error:
            raise ValueError(f"Cannot read {path}: {error}.") from None
        file.seek(0)
        try:
            with xr.open_dataset(file, engine="h5netcdf") as dataset:
                yield dataset
        except Exception as error:
            # HDF5's own errors have many types, but no errno.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise ValueError(f"Cannot read {path}: the file is damaged, or is not a NetCDF-4 file.") from error


def _normalize_dtypes(dataset: xr.Dataset) -> xr.Dataset:
    """Returns a shallow copy without lossy encodings, in which booleans that xarray mixed with NaN are floats."""
    dataset = dataset.copy()
    for name, array in dataset.data_vars.items():
        if array.dtype == object and pd.api.types.infer_dtype(array.values.ravel()) in ("boolean", "floating"):
            dataset[name] = array.astype(float)
    for variable in dataset.variables.values():
        variable.encoding = {key: value for key, value in variable.encoding.items() if key in _COMPRESSION_KEYS}
    return dataset
