"""The method "annealing": equilibrium estimates by population annealing, refined at the points that need it."""

import warnings
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ergmjax.equilibrium.annealing.candidate_modes import MAX_SEEDED_MODES, CandidateModeSet, get_candidate_modes
from ergmjax.equilibrium.annealing.convergence import check_convergence
from ergmjax.equilibrium.annealing.path_combination import CombinedEstimate, combine_paths
from ergmjax.equilibrium.annealing.populations import NO_MODE, PARTICLE_COUNT, SEEDED_PATH, PopulationState
from ergmjax.equilibrium.annealing.scheduler import BatchCapacity, PopulationScheduler
from ergmjax.equilibrium.annealing.strata import PATH_COUNT
from ergmjax.equilibrium.columns import stack_equilibrium_columns
from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.argument_format import format_argument_name
from ergmjax.runtime.devices import list_devices
from ergmjax.runtime.execution_context import MAX_CALL_SECONDS, ExecutionContext, State, derive_chain_keys
from ergmjax.runtime.validation import validate_integer, validate_positive

DEFAULT_TOLERANCE = 0.01
DEFAULT_EFFORT, MAX_EFFORT = 6, 10
MAX_ANNEALED_NODES = 256
# The target spread of log-weights in the pilot runs of level 0. On few nodes, smaller steps cost little.
MAX_PILOT_SPREAD, PILOT_SPREAD_PER_NODE = 0.6, 0.04
# A candidate mode covers only part of a broad mode, so seeding waits until the other paths converge or have this level.
SEEDING_LEVEL = 3

# The keys of the state in a checkpoint, beside those of `PopulationState`. They are part of the file format.
_LEVELS_KEY = "levels"  # (point_count, PATH_COUNT)
_USES_NODE_MOVES_KEY = "rewired"  # (point_count,)
_SEEDED_MODES_KEY = "patterns"  # (point_count, MAX_SEEDED_MODES)
_PATH_KEY = "path"  # (population_count,): point * PATH_COUNT + reference
_COLUMNS_KEY = "columns"  # (column_count, point_count)


class UnresolvedWarning(UserWarning):
    """Some points failed the convergence diagnostics, so their values are NaN."""


def warn_if_unresolved(resolved: np.ndarray, effort: int, stacklevel: int) -> None:
    if unresolved_count := resolved.size - np.count_nonzero(resolved):
        hint = (
            f"Raise {format_argument_name('effort')} above {effort}: each step"
            if effort < MAX_EFFORT
            else "Each step of effort"
        )
        message = (
            f"{unresolved_count:,} of {resolved.size:,} points are unresolved, and their values are NaN. {hint} allows "
            "them four times the computation. Or accept larger errors with a higher "
            f"{format_argument_name('tolerance')}."
        )
        warnings.warn(message, UnresolvedWarning, stacklevel=stacklevel)


def validate_annealing_size(n: int) -> None:
    if n > MAX_ANNEALED_NODES:
        raise ValueError(
            f"The equilibrium can be estimated for at most {MAX_ANNEALED_NODES} nodes, but n = {n}. For Gibbs chains "
            'without convergence diagnostics, use simulate, or sweep with the method "gibbs".'
        )


