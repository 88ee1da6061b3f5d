"""Standard errors that depend on graphs too rare to sample, in a model that factorizes by column."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import comb, softmax

import ergmjax as ej
from ergmjax.inference.ergm.config import EstimatorConfig, MleConfig

N, FORMULA = 18, "edges + gwidegree(0.5, fixed=TRUE)"
IN_DEGREES = [6, 8, 8, 10, 10, 10, 10, 10, 10, 10, 11, 11, 11, 12, 12, 13, 13, 16]


def build_network():
    y = np.zeros((N, N))
    for node, degree in enumerate(IN_DEGREES):
        y[(node + 1 + np.arange(degree)) % N, node] = 1
    return ej.Network(y, directed=True)


def compute_exact_standard_errors():
    degrees = np.arange(N)
    statistics = np.c_[degrees, -np.exp(0.5) * (1 - np.exp(-0.5)) ** degrees]
    statistics -= statistics[IN_DEGREES].mean(0)

    def compute_probabilities(*theta):
        return softmax(np.log(comb(N - 1, degrees)) + statistics @ theta)

    def match_tie_count(gwidegree):
        edges = brentq(lambda edges: compute_probabilities(edges, gwidegree) @ statistics[:, 0], -5, 5)
        return compute_probabilities(edges, gwidegree)

    probabilities = match_tie_count(brentq(lambda gwidegree: match_tie_count(gwidegree) @ statistics[:, 1], -5, 100))
    return np.sqrt(np.linalg.inv(N * (statistics.T * probabilities) @ statistics).diagonal())


def test_standard_error_includes_rare_low_degrees():
    np.testing.assert_allclose(ej.fit(FORMULA, build_network()).se, compute_exact_standard_errors(), rtol=0.15)


@pytest.mark.slow
def test_standard_error_dominated_by_unsampled_graphs_raises_convergence_error():
    with pytest.raises(ej.ConvergenceError, match=r"standard error of gwideg\.fixed\.0\.5 .* too rare"):
        ej.fit(FORMULA, build_network(), config=EstimatorConfig(mle=MleConfig(max_rare_event_ess=1)))
