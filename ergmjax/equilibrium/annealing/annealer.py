"""The compiled loop of population annealing: reweight, resample, run a Gibbs sweep, and measure at the model.

The log-odds are interpolated linearly from the reference's to the model's. Each population adapts its own step size.
"""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.equilibrium.annealing.populations import (
    PARTICLE_COUNT,
    PopulationState,
    repeat_per_lane,
    to_lanes,
    to_populations,
)
from ergmjax.graphs import bitset
from ergmjax.graphs.views import Dyad, Graph
from ergmjax.mcmc import node_moves, prng
from ergmjax.mcmc.conditional import FullConditional
from ergmjax.mcmc.kernel import ChainState, Kernel, run_kernel
from ergmjax.mcmc.node_moves import ExponentialFamily, NodeMove, NodeMoveInfo, NodeMoveKernel
from ergmjax.mcmc.tiling import compute_lane_dot
from ergmjax.model.observables import ORDER_PARAMETER_INDICES, ObservableSet
from ergmjax.runtime.compilation import shard_over_devices
from ergmjax.terms.base import STATIC

# A population is resampled when its effective sample size falls below this fraction of its size.
MIN_EFFECTIVE_FRACTION = 0.6
# The expected maximum of PARTICLE_COUNT standard normal variates.
EXPECTED_NORMAL_MAXIMUM = 2.6
# Node moves are needed if they change this many ties, across a barrier of this log-probability, at this rate.
MIN_LARGE_MOVE_SIZE, MIN_BARRIER_HEIGHT, MIN_ACCEPTANCE_RATE = 3, 3.0, 2e-4
MOVES_PER_NODE = 2
NEGLIGIBLE_LOG_RATIO = 5.0
# The last word of the random number counter separates these uses from each other and from the Gibbs sweeps.
_RESAMPLING_TAG, _HUB_TAG, _MOVE_TAG, _PROBE_TAG = 1, 2, 3, 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Annealer:
    """Advances a batch of populations, which is called `state` in its methods."""

    observable_set: ObservableSet
    kernel: Kernel
    populations_per_tile: int = field(metadata=STATIC)
    # Node moves are slow to compile and few points need them, so they are in a separate program.
    uses_node_moves: bool = field(metadata=STATIC)
    # Populations whose anchor is a candidate mode also have a separate program.
    is_seeded: bool = field(default=False, metadata=STATIC)

    def advance_populations(
        self, state: PopulationState, offset: float, max_steps: int, max_unfinished: int = 0
    ) -> PopulationState:
        """Returns `state` after `max_steps` steps, or once a tile has at most `max_unfinished` populations left.

        The number of populations on each device must be a multiple of `populations_per_tile`.
        """
        with jax.enable_x64():
            state = _advance_tiles(self, state, (np.float64(offset), np.int32(max_steps), np.int32(max_unfinished)))
        # These arrays depend on the statistics. A population whose inverse temperature is NaN would never finish.
        derived = state.log_weight_slope, state.log_weight, state.inverse_temperature
        if self.observable_set.terms.whole_graph_statistics and not all(np.isfinite(each).all() for each in derived):
            raise self.observable_set.terms.make_non_finite_error()
        return state

    def run_tile(
        self, state: PopulationState, offset: Array, max_steps: Array, max_unfinished: Array
    ) -> PopulationState:
        """Traces `advance_populations` for one tile."""
        stop, was_finished = state.sweep_count + max_steps, state.is_finished
        if not self.is_seeded:
            word = next(prng.generate_words(to_lanes(state.chain_keys), [0, 0, 0, _HUB_TAG], 1))
            hub = word % np.uint32(self.observable_set.terms.n)
            anchor = jnp.where((state.sweep_count == 0)[:, None], to_populations(hub), state.anchor)
            state = state._replace(anchor=anchor)
        log_weight = jnp.where(
            (state.sweep_count == 0)[:, None], self._compute_reference_log_z(state), state.log_weight
        )
        state = state._replace(log_weight=log_weight)

        def is_active(state: PopulationState) -> Array:
            return ~state.is_finished & (state.sweep_count < stop)

        def run_step(carry: tuple[PopulationState, Array]) -> tuple[PopulationState, Array]:
            state, is_annealing = carry
            state = _select_state(is_annealing, self._run_step(state, offset), state)
            return state, is_active(state) & (state.inverse_temperature < 1)

        # The loops are nested so that the kernel is compiled once, and observables are computed only at the model.
        def anneal_and_measure(state: PopulationState) -> PopulationState:
            was_active = is_active(state)
            state = lax.while_loop(lambda carry: carry[1].sum() > max_unfinished, run_step, (state, was_active))[0]
            return _select_state(was_active & (state.inverse_temperature >= 1), self._measure_observables(state), state)

        state = lax.while_loop(lambda state: is_active(state).sum() > max_unfinished, anneal_and_measure, state)
        is_newly_finished = state.is_finished & ~was_finished
        return lax.cond(
            is_newly_finished.any(),
            lambda: _select_state(is_newly_finished, self._probe_neighbors(state, offset), state),
            lambda: state,
        )

    def _run_step(self, state: PopulationState, offset: Array) -> PopulationState:
        state = self._run_sweep(_reweight_particles(state), offset)
        if self.uses_node_moves:
            state = self._apply_node_moves(state, offset)
        slope = compute_lane_dot(
            _compute_coefficient_slopes(state, offset),
            self._compute_path_statistics(to_lanes(state.rows), to_lanes(state.anchor)),
        )
        return state._replace(log_weight_slope=to_populations(slope), sweep_count=state.sweep_count + 1)

    def _compute_path_statistics(self, rows: Array, anchor: Array) -> Array:
        """Returns the sufficient statistics (p + 2, lane_count) of the path: the model's, then the two tie counts."""
        return jnp.concatenate([self.observable_set.compute_statistics(rows, None), self._count_ties(rows, anchor)])

    def _count_ties(self, rows: Array, anchor: Array) -> Array:
        """Returns the number of ties that belong to `anchor` and the number of other ties, as (2, lane_count)."""
        graph = Graph(rows, self.observable_set.terms.directed)
        if self.is_seeded:
            anchor_tie_count = Graph(rows & anchor, graph.directed).count_ties()
        else:
            anchor_tie_count = graph.sum_over_nodes(lambda k, row: jnp.where(k == anchor, bitset.popcount(row), 0))
        return jnp.stack([anchor_tie_count, graph.count_ties() - anchor_tie_count])

    def _compute_reference_log_z(self, state: PopulationState) -> Array:
        """Returns the log partition function of each particle's reference."""
        terms, anchor = self.observable_set.terms, to_lanes(state.anchor)
        log_odds, count_ties = repeat_per_lane(state.reference_log_odds), partial(self._count_ties, anchor=anchor)
        empty_rows = jnp.zeros_like(to_lanes(state.rows))
        if not terms.space.has_fixed_dyads:
            return to_populations(
                compute_lane_dot(jnp.logaddexp(0, log_odds), count_ties(empty_rows | terms.space.get_complete_graph()))
            )
        return to_populations(
            compute_lane_dot(jnp.logaddexp(0, log_odds), count_ties(empty_rows | terms.space.free))
            + compute_lane_dot(log_odds, count_ties(terms.space.apply_fixed_dyads(empty_rows)))
        )

    def _run_sweep(self, state: PopulationState, offset: Array) -> PopulationState:
        coefficients = _interpolate_coefficients(state, offset).astype(jnp.float32)
        theta, (anchor_log_odds, other_log_odds) = jnp.split(coefficients, [state.theta.shape[1]])
        anchor = to_lanes(state.anchor)

        def get_reference_log_odds(dyad: Dyad) -> Array:
            if self.is_seeded:
                is_anchor_tie = bitset.test_bit(
                    dyad.graph.get_neighborhood(Graph(anchor, dyad.graph.directed).get_row(dyad.i)).outgoing, dyad.j
                )
            else:
                is_anchor_tie = (anchor == dyad.i) | (anchor == dyad.j)
            return jnp.where(is_anchor_tie, anchor_log_odds, other_log_odds)

        conditional = FullConditional.from_terms(
            self.observable_set.backend, self.observable_set.terms, theta, get_reference_log_odds
        )
        chains = ChainState(to_lanes(state.rows), to_lanes(state.chain_keys), repeat_per_lane(state.sweep_count))
        return state._replace(
            rows=to_populations(run_kernel(self.kernel, chains, lambda _: conditional, np.int32(1))[0].rows)
        )

    def _apply_node_moves(self, state: PopulationState, offset: Array) -> PopulationState:
        """Proposes one node move for each particle, or MOVES_PER_NODE * n while large moves are being accepted."""
        n, hub, chain_keys = self.observable_set.terms.n, to_lanes(state.anchor), to_lanes(state.chain_keys)
        is_accepting = state.node_move_acceptance_rate > MIN_ACCEPTANCE_RATE
        move_count = jnp.where(is_accepting, MOVES_PER_NODE * n, 1).astype(jnp.int32)
        sweep_count, lane_move_count, target_spread = map(
            repeat_per_lane, (state.sweep_count, move_count, state.target_log_weight_spread)
        )
        target = ExponentialFamily(
            partial(self._compute_path_statistics, anchor=hub), _interpolate_coefficients(state, offset)
        )
        slopes = _compute_coefficient_slopes(state, offset)

        def accumulate(totals: tuple[Array, Array], info: NodeMoveInfo) -> tuple[Array, Array]:
            # A rejected large move shows which graphs are about to become likely. It limits the size of the next step,
            # which could otherwise skip that transition.
            (spread, acceptance), (is_proposed, change, log_ratio) = totals, info
            is_large = is_proposed & (abs(change[-1] + change[-2]) >= MIN_LARGE_MOVE_SIZE)
            margin = EXPECTED_NORMAL_MAXIMUM + jnp.maximum(-log_ratio - NEGLIGIBLE_LOG_RATIO, 0) / target_spread
            spread = jnp.maximum(spread, jnp.where(is_large, compute_lane_dot(slopes, change) / margin, 0))
            return spread, acceptance + jnp.where(is_large, jnp.exp(jnp.minimum(log_ratio, 0)), 0)

        kernel = NodeMoveKernel(self.observable_set.terms.space, lane_move_count, sweep_count, _MOVE_TAG)
        chains, zeros = ChainState(to_lanes(state.rows), chain_keys, np.int32(0)), jnp.zeros(len(hub), jnp.float32)
        chains, totals = run_kernel(
            kernel, chains, lambda _: target, move_count.max() + 1, accumulate, (zeros.astype(float), zeros)
        )
        rows, spread, acceptance = map(to_populations, (chains.rows, *totals))
        rate = jnp.maximum(acceptance.mean(1) / move_count, state.node_move_acceptance_rate / 4)
        return state._replace(rows=rows, proposal_slope_spread=spread.max(1), node_move_acceptance_rate=rate)

    def _measure_observables(self, state: PopulationState) -> PopulationState:
        values = self.observable_set(to_lanes(state.rows))
        sums = state.observable_sums + to_populations(
            jnp.vstack([values, self.observable_set.compute_products(values)])
        )
        return state._replace(observable_sums=sums, measurement_count=state.measurement_count + 1)

    def _probe_neighbors(self, state: PopulationState, offset: Array) -> PopulationState:
        """Computes diagnostics from the final graphs, and from graphs that are one toggle or one node move away."""
        observable_set, rows, terms = self.observable_set, to_lanes(state.rows), self.observable_set.terms
        move_words = list(prng.generate_words(to_lanes(state.chain_keys), [0, 0, 0, _PROBE_TAG], 2))[:2]
        i, k, *_ = move = NodeMove.from_random_words(terms.n, *move_words)
        # The moves to an empty or a full row are the likeliest to be accepted, so a quarter of the particles try them.
        is_extreme = np.arange(len(i)) % 4 == 0
        move = move._replace(k=jnp.where(is_extreme, i, k))
        old_row, new_row, log_hastings = node_moves.propose_row(terms.space, rows, move)
        toggled_row = bitset.symmetric_difference(
            old_row, bitset.make_singleton(jnp.where(k == i, (i + 1) % terms.n, k), len(rows))
        )
        probed_rows = toggled_row, new_row, node_moves.make_intermediate_row(old_row, new_row), old_row
        changes = jnp.array([bitset.symmetric_difference(old_row, row) for row in probed_rows])
        toggled, moved, intermediate, current = lax.map(
            lambda row: observable_set(terms.space.apply_fixed_dyads(bitset.toggle_ties(rows, i, tuple(row)))), changes
        )

        theta = repeat_per_lane(state.theta)
        log_ratio, intermediate_log_ratio = (
            observable_set.compute_unnormalized_log_probability(values - current, theta, offset)
            for values in (moved, intermediate)
        )
        # A move that mostly exchanges ties gives a similar graph, which the populations already contain.
        degree_change = abs(bitset.popcount(new_row) - bitset.popcount(old_row))
        is_large = (degree_change >= MIN_LARGE_MOVE_SIZE) & (
            3 * degree_change >= 2 * bitset.popcount(bitset.symmetric_difference(old_row, new_row))
        )
        probability = jnp.exp(jnp.minimum(log_ratio + log_hastings, 0)) * np.where(is_extreme, 4 / terms.n, 4 / 3)
        has_barrier = intermediate_log_ratio < jnp.minimum(log_ratio, 0) - MIN_BARRIER_HEIGHT
        acceptance = jnp.where(is_large & has_barrier, probability, 0)
        final_values = jnp.stack(
            [
                *(current[index] for index in ORDER_PARAMETER_INDICES),
                observable_set.compute_unnormalized_log_probability(current, theta, offset),
            ]
        )
        toggle_mean_square = to_populations((toggled - current) ** 2).mean(-1)
        return state._replace(
            final_values=to_populations(final_values),
            toggle_mean_square=toggle_mean_square,
            node_move_acceptance_rate=to_populations(acceptance).mean(-1),
        )