class AnnealingMethod:
    """Anneals in rounds, and reruns the paths that fail the diagnostics at the next level, up to `effort`.

    Each level costs about four times the previous one: it has twice as many populations, with half the step size.
    """

    name = "annealing"

    def __init__(
        self,
        observable_set: ObservableSet,
        offset: float,
        seed: int,
        tolerance: float,
        effort: int,
        initial_level: int = 0,
    ) -> None:
        validate_annealing_size(n := observable_set.terms.n)
        self.observable_set, self.offset, self.seed, self.initial_level = observable_set, offset, seed, initial_level
        self.tolerance = validate_positive("tolerance", tolerance)
        self.effort = validate_integer("effort", effort, 0, MAX_EFFORT)
        self.pilot_spread = min(MAX_PILOT_SPREAD, PILOT_SPREAD_PER_NODE * n)

        self.scheduler = PopulationScheduler(
            observable_set, offset, lambda populations: self.candidate_modes.build_anchors(populations)
        )
        # A chunk is small enough to update the progress bar often, and large enough to fill the devices.
        sweep_seconds = observable_set.backend.estimate_sweep_seconds(observable_set.terms)
        point_seconds = (PATH_COUNT - 1) * PARTICLE_COUNT * 4 * n * sweep_seconds
        points_per_call = min(64, int(MAX_CALL_SECONDS / point_seconds) + 1)
        capacity = BatchCapacity.from_observables(observable_set)
        self.points_per_chunk = max(points_per_call, capacity.populations_per_tile) * len(list_devices())

    @cached_property
    def candidate_modes(self) -> CandidateModeSet:
        return get_candidate_modes(self.observable_set.terms)

    def prepare_shared_data(self, context: ExecutionContext) -> None:
        _ = self.candidate_modes

    def evaluate_points(self, theta: np.ndarray, point_index: np.ndarray, context: ExecutionContext) -> np.ndarray:
        state = context.state
        for points, _, estimate, resolved in self.run_rounds(theta, point_index, context):
            columns = stack_equilibrium_columns(resolved, estimate.values, estimate.errors, estimate.covariance)
            state.setdefault(_COLUMNS_KEY, np.zeros((len(columns), len(point_index))))[:, points] = columns
        return state[_COLUMNS_KEY]

    def run_rounds(
        self, theta: np.ndarray, point_index: np.ndarray, context: ExecutionContext
    ) -> Iterator[tuple[np.ndarray, PopulationState, CombinedEstimate, np.ndarray]]:
        """Yields each round's points, as indices into `theta`, with their populations, estimate and `resolved`."""
        state, point_count = context.state, len(point_index)
        if not state:
            state[_LEVELS_KEY] = np.full((point_count, PATH_COUNT), self.initial_level)
            state[_USES_NODE_MOVES_KEY] = np.zeros(point_count, bool)
            state[_SEEDED_MODES_KEY] = np.full((point_count, MAX_SEEDED_MODES), NO_MODE)
            state.update(self._initialize_paths(theta, point_index, state, np.arange(point_count * PATH_COUNT)))
        while len(state[_PATH_KEY]):
            populations = self.scheduler.finish_populations(PopulationState.from_arrays(state), context)
            reference = state[_PATH_KEY] % PATH_COUNT
            points, local_point = np.unique(state[_PATH_KEY] // PATH_COUNT, return_inverse=True)
            log_weight, local_path = self._compute_log_weight(populations, state), local_point * PATH_COUNT + reference
            estimate = combine_paths(self.observable_set, self.offset, populations, log_weight, local_path)
            levels, uses_node_moves = state[_LEVELS_KEY][points], state[_USES_NODE_MOVES_KEY][points]
            is_unseeded = state[_SEEDED_MODES_KEY][points, 0] == NO_MODE
            # A path without populations cannot be refined.
            levels[is_unseeded, SEEDED_PATH] = self.effort
            status = check_convergence(
                estimate, levels, uses_node_moves, self.observable_set.terms.dyad_count, self.tolerance, self.effort
            )
            report = self.candidate_modes.find_missed_modes(estimate, theta[:, points], self.offset, self.tolerance)
            needs_restart = status.needs_refinement | status.needs_node_moves[:, None]
            is_seeding_allowed = ~needs_restart.any(1) | (levels[:, :SEEDED_PATH].max(1) >= SEEDING_LEVEL)
            needs_seeding = is_unseeded & is_seeding_allowed & (report.required_modes[:, 0] != NO_MODE)
            is_flagged = needs_seeding | report.is_contradicted | ~is_unseeded & report.has_too_many_modes
            yield points, populations, estimate, status.is_converged & ~is_flagged

            state[_LEVELS_KEY][points] += status.needs_refinement
            state[_USES_NODE_MOVES_KEY][points] |= status.needs_node_moves
            state[_SEEDED_MODES_KEY][points[needs_seeding]] = report.required_modes[needs_seeding]
            needs_restart[needs_seeding, SEEDED_PATH] = True
            is_kept = needs_restart.any(1)[local_point] & ~needs_restart[local_point, reference]
            restarted_paths = (points[:, None] * PATH_COUNT + np.arange(PATH_COUNT))[needs_restart]
            arrays = self._initialize_paths(theta, point_index, state, restarted_paths)
            order = np.argsort(np.concatenate([state[_PATH_KEY][is_kept], arrays[_PATH_KEY]]), kind="stable")
            state.update({key: np.concatenate([state[key][is_kept], array])[order] for key, array in arrays.items()})

    def continue_chains(
        self, theta: np.ndarray, rows: np.ndarray, context: ExecutionContext
    ) -> Iterator[PopulationState]:
        """Runs Gibbs chains at `theta` (p, 1), and yields their state after each block of measured sweeps.

        The chains start from the packed graphs `rows`, whose number must be a multiple of PARTICLE_COUNT.
        """
        count = rows.shape[-1] // PARTICLE_COUNT
        # `run_rounds` uses point index 0 for a single point, so index 1 gives independent random numbers.
        keys = derive_chain_keys(self.seed, np.array(1), np.arange(count * PARTICLE_COUNT).reshape(count, -1)).swapaxes(
            0, 1
        )
        populations = PopulationState.from_references(
            self.observable_set, np.tile(theta.T, (count, 1)), np.zeros(count, int), 1, False, keys, NO_MODE
        )
        populations.rows[:] = np.split(rows, count, axis=-1)
        populations.inverse_temperature[:] = populations.sweep_count[:] = 1
        while True:
            populations.measurement_count[:] = populations.observable_sums[:] = 0
            yield self.scheduler.finish_populations(populations, context).select_populations(np.arange(count))

    def _initialize_paths(self, theta: np.ndarray, point_index: np.ndarray, state: State, paths: np.ndarray) -> State:
        """Returns the state arrays of new populations for `paths`, at their current levels."""
        mode_counts = np.where(paths % PATH_COUNT == SEEDED_PATH, _count_seeded_modes(state, paths), 1)
        path = np.repeat(paths, mode_counts * 2 ** np.maximum(state[_LEVELS_KEY].flat[paths] - 1, 0))
        (point, reference), level = np.divmod(path, PATH_COUNT), state[_LEVELS_KEY].flat[path]
        is_seeded, replicate = reference == SEEDED_PATH, np.arange(len(path)) - np.searchsorted(path, path)
        uses_node_moves = state[_USES_NODE_MOVES_KEY][point] & ~is_seeded
        replicate, mode_slot = np.divmod(replicate, np.where(is_seeded, _count_seeded_modes(state, path), 1))
        mode_index = np.where(is_seeded, state[_SEEDED_MODES_KEY][point, mode_slot], NO_MODE)
        # The replicates of a level are numbered from 2^level, so that no two populations of a point have the same keys.
        population_id = ((2**level + replicate) * 2 + uses_node_moves) * SEEDED_PATH + reference % SEEDED_PATH
        population_id += (is_seeded + mode_slot) * 2 ** (MAX_EFFORT + 2) * SEEDED_PATH
        chain_index = population_id[:, None] * PARTICLE_COUNT + np.arange(PARTICLE_COUNT)
        keys = derive_chain_keys(self.seed, point_index[point, None], chain_index).swapaxes(0, 1)
        target_spread = self.pilot_spread / np.where(level == 0, 1, 1.5 * 2.0**level)
        populations = PopulationState.from_references(
            self.observable_set, theta.T[point], reference, target_spread, uses_node_moves, keys, mode_index
        )
        return {_PATH_KEY: path, **populations.to_arrays()}

    def _compute_log_weight(self, populations: PopulationState, state: State) -> np.ndarray:
        log_weight, is_seeded = populations.compute_final_log_weight(), populations.is_seeded
        if is_seeded.any():
            # The populations of a path are averaged, but the masses of its modes must be added.
            mode_counts = _count_seeded_modes(state, state[_PATH_KEY][is_seeded])[:, None]
            seeded_modes = state[_SEEDED_MODES_KEY][state[_PATH_KEY][is_seeded] // PATH_COUNT]
            seeded_populations = populations.select_populations(is_seeded)
            log_multiplicity = self.candidate_modes.compute_log_multiplicity(seeded_populations, seeded_modes)
            log_weight[is_seeded] += log_multiplicity + np.log(mode_counts)
        return log_weight


def _count_seeded_modes(state: State, paths: np.ndarray) -> np.ndarray:
    return (state[_SEEDED_MODES_KEY][paths // PATH_COUNT] != NO_MODE).sum(1)
