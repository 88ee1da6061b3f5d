"""Newton's method in a trust region (Nocedal and Wright 2006, chapter 4), on the moments of samples."""

import numpy as np
from scipy.linalg import eigh

from ergmjax.inference.ergm.config import MleConfig
from ergmjax.inference.ergm.design import Design
from ergmjax.inference.ergm.sample import Moments, Sample, compute_mahalanobis_norm


class TrustRegionOptimizer:
    """Newton steps on the log-likelihood, limited to `radius` standard deviations of the statistics."""

    def __init__(self, design: Design, config: MleConfig) -> None:
        self.design, self.config, self.radius = design, config, config.initial_radius

    def compute_metric(self, moments: Moments) -> np.ndarray:
        return moments.complete_information + self.design.information_floor

    def compute_distance(self, moments: Moments) -> float:
        """Returns the distance between the mean and the observed statistics, in standard deviations."""
        return float(compute_mahalanobis_norm(moments.gradient, self.compute_metric(moments)))

    def compute_step_norm(self, step: np.ndarray, moments: Moments) -> float:
        """Returns the norm of `step` in the metric or, if larger, the maximum change in a dyad's log-odds.

        The second bound limits steps in the statistics of rare configurations, whose variance is small.
        """
        return max(np.sqrt(step @ self.compute_metric(moments) @ step), abs(self.design.toggle_changes @ step).max())

    def compute_newton_step(self, moments: Moments, regularize: bool = True) -> np.ndarray:
        # With missing ties the log-likelihood need not be concave, so the eigenvalues are made positive.
        metric = self.compute_metric(moments)
        values, vectors = eigh(moments.information + regularize * (metric - moments.complete_information), metric)
        return vectors @ (moments.gradient @ vectors / np.maximum(abs(values), 0.02 if regularize else 1e-9))

    def propose_step(self, moments: Moments) -> np.ndarray:
        """Returns the Newton step, scaled to lie within the trust region."""
        step = self.compute_newton_step(moments, regularize=len(moments.chain_deviations) > 0)
        return step * min(1, self.radius / max(self.compute_step_norm(step, moments), 1e-300))

    def evaluate_step(self, start: Sample, end: Sample) -> float:
        """Returns the increase of the objective from `start` to `end` by the trapezoid rule, and updates the radius."""
        step = end.theta - start.theta
        start_slope, end_slope = start.moments.gradient @ step, end.moments.gradient @ step
        norm = self.compute_step_norm(step, start.moments)
        if end_slope < -start_slope / 2 and norm > 1:
            self.radius = norm / 2
        elif norm > 0.9 * self.radius:
            self.radius *= 1.6
        return float(start_slope + end_slope) / 2

    def shrink_step(self, start: Sample, step: np.ndarray) -> np.ndarray:
        """Sets the radius to half the norm of the rejected `step`, and returns a new step from `start`."""
        self.radius = self.compute_step_norm(step, start.moments) / 2
        # The step towards the MPLE need not be an ascent direction.
        return step / 2 if start.moments.gradient @ step > 0 else self.propose_step(start.moments)

    def maximize_importance_likelihood(self, sample: Sample) -> np.ndarray | None:
        """Returns the θ that maximizes the likelihood estimated from `sample`, or None if it is too far to reweight."""
        config, theta, moments = self.config, sample.theta, sample.moments
        deviation_norms = compute_mahalanobis_norm(moments.chain_deviations, self.compute_metric(moments))
        noise_variance = (deviation_norms**2).sum() / max(1, len(deviation_norms)) ** 2
        if self.compute_distance(moments) ** 2 > config.max_reweighting_distance**2 + noise_variance:
            return None
        for _ in range(20):
            step = self.compute_newton_step(moments, regularize=False)
            if (
                moments.effective_fraction < config.min_effective_fraction
                or not self.compute_step_norm(step, moments) < 3
            ):
                return None
            if self.compute_step_norm(step, moments) < 1e-7:
                return theta if eigh(moments.information, self.compute_metric(moments))[0][0] > 1e-8 else None
            theta = theta + step
            moments = sample.compute_moments(theta)
        return None
