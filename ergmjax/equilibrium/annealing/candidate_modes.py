"""Detects modes that every annealing path missed, from the known masses of block patterns, rankings and templates."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit

from ergmjax.equilibrium.annealing.convergence import LOG_Z_INDEX, LOG_Z_TOLERANCE
from ergmjax.equilibrium.annealing.excitations import CandidateMode, average_over_labellings, measure_excitations
from ergmjax.equilibrium.annealing.path_combination import CombinedEstimate
from ergmjax.equilibrium.annealing.patterns import BlockPattern, list_block_patterns
from ergmjax.equilibrium.annealing.populations import NO_MODE, PARTICLE_COUNT, PopulationState
from ergmjax.equilibrium.annealing.rankings import Ranking, Ring, list_rankings
from ergmjax.equilibrium.annealing.templates import Template, build_templates
from ergmjax.graphs import bitset
from ergmjax.model.observables import ORDER_PARAMETER_INDICES, ObservableSet
from ergmjax.terms.term_set import TermSet

MAX_SEEDED_MODES = 8
# Once a point has one seeded mode, it also gets every other mode that has at least this fraction of the mass.
MIN_SEEDED_FRACTION = 1e-3
# A particle is attributed to a mode only if their densities and centralizations differ by at most these amounts.
MAX_DENSITY_DISTANCE, MAX_CENTRALIZATION_DISTANCE = 1 / 16, 1 / 4
MODE_SET_CACHE_SIZE = 8

MODE_TYPES = (BlockPattern, Template, Ranking, Ring)


@dataclass(frozen=True)
class MissedModeReport:
    # (point_count, MAX_SEEDED_MODES): the indices of the modes that need seeded populations, padded with NO_MODE.
    required_modes: np.ndarray
    # (point_count,): whether one mode alone has far more mass than the estimate assigns to it.
    is_contradicted: np.ndarray
    # (point_count,): whether more than MAX_SEEDED_MODES templates have non-negligible mass.
    has_too_many_modes: np.ndarray


@dataclass(frozen=True)
class CandidateModeSet:
    """The candidate modes of one model, with their observables. The last axis of each array indexes the modes."""

    observable_set: ObservableSet
    modes: list[CandidateMode]
    values: np.ndarray  # (observables, modes)
    excitation_changes: np.ndarray  # (observables, dyad classes, modes): the change when one dyad of a class is toggled
    class_sizes: np.ndarray  # (dyad classes, modes)
    log_labelling_counts: np.ndarray
    radii: np.ndarray
    # For each partition of the nodes into many groups: the index of the mode without a clique, followed by the indices
    # of the modes in which one group is a clique.
    partitions: list[list[int]]

    @classmethod
    def from_terms(cls, terms: TermSet) -> Self:
        # A dyad-independent model has one mode, and a mask excludes nearly all labellings of a pattern or a ranking.
        has_unlabelled_modes = not terms.space.has_fixed_dyads and not terms.is_dyad_independent
        patterns = list_block_patterns(terms.n) if has_unlabelled_modes else []
        templates, partitions = ([], []) if terms.is_dyad_independent else build_templates(terms)
        rankings = list_rankings(terms.n) if terms.directed and has_unlabelled_modes else []
        modes: list[CandidateMode] = [*templates, *rankings, *patterns]
        values, class_sizes = measure_excitations(terms, modes)
        # By Jensen's inequality, the mean log-probability of a mode's labellings gives a lower bound on their mass.
        values[:, len(templates) :] = average_over_labellings(terms, values[:, len(templates) :])
        class_sizes[:, len(modes) - len(patterns) :] *= 1 + terms.directed
        changes = (values[..., 1:] - values[..., :1]).swapaxes(1, 2)
        log_counts, radii = np.array([[mode.log_labelling_count, mode.radius] for mode in modes]).reshape(-1, 2).T
        return cls(ObservableSet(terms), modes, values[..., 0], changes, class_sizes, log_counts, radii, partitions)

    @cached_property
    def is_template(self) -> np.ndarray:
        return np.array([isinstance(mode, Template) for mode in self.modes], bool)

    def find_missed_modes(
        self, estimate: CombinedEstimate, theta: np.ndarray, offset: float, tolerance: float
    ) -> MissedModeReport:
        """Compares each mode's predicted probability with that of nearby particles. `theta` is (p, point_count)."""
        observable_set, order_parameters = self.observable_set, self.values[ORDER_PARAMETER_INDICES]
        log_probability = observable_set.compute_unnormalized_log_probability(self.values, theta[..., None], offset)
        log_odds = np.minimum(
            observable_set.compute_unnormalized_log_probability(
                self.excitation_changes, theta[..., None, None], offset
            ),
            0,
        )
        excitation_counts = self.class_sizes * expit(log_odds)
        excitation_count = excitation_counts.sum(1)
        # The labellings alone give a lower bound. The prediction adds the excitations as if they were independent.
        log_bound = log_probability + self.log_labelling_counts - estimate.values[LOG_Z_INDEX, :, None]
        log_prediction = log_bound + (self.class_sizes * np.logaddexp(0, log_odds)).sum(1)
        log_prediction = np.where(excitation_count <= self.radii / 2, log_prediction, -np.inf)

        distance = abs(order_parameters[:, None] - estimate.values[ORDER_PARAMETER_INDICES, :, None]).max(0)
        negligible = tolerance / np.maximum(distance, tolerance / LOG_Z_TOLERANCE)
        bound, prediction = (np.exp(np.minimum(log_fraction, 50)) for log_fraction in (log_bound, log_prediction))
        # Groups of equal size have their transitions at the same point, which gives many templates that are negligible
        # individually but not together. Templates with equal order parameters are therefore pooled.
        pool_index = np.unique(order_parameters[:, self.is_template], axis=1, return_inverse=True)[1].ravel()
        for fractions in prediction if len(pool_index) else ():
            fractions[self.is_template] = np.bincount(pool_index, fractions[self.is_template])[pool_index]
        is_relevant = np.maximum(bound, prediction) > negligible / 2
        min_log_probability = (
            log_probability + 2 * (excitation_counts * log_odds).sum(1) - np.sqrt(2 * observable_set.terms.dyad_count)
        )
        # Templates can be close to each other, so a particle is attributed to one only if a likely number of
        # excitations explains the difference in density.
        density_spread = (2 + 2 * excitation_count + 3 * np.sqrt(excitation_count)) / observable_set.terms.dyad_count
        max_density_distance = np.where(self.is_template, density_spread, MAX_DENSITY_DISTANCE)
        max_distance = np.stack(np.broadcast_arrays(max_density_distance, MAX_CENTRALIZATION_DISTANCE))
        observed = np.full(log_bound.shape, np.inf)
        for point in np.flatnonzero(is_relevant.any(1)).tolist():
            (final_values, probability), mask = estimate.get_particles(point), is_relevant[point]
            difference = abs(final_values[:2, None] - order_parameters[:, mask, None])
            is_near = difference <= max_distance[:, point, mask, None]
            is_likely = final_values[2] >= min_log_probability[point, mask, None]
            observed[point, mask] = (is_near.all(0) & is_likely) @ probability

        is_contradicted = bound > 2 * np.maximum(observed, negligible)
        is_missed = is_contradicted | (prediction > np.maximum(4 * observed, negligible / 2))
        return self._build_report(log_prediction, is_missed, is_contradicted, distance / tolerance)

    def _build_report(
        self, log_prediction: np.ndarray, is_missed: np.ndarray, is_contradicted: np.ndarray, distance: np.ndarray
    ) -> MissedModeReport:
        """Selects the modes to seed. All arguments are (point_count, mode_count); `distance` is in tolerances."""
        is_template, type_index = self.is_template, np.array([MODE_TYPES.index(type(mode)) for mode in self.modes], int)
        type_maxima = [
            np.where(is_missed & (type_index == k), log_prediction, -np.inf).max(1, initial=-np.inf)
            for k in range(len(MODE_TYPES))
        ]
        # The basins of modes of different types can overlap, so each point is seeded with modes of one type only.
        priority = np.where(type_index == np.argmax(type_maxima, axis=0)[:, None], log_prediction, -np.inf)
        top_modes = np.argsort(-priority, axis=1)[:, :MAX_SEEDED_MODES]
        min_priority = priority.max(1, initial=0, keepdims=True) + np.log(MIN_SEEDED_FRACTION)
        required_modes = np.full((len(log_prediction), MAX_SEEDED_MODES), NO_MODE)
        is_required = is_missed.any(1, keepdims=True) & (np.take_along_axis(priority, top_modes, 1) > min_priority)
        required_modes[:, : top_modes.shape[1]] = np.where(is_required, top_modes, NO_MODE)

        omitted_templates = np.argsort(-log_prediction[:, is_template], axis=1)[:, MAX_SEEDED_MODES:]
        bias = np.exp(np.minimum(log_prediction, 0)) * distance
        has_too_many_modes = np.take_along_axis(bias[:, is_template], omitted_templates, 1).sum(1) > 1
        is_contradicted = is_contradicted.any(1) | self._is_contradicted_by_cliques(log_prediction)
        return MissedModeReport(required_modes, is_contradicted, has_too_many_modes)

    def _is_contradicted_by_cliques(self, log_prediction: np.ndarray) -> np.ndarray:
        """Returns, for each point, whether graphs with several disjoint cliques have more mass than the estimate of Z.

        The log-probabilities of disjoint cliques are additive, so the single cliques determine the mass of every set.
        """
        is_contradicted = np.zeros(len(log_prediction), bool)
        for empty_mode, *clique_modes in self.partitions:
            with np.errstate(invalid="ignore"):
                differences: np.ndarray = log_prediction[:, clique_modes] - log_prediction[:, [empty_mode]]
            log_odds = np.nan_to_num(differences, nan=-np.inf, posinf=-np.inf)
            log_total = log_prediction[:, empty_mode] + np.logaddexp(0, log_odds).sum(1)
            is_contradicted |= (log_total > 1) & ((log_odds > -3).sum(1) > 1)
        return is_contradicted

    def build_anchors(self, populations: PopulationState) -> np.ndarray:
        """Returns the labelled mode of each particle of seeded populations, packed like `populations.rows`."""
        graphs = (
            _relabel_mode(self.modes[mode_index], _draw_labels(populations, index))
            for index, mode_index in enumerate(populations.mode_index)
        )
        return np.stack([bitset.pack_on_host(y, self.observable_set.terms.directed) for y in graphs])

    def compute_log_multiplicity(self, populations: PopulationState, seeded_modes: np.ndarray) -> np.ndarray:
        """Returns the log of the number of graphs that each particle of finished seeded populations represents.

        That number is the mode's labelling count if the particle is in the mode's basin, and 0 otherwise.
        `seeded_modes` (population_count, MAX_SEEDED_MODES) lists all the modes of each population's point.
        """

        def is_in_basin(index: int) -> np.ndarray:
            mode, rows = self.modes[populations.mode_index[index]], populations.rows[index]
            competing_modes: list[Any] = [self.modes[k] for k in seeded_modes[index] if k != NO_MODE]
            if isinstance(mode, Ranking):
                rng = np.random.default_rng(populations.chain_keys[index, :, 1])
                return mode.is_in_basin(rows, _draw_labels(populations, index), competing_modes, rng)
            if isinstance(mode, BlockPattern):
                return mode.is_in_basin(rows, _draw_labels(populations, index))
            return mode.is_in_basin(rows, competing_modes)

        log_counts = self.log_labelling_counts[populations.mode_index, None]
        return np.where(list(map(is_in_basin, range(len(seeded_modes)))), log_counts, -np.inf)