@partial(shard_over_devices, axis=0)
def _advance_tiles(annealer: Annealer, state: PopulationState, shared: tuple[Array, ...]) -> PopulationState:
    tiles = jax.tree.map(lambda array: array.reshape(-1, annealer.populations_per_tile, *array.shape[1:]), state)
    tiles = lax.map(lambda tile: annealer.run_tile(tile, *shared), tiles)
    return jax.tree.map(lambda array: lax.collapse(array, 0, 2), tiles)


def _compute_coefficient_slopes(state: PopulationState, offset: Array) -> Array:
    """Returns the derivative of `_interpolate_coefficients` with respect to the inverse temperature."""
    return repeat_per_lane(jnp.hstack([state.theta, offset - state.reference_log_odds]))


def _interpolate_coefficients(state: PopulationState, offset: Array) -> Array:
    """Returns the coefficients (p + 2, lane_count) of the path statistics at the current inverse temperature."""
    reference = repeat_per_lane(jnp.hstack([jnp.zeros_like(state.theta), state.reference_log_odds]))
    return reference + repeat_per_lane(state.inverse_temperature) * _compute_coefficient_slopes(state, offset)


def _reweight_particles(state: PopulationState) -> PopulationState:
    """Raises the inverse temperature by one step, and resamples the populations whose weights become too uneven."""
    # The first sweep draws from the reference. The second makes the first step size independent of the particles that
    # the step reweights, because a step size that depended on them would bias the weights.
    step_size = jnp.where(
        state.sweep_count < 2,
        0,
        state.target_log_weight_spread / jnp.maximum(jnp.maximum(state.slope_spread, state.proposal_slope_spread), 1),
    )
    inverse_temperature, slope = jnp.minimum(state.inverse_temperature + step_size, 1), state.log_weight_slope
    log_weight = state.log_weight + (inverse_temperature - state.inverse_temperature)[:, None] * slope
    max_log_weight = log_weight.max(1, keepdims=True)
    weight = jnp.exp((log_weight - max_log_weight).astype(jnp.float32))
    weight_sum = weight.sum(1, keepdims=True)

    # The spread is estimated from the maximum slope, which reveals a rare but growing mode that a variance would hide.
    # The estimate decays slowly, because a population of identical graphs has no spread until it leaves its mode.
    old_weight = jax.nn.softmax((state.log_weight - state.log_weight.max(1, keepdims=True)).astype(jnp.float32))
    spread = (old_weight * (slope.max(1, keepdims=True) - slope)).sum(1) / EXPECTED_NORMAL_MAXIMUM
    spread = jnp.maximum(spread, state.slope_spread / (1 + state.target_log_weight_spread / 2))
    state = state._replace(inverse_temperature=inverse_temperature, slope_spread=spread, log_weight=log_weight)

    is_degenerate = weight_sum**2 < MIN_EFFECTIVE_FRACTION * PARTICLE_COUNT * (weight**2).sum(1, keepdims=True)
    log_mean_weight = max_log_weight + jnp.log(weight_sum.astype(float) / PARTICLE_COUNT)
    return lax.cond(
        is_degenerate.any(),
        lambda: _resample_particles(state, weight / weight_sum, is_degenerate, log_mean_weight),
        lambda: state,
    )


