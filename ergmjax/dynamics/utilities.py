"""The agents' utilities: shared coefficients, per-agent coefficients, or a user-defined function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from ergmjax.backends import Backend
from ergmjax.backends.evaluation import compute_changes
from ergmjax.dynamics.agents import format_agents, order_by_agent
from ergmjax.graphs.adjacency import is_traced, to_real_array
from ergmjax.graphs.functions import GraphFunction
from ergmjax.graphs.probing import FunctionProbe
from ergmjax.graphs.views import Dyad, gather
from ergmjax.mcmc.tiling import compute_lane_dot
from ergmjax.model.coefficients import is_valid_coefficient
from ergmjax.model.model import Model
from ergmjax.model.norms.control import Control
from ergmjax.terms.base import STATIC
from ergmjax.terms.dyadic import DyadIndependentTerm
from ergmjax.terms.term_set import TermSet

# Maps a dyad and an agent index per lane to the gain: the agent's utility with the tie minus that without it.
type GainFunction = Callable[[Dyad, Array], Array]


@register_dataclass
@dataclass(frozen=True, eq=False)
class PerAgent:
    """Separate coefficients of the model's terms for each agent.

    `theta` is an array (..., agent_count, p), a data frame with a row for each agent, a mapping from agents to their
    coefficients, or a mapping from coefficient names to arrays (..., agent_count).
    """

    theta: Any


@register_dataclass
@dataclass(frozen=True, eq=False)
class Utility:
    """User-defined utilities: `function(agent, y, theta)` returns one agent's utility for one adjacency matrix.

    The function is written with jax.numpy, and `agent` is an index into the agents. `theta`, of shape (..., k), holds
    its parameters, and the leading axes are batch axes.
    """

    function: Callable[[Array, Array, Array], Any] = field(metadata=STATIC)
    theta: Any = ()


@register_dataclass
@dataclass(frozen=True, eq=False)
class Utilities:
    """The validated form of shared coefficients, a `PerAgent` or a `Utility`."""

    # The shape is (..., agent_count or 1, k). Inside a kernel, the batch is the last axis instead.
    theta: Any
    function: GraphFunction | None = field(default=None, metadata=STATIC)
    # Whether the function's differences need double precision.
    use_x64: bool = field(default=False, metadata=STATIC)

    @classmethod
    def from_argument(cls, utilities: Any, model: Model, control: Control) -> Self:
        if callable(utilities):
            raise ValueError("theta is a function. Wrap it as Utility(function), with function(agent, y, theta).")
        if isinstance(utilities, Utility):
            return cls._from_function(utilities, model, len(control.agents))
        if not isinstance(utilities, PerAgent):
            return cls(model.coefficients(utilities)[..., None, : len(model.formula_terms.names)])
        theta = _stack_agent_coefficients(utilities.theta, model, control)
        if theta.shape[-2:-1] != (len(control.agents),):
            raise ValueError(
                f"PerAgent needs coefficients of shape (..., {len(control.agents)}, p), with a row for each of the "
                f"agents {format_agents(control)}, not {theta.shape}."
            )
        return cls(theta[..., : len(model.formula_terms.names)])

    @classmethod
    def _from_function(cls, utility: Utility, model: Model, agent_count: int) -> Self:
        theta = to_real_array(utility.theta, "A Utility's theta")
        if theta.ndim == 0 or not (is_traced(theta) or is_valid_coefficient(theta).all()):
            raise ValueError(f"A Utility's theta must be finite numbers of shape (..., k), not {utility.theta!r}.")
        argument_types = jax.ShapeDtypeStruct((), jnp.int32), jax.ShapeDtypeStruct(theta.shape[-1:], jnp.float32)
        function = GraphFunction.from_function(
            "utility",
            "function(agent, y, theta)",
            lambda y, agent, theta: utility.function(agent, y, theta),
            model.n,
            *argument_types,
        )
        if function.shape:
            raise ValueError(f"A utility must be one number, but has shape {function.shape}.")
        probe = FunctionProbe(function, model.directed, agent_count, _select_sample_theta(theta))
        probe.check_indices("The Utility's function")
        return cls(theta[..., None, :], function, probe.needs_x64())

    def make_gain_function(self, backend: Backend, terms: TermSet) -> GainFunction:
        """Returns the function that computes gains. The batch must be the last axis of `self.theta`."""
        theta = self.theta
        if self.function is None:
            compute_all_changes = make_change_function(backend, terms, theta.dtype)
            indices = np.arange(theta.shape[1], dtype=np.uint32)[:, None]
            return lambda dyad, agent: compute_lane_dot(gather(theta, agent, indices), compute_all_changes(dyad))

        def compute_gain(dyad: Dyad, agent: Array) -> Array:
            assert self.function
            arguments = *dyad.build_matrices(theta.dtype), *self._broadcast_arguments(agent)
            return self.function.compute_difference(jnp.subtract, *arguments, use_x64=self.use_x64)

        return compute_gain

    def evaluate_with_and_without_tie(self, dyad: Dyad, agent: Array) -> list[Array]:
        """Returns the user-defined utility of `agent` with the tie of `dyad`, and without it."""
        assert self.function
        arguments = self._broadcast_arguments(agent)
        return [jax.vmap(self.function.evaluate)(y, *arguments) for y in dyad.build_matrices(self.theta.dtype)]

    def _broadcast_arguments(self, agent: Array) -> tuple[Array, Array]:
        return agent.astype(jnp.int32), jnp.broadcast_to(self.theta[0].T, (len(agent), self.theta.shape[1]))


def _select_sample_theta(theta: Any) -> np.ndarray:
    """Returns the batch's vector of the largest norm, or distinct fractions if the values are unknown."""
    if is_traced(theta) or not theta.size:
        return np.linspace(0.3, 0.9, theta.shape[-1])
    vectors = theta.reshape(-1, theta.shape[-1]).astype(float)
    return vectors[np.linalg.norm(vectors, axis=1).argmax()]


