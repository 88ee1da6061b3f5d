"""The file format of a fit: a dataset of arrays, with everything else in the JSON record `facts`.

Each `serialize_*` function returns a JSON record, and adds its arrays to the argument `arrays`. The keys of both are
part of the file format, and never change.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ergmjax.data.network import Network

FORMAT_VERSION = 2


def build_dataset(family: str, record: dict[str, Any], arrays: dict[str, Any]) -> xr.Dataset:
    attributes = {"fit_format_version": FORMAT_VERSION, "fit_family": family}
    return xr.Dataset(arrays | {"facts": json.dumps(record, default=str)}, attrs=attributes)


@contextmanager
def open_record(dataset: xr.Dataset, path: Path) -> Iterator[dict[str, Any]]:
    """Yields the JSON record of `dataset`. A newer format or a missing key raises a ValueError that names `path`."""
    version = dataset.attrs["fit_format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"Cannot read a fit from {path}: its format version is {version}, and this release reads versions 1 to "
            f"{FORMAT_VERSION}. Install a newer ergmjax."
        )
    try:
        yield json.loads(dataset["facts"].item())
    except (KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"Cannot read a fit from {path}: the file is damaged or incomplete ({error!r}).") from None


def serialize_network(network: Network, index: int, arrays: dict[str, Any]) -> dict[str, Any]:
    """Returns the JSON record of the fit's network number `index`, and adds its matrices to `arrays`."""
    dims = f"matrix_{index}", f"row_{index}", f"column_{index}"
    matrices = np.stack([network.adjacency, *network.covariates.values()])
    arrays[f"network_{index}"] = xr.Variable(dims, matrices, encoding={"zlib": True})
    return {
        "labels": network.labels,
        "directed": network.directed,
        "covariates": list(network.covariates),
        "attributes": {name: _serialize_column(column) for name, column in network.attributes.items()},
    }


def deserialize_network(record: dict[str, Any], index: int, dataset: xr.Dataset) -> Network:
    labels, matrices = pd.Index(record["labels"], name="id"), dataset[f"network_{index}"].values
    columns = {name: _deserialize_column(column, labels) for name, column in record["attributes"].items()}
    nodes, covariates = pd.DataFrame(columns, labels), dict(zip(record["covariates"], matrices[1:], strict=True))
    return Network(
        matrices[0], nodes=nodes, directed=record["directed"], covariates=covariates, layout="matrix", bipartite=False
    )


def _serialize_column(column: pd.Series) -> dict[str, Any]:
    def convert_to_json(values: Any) -> list[Any]:
        return [value if isinstance(value, int | float | None) else str(value) for value in values.tolist()]

    record: dict[str, Any] = {
        "dtype": str(column.dtype),
        "values": convert_to_json(column.astype(object).where(column.notna(), None)),
    }
    if column.dtype == "category":
        record |= {"categories": convert_to_json(column.cat.categories), "ordered": bool(column.cat.ordered)}
    return record


def _deserialize_column(record: dict[str, Any], labels: pd.Index) -> pd.Series:
    dtype = pd.CategoricalDtype(record["categories"], record["ordered"]) if "categories" in record else record["dtype"]
    return pd.Series(record["values"], labels, dtype)
