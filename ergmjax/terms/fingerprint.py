"""The digest of a model's terms that sweeps store, which does not depend on the names of classes and fields."""

import hashlib
from typing import Any

import jax
import numpy as np

from ergmjax.graphs.functions import GraphFunction
from ergmjax.terms.cycles import FourCycles
from ergmjax.terms.degree import Degree
from ergmjax.terms.dyadic import Activity, Dyadic, Edges, Mixing
from ergmjax.terms.lookup_table import LookupTable
from ergmjax.terms.reciprocity import Reciprocity
from ergmjax.terms.shared_partners import SharedPartners
from ergmjax.terms.triad import Triad
from ergmjax.terms.whole_graph import WholeGraph
from ergmjax.terms.within import Within

# The text outside the braces is part of the file format: if it changes, no stored sweep can be resumed. The names
# inside the braces are Python attributes, and follow the code.
TERM_SET_FORMAT = (
    "Terms(n={n}, directed={directed}, names={names}, parts={parts}, free={free}, fixed_ties={fixed_ties})"
)
STORED_FORMATS: dict[type, str] = {
    Activity: "Activity(names={names}, sends={sends}, receives={receives}, per_node={is_per_node}, codes={codes})",
    Degree: "Degree(name={name}, table={table}, strides={strides})",
    Dyadic: "Dyadic(names={names}, weights={weights})",
    Edges: "Edges(name={name})",
    FourCycles: "FourCycles(name={name})",
    GraphFunction: "GraphFunction(name={name}, shape={shape}, digest={digest})",
    LookupTable: "Table(values={values}, summands={summand_count})",
    Mixing: "Mixing(names={names}, codes={codes}, cells={statistic_indices})",
    Reciprocity: "Reciprocity(name={name}, table={table})",
    SharedPartners: "SharedPartners(name={name}, untied={untied}, tied={tied}, sides={directions})",
    Triad: "Triad(name={name}, table={table})",
    WholeGraph: "WholeGraph(name={name}, statistic={statistic})",
    Within: "Within(statistic={statistic}, mask={mask})",
}


def compute_term_digest(terms: Any) -> str:
    """Returns the SHA-256 digest of a `TermSet`: its definitions and array shapes, and then the arrays' bytes."""
    shapes = jax.tree.map(np.shape, terms)
    digest = hashlib.sha256(_format_fields(TERM_SET_FORMAT, vars(shapes) | vars(shapes.space)).encode())
    for array in jax.tree.leaves(terms):
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()


def _format_fields(template: str, fields: dict[str, Any]) -> str:
    return template.format_map({name: _format_value(value) for name, value in fields.items() if name in template})


def _format_value(value: Any) -> str:
    """Returns the stored text of `value`. That of a user's own class is its repr."""
    if type(value) is tuple:
        return f"({', '.join(map(_format_value, value))}{',' * (len(value) == 1)})"
    return _format_fields(STORED_FORMATS[type(value)], vars(value)) if type(value) in STORED_FORMATS else repr(value)
