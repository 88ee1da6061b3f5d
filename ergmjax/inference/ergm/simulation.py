"""Simulation of networks from a fitted model, in its dominant mode."""

import math
import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from ergmjax.equilibrium.annealed import MAX_ANNEALED_NODES
from ergmjax.equilibrium.enumeration import is_enumerable
from ergmjax.equilibrium.weighted_draws import DISTRIBUTION_LEVEL, draw_unweighted_graphs
from ergmjax.graphs import bitset
from ergmjax.inference.chains import Chains
from ergmjax.inference.ergm.competing_modes import compute_log_z_bounds, find_competing_mode
from ergmjax.inference.ergm.path_sampling import Path, estimate_log_z, match_independent_model
from ergmjax.inference.ergm.problem import Observation
from ergmjax.inference.errors import DegeneracyError
from ergmjax.inference.kernel_selection import configure_sampler
from ergmjax.mcmc.diagnostics import CONSTANT_TOLERANCE, estimate_autocorrelation_time, is_stationary
from ergmjax.model.model import Model
from ergmjax.model.parameter_map import GraphStatistics, NaturalParameters
from ergmjax.runtime.execution_context import ExecutionContext, validate_seed
from ergmjax.runtime.resources import check_memory
from ergmjax.terms.term_set import TermSet

# Burn-in ends with a stationary round that has this effective sample size per chain. Each round is twice as long as
# the last, and its halves may differ by MAX_DRIFT standard deviations.
MIN_ESS_PER_CHAIN, MAX_DRIFT, DRAWS_PER_ROUND, MAX_BURN_IN_ROUND_COUNT = 4, 0.5, 16, 9
CHAIN_COUNT = 32
MAX_FAST_ANNEALING_NODE_COUNT = 64

_NO_CONVERGENCE_MESSAGE = (
    "At these coefficients, chains started at the observed network do not converge to the model's dominant mode"
)
_SIMULATE_HINT = "To run chains without this check, use simulate(key, fit.model, coefficients)."


def simulate_networks(
    models: Sequence[Model], theta: pd.Series, count: int, seed: int, context: ExecutionContext
) -> list[np.ndarray]:
    """Returns graphs (count, n, n) for each model."""
    check_memory(f"{count:,} graphs", 6 * count * sum(model.n**2 for model in models), "Decrease count.")
    return [
        _draw_equilibrium_graphs(item, item.model.terms, theta, count, subseed, context)
        for item, subseed in _assign_seeds(models, seed)
    ]


def simulate_completions(
    models: Sequence[Model], theta: pd.Series, seed: int, context: ExecutionContext
) -> list[np.ndarray]:
    """Returns the same number of completions of each model's network: one, unless some network has missing dyads."""
    pairs = _assign_seeds(models, seed)
    count = CHAIN_COUNT if any(observation.is_missing.any() for observation, _ in pairs) else 1
    return [
        _draw_equilibrium_graphs(item, item.completion_terms, theta, count, subseed ^ 1, context)
        if item.is_missing.any()
        else np.repeat(item.ties[None], count, axis=0)
        for item, subseed in pairs
    ]


def _assign_seeds(models: Sequence[Model], seed: int) -> list[tuple[Observation, int]]:
    seeds = np.random.default_rng(validate_seed(seed)).integers(2**62, size=len(models)).tolist()
    return list(zip(map(Observation.from_model, models), seeds, strict=True))


