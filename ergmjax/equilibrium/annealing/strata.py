"""The weights with which overlapping annealing paths are combined.

Graphs are divided into coarse strata. Every path estimates the mass of the strata that it reaches, and the mass of a
stratum is a weighted mean over those paths. Modes that different paths found are thus added, and none is counted twice.
"""

import numpy as np
import pandas as pd

from ergmjax.equilibrium.annealing.populations import REFERENCE_SIGNS, SEEDED_PATH
from ergmjax.model.observables import CENTRALIZATION, DENSITY, ObservableSet

PATH_COUNT = len(REFERENCE_SIGNS)
DENSITY_BIN_COUNT, CENTRALIZATION_BIN_COUNT = 16, 4
# With fewer effective families, a path's estimate of a mass is little more than a lower bound.
MIN_RELIABLE_FAMILIES = 8


def assign_strata(
    observable_set: ObservableSet, values: np.ndarray, theta: np.ndarray, offset: float, point: np.ndarray
) -> np.ndarray:
    """Returns each particle's stratum index, from its point, order parameters and unnormalized log-probability.

    The bins are narrow enough to separate modes: within one mode, the log-probability varies by about the square root
    of the number of dyads at most.
    """
    scaled_log_probability = observable_set.compute_unnormalized_log_probability(values, theta, offset) / np.sqrt(
        2 * observable_set.terms.dyad_count
    )
    density_bin = np.rint(values[DENSITY] * DENSITY_BIN_COUNT).astype(np.int64)
    centralization_bin = np.rint(np.nan_to_num(values[CENTRALIZATION]) * CENTRALIZATION_BIN_COUNT).astype(np.int64)
    bin_index = (point * (DENSITY_BIN_COUNT + 1) + density_bin) * (CENTRALIZATION_BIN_COUNT + 1) + centralization_bin
    return pd.factorize(bin_index * len(bin_index) + pd.factorize(np.rint(scaled_log_probability))[0])[0]


def compute_path_weights(
    stratum: np.ndarray, path: np.ndarray, weight: np.ndarray, log_mass: np.ndarray, family_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each particle, its path's weight in its stratum, and whether no reliable path reached the stratum.

    `stratum`, `path` and `weight`, which is normalized within each path, have one entry for each particle. `log_mass`
    and the effective `family_counts` have one entry for each path.
    """
    stratum_count, entry = stratum.max() + 1, (stratum, path % PATH_COUNT)
    first_path = np.empty(stratum_count, int)
    first_path[stratum] = path - entry[1]
    log_mass, family_counts = (each[first_path[:, None] + np.arange(PATH_COUNT)] for each in (log_mass, family_counts))
    flat_fractions = np.bincount(stratum * PATH_COUNT + entry[1], weight, stratum_count * PATH_COUNT)
    fractions = flat_fractions.reshape(stratum_count, PATH_COUNT)

    # A path that crossed a transition late, or that covers only part of a stratum, underestimates the mass and never
    # overestimates it. Its weight therefore falls with its deficit relative to the other paths' lower bounds.
    with np.errstate(divide="ignore", invalid="ignore"):
        error = 1 / np.sqrt(family_counts * fractions)
        log_estimate = log_mass + np.log(fractions)
        log_bound = log_estimate - 2 * np.minimum(error, 2)
        deficit = np.fmin(np.maximum(log_bound.max(1, keepdims=True) - log_estimate, 0) / np.minimum(error, 1), 30)
    # Candidate modes may cover only part of a stratum, so they count only if they exceed twice every other lower bound.
    deficit[log_estimate[:, SEEDED_PATH] < log_bound[:, :SEEDED_PATH].max(1) + np.log(2), SEEDED_PATH] = np.inf
    # One family of large weight raises a path's mass and lowers its effective family count. In the product of the two,
    # these effects cancel, so the score causes no bias.
    score = family_counts * np.exp(np.maximum(log_mass - log_mass.max(1, keepdims=True), -100) - deficit**2 / 2)

    # Each particle is left out of its own path's score, because the masses would otherwise be biased upwards.
    own_score = score[entry] * np.maximum(fractions[entry] - weight, 0)
    total_score = own_score + ((score * fractions)[:, None] * (1 - np.eye(PATH_COUNT))).sum(2)[entry]
    has_other_particles = total_score > 1e-6 * score[entry] * weight
    path_weight = np.divide(own_score, total_score, out=np.ones_like(own_score), where=has_other_particles)
    return path_weight, (family_counts * (fractions > 0)).max(1)[stratum] < MIN_RELIABLE_FAMILIES
