import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ergmjax as ej
from tests.truth.shared import SHARED_DIRECTORY, load_reference_cases, read_shared_network, requires_shared_data

TRUTH_DIRECTORY = Path(__file__).parents[1] / "truth"


def assert_equal_to_r(net, cases):
    """Compares names and statistics with R's. Cases with disjoint names share a formula, to reduce compilation."""
    formulas = defaultdict(list)
    for case in cases:
        assert list(ej.Model(case["formula"], net).names) == case["names"]
        used_names = [{name for other in formulas[k] for name in other["names"]} for k in range(len(formulas) + 1)]
        formulas[next(k for k, names in enumerate(used_names) if names.isdisjoint(case["names"]))].append(case)
    for group in filter(None, formulas.values()):
        model = ej.Model(" + ".join(case["formula"] for case in group), net)
        actual = pd.Series(np.asarray(model.statistics(net)), model.names)
        expected = pd.Series(np.concatenate([case["statistics"] for case in group]), model.names)
        pd.testing.assert_series_equal(actual, expected, check_dtype=False, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize(
    "stored", json.loads((TRUTH_DIRECTORY / "r_values.json").read_text()), ids=["undirected", "directed"]
)
def test_every_argument_form_gives_the_names_and_values_of_r(stored):
    nodes = stored["nodes"] | {"g": pd.array(stored["nodes"]["g"], "str")}
    covariates = {name: np.array(stored[name]) for name in ("w", "near")}
    net = ej.Network(np.array(stored["y"]), nodes=nodes, directed=stored["directed"], covariates=covariates)
    assert_equal_to_r(net, [case for case in stored["cases"] if case["names"]])
    for case in (case for case in stored["cases"] if not case["names"]):
        with pytest.raises(ValueError, match=r"directed|triad type|from 3"):
            ej.Model(case["formula"], net)


@requires_shared_data
@pytest.mark.parametrize(
    "name",
    ["flomarriage", "flobusiness"]
    + [
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("samplk3", "faux.mesa.high", "lazega_friends", "lazega_friends_siena")
    ],
)
def test_published_networks_give_the_names_and_values_of_r(name):
    cases = [case for case in load_reference_cases() if case["network"] == name]
    assert_equal_to_r(read_shared_network(name, cases[0]["directed"]), cases)


@requires_shared_data
def test_the_change_statistics_of_the_law_firm_equal_those_of_r():
    cases = load_reference_cases()
    design, net = pd.read_csv(SHARED_DIRECTORY / "reference/lazega_design.csv"), read_shared_network("lazega_friends")
    model = ej.Model(next(case["formula"] for case in cases if case["names"] == list(design)[3:]), net)
    i, j = design.iloc[:, :2].to_numpy().T - 1
    np.testing.assert_array_equal(np.asarray(model.change_statistics(net))[i, j], design[list(model.names)])
