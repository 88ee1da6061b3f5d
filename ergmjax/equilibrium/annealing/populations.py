"""The state of populations of graphs that are annealed from a reference distribution to a model.

The weights of a population estimate the partition function Z without bias, but in practice they include only the modes
that the population can reach. There are therefore several references, each concentrated on a different type of graph.
"""

import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.execution_context import State

PARTICLE_COUNT = 128
MEASURED_SWEEP_COUNT = 8
# The signs of each reference's log-odds: for the ties of its anchor (a hub or a candidate mode), and for all others.
REFERENCE_SIGNS = {"random": (0, 0), "empty": (-1, -1), "complete": (1, 1), "star": (1, -1), "seeded": (1, -1)}
SEEDED_PATH = list(REFERENCE_SIGNS).index("seeded")
NO_MODE = -1
# The key of each field of `PopulationState` in a checkpoint. These keys are part of the file format.
_STORED_KEYS = {
    "theta": "theta",
    "reference_log_odds": "fields",
    "target_log_weight_spread": "pace",
    "uses_node_moves": "rewiring",
    "mode_index": "pattern",
    "chain_keys": "streams",
    "sweep_count": "time",
    "inverse_temperature": "progress",
    "slope_spread": "roughness",
    "proposal_slope_spread": "threat",
    "node_move_acceptance_rate": "traffic",
    "measurement_count": "measured",
    "rows": "rows",
    "anchor": "anchor",
    "family": "family",
    "log_weight": "log_weight",
    "log_weight_slope": "slope",
    "observable_sums": "sums",
    "final_values": "last",
    "toggle_mean_square": "grain",
}


