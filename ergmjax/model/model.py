"""The `Model`: statistics, a sample space of graphs, and a norm."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ergmjax.backends import get_backend
from ergmjax.backends.evaluation import compute_change_matrices, compute_values
from ergmjax.graphs import bitset
from ergmjax.graphs.adjacency import has_labels, is_graph, is_traced, to_real_array, validate_graphs
from ergmjax.graphs.probing import MAX_EXACT_FLOAT32_INTEGER
from ergmjax.io.limits import FIXED_DYADS, MAX_NODES
from ergmjax.model.coefficients import convert_named_to_mapping, validate_coefficients, validate_offset_coefficients
from ergmjax.model.formula import build_terms
from ergmjax.model.norms.norm import Norm, to_norm
from ergmjax.model.norms.offsets import NORM_TERM, compute_tie_offsets
from ergmjax.model.parameter_map import ParameterMap
from ergmjax.runtime.devices import check_device_memory
from ergmjax.runtime.jax_internals import reject_gradient
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.runtime.validation import validate_choice, validate_integer
from ergmjax.terms import TermContext
from ergmjax.terms.dyadic import Dyadic
from ergmjax.terms.term_set import TermSet

if TYPE_CHECKING:
    from ergmjax.data.network import Network

# The offset that each reference measure adds to a tie's log-odds, as a multiple of log n.
REFERENCES = {"counting": 0, "sparse": -1}
# Below this, single precision is exact even in partial sums, which can be several times the count.
MAX_UNCHECKED_COUNT = 2**20


@jax.tree_util.register_static
@dataclass(frozen=True, init=False, eq=False)
class Model:
    """An ERGM: P(y) ∝ exp(θ·t(y) + offset·edges(y)), where the norm and the reference measure set the offset.

    Args:
        formula: Terms as in R, such as "edges + kstar(2)".
        n: The number of nodes, or a Network with the attributes and covariates that the terms use.
        norm: A `Norm`, or its name, such as "unilateral", "epibolic", "symphonic" or "majority of 3". If its offset
            differs between ties, the model gets one more term, offset(norm), whose coefficient is fixed at 1.
        directed: By default as the Network is, or else False.
        reference: "counting", or "sparse" for the measure n^(-edges).
        free: The dyads that may change, as a matrix of 0 and 1 or a covariate's name. The others stay as they are in
            the Network, or untied if there is none.
        offset_coef: The fixed coefficients of the formula's offset(...) terms, in order or by name.
        peers: Networks whose attribute levels are included, so that all their models have the same coefficients.

    >>> Model("edges + kstar(2)", n=7, norm="epibolic").names
    ('edges', 'kstar2')
    """

    formula: str
    n: int
    norm: str | Norm
    directed: bool
    reference: str
    offset_coef: dict[str, float]
    context: TermContext = field(repr=False)
    mean_norm_offset: float = field(repr=False)
    # `formula_terms` are the terms of the agents' utilities. `terms` also has offset(norm), if the norm needs it.
    formula_terms: TermSet = field(repr=False)
    terms: TermSet = field(repr=False)
    parameter_map: ParameterMap = field(repr=False)

    def __init__(
        self,
        formula: str,
        n: "int | Network",
        *,
        norm: str | Norm = "unilateral",
        directed: bool | None = None,
        reference: str = "counting",
        free: Any = None,
        offset_coef: Any = None,
        peers: "Sequence[Network]" = (),
    ) -> None:
        net = dataclasses.replace(_build_context(n, directed), peers=tuple(peers))
        terms = build_terms(formula, net)
        if isinstance(offset_coef, Mapping):
            offset_coef = {name: value for name, value in offset_coef.items() if name != NORM_TERM} or None
        vars(self).update(
            formula=formula,
            n=net.n,
            directed=net.directed,
            reference=validate_choice("reference", reference, REFERENCES),
            offset_coef=validate_offset_coefficients(offset_coef, terms.names),
            context=net,
            formula_terms=_restrict_terms(terms, net, free),
        )
        self._set_norm(norm)

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names, as R's ergm gives them."""
        return self.terms.names

    @property
    def network(self) -> "Network | None":
        return self.context.network

    @property
    def offset(self) -> float:
        """The offset that the norm and the reference measure add to every tie's log-odds, excluding offset(norm)."""
        return self.parameter_map.tie_offset

    @property
    def reference_offset(self) -> float:
        return self.parameter_map.reference_offset

    def replace(
        self, *, n: int | None = None, norm: str | Norm | None = None, covariates: Mapping[str, Any] | None = None
    ) -> Self:
        """Returns the same model on another number of nodes, under another norm, or with other covariates.

        `covariates` maps the names of the Network's covariates to arrays (n, n), and those of its numeric attributes
        to arrays (n,), in the order of its nodes. JAX may trace them.
        """
        model = self._copy()
        if n is not None and (net := _build_context(n, self.directed)).n != self.n:
            if self.network is not None or self.terms.space.has_fixed_dyads:
                raise ValueError(f"This model is fixed at {self.n} nodes by a Network or a mask, so n cannot be {n}.")
            vars(model).update(n=net.n, context=net, formula_terms=build_terms(self.formula, net))
        if covariates is not None:
            overrides = _AccessTrackingDict({**self.context.overrides, **_validate_overrides(self.context, covariates)})
            net = dataclasses.replace(self.context, overrides=overrides)
            terms = dataclasses.replace(self.formula_terms, parts=build_terms(self.formula, net).parts)
            if unused := overrides.keys() - overrides.accessed_keys:
                raise ValueError(f"No term of {self.formula!r} uses {min(unused)!r}, so it cannot be replaced.")
            vars(model).update(context=net, formula_terms=terms)
        model._set_norm(self.norm if norm is None else norm)
        return model

    def statistics(self, y: Any) -> Float[Array, "*batch p"]:
        """Returns the statistics t(y), with shape (..., p), of a Network or of matrices (..., n, n).

        If a count exceeds 2^24, the limit of single precision, the result is a NumPy array in double precision. Under
        a JAX transformation it always has the caller's precision. It has no derivative in y.
        """
        return _compute_counts("statistics", compute_statistics, self.terms, self.validate_graphs(y, "y"))

    def change_statistics(self, y: Any) -> Float[Array, "*batch n n p"]:
        """Returns t(y with the tie) - t(y without it) for every dyad, and 0 on the diagonal.

        `y` has shape (..., n, n), and the result has shape (..., n, n, p). Its precision is as for `statistics`.
        """
        return _compute_counts(
            "change_statistics", _compute_change_statistics, self.terms, self.validate_graphs(y, "y")
        )

    def coefficients(self, theta: Any) -> Any:
        """Returns validated coefficients (..., p), from an array, or by name from a mapping, series or data frame."""
        if isinstance(theta := convert_named_to_mapping(theta), Mapping) and NORM_TERM not in self.names:
            theta = {name: value for name, value in theta.items() if name != NORM_TERM}
        return validate_coefficients(theta, self.names, self.offset_coef)

    def validate_graphs(self, y: Any, name: str) -> Any:
        """Returns `y` as validated adjacency matrices. Labelled ones are aligned to the model's Network."""
        if self.network is not None and has_labels(y):
            y = _align_to_network(self.network, y)
            _reject_missing_ties(self.context, y, "give it a value first")
        return validate_graphs(y, self.n, self.directed, name)

    def _copy(self) -> Self:
        model = object.__new__(type(self))
        vars(model).update(
            {model_field.name: getattr(self, model_field.name) for model_field in dataclasses.fields(self)}
        )
        return model

    def _set_norm(self, norm: str | Norm, as_term: bool = False) -> None:
        """Sets the norm of a new model. Adds offset(norm) if `as_term` is true or the offsets differ between ties."""
        terms, offset_coef = self.formula_terms, {k: v for k, v in self.offset_coef.items() if k != NORM_TERM}
        mean_offset, tie_offset_matrix = compute_tie_offsets(to_norm(norm), self.context, terms)
        if as_term or tie_offset_matrix is not None:
            part = Dyadic.of(self.context, NORM_TERM, mean_offset if tie_offset_matrix is None else tie_offset_matrix)
            terms = dataclasses.replace(terms, names=(*terms.names, NORM_TERM), parts=(*terms.parts, part))
            offset_coef[NORM_TERM] = 1.0
        offsets = 0 if NORM_TERM in offset_coef else mean_offset, REFERENCES[self.reference] * math.log(self.n)
        vars(self).update(norm=norm, mean_norm_offset=mean_offset, terms=terms, offset_coef=offset_coef)
        vars(self).update(parameter_map=ParameterMap.from_names(terms.names, offset_coef, *offsets))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        if is_traced(self.terms, self.context.overrides):
            return (id(self),)
        # A function that takes the model as a static argument can read all of its Network.
        data = self.network and _digest_data(self.network, self.context.overrides)
        return self.formula, self.norm, self.reference, *self.offset_coef.items(), data, self.terms.get_cache_key()


