"""The storage of a fit's norm, with the conventions of `ergmjax.inference.serialization`."""

from typing import Any

import numpy as np
import xarray as xr

from ergmjax.model.norms.control import Control
from ergmjax.model.norms.norm import Norm
from ergmjax.model.norms.rules import Rule


def serialize_norm(norm: Norm, arrays: dict[str, Any]) -> dict[str, Any]:
    """Returns the JSON record of `norm`, and adds its arrays to `arrays`. A rule is stored as a table, not as code."""
    control: Any = norm.control
    for length, outcomes in norm.rule.outcomes.items():
        arrays[f"outcomes_{length}"] = f"tally_{length}", outcomes.astype(np.int8)
    if isinstance(control, Control):
        arrays["control_lists"] = ("control_row", "control_column", "controller"), control.lists
        control = {
            "name": control.name,
            "nodes": control.nodes,
            "agents": control.agents,
            "divisions": control.divisions,
        }
    rule = {"name": norm.rule.name, "tally": norm.rule.tally, "lengths": list(norm.rule.outcomes)}
    return {"name": norm.name, "rule": rule, "control": control}


def deserialize_norm(record: dict[str, Any], dataset: xr.Dataset) -> Norm:
    rule, control = record["rule"], record["control"]
    outcomes = {length: dataset[f"outcomes_{length}"].values != 0 for length in rule["lengths"]}
    if isinstance(control, dict):
        lists = dataset["control_lists"].values
        divisions = control.get("divisions") and tuple(control["divisions"])
        control = Control(control["name"], tuple(control["nodes"]), tuple(control["agents"]), lists, divisions)
    return Norm(Rule(rule["name"], rule["tally"], outcomes), control, record["name"])
