"""The estimation of log Z by path sampling (Gelman and Meng 1998) from a dyad-independent model, whose Z is exact."""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import roots_legendre

from ergmjax.graphs.sample_space import SampleSpace
from ergmjax.inference.chains import ChainRun, Chains, run_schedules
from ergmjax.model.parameter_map import NaturalParameters
from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.terms.dyadic import Edges
from ergmjax.terms.term_set import TermSet

MIN_QUADRATURE_NODE_COUNT = 24
# The number of sweeps between quadrature nodes, as a fraction of the autocorrelation time.
THINNING_FRACTION = 0.6
MAX_LOG_ODDS_SHIFT = 100


class Path(NamedTuple):
    """A line from the dyad-independent `reference` to the `target`, at which `chains` have `autocorrelation_time`."""

    chains: Chains
    reference: NaturalParameters
    target: NaturalParameters
    autocorrelation_time: float

    @property
    def direction(self) -> NaturalParameters:
        return self.target.add_scaled(self.reference, -1)

    def build_run(self, fractions: np.ndarray) -> ChainRun:
        """Returns a run with one draw at each of the `fractions` of the distance from the reference."""
        # In mean-field theory, the mixing rate decreases linearly with the distance from the independent model.
        mixing_rates, direction = 1 - fractions + fractions / self.autocorrelation_time, self.direction
        sweep_counts = np.maximum(np.rint(THINNING_FRACTION / mixing_rates), 1).astype(int).tolist()
        parameters = (self.reference.add_scaled(direction, fraction) for fraction in fractions)
        return ChainRun(self.chains, list(zip(parameters, sweep_counts, strict=True)))


def estimate_log_z(
    paths: list[Path], draw_count: float, context: ExecutionContext
) -> tuple[list[Path], np.ndarray, np.ndarray]:
    """Returns `paths` with their final chains, the log Z of the mode that each is in at its target, and the errors.

    The chains move to the reference and back. They lag behind the coefficients in both directions, so the two biases
    cancel in the mean.
    """
    node_count = max(MIN_QUADRATURE_NODE_COUNT, math.ceil(draw_count / paths[0].chains.chain_count / 2))
    nodes, weights = roots_legendre(node_count)
    fractions, results = (1 + np.r_[nodes[::-1], nodes]) / 2, []
    final_chains, draws_by_path = run_schedules([path.build_run(fractions) for path in paths], context)
    for path, draws in zip(paths, draws_by_path, strict=True):
        integrands = np.split(path.direction.compute_log_weights(draws), 2)
        forward, backward = (weights / 2 @ integrand for integrand in integrands)
        reference = _compute_independent_log_z(path.chains.terms, *path.reference)
        # Lag alone separates the two integrals by about their variance. Any excess is hysteresis at a transition.
        gap, total, chain_count = forward - backward, forward + backward, len(forward)
        hysteresis = max(0, abs(gap.mean()) - gap.var() - 4 * gap.std() / math.sqrt(chain_count))
        error = np.hypot(total.std(ddof=1) / math.sqrt(chain_count), hysteresis) / 2
        results.append((float(reference) + total.mean() / 2, error))
    log_z, errors = np.transpose(results)
    return [path._replace(chains=chains) for path, chains in zip(paths, final_chains, strict=True)], log_z, errors


def match_independent_model(terms: TermSet, parameters: NaturalParameters, tie_count: float) -> NaturalParameters:
    """Returns `parameters` without the dyad-dependent terms, and with the tie offset set for a mean of `tie_count`."""
    from scipy.optimize import minimize_scalar

    coefficients, offset = parameters.coefficients * terms.dyad_independent_mask, parameters.tie_offset

    def compute_loss(shift: float) -> float:
        return float(_compute_independent_log_z(terms, coefficients, np.float64(offset + shift))) - shift * tie_count

    shift = minimize_scalar(compute_loss, bounds=(-MAX_LOG_ODDS_SHIFT, MAX_LOG_ODDS_SHIFT)).x
    return NaturalParameters(coefficients, offset + shift)


@bounded_jit
def _compute_independent_log_z(terms: TermSet, theta: Array, offset: Array) -> Array:
    """Returns the exact log Z for a `theta` (p,) whose dyad-dependent coefficients are 0."""
    dyad_log_odds = replace(terms, space=SampleSpace(terms.n, terms.directed)).compute_log_odds(theta[:, None])
    edges = sum(theta[index] for index, term in terms.statistics_by_index.items() if isinstance(term, Edges))
    log_odds = offset + edges + (0 if dyad_log_odds is None else dyad_log_odds[..., 0])
    is_free, is_fixed_tie = terms.space.unpack_masks()
    return jnp.where(is_free, jax.nn.softplus(log_odds), is_fixed_tie * log_odds).sum() / (2 - terms.directed)