def align_norm_terms(models: Sequence[Model]) -> list[Model]:
    """Returns `models` with offset(norm) added to all if any has it, so that they have the same coefficients."""
    if not any(NORM_TERM in model.names for model in models):
        return list(models)
    copies = [model._copy() for model in models]
    for model in copies:
        model._set_norm(model.norm, as_term=True)
    return copies


def check_model(model: Any, usage: str) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"Call {usage}, with a Model as the model, not {model!r}.")


def get_float_dtype(array: Any) -> Any:
    """Returns the dtype of `array` if it is floating, or else the default float dtype, and at least float32."""
    is_floating = jnp.issubdtype(array.dtype, jnp.floating)
    return jnp.promote_types(jnp.result_type(array if is_floating else float), jnp.float32)


def _build_context(n: Any, directed: Any) -> TermContext:
    if not isinstance(directed, bool | np.bool_ | None):
        raise ValueError(f"directed must be True or False, not {directed!r}.")
    if not hasattr(n, "covariates"):
        if has_labels(n) or len(getattr(n, "shape", ())) == 2:
            raise ValueError(
                f"A model takes a number of nodes or a Network. Convert this {type(n).__name__} to a Network first."
            )
        return TermContext(validate_integer("n", n, 2, MAX_NODES), bool(directed))
    if directed not in (None, n.directed):
        raise ValueError(f"directed={directed} contradicts the Network. Set it when creating or reading the Network.")
    return TermContext(validate_integer("The number of nodes", n.n, 2, MAX_NODES), n.directed, n)