_mode_set_cache: dict[Hashable, CandidateModeSet] = {}


def get_candidate_modes(terms: TermSet) -> CandidateModeSet:
    """Returns the candidate modes of a model. They are cached unless a statistic calls back to the host."""
    if not terms.is_pure:
        return CandidateModeSet.from_terms(terms)
    if (mode_set := _mode_set_cache.get(key := terms.get_cache_key())) is None:
        mode_set = _mode_set_cache[key] = CandidateModeSet.from_terms(terms)
        if len(_mode_set_cache) > MODE_SET_CACHE_SIZE:
            del _mode_set_cache[next(iter(_mode_set_cache))]
    return mode_set


def _relabel_mode(mode: CandidateMode, labels: np.ndarray) -> np.ndarray:
    """Returns graphs in which node k of graph l is node labels[l, k] of `mode`. A template is not relabelled."""
    if isinstance(mode, Template):
        return np.broadcast_to(mode.y, (len(labels), *mode.y.shape))
    return mode.build_graph()[labels[:, :, None], labels[:, None]]


def _draw_labels(populations: PopulationState, index: int) -> np.ndarray:
    """Returns a permutation of the nodes for each particle of one population, with shape (PARTICLE_COUNT, n).

    Each family has its own permutation, so that the mean of an observable does not depend on one labelling.
    """
    nodes = np.tile(np.arange(populations.rows.shape[2]), (PARTICLE_COUNT, 1))
    return np.random.default_rng(populations.chain_keys[index, :, 0]).permuted(nodes, axis=1)[populations.family[index]]
