"""R's reference values and the published networks, from a directory beside the checkout."""

import json
from pathlib import Path

import pytest

import ergmjax as ej

SHARED_DIRECTORY = Path(__file__).parents[3] / "shared"
requires_shared_data = pytest.mark.skipif(
    not SHARED_DIRECTORY.is_dir(), reason="R's reference values are not beside the checkout"
)


def load_reference_cases():
    return (
        json.loads((SHARED_DIRECTORY / "reference/ergm.json").read_text())["cases"] if SHARED_DIRECTORY.is_dir() else []
    )


def read_shared_network(name, directed=False):
    directory = SHARED_DIRECTORY / "data" / name
    covariates = {path.stem: path for path in directory.glob("*.csv") if path.stem not in ("edges", "nodes")}
    return ej.read_network(
        directory / "edges.csv", nodes=directory / "nodes.csv", directed=directed, covariates=covariates
    )