class _AccessTrackingDict(dict[str, Any]):
    """A dict that records which keys are read."""

    accessed_keys: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> Any:
        self.accessed_keys |= {name}
        return super().__getitem__(name)


def _validate_overrides(net: TermContext, covariates: Any) -> dict[str, Any]:
    """Returns `covariates` as arrays, after checking their names and shapes against the Network."""
    if net.network is None or not isinstance(covariates, Mapping):
        raise ValueError("covariates must map names to arrays, and the model must have a Network with those names.")
    shapes = dict.fromkeys(net.network.attributes, (net.n,)) | dict.fromkeys(net.network.covariates, (net.n, net.n))
    arrays = {}
    for name, values in covariates.items():
        shape = shapes[validate_choice("covariate or attribute", name, shapes)]
        arrays[name] = to_real_array(values, name)
        if arrays[name].shape != shape or hasattr(values, "iloc") or has_labels(values):
            raise ValueError(f"{name} must be a plain array of shape {shape}, in the order of the Network's nodes.")
    return arrays


def _align_to_network(network: "Network", y: Any) -> np.ndarray:
    if hasattr(y, "labels") and set(y.labels) != set(network.labels):
        unmatched_label = min(set(y.labels) ^ set(network.labels))
        raise ValueError(
            f"The model's Network and this one have different nodes: only one has {unmatched_label!r}. Build a "
            "Model on this one, or pass its adjacency to match the nodes by position."
        )
    return network.with_ties(y).adjacency


def _reject_missing_ties(net: TermContext, y: np.ndarray, hint: str) -> None:
    if np.isnan(y).any():
        i, j = np.argwhere(np.isnan(y))[0]
        raise ValueError(f"The tie from {net.describe_node(i)} to {net.describe_node(j)} is missing, so {hint}.")


