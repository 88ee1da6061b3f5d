"""Combines the annealing paths of each point into one estimate with standard errors.

Families are nearly independent, so the standard errors come from the variance between families.
"""

from dataclasses import dataclass

import numpy as np

from ergmjax.equilibrium.annealing.populations import MEASURED_SWEEP_COUNT, PARTICLE_COUNT, PopulationState
from ergmjax.equilibrium.annealing.strata import MIN_RELIABLE_FAMILIES, PATH_COUNT, assign_strata, compute_path_weights
from ergmjax.model.observables import ORDER_PARAMETER_INDICES, ObservableSet

# The number of standard errors in `rare_mode_error_bound`.
BOUND_Z_SCORE = 4
_EPSILON = 1e-300


@dataclass(frozen=True)
class CombinedEstimate:
    """Estimates of the observables, log Z and the entropy. Arrays without a stated shape are (points, paths)."""

    probability: np.ndarray  # (populations, particles)
    values: np.ndarray  # (estimates, points)
    errors: np.ndarray  # (estimates, points)
    covariance: np.ndarray  # (pairs of statistics, points)
    path_variances: np.ndarray  # (estimates, points, paths): each path's contribution to the variance of an estimate
    # The log of the mass that a path found, as a fraction of Z.
    log_mass_fraction: np.ndarray
    # A path's contribution to the error of an order parameter, if a rare mode has far more mass than its estimate.
    rare_mode_error_bound: np.ndarray
    # The change in an order parameter if the path were used wherever it found more mass than the others, and its error.
    between_path_discrepancy: np.ndarray
    discrepancy_error: np.ndarray
    # The distance in the order parameters to a mode that only this path reached, with too few families for an estimate.
    unreliable_mode_distance: np.ndarray
    node_move_acceptance_rate: np.ndarray
    final_values: np.ndarray  # (3, all particles), as in `PopulationState`
    particle_offsets: np.ndarray  # (points + 1,): the index of each point's first particle

    def get_particles(self, point: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the final values and the probabilities of one point's particles."""
        particles = slice(*self.particle_offsets[point : point + 2])
        return self.final_values[:, particles], self.probability.ravel()[particles]


class _ParticleGroups:
    """Reduces arrays whose last axis indexes the particles, by family, by path or by point."""

    def __init__(self, populations: PopulationState, population_paths: np.ndarray) -> None:
        self.path = np.repeat(population_paths, PARTICLE_COUNT)
        self.point = self.path // PATH_COUNT
        counts = np.bincount(self.path, minlength=(self.point[-1] + 1) * PATH_COUNT)
        self.path_offsets, self.has_particles = np.cumsum(counts) - counts, counts > 0
        self.particle_counts = np.maximum(counts, 1).reshape(-1, PATH_COUNT)
        self.family = (populations.family + PARTICLE_COUNT * np.arange(len(population_paths))[:, None]).ravel()

    def reduce_by_path(self, values: np.ndarray, operation: np.ufunc = np.add, identity: float = 0.0) -> np.ndarray:
        totals = np.full((*values.shape[:-1], len(self.path_offsets)), identity)
        totals[..., self.has_particles] = operation.reduceat(values, self.path_offsets[self.has_particles], axis=-1)
        return totals.reshape(*values.shape[:-1], -1, PATH_COUNT)

    def sum_by_point(self, values: np.ndarray) -> np.ndarray:
        return self.reduce_by_path(values).sum(-1)

    def sum_family_squares(self, values: np.ndarray) -> np.ndarray:
        """Returns, for each row of `values` and each path, the sum of the squared totals of the families."""
        return np.stack([self.reduce_by_path(np.bincount(self.family, row, len(row)) ** 2) for row in values])

    def estimate_variances(self, values: np.ndarray) -> np.ndarray:
        """Returns, for each row of `values` and each path, the variance of the path's total."""
        return np.maximum(self.sum_family_squares(values) - self.reduce_by_path(values) ** 2 / self.particle_counts, 0)


def combine_paths(
    observable_set: ObservableSet,
    offset: float,
    populations: PopulationState,
    log_weight: np.ndarray,
    population_paths: np.ndarray,
) -> CombinedEstimate:
    """Returns the estimates and diagnostics of finished populations, whose final log-weights are `log_weight`.

    `population_paths` is point * PATH_COUNT + reference for each population, in ascending order. Only the seeded path
    may have no population.
    """
    groups = _ParticleGroups(populations, population_paths)
    path, point, point_offsets = groups.path, groups.point, groups.path_offsets[::PATH_COUNT]
    theta = np.repeat(populations.theta.T, PARTICLE_COUNT, axis=1)
    values = np.moveaxis(populations.observable_sums, 1, 0).reshape(-1, len(path)) / MEASURED_SWEEP_COUNT

    weight, log_mass = _normalize_weights(groups, log_weight.ravel())
    family_squares = np.maximum(groups.sum_family_squares(weight[None])[0], _EPSILON)
    effective_family_counts = np.where(log_mass > -1 / _EPSILON, 1 / family_squares, 0)
    stratum = assign_strata(observable_set, values, theta, offset, point)
    path_weight, is_unconfirmed = compute_path_weights(
        stratum, path, weight, log_mass.ravel(), effective_family_counts.ravel()
    )
    max_log_mass = log_mass.max(1, keepdims=True)
    relative_masses = np.exp(log_mass - max_log_mass) * groups.reduce_by_path(path_weight * weight)
    log_z = max_log_mass[:, 0] + np.log(relative_masses.sum(1))
    log_mass_fraction = log_mass - log_z[:, None]
    single_path_probability = weight * np.exp(log_mass_fraction).ravel()[path]
    probability = path_weight * single_path_probability

    means, products = np.split(groups.sum_by_point(probability * values), [observable_set.value_count])
    entropy = log_z - observable_set.compute_unnormalized_log_probability(means, theta[:, point_offsets], offset)
    deviations = values[: observable_set.value_count] - means[:, point]
    entropy_influence = 1 - observable_set.compute_unnormalized_log_probability(deviations, theta, offset)
    influences = probability * np.vstack([deviations, np.ones(len(path)), entropy_influence])
    variances = groups.estimate_variances(influences)
    # A sample of identical graphs has no variance, but it may have missed an excitation whose probability is below
    # 1 / sample_size. The floor covers that error.
    sample_size = MEASURED_SWEEP_COUNT / groups.sum_by_point(probability**2)
    mean_square = groups.sum_by_point(probability * np.repeat(populations.toggle_mean_square.T, PARTICLE_COUNT, axis=1))
    variance_floors = np.vstack([mean_square, np.ones((2, len(log_z)))]) / sample_size**2

    order_deviations = np.nan_to_num(deviations[ORDER_PARAMETER_INDICES])
    # These are the positive parts of the deviations of the order parameters, followed by the negative parts.
    one_sided = np.maximum(np.vstack([order_deviations, -order_deviations]), 0)
    combined_mean = groups.sum_by_point(probability * one_sided)[..., None]
    difference: np.ndarray = groups.reduce_by_path(single_path_probability * one_sided) - combined_mean
    excess = np.maximum(difference, 0)
    is_unreliable = effective_family_counts < MIN_RELIABLE_FAMILIES
    is_unreliable &= groups.reduce_by_path(weight * is_unconfirmed) > 0.5
    acceptance_rate = np.repeat(populations.node_move_acceptance_rate, PARTICLE_COUNT)
    return CombinedEstimate(
        probability.reshape(-1, PARTICLE_COUNT),
        np.vstack([means, log_z, np.maximum(entropy, 0)]),
        np.sqrt(variances.sum(2) + variance_floors),
        observable_set.compute_covariance(means, products),
        variances,
        log_mass_fraction,
        rare_mode_error_bound=_bound_rare_mode_error(groups, probability * one_sided),
        between_path_discrepancy=abs(excess[:2] - excess[2:]).max(0),
        discrepancy_error=np.sqrt(groups.estimate_variances(single_path_probability * order_deviations).max(0)),
        unreliable_mode_distance=is_unreliable * abs(groups.reduce_by_path(weight * order_deviations)).max(0),
        node_move_acceptance_rate=groups.reduce_by_path(weight * acceptance_rate),
        final_values=np.hstack(populations.final_values),
        particle_offsets=np.r_[point_offsets, len(path)],
    )


def _normalize_weights(groups: _ParticleGroups, log_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the particles' weights, normalized within each path, and each path's log mass. A mass may be zero."""
    maxima = np.maximum(groups.reduce_by_path(log_weight, np.maximum, -np.inf).ravel(), -1 / _EPSILON)
    shifted_log_weight: np.ndarray = log_weight - maxima[groups.path]
    weight = np.exp(shifted_log_weight)
    totals = np.maximum(groups.reduce_by_path(weight), _EPSILON)
    log_mass = maxima.reshape(-1, PATH_COUNT) + np.log(totals / groups.particle_counts)
    return weight / totals.ravel()[groups.path], log_mass


def _bound_rare_mode_error(groups: _ParticleGroups, weighted_deviations: np.ndarray) -> np.ndarray:
    """Returns each path's contribution to an error bound for the means of one-sided deviations.

    The bound is log-normal, because the error of a mass that few families reached is multiplicative.
    """
    mean, contributions = groups.sum_by_point(weighted_deviations), groups.sum_family_squares(weighted_deviations)
    variance = np.maximum(contributions.sum(2), _EPSILON)
    bound = mean * np.expm1(BOUND_Z_SCORE * np.minimum(np.sqrt(variance) / np.maximum(mean, _EPSILON), 1))
    return (bound[..., None] * contributions / variance[..., None])[bound.argmax(0), np.arange(mean.shape[1])]