def make_change_function(backend: Backend, terms: TermSet, dtype: Any) -> Callable[[Dyad], Array]:
    """Returns a function that computes all change statistics of each lane's dyad, with shape (p, lane_count)."""
    weights = {
        columns.start: part.compute_log_odds(jnp.eye(len(part.names), dtype=dtype))[..., None]
        for columns, part in terms.iterate_parts()
        if isinstance(part, DyadIndependentTerm)
    }

    def compute_all_changes(dyad: Dyad) -> Array:
        changes = compute_changes(backend, list(terms.statistics_by_index.values()), dyad)
        pairs = zip(terms.statistics_by_index, changes, strict=True)
        blocks = {start: (1, jnp.asarray(change, dtype)) for start, change in pairs}
        for start, table in weights.items():
            count = table.shape[2]
            blocks[start] = count, gather(table, dyad.i, dyad.j, np.arange(count, dtype=np.uint32)[:, None])
        sorted_blocks = (blocks[start] for start in sorted(blocks))
        return jnp.concatenate([jnp.broadcast_to(block, (count, len(dyad.i))) for count, block in sorted_blocks])

    return compute_all_changes


def _stack_agent_coefficients(theta: Any, model: Model, control: Control) -> Any:
    """Returns `PerAgent.theta`, in any of its forms, as an array (..., agent_count, p)."""
    kind = "row of coefficients"
    if isinstance(theta, Mapping) and not theta.keys() & set(model.names):
        rows = [model.coefficients(row) for row in order_by_agent(theta, control, kind)]
        xp: Any = jnp if is_traced(rows) else np
        return xp.stack(xp.broadcast_arrays(*rows), axis=-2)
    if isinstance(theta, Mapping) or hasattr(theta, "columns"):
        theta = {name: order_by_agent(column, control, kind) for name, column in theta.items()}
        theta = theta if any(isinstance(name, str) for name in theta) else np.transpose(list(theta.values()))
    return model.coefficients(theta)