def _restrict_terms(terms: TermSet, net: TermContext, free: Any) -> TermSet:
    """Returns `terms` on the dyads that are in the mask `free`, and that the network does not fix."""
    has_fixed_dyads = net.network is not None and FIXED_DYADS in net.network.covariates
    if free is None and not has_fixed_dyads:
        return terms
    free = net.validate_mask(
        "The mask free", 1 if free is None else net.resolve_matrix("The mask free", free), not net.directed
    )
    if has_fixed_dyads:
        free &= ~net.validate_mask(f"The covariate {FIXED_DYADS}", net.covariate(FIXED_DYADS), not net.directed)
    if not free.any():
        raise ValueError("The mask free leaves no dyad free.")
    fixed_ties = np.where(free, 0, 0 if net.network is None else net.network.adjacency)
    _reject_missing_ties(net, fixed_ties, "the mask must leave it free")
    return terms.restrict_dyads(free, fixed_ties != 0)


def _digest_data(network: "Network", overrides: Mapping[str, Any]) -> str:
    """Returns a digest of the ties, labels, attributes and covariates of `network`, and of `overrides`."""
    columns = [
        (name, column.tolist(), list(getattr(column.dtype, "categories", ())))
        for name, column in network.attributes.items()
    ]
    digest = hashlib.sha256(repr((network.labels, columns, list(network.covariates), list(overrides))).encode())
    for matrix in (network.adjacency, *network.covariates.values(), *overrides.values()):
        digest.update(np.asarray(matrix, float).tobytes())
    return digest.hexdigest()


def _compute_counts(name: str, function: Callable[[TermSet, Array], Array], terms: TermSet, y: Any) -> Any:
    """Returns function(terms, y), which is recomputed in double precision if it is concrete and may be rounded."""

    def evaluate(y: Any) -> tuple[Array, Array]:
        shape = (*y.shape[:-2], len(terms.names)) if function is compute_statistics else (*y.shape, len(terms.names))
        byte_count = 2 * math.prod(shape) * get_float_dtype(y).itemsize
        check_device_memory(f"An array of shape {shape}", byte_count, "Use fewer graphs or statistics.")
        return _evaluate_with_maximum(function, terms, y)

    values, maximum = evaluate(y)
    if is_traced(values, y) or values.dtype == np.float64 or float(maximum) < MAX_UNCHECKED_COUNT:
        return reject_graph_gradient(name, values, y)
    with jax.enable_x64():
        exact_values, maximum = evaluate(y != 0)
    # Outside of 64-bit mode, JAX's arithmetic would round a JAX array again.
    exact = np.array(exact_values)
    return exact if float(maximum) > MAX_EXACT_FLOAT32_INTEGER else jnp.asarray(exact, values.dtype)


def reject_graph_gradient(function_name: str, output: Any, y: Any) -> Any:
    """Makes the derivative of `output` with respect to the graphs y an error."""
    return reject_gradient(
        output,
        y,
        f"{function_name} has no derivative with respect to y, whose entries are 0 or 1. For the derivative of a mean "
        "over the model's graphs, use ergmjax.expectation. To treat y as a constant, pass jax.lax.stop_gradient(y).",
    )


@partial(bounded_jit, static_argnums=(0,))
def _evaluate_with_maximum(
    function: Callable[[TermSet, Array], Array], terms: TermSet, y: Array
) -> tuple[Array, Array]:
    values = function(terms, y)
    return values, abs(lax.stop_gradient(values)).max(initial=0)


def compute_statistics(terms: TermSet, y: Array) -> Array:
    """Returns the statistics (..., p) of `y` (..., n, n), with NaN for an invalid adjacency matrix."""
    values = compute_values(
        get_backend(), terms, bitset.pack(y.reshape(-1, terms.n, terms.n), terms.directed), get_float_dtype(y)
    )
    return jnp.where(is_graph(y, terms.directed)[..., None], values.T.reshape(*y.shape[:-2], len(values)), jnp.nan)


def _compute_change_statistics(terms: TermSet, y: Array) -> Array:
    changes = compute_change_matrices(
        get_backend(), terms, bitset.pack(y.reshape(-1, terms.n, terms.n), terms.directed), get_float_dtype(y)
    )
    changes = changes.reshape(*y.shape, len(terms.names))
    return jnp.where(is_graph(y, terms.directed)[..., None, None, None], changes, jnp.nan)
