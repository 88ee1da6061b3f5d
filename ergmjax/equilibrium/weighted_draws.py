"""Draws packed graphs, with their probabilities, from the equilibrium at one coefficient vector."""

import copy
from collections import deque
from itertools import islice
from typing import Any

import numpy as np

from ergmjax.equilibrium.annealed import DEFAULT_EFFORT, DEFAULT_TOLERANCE, AnnealingMethod
from ergmjax.equilibrium.annealing.populations import PARTICLE_COUNT, SEEDED_PATH, PopulationState
from ergmjax.equilibrium.enumeration import draw_exact_graphs, is_enumerable
from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.terms.term_set import TermSet

# A distribution needs more graphs than a mean does, so every path starts at this level, with 8 populations.
DISTRIBUTION_LEVEL = 4
# The number of particles in all unseeded paths at level 1. Each further level doubles it.
BASE_PARTICLE_COUNT = SEEDED_PATH * PARTICLE_COUNT
# The effective sample size that is assumed for a resolved point.
MIN_EFFECTIVE_SAMPLE_SIZE = 64
# The number of blocks of Gibbs sweeps within which chains must decorrelate from their start graphs.
MAX_SWEEP_BLOCKS = 12
# This fraction of the chains starts from uniformly chosen particles, so that modes of low probability keep some chains.
UNIFORM_FRACTION = 1 / 8


def draw_unweighted_graphs(
    terms: TermSet, offset: float, theta: np.ndarray, draw_count: int, seed: int, level: int, context: ExecutionContext
) -> tuple[np.ndarray, bool]:
    """Returns equally weighted packed graphs at `theta` (p,), sorted by density, and whether the point is resolved."""
    method = AnnealingMethod(ObservableSet(terms), offset, seed, DEFAULT_TOLERANCE, DEFAULT_EFFORT, level)
    rows, probability, resolved = draw_weighted_graphs(method, theta[:, None], draw_count, context)
    return rows[..., resample_by_density(rows, probability, draw_count, seed)], resolved[0]


def draw_weighted_graphs(
    method: AnnealingMethod, theta: np.ndarray, exact_draw_count: int, context: ExecutionContext
) -> tuple[np.ndarray, ...]:
    """Returns packed graphs at `theta` (p, 1), their probabilities, and whether the point is resolved.

    An enumerable model gives `exact_draw_count` independent draws. Otherwise the level of `method` sets their number.
    """
    if is_enumerable(method.observable_set.terms):
        sample = draw_exact_graphs(method.observable_set, theta[:, 0], method.offset, method.seed, exact_draw_count)
        return *sample, np.array([True])
    if method.initial_level > 1:
        # A pilot run gives the probabilities of the modes at far lower cost. If chains mix within the modes, Gibbs
        # sweeps from its particles then give as many distinct graphs as a full run.
        pilot = copy.copy(method)
        pilot.initial_level, chain_count = 0, BASE_PARTICLE_COUNT << method.initial_level - 1
        rows, probability, resolved = _draw_by_annealing(pilot, theta, context)
        if not resolved[0]:
            return rows, probability, resolved
        proposal = (1 - UNIFORM_FRACTION) * probability + UNIFORM_FRACTION / len(probability)
        start_indices = resample_by_density(rows, proposal, chain_count, method.seed + 1)
        weights = (probability / proposal)[start_indices]
        if (final_rows := _decorrelate_chains(pilot, theta, rows[..., start_indices], weights, context)) is not None:
            return final_rows, weights / weights.sum(), resolved
    return _draw_by_annealing(method, theta, context)


def resample_by_density(
    rows: np.ndarray, probability: np.ndarray, draw_count: int, seed: int, shift: float | None = None
) -> np.ndarray:
    """Returns the indices of a systematic resample of packed graphs, in ascending order of density.

    Draw k is at the quantile (k + shift) / draw_count. By default, `shift` is uniformly random.
    """
    rng = np.random.default_rng(seed)
    order = np.lexsort([rng.random(len(probability)), np.bitwise_count(rows).sum((0, 1))])
    cumulative, positions = np.cumsum(probability[order]), np.arange(draw_count) + (shift or rng.random())
    return order[np.searchsorted(cumulative, positions / draw_count * cumulative[-1])]


def _draw_by_annealing(method: AnnealingMethod, theta: np.ndarray, context: ExecutionContext) -> tuple[Any, ...]:
    _, populations, estimate, resolved = deque(
        method.run_rounds(theta, np.arange(1), context.copy_without_state()), maxlen=1
    )[0]
    has_weight = estimate.probability.ravel() > 0
    return (
        np.concatenate(populations.rows, axis=-1)[..., has_weight],
        estimate.probability.ravel()[has_weight],
        resolved,
    )


def _decorrelate_chains(
    method: AnnealingMethod, theta: np.ndarray, rows: np.ndarray, weights: np.ndarray, context: ExecutionContext
) -> np.ndarray | None:
    """Runs chains from `rows`, and returns their graphs, or None if they do not decorrelate within MAX_SWEEP_BLOCKS.

    They are decorrelated when their autocorrelation adds less error to a mean than their finite number does.
    """
    blocks, chain_count = method.continue_chains(theta, rows, context), len(weights)
    random_chains = np.random.default_rng(method.seed).choice(chain_count, chain_count, p=weights / weights.sum())

    def get_rows_and_values(populations: PopulationState) -> tuple[np.ndarray, np.ndarray]:
        values = np.nan_to_num(np.hstack(populations.observable_sums[:, : method.observable_set.value_count]))
        return np.concatenate(populations.rows, axis=-1), values

    first_rows, first_values = get_rows_and_values(next(blocks))
    for rows, values in map(get_rows_and_values, islice(blocks, MAX_SWEEP_BLOCKS)):
        # These are the mean distances, in ties and in each observable, from a chain to its own first state and to the
        # first state of a random chain.
        within_chain, between_chains = (
            np.vstack([np.bitwise_count(rows ^ first_rows[..., k]).sum((0, 1)), (values - first_values[:, k]) ** 2])
            @ weights
            for k in (slice(None), random_chains)
        )
        # The absolute tolerance is for a mode of one graph, where only chains of negligible weight differ.
        if (within_chain >= (1 - np.sqrt(MIN_EFFECTIVE_SAMPLE_SIZE / chain_count)) * between_chains - 1e-9).all():
            return rows
    return None
