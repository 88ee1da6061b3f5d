"""The targets and limits on a sample's effective sample size (ESS), autocorrelation time and tie counts."""

import numpy as np

from ergmjax.inference.ergm.ensembles import Ensembles
from ergmjax.inference.ergm.problem import Problem
from ergmjax.inference.ergm.sample import Moments, Sample
from ergmjax.inference.errors import ConvergenceError, DegeneracyError, format_names
from ergmjax.runtime.argument_format import format_argument, format_argument_name

DIVERGENCE_MESSAGE = (
    "in {:,} optimization steps, chains diverged from the observed network to far denser or sparser graphs"
)
_STABILITY_HINT = (
    "Remove such a term, or replace it with one that saturates, such as gwesp(0.25, fixed=TRUE) for triangles or "
    "gwdegree(0.25, fixed=TRUE) for stars. Terms for node attributes can also help."
)


def predict_ess(ensembles: Ensembles, sample: Sample, update_count: float) -> float:
    """Returns the ESS that `update_count` dyad updates give, if the chains mix as they did in `sample`."""
    sweep_lengths = [ensemble.sweep_length for ensemble in ensembles.sampled]
    # The evaluation of a draw's statistics counts as one more sweep.
    return update_count / max((sample.autocorrelation_times + 1) @ sweep_lengths, 1)


def compute_optional_ess(ensembles: Ensembles, sample: Sample) -> float:
    """Returns the ESS to which a sample continues even if `precision` requires less."""
    sampling = ensembles.config.sampling
    return min(sampling.target_ess, predict_ess(ensembles, sample, sampling.optional_update_count))


def compute_required_ess(ensembles: Ensembles, sample: Sample, moments: Moments) -> float:
    """Returns the ESS that verifies mixing, and gives the standard errors the relative error `precision`.

    It is larger if the statistics have heavy tails, or if missing ties make the information a difference.
    """
    problem, config, covariance = ensembles.problem, ensembles.config, moments.compute_covariance()
    projection = covariance / np.sqrt(covariance.diagonal())
    scores = (problem.project_statistics(part.statistics.values) @ projection for part in sample.mcmc_parts)
    variance = np.max(sum(((z - z.mean((0, 1))) ** 2).var((0, 1)) for z in scores))
    # A sample that overestimates the difference of two covariances also underestimates its own error.
    variance *= 3 if problem.has_missing else 1
    max_ess = max(2 / config.precision**2, predict_ess(ensembles, sample, config.sampling.max_update_count))
    return max(10 * max(moments.chain_deviations.shape), min(variance / 4 / config.precision**2, max_ess))


def has_diverged(ensembles: Ensembles, sample: Sample) -> bool:
    """Returns whether the tie count of some chain in `sample` exceeds its limit, or ends far from the median chain."""
    for ensemble, part in zip(ensembles.sampled, sample.mcmc_parts, strict=True):
        tie_counts, dyad_count = part.statistics.tie_counts, ensemble.observation.model.terms.dyad_count
        median = np.median(late_means := tie_counts[len(tie_counts) // 2 :].mean(0))
        scale = max(np.median(tie_counts.std(0)), np.sqrt(min(median, dyad_count - median) + 1))
        max_distance = ensembles.config.sampling.max_outlier_distance * scale
        if tie_counts.max() > ensemble.max_tie_count or abs(late_means - median).max() > max_distance:
            return True
    return False


def check_autocorrelation_time(ensembles: Ensembles, sample: Sample) -> None:
    """Raises a ConvergenceError if the chains of some ensemble mix too slowly in `sample`."""
    effort, sampling = ensembles.config.effort, ensembles.config.sampling
    for ensemble, time in zip(ensembles.sampled, sample.autocorrelation_times, strict=True):
        limit = effort * max(sampling.max_autocorrelation_time, sampling.max_updates_per_draw / ensemble.sweep_length)
        if time > limit:
            names = _get_dyad_dependent_names(ensembles.problem)
            raise ConvergenceError(
                f"MCMC did not converge for {format_names(names)}: the autocorrelation time is {time:,.0f} sweeps, "
                f"above the limit of {limit:,.0f} at {format_argument('effort', effort)}. Increase "
                f"{format_argument_name('effort')}, or change the model: a dyad-dependent term can bring it close to a "
                f"phase transition. {_STABILITY_HINT}",
                names,
            )


def make_degeneracy_error(problem: Problem, theta: np.ndarray, excess: np.ndarray, evidence: str) -> DegeneracyError:
    """Returns an error that names the dyad-dependent terms that most favour another mode.

    `excess` is that mode's statistics minus the observed ones, and `evidence` is a clause of the message.
    """
    contributions = np.where(problem.is_dyad_independent, 0, theta * excess)
    names = problem.get_names(contributions > max(contributions.max() / 10, 0)) or _get_dyad_dependent_names(problem)
    return DegeneracyError(f"The model is degenerate under {format_names(names)}: {evidence}. {_STABILITY_HINT}", names)


def _get_dyad_dependent_names(problem: Problem) -> list[str]:
    return np.array(problem.terms.names)[~problem.terms.dyad_independent_mask].tolist()
