"""The initial state of the choice process."""

import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ergmjax.dynamics.segment import ProcessSegment
from ergmjax.graphs.adjacency import is_graph, to_real_array
from ergmjax.mcmc.chains import START_NAMES, resolve_start
from ergmjax.model.model import Model
from ergmjax.runtime.validation import validate_choice


@dataclass(frozen=True)
class InitialState:
    segment: ProcessSegment
    # Exactly one of `name` (such as "empty"), `graphs` and `choices` is set.
    name: str | None = None
    graphs: Any = None
    choices: Any = None

    @classmethod
    def from_arguments(cls, model: Model, segment: ProcessSegment, start: Any, choices: Any) -> Self:
        if choices is None:
            if isinstance(start, str | None):
                return cls(segment, validate_choice("start", "empty" if start is None else start, START_NAMES))
            return cls(segment, graphs=resolve_start(start, model)[0])
        if start is not None:
            raise ValueError("Give start or start_choices, not both.")
        shape = segment.resolver.slot_count, model.n, model.n
        if (choices := to_real_array(choices, "start_choices")).shape[-3:] != shape:
            raise ValueError(f"start_choices must have shape (..., {str(shape)[1:]}, not {choices.shape}.")
        return cls(segment, choices=model.validate_graphs(choices, "start_choices"))

    @property
    def batch(self) -> tuple[int, ...]:
        return () if self.name else self.graphs.shape[:-2] if self.choices is None else self.choices.shape[:-3]

    @property
    def is_valid(self) -> Any:
        directed = self.segment.resolver.terms.directed
        if self.name:
            return True
        return is_graph(self.graphs, directed) if self.choices is None else is_graph(self.choices, directed).all(-1)

    def make_offers(self, key: Array, batch: tuple[int, ...]) -> Any:
        """Returns the dense offers at time 0, with one lane per history, or a single lane if they are all equal."""
        resolver, history_count = self.segment.resolver, math.prod(batch)
        shape = resolver.slot_count, resolver.terms.n, resolver.terms.n

        def move_batch_last(array: Any, core_shape: tuple[int, ...]) -> Array:
            return jnp.moveaxis(
                jnp.broadcast_to(array != 0, batch + core_shape).reshape(history_count, *core_shape), 0, -1
            )

        if self.name == "random":
            return jnp.moveaxis(jax.random.bernoulli(jax.random.fold_in(key, 0), shape=(history_count, *shape)), 0, -1)
        if self.name:
            return np.full((*shape, 1), self.name == "complete")
        if self.choices is not None:
            return move_batch_last(self.choices, shape)
        return self.segment.sample_offers(jax.random.fold_in(key, 0), move_batch_last(self.graphs, shape[1:]))
