"""The identity of a sweep: the key under which its result and checkpoints are reused."""

import hashlib
from typing import Any

import jax
import numpy as np

from ergmjax.model.formula import parse_formula
from ergmjax.phases.method import SweepMethod
from ergmjax.phases.parameter_grid import ParameterGrid
from ergmjax.terms import TERMS

FUNCTION_CONTENTS_KEY, MODEL_ORDER_KEY = "values in its functions", "repeats of n or norm"
# A stored job may lack these keys, and is then compared by the others.
OPTIONAL_KEYS = FUNCTION_CONTENTS_KEY, MODEL_ORDER_KEY


def describe_job(
    grid: ParameterGrid, methods: list[SweepMethod], attrs: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    """Returns everything that determines a sweep's result. Its keys and values are part of the file format."""
    job = attrs | {
        "formula": " + ".join(grid.models[0].names),
        "shape": grid.sizes,
        "points": grid.compute_digest(),
        "observables": [
            f"{each.name} {each.digest}" for method in methods for each in method.observable_set.observables
        ],
    }
    terms = [model.terms for model in grid.models]
    if not all(TERMS[call.name].is_built_in for call in parse_formula(attrs["formula"])) or jax.tree.leaves(terms):
        job["data"] = [each.compute_fingerprint() for each in terms]
    if custom_norms := [model.norm.fingerprint for model in grid.models if not isinstance(model.norm, str)]:
        job["norms"] = custom_norms
    if attrs.get("start") == "graph":
        job["start"] = hashlib.sha256(np.asarray(options["start"], bool).tobytes()).hexdigest()
    functions = [
        each.statistic for method in methods for each in method.observable_set.terms.whole_graph_statistics.values()
    ]
    functions += [each for method in methods for each in method.observable_set.observables]
    if impure_digests := [each.content_digest for each in functions if not each.is_pure]:
        # These digests are random, so no stored sweep has them.
        job["host callbacks"] = impure_digests
    elif functions:
        # A file without this key cannot show which arrays its functions closed over, so it is not reused.
        key = (
            "arrays in its functions" if any(each.has_large_constants for each in functions) else FUNCTION_CONTENTS_KEY
        )
        job[key] = [each.content_digest for each in functions]
    # The attributes list each size and norm once.
    if len(set(models := [f"{model.n} {model.norm}" for model in grid.models])) < len(models):
        job[MODEL_ORDER_KEY] = models
    return job


def find_job_differences(job: dict[str, Any], stored: dict[str, Any]) -> list[str]:
    """Returns the keys in which a stored job differs from `job`."""
    differences = [key for key in job | stored if job.get(key) != stored.get(key)]
    return [key for key in differences if key in stored or key not in OPTIONAL_KEYS]