def _draw_equilibrium_graphs(
    observation: Observation, terms: TermSet, theta: pd.Series, count: int, seed: int, context: ExecutionContext
) -> np.ndarray:
    """Returns nearly independent graphs (count, n, n) from the sample space of `terms`.

    They come from enumeration if it is possible, else from chains started at the observed network if those converge,
    else by annealing. `theta` has all coefficients by name, and may override those of offset terms.
    """
    y, parameters = observation.ties, NaturalParameters(theta[list(terms.names)].values, observation.model.offset)
    if not is_enumerable(terms):
        chains = Chains.from_graph(terms, y, configure_sampler(terms, y), CHAIN_COUNT, seed)
        if converged := _burn_in_chains(chains, y, parameters, context):
            (chains, autocorrelation_time), batches = converged, []
            for _ in range(math.ceil(count / CHAIN_COUNT)):
                chains, _ = chains.run_schedule([(parameters, math.ceil(1.5 * autocorrelation_time))], context)
                batches.append(chains.unpack_graphs())
            return np.concatenate(batches)[:count]
    if terms.n <= MAX_ANNEALED_NODES:
        if terms.n > MAX_FAST_ANNEALING_NODE_COUNT:
            message = f"{_NO_CONVERGENCE_MESSAGE}. Annealing {terms.n} nodes can take many minutes. {_SIMULATE_HINT}"
            warnings.warn(message, stacklevel=5)
        level = 1 if terms.n > 32 else DISTRIBUTION_LEVEL
        rows, is_converged = draw_unweighted_graphs(
            terms, parameters.tie_offset, parameters.coefficients, count, seed, level, context
        )
        if is_converged:
            return np.random.default_rng(seed).permutation(bitset.unpack_on_host(rows[: bitset.count_words(terms.n)]))
    cause = "did not converge" if terms.n <= MAX_ANNEALED_NODES else f"is limited to {MAX_ANNEALED_NODES} nodes"
    raise DegeneracyError(f"{_NO_CONVERGENCE_MESSAGE}, and annealing {cause} (n = {terms.n}). {_SIMULATE_HINT}")


def _burn_in_chains(
    chains: Chains, y: np.ndarray, parameters: NaturalParameters, context: ExecutionContext
) -> tuple[Chains, float] | None:
    """Returns the stationary chains and their autocorrelation time, or None unless they reach the dominant mode."""
    for interval in (2**index for index in range(MAX_BURN_IN_ROUND_COUNT)):
        chains, draws = chains.run_schedule([(parameters, interval)] * DRAWS_PER_ROUND, context)
        points = (draws := draws.select_graphs(slice(DRAWS_PER_ROUND // 4, None))).stack_columns()
        time = estimate_autocorrelation_time(points).max()
        if len(points) / time >= MIN_ESS_PER_CHAIN and is_stationary(points, z_score=0, tolerance=MAX_DRIFT).all():
            is_dominant = chains.terms.is_dyad_independent or _is_dominant_mode(
                chains, y, parameters, draws, time * interval, context
            )
            return (chains, time * interval) if is_dominant else None
    return None


def _is_dominant_mode(
    chains: Chains,
    y: np.ndarray,
    parameters: NaturalParameters,
    draws: GraphStatistics,
    autocorrelation_time: float,
    context: ExecutionContext,
) -> bool:
    """Returns whether every other mode is negligible beside the mode of `draws`."""
    find_mode = partial(find_competing_mode, chains, y, parameters, draws, autocorrelation_time, context=context)
    # A lower bound on log Z is cheap and usually sufficient. In clustered graphs it is loose, so path sampling follows.
    if not find_mode(compute_log_z_bounds(chains, range(4), parameters).mean()):
        return True
    reference = match_independent_model(chains.terms, parameters, draws.tie_counts.mean())
    (path,), (log_z,), (error,) = estimate_log_z(
        [Path(chains, reference, parameters, autocorrelation_time)], 0, context
    )
    # If the chains end in another mode, the estimate of log Z is that of the other mode.
    points, final_points = draws.stack_columns(), chains.evaluate_statistics(path.chains.state.rows).stack_columns()
    mean = points.mean((0, 1))
    has_returned = (abs(final_points.mean(0) - mean) <= points.std((0, 1)) + CONSTANT_TOLERANCE * abs(mean)).all()
    return bool(has_returned) and not find_mode(log_z - 3 * error)
