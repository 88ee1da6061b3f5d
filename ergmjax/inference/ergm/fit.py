"""`fit`, which validates its arguments, runs an estimator and builds the result."""

from typing import Any

import numpy as np

from ergmjax.graphs.adjacency import is_traced, to_real_array
from ergmjax.inference.ergm.config import EstimatorConfig, FitConfig
from ergmjax.inference.ergm.contrastive_divergence import DEFAULT_SWEEP_COUNT, fit_contrastive_divergence
from ergmjax.inference.ergm.cross_validation import cross_validate
from ergmjax.inference.ergm.design import Design
from ergmjax.inference.ergm.mle import fit_mle
from ergmjax.inference.ergm.mple import Imputer, fit_mple
from ergmjax.inference.ergm.penalty import validate_l2
from ergmjax.inference.ergm.problem import Problem, build_models, is_network_list
from ergmjax.inference.ergm.result import Fit
from ergmjax.inference.ergm.search import check_unpenalized_estimate
from ergmjax.inference.errors import InfiniteEstimateError
from ergmjax.inference.execution import open_fit_context
from ergmjax.inference.result import Estimate
from ergmjax.model.norms.norm import Norm
from ergmjax.runtime.execution_context import validate_seed
from ergmjax.runtime.validation import validate_choice, validate_integer, validate_positive

METHODS = ("mle", "mple", "cd")
DEFAULT_PRECISION = 0.04


def fit(
    formula: str,
    network: Any,
    method: str = "mle",
    l2: float | str = 0.0,
    seed: int = 0,
    *,
    directed: bool | None = None,
    norm: str | Norm = "unilateral",
    reference: str = "counting",
    free: Any = None,
    offset_coef: Any = None,
    sweeps: int | None = None,
    persistent: bool = False,
    precision: float = DEFAULT_PRECISION,
    effort: float = 1,
    progress: bool = True,
    config: EstimatorConfig | None = None,
) -> Fit:
    """Estimates a model's coefficients from observed networks. With a norm, the coefficients are the agents' utilities.

    Args:
        formula: The terms in the syntax of R's ergm, such as "edges + triangle".
        network: A Network, any input that `Network` accepts, or a list of networks with common coefficients.
        method: "mle" (maximum likelihood), "mple" (maximum pseudo-likelihood) or "cd" (contrastive divergence).
        l2: The weight of the penalty Σβ², or "cv" to choose it by cross-validating the pseudo-likelihood.
        seed: The seed of all random numbers.
        directed, norm, reference, free, offset_coef: As for `Model`.
        sweeps, persistent: For "cd" only: the number of Gibbs sweeps in each gradient step (default 8), and whether
            the chains continue from one step to the next instead of restarting at the observed network.
        precision: The maximum Monte Carlo error, as a fraction of each standard error. The target error of the
            log-likelihood is half this value.
        effort: A factor, at least 1, on the limits of iterations and draws at which the fit raises an error.
        progress: Whether a long fit displays its progress.
        config: The tuning of the estimators, as an `EstimatorConfig` from `ergmjax.inference.ergm.config`.

    Raises:
        FitError: No estimate exists, or it did not converge. The message names the terms and suggests changes.

    >>> from ergmjax import datasets
    >>> fit("edges", datasets.florentine_marriage()).coef.round(3).to_dict()
    {'edges': -1.609}
    """
    method = validate_choice("method", method.lower() if isinstance(method, str) else method, METHODS)
    if not isinstance(persistent, bool):
        raise ValueError(f"persistent must be True or False, not {persistent!r}.")
    if method != "cd" and (sweeps is not None or persistent):
        raise ValueError(f'sweeps and persistent are options of the method "cd", but the method is "{method}".')
    sweeps = validate_integer("sweeps", DEFAULT_SWEEP_COUNT if sweeps is None else sweeps, 1, 10**6)
    if not 0.001 <= validate_positive("precision", precision) <= 0.1:
        raise ValueError(f"precision must be from 0.001 to 0.1, not {precision}.")
    if validate_positive("effort", effort) < 1:
        raise ValueError(f"effort must be at least 1, not {effort}.")
    if not isinstance(tuning := EstimatorConfig() if config is None else config, EstimatorConfig):
        raise ValueError(f"config must be an EstimatorConfig, not {config!r}.")
    penalty = _parse_penalty(l2)
    models = build_models(
        formula, network, directed, norm=norm, reference=reference, free=free, offset_coef=offset_coef
    )
    problem, seed = Problem.from_models(models), validate_seed(seed)
    free = free if isinstance(free, str | None) else _get_common_free_mask(problem)

    with open_fit_context(progress) as (context, report_progress):
        config = FitConfig(
            **vars(tuning),
            seed=seed,
            precision=precision,
            effort=effort,
            context=context,
            report_progress=report_progress,
        )
        design, curve = Design.from_problem(problem), None
        if penalty is None:
            is_imputed = problem.has_missing and not problem.terms.is_dyad_independent
            imputed = Imputer(problem, config).draw_design(design.fit_independent_model(0)) if is_imputed else design
            curve = cross_validate(imputed, seed, report_progress)
            penalty = float(curve.idxmax())
        design = design.replace_penalty(penalty)
        suspected_error = None if penalty else check_unpenalized_estimate(design, context, is_mple=method == "mple")
        estimate = _run_estimator(design, config, method, sweeps, persistent, suspected_error)

    return Fit.from_estimate(
        estimate,
        problem.terms.names,
        models[0].offset_coef,
        formula=formula,
        networks=tuple(observation.network for observation in problem.observations),
        is_list=is_network_list(network),
        norm=norm,
        reference=reference,
        free=free,
        method=method,
        settings={"sweeps": sweeps, "persistent": persistent} if method == "cd" else {},
        seed=seed,
        l2=penalty,
        cv=curve,
        is_dyad_independent=problem.terms.is_dyad_independent,
        observation_count=problem.dyad_count,
    )


def _get_common_free_mask(problem: Problem) -> np.ndarray:
    """Returns the mask of free dyads, which must be the same for all networks."""
    first, *others = (observation.model.terms.space.get_free_dyads() for observation in problem.observations)
    if not all(np.array_equal(first, other) for other in others):
        raise ValueError(
            "The networks have different free dyads. Store each network's mask as a covariate, and pass the "
            "covariate's name as free."
        )
    return first


def _parse_penalty(l2: Any) -> float | None:
    """Returns `l2` as a float, or None for "cv"."""
    if is_traced(l2):
        raise ValueError("JAX cannot trace fit. To differentiate through an estimate, use mple(model, y, l2).")
    if isinstance(l2, str) and l2.lower() == "cv":
        return None
    if isinstance(l2, str | bool | None) or (value := to_real_array(l2, "l2")).ndim:
        raise ValueError(f'l2 must be one number or "cv", not {l2!r}.')
    validate_l2(value)
    return float(value)


def _run_estimator(
    design: Design,
    config: FitConfig,
    method: str,
    sweep_count: int,
    persistent: bool,
    suspected_error: InfiniteEstimateError | None,
) -> Estimate:
    # In a dyad-independent model, all three estimators are the same logistic regression.
    if method == "mple" or design.problem.terms.is_dyad_independent:
        return fit_mple(design, config)
    if method == "mle":
        return fit_mle(design, config, suspected_error)
    if suspected_error:
        # Gradient steps shrink along a direction of recession and can appear to converge, so the MLE decides first.
        fit_mle(design, config, suspected_error)
    return fit_contrastive_divergence(design, config, sweep_count, persistent)