def _resample_particles(
    state: PopulationState, normalized_weight: Array, is_selected: Array, log_mean_weight: Array
) -> PopulationState:
    """Applies systematic resampling to the selected populations, whose log-weights all become `log_mean_weight`."""
    particle_index = np.arange(PARTICLE_COUNT, dtype=np.int32)
    word = next(prng.generate_words(state.chain_keys[..., 0].T, [state.sweep_count, 0, 0, _RESAMPLING_TAG], 1))
    quantiles = (particle_index + (word[:, None] + 0.5) / 2**32).astype(jnp.float32) / PARTICLE_COUNT
    cumulative = jnp.cumsum(normalized_weight, axis=1)[:, :-1, None]
    parent_index = jnp.where(is_selected, (cumulative < quantiles[:, None]).sum(1, dtype=jnp.int32), particle_index)
    rows, anchor, family = jax.vmap(lambda index, *arrays: [array[..., index] for array in arrays])(
        parent_index, state.rows, state.anchor, state.family
    )
    log_weight = jnp.where(is_selected, log_mean_weight, state.log_weight)
    return state._replace(rows=rows, anchor=anchor, family=family, log_weight=log_weight)


def _select_state(is_selected: Array, new: PopulationState, old: PopulationState) -> PopulationState:
    """Returns `new` for the selected populations, and `old` for the others."""

    def select_array(a: Array, b: Array) -> Array:
        return a if a is b else jnp.where(is_selected.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(select_array, new, old)
