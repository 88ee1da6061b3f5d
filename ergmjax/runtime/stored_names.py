"""Conversion between a dataset's names, which may contain any level of an attribute, and valid NetCDF names."""

import json
import re
import unicodedata
from typing import Any

import xarray as xr

# JSON with the original of each changed name, and the names of the coordinates in order.
NAMES_ATTRIBUTE = "original_names"
_STORED_SLASH = "\N{DIVISION SLASH}"
# NetCDF's limit is 256 bytes. The rest is for a suffix that makes the name unique.
_MAX_NAME_BYTES = 240


def encode_names(dataset: xr.Dataset) -> xr.Dataset:
    """Returns `dataset` with names that NetCDF can store, and with what `decode_names` needs to restore them."""
    # A dataset that xarray read directly still has the stored names.
    dataset = decode_names(dataset) if NAMES_ATTRIBUTE in dataset.attrs else dataset
    names = _list_names(dataset)
    used_names, stored_names = set(names), {}
    for name in names:
        if (stored_name := _make_valid_name(name)) != name:
            while stored_name in used_names:
                stored_name += "_"
            used_names.add(stored_name)
            stored_names[name] = stored_name
    if not stored_names and not any(_has_whitespace(name) or _STORED_SLASH in name for name in names):
        return dataset
    # NetCDF lists the coordinates that are not dimensions in one attribute, separated by whitespace.
    demoted = [name for name in map(str, dataset.coords) if name not in dataset.dims and _has_whitespace(name)]
    record = {"names": {stored: name for name, stored in stored_names.items()}, "coordinates": list(dataset.coords)}
    dataset = dataset.drop_indexes([name for name in demoted if name in dataset.xindexes])
    return dataset.reset_coords(demoted).rename(stored_names).assign_attrs({NAMES_ATTRIBUTE: json.dumps(record)})


def decode_names(dataset: xr.Dataset) -> xr.Dataset:
    """Inverts `encode_names`. Variables may have been dropped since."""
    if NAMES_ATTRIBUTE in dataset.attrs:
        dataset = dataset.copy()
        record = json.loads(dataset.attrs.pop(NAMES_ATTRIBUTE))
    else:
        record = _infer_record(dataset)
    dataset = dataset.rename({name: record["names"][name] for name in _list_names(dataset) if name in record["names"]})
    # The order of the coordinates decides which coefficient of a list of points is plotted along x.
    coordinates = {name: dataset.variables[name] for name in record["coordinates"] if name in dataset.variables}
    return dataset.drop_vars(coordinates).assign_coords(coordinates)


def _infer_record(dataset: xr.Dataset) -> dict[str, Any]:
    """Reconstructs the record for a file that ergmjax 0.7 or xarray wrote, from the coefficient names in its job."""
    formula = json.loads(dataset.attrs.get("job", dataset.attrs.get("unfinished_job", "{}"))).get("formula", "")

    def restore_slashes(name: str) -> str:
        name = name.replace(_STORED_SLASH, "/")
        for coefficient in formula.split(" + "):
            name = name.replace(coefficient.replace(_STORED_SLASH, "/"), coefficient)
        return name

    names = {name: restore_slashes(name) for name in _list_names(dataset)}
    positions = {name: f" + {formula} + ".find(f" + {name} + ") for name in names.values()}
    demoted = [
        name
        for stored, name in names.items()
        if _has_whitespace(name) and (positions[name] >= 0 or f"mean_{stored}" in names or f"count_{stored}" in names)
    ]
    coefficients = [name for name in map(names.get, map(str, dataset.coords)) if name and positions[name] >= 0]
    coordinates = sorted(dict.fromkeys(coefficients + demoted), key=positions.__getitem__) if demoted else []
    return {"names": {stored: name for stored, name in names.items() if stored != name}, "coordinates": coordinates}


def _make_valid_name(name: str) -> str:
    name = re.sub(r"[\x00-\x1f\x7f]", "_", unicodedata.normalize("NFC", name).replace("/", _STORED_SLASH))
    name = name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return re.sub(r"\s$|^\.?$", "_", name)


def _list_names(dataset: xr.Dataset) -> list[str]:
    return [name for name in dict.fromkeys((*dataset.variables, *dataset.dims)) if isinstance(name, str)]


def _has_whitespace(name: str) -> bool:
    return any(map(str.isspace, name))
