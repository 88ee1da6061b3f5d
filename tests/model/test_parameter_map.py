"""The map from free coefficients to natural parameters."""

import jax
import numpy as np
import pytest

import ergmjax as ej

FORMULA = "edges + offset(kstar(2)) + triangle"


def test_map_inserts_fixed_coefficients_and_adds_the_norm_and_the_reference_measure():
    parameter_map = ej.Model(FORMULA, 7, norm="epibolic", reference="sparse", offset_coef=0.5).parameter_map
    coefficients, tie_offset = parameter_map(np.array([-1.0, 2.0]))
    assert (coefficients.tolist(), tie_offset) == ([-1, 0.5, 2], pytest.approx(np.log(3 / 7)))
    with pytest.raises(ValueError, match=r"theta must have shape \(2,\)"):
        parameter_map(np.zeros(3))


def test_map_is_a_run_time_argument_of_differentiable_code():
    traced_calls = []

    @jax.jit
    def compute_log_odds(theta, parameter_map):
        traced_calls.append(None)
        return parameter_map(theta).compute_log_odds(np.array([1.0, 4.0, 2.0]))

    for norm, offset, fixed_value in [("epibolic", np.log(3), 0.5), ("symphonic", -np.log(3), -1.0)]:
        parameter_map = ej.Model(FORMULA, 7, norm=norm, offset_coef=fixed_value).parameter_map
        value, gradient = jax.value_and_grad(compute_log_odds)(np.ones(2), parameter_map)
        assert (float(value), gradient.tolist()) == (pytest.approx(3 + 4 * fixed_value + offset), [1, 2])
    assert len(traced_calls) == 1