class PopulationState(NamedTuple):
    """A batch of populations. The first axis of every array indexes them, and the comments give the other axes."""

    theta: Any  # (p,)
    reference_log_odds: Any  # (2,): for the ties of the anchor, and for all others
    target_log_weight_spread: Any  # the spread of log-weights that one step may add
    uses_node_moves: Any  # whether node moves are proposed between Gibbs sweeps
    mode_index: Any  # the candidate mode of a seeded population, or NO_MODE
    chain_keys: Any  # (4, particles): the keys of the random number generator
    sweep_count: Any
    inverse_temperature: Any  # 0 at the reference, 1 at the model
    slope_spread: Any  # the spread of log-weights per unit of inverse temperature
    proposal_slope_spread: Any  # the same spread, as predicted from proposed node moves
    node_move_acceptance_rate: Any  # counts only the large moves, which Gibbs sweeps cannot make
    measurement_count: Any
    rows: Any  # (words, n, particles): the packed graphs
    anchor: Any  # (particles,): the hub. On the device, a seeded population has packed graphs like `rows` here.
    family: Any  # (particles,): the index of the initial particle from which each particle descends
    log_weight: Any  # (particles,): the mean of the weights estimates Z
    log_weight_slope: Any  # (particles,): the derivative of the log-weight with respect to the inverse temperature
    observable_sums: Any  # (observables + pairs of statistics, particles): the sums over the measured sweeps
    final_values: Any  # (3, particles): the final density, centralization and unnormalized log-probability
    toggle_mean_square: Any  # (observables,): the mean squared change when one dyad is toggled

    @classmethod
    def from_references(
        cls,
        observable_set: ObservableSet,
        theta: np.ndarray,
        reference_index: np.ndarray,
        target_log_weight_spread: Any,
        uses_node_moves: Any,
        chain_keys: np.ndarray,
        mode_index: Any,
    ) -> Self:
        """Returns populations at inverse temperature 0, one for each row of `theta` (population_count, p)."""
        terms, (population_count, p) = observable_set.terms, theta.shape
        # This magnitude fixes nearly every dyad, but leaves some particles with an excitation, which reveals its cost.
        reference_log_odds = (math.log(terms.dyad_count) + 2) * np.array(list(REFERENCE_SIGNS.values()))[
            reference_index
        ]

        def make_zeros(*shape: int, dtype: Any = float) -> np.ndarray:
            return np.zeros((population_count, *shape), dtype)

        return cls(
            theta,
            reference_log_odds,
            make_zeros() + target_log_weight_spread,
            make_zeros(dtype=bool) | uses_node_moves,
            make_zeros(dtype=np.int32) + mode_index,
            chain_keys,
            sweep_count=make_zeros(dtype=np.int32),
            inverse_temperature=make_zeros(),
            slope_spread=make_zeros(),
            proposal_slope_spread=make_zeros(),
            node_move_acceptance_rate=make_zeros(),
            measurement_count=make_zeros(dtype=np.int32),
            rows=make_zeros(terms.word_count, terms.n, PARTICLE_COUNT, dtype=np.uint32),
            anchor=make_zeros(PARTICLE_COUNT, dtype=np.uint32),
            family=make_zeros(PARTICLE_COUNT, dtype=np.int32) + np.arange(PARTICLE_COUNT, dtype=np.int32),
            log_weight=make_zeros(PARTICLE_COUNT),
            log_weight_slope=make_zeros(PARTICLE_COUNT),
            observable_sums=make_zeros(observable_set.value_count + p * (p + 1) // 2, PARTICLE_COUNT),
            final_values=make_zeros(3, PARTICLE_COUNT),
            toggle_mean_square=make_zeros(observable_set.value_count),
        )

    @classmethod
    def from_arrays(cls, arrays: State) -> Self:
        """Inverts `to_arrays`. The arrays are not copied, so an update in place also changes `arrays`."""
        return cls(**{name: arrays[key] for name, key in _STORED_KEYS.items()})

    def to_arrays(self) -> State:
        """Returns the fields under the keys that they have in a checkpoint."""
        return {key: getattr(self, name) for name, key in _STORED_KEYS.items()}

    @property
    def is_finished(self) -> Any:
        return self.measurement_count >= MEASURED_SWEEP_COUNT

    @property
    def is_seeded(self) -> Any:
        return self.mode_index != NO_MODE

    def select_populations(self, index: Any) -> Self:
        return type(self)(*(array[index] for array in self))

    def compute_final_log_weight(self) -> np.ndarray:
        """Returns the log-weights (population_count, PARTICLE_COUNT) of finished populations.

        If the hub cannot move to another node, a particle samples only one of n equivalent modes. The weight of a
        particle with a hub is therefore multiplied by n, divided by the number of nodes of maximum degree, if the hub
        is one of those nodes, and by 0 otherwise. Hubs are drawn uniformly, so this is unbiased whether or not they
        can move.
        """
        log_weight = self.log_weight.copy()
        has_hub = (self.reference_log_odds[:, 0] != self.reference_log_odds[:, 1]) & ~self.is_seeded
        degrees = np.bitwise_count(self.rows[has_hub]).sum(1, dtype=np.int16)
        is_maximum = degrees == degrees.max(1, keepdims=True)
        is_hub_maximum = np.take_along_axis(is_maximum, self.anchor[has_hub, None], axis=1)[:, 0]
        log_weight[has_hub] += np.where(is_hub_maximum, np.log(degrees.shape[1] / is_maximum.sum(1)), -np.inf)
        return log_weight


def to_lanes(array: Array) -> Array:
    """Reshapes (population_count, ..., PARTICLE_COUNT) to (..., lane_count)."""
    return lax.collapse(jnp.moveaxis(array, 0, -2), array.ndim - 2)


def to_populations(array: Array) -> Array:
    """Reshapes (..., lane_count) to (population_count, ..., PARTICLE_COUNT)."""
    return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, PARTICLE_COUNT), -2, 0)


def repeat_per_lane(array: Array) -> Array:
    """Repeats (population_count, ...) for every particle, which gives (..., lane_count)."""
    return jnp.repeat(array.T, PARTICLE_COUNT, axis=-1)
