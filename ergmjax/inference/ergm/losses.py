"""Losses and estimators as pure functions that support jit, vmap and grad."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ergmjax.graphs.adjacency import is_graph, is_traced, select_dyads, to_real_array
from ergmjax.inference.ergm.design import compute_dyad_changes
from ergmjax.inference.ergm.penalty import check_offset_coefficients, compute_penalty_centre, validate_l2
from ergmjax.inference.newton import maximize_likelihood
from ergmjax.inference.regression import Regression
from ergmjax.mcmc.simulate import draw_graphs
from ergmjax.model.model import Model, check_model, compute_statistics, get_float_dtype, reject_graph_gradient
from ergmjax.model.parameter_map import ParameterMap
from ergmjax.runtime.devices import check_device_memory
from ergmjax.runtime.jax_internals import call_with_x64
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.runtime.validation import validate_integer
from ergmjax.terms.term_set import TermSet

DEFAULT_CHAIN_COUNT = 256


def log_pseudolikelihood(model: Model, theta: Any, y: Any, *, weights: Any = None) -> Float[Array, "*batch"]:
    """Returns the sum over the free dyads of log P(the dyad is as in y | all other dyads).

    Args:
        model: The model.
        theta: Coefficients (..., p), or a mapping from their names to arrays.
        y: A Network, or graphs (..., n, n) whose leading axes broadcast with those of `theta`.
        weights: The weight of each dyad, (..., n, n). A dyad with weight 0 is omitted from the sum, but its tie
            still enters the other dyads' change statistics.

    >>> round(float(log_pseudolikelihood(Model("edges", n=3), [0.0], np.zeros((3, 3)))), 4)
    -2.0794
    """
    check_model(model, "log_pseudolikelihood(model, theta, y)")
    theta = model.coefficients(theta)
    y, weights = _validate_observations(model, y, weights, get_float_dtype(theta).itemsize)
    value = _compute_log_pseudolikelihood(model.terms, model.offset, theta, y, weights)
    return reject_graph_gradient("log_pseudolikelihood", value, y)


def mple(model: Model, y: Any, l2: Any = 0.0, *, weights: Any = None) -> Float[Array, "*batch p"]:
    """Returns the coefficients that maximize `log_pseudolikelihood` minus l2·Σβ², or NaN if no maximum is found.

    It is differentiable in `l2`, in `weights`, and in the covariates given to `Model.replace`. The leading axes of
    y (..., n, n), l2 (...) and weights (..., n, n) broadcast, and each batch element is a separate fit.
    """
    check_model(model, "mple(model, y)")
    l2 = to_real_array(l2, "l2")
    check_offset_coefficients(model)
    if not is_traced(l2):
        validate_l2(l2)
    y, weights = _validate_observations(model, y, weights, itemsize=8)
    estimate = _compute_mple(model.terms, model.parameter_map, compute_penalty_centre(model), l2, y, weights)
    return reject_graph_gradient("mple", estimate, y)


def contrastive_loss(
    key: Array,
    model: Model,
    theta: Any,
    y: Any,
    sweeps: Any = 1,
    *,
    chains: int = DEFAULT_CHAIN_COUNT,
    start: Any = None,
) -> Float[Array, ""]:
    """Returns the surrogate loss of contrastive divergence (Hinton 2002), for minimization with any optimizer.

    Its gradient in `theta` is the mean of the statistics after `sweeps` Gibbs sweeps from `y`, minus those of `y`. Its
    value has no meaning.

    Args:
        key, model, sweeps: As for `simulate`.
        theta: Coefficients (p,), or (..., p) with one vector for each graph.
        y: A Network, or graphs (..., n, n), over which the loss is averaged.
        chains: The number of chains that start from each graph.
        start: Initial graphs (chains, ..., n, n) to use instead of y, one for each chain. No gradient flows to them.
    """
    check_model(model, "contrastive_loss(key, model, theta, y)")
    theta, y = model.coefficients(theta), model.validate_graphs(y, "y")
    chains, start, chain_theta = validate_integer("chains", chains, 1), y if start is None else start, theta
    if start is y or np.ndim(start) <= 2:
        batch_shape = np.broadcast_shapes(theta.shape[:-1], y.shape[:-2])
        chain_theta = jnp.broadcast_to(theta, (chains, *batch_shape, theta.shape[-1]))
    simulated = draw_graphs(key, model, chain_theta, sweeps, start)
    if simulated.shape[1:-2] != np.broadcast_shapes(theta.shape[:-1], y.shape[:-2]):
        raise ValueError(f"start must be one graph, or have shape (chains, *{y.shape}), not {np.shape(start)}.")
    return reject_graph_gradient("contrastive_loss", _compute_contrast(model.terms, theta, y, simulated), y)


@bounded_jit
def _compute_contrast(terms: TermSet, theta: Array, y: Array, simulated: Array) -> Array:
    """Returns the mean of θ·(statistics of `simulated` - statistics of `y`)."""
    dtype = get_float_dtype(theta)

    # The statistics can be too large for single precision to resolve their differences.
    def compute_mean_difference(terms: TermSet, *graphs: Array) -> Array:
        after, before = (compute_statistics(terms, batch.astype(float)) for batch in graphs)
        return (after - before).mean(0).astype(dtype)

    return (theta * call_with_x64(compute_mean_difference, terms, *lax.stop_gradient((simulated, y)))).sum(-1).mean()


def _validate_observations(model: Model, y: Any, weights: Any, itemsize: int) -> tuple[Any, Any]:
    """Returns `y` and `weights` as validated arrays. `itemsize` is the number of bytes in one change statistic."""
    y = model.validate_graphs(y, "y")
    byte_count = 5 * y.size * len(model.names) * itemsize
    check_device_memory(
        f"The change statistics of graphs of shape {y.shape}", byte_count, "Use fewer graphs or statistics."
    )
    if weights is None:
        return y, np.ones((1, 1), bool)
    weights = to_real_array(weights, "weights")
    if weights.shape[-2:] != (model.n, model.n):
        raise ValueError(f"weights must have shape (..., {model.n}, {model.n}), not {weights.shape}.")
    if not is_traced(weights) and not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("weights must be finite and non-negative.")
    if not is_traced(weights) and not model.directed and not np.allclose(weights, weights.swapaxes(-1, -2)):
        raise ValueError("weights must be symmetric, because the model is undirected.")
    return y, weights


def _build_regression(terms: TermSet, offset: Array, y: Array, weights: Array, dtype: Any) -> Regression:
    """Returns the regression of y. Its offset is NaN if y is not an adjacency matrix or a weight is negative."""
    weights = jnp.broadcast_to(weights, y.shape).astype(dtype)
    weights = weights if terms.directed else (weights + weights.T) / 2
    weights = weights * terms.space.unpack_masks()[0] if terms.space.has_fixed_dyads else weights
    weights, ties = (select_dyads(matrix, terms.directed) for matrix in (weights, y.astype(dtype)))
    offset = jnp.where(is_graph(y, terms.directed) & (weights >= 0).all(), offset, jnp.nan).astype(dtype)
    return Regression(compute_dyad_changes(terms, y, dtype), offset, weights * ties, weights * (1 - ties))


@bounded_jit
def _compute_log_pseudolikelihood(terms: TermSet, offset: Array, theta: Array, y: Array, weights: Array) -> Array:
    @partial(jnp.vectorize, signature="(p),(n,n),(m,m)->()")
    def evaluate_graph(theta: Array, y: Array, weights: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return _build_regression(terms, offset, y, weights, get_float_dtype(theta)).compute_log_likelihood(theta)

    return evaluate_graph(theta, y, weights)


@bounded_jit
def _compute_mple(*arguments: Any) -> Array:
    """Solves in double precision, because the gradient can amplify rounding errors by 1 / l2²."""
    return call_with_x64(partial(_solve_mple, jnp.result_type(float)), *arguments)


def _solve_mple(
    caller_dtype: Any, terms: TermSet, parameter_map: ParameterMap, centre: Array, l2: Array, y: Array, weights: Array
) -> Array:
    @partial(jnp.vectorize, signature="(),(n,n),(m,m)->(p)")
    def solve_graph(l2: Array, y: Array, weights: Array) -> Array:
        regression = _build_regression(terms, parameter_map.tie_offset, y, weights, float)
        constraints = jnp.array(parameter_map.is_free), parameter_map.fixed_values.astype(float)
        data_epsilon = float(jnp.finfo(caller_dtype).eps)
        return maximize_likelihood(regression, l2.astype(float), centre.astype(float), *constraints, data_epsilon)

    return solve_graph(l2, y, weights).astype(caller_dtype)
