import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ergmjax as ej
from tests.truth import brute

DIRECTED = ej.Model("edges + mutual + ttriple", 3, directed=True)


def solve_potential(utility, controllers):
    """Returns the potential of all digraphs on three nodes by least squares, or None if there is none.

    `utility(agent)` returns that agent's utility for each graph.
    """
    i, j = brute.get_dyad_indices(3, True)
    equations, gains = [], []
    for d, graph in np.ndindex(6, 64):
        for agent in controllers(i[d], j[d]) if not graph >> d & 1 else ():
            equations.append(np.eye(64)[graph | 1 << d] - np.eye(64)[graph])
            gains.append(utility(agent)[graph | 1 << d] - utility(agent)[graph])
    potential = np.linalg.lstsq(equations, gains)[0]
    return potential - potential[0] if np.allclose(equations @ potential, gains) else None


def assert_improving_cycle(counterexample, utility, directed):
    y = counterexample.graph.copy()
    for agent, (i, j), adds, gain in counterexample.moves:
        assert y[i, j] != adds
        before, y[i, j] = utility(agent, y), adds
        y[j, i] = y[j, i] if directed else adds
        assert utility(agent, y) - before == pytest.approx(gain)
    np.testing.assert_array_equal(y, counterexample.graph)
    assert sum(move.gain for move in counterexample.moves) > 1e-3


@given(st.lists(st.sampled_from([0, 0, 0, 0, 0, 1]), min_size=9, max_size=9), st.sampled_from(["unilateral", "xor"]))
def test_result_matches_least_squares_solution(differences, norm):
    theta, y = np.reshape(differences, (3, 3)) + np.array([-1, 0.5, 0.25]), brute.enumerate_graphs(3, True)
    game, counts = (
        ej.check_potential(DIRECTED.replace(norm=norm), ej.PerAgent(theta)),
        brute.compute_model_statistics(DIRECTED, y),
    )
    potential = solve_potential(lambda agent: counts @ theta[agent], lambda i, j: [i, j][: 1 + (norm == "xor")])
    assert game.is_proven
    assert bool(game) == (potential is not None)
    if game:
        np.testing.assert_allclose(game.potential(y), potential, atol=1e-9)
    else:
        assert_improving_cycle(
            game.counterexample, lambda a, y: brute.compute_model_statistics(DIRECTED, y) @ theta[a], True
        )


def test_potential_is_returned_as_coefficients_if_linear_in_terms():
    theta = np.c_[[-1, -2, 0.5], np.ones(3), np.zeros(3)]
    assert ej.check_potential(DIRECTED, ej.PerAgent(theta)).theta is None
    model = ej.Model("edges + mutual + sender", 3, directed=True)
    game = ej.check_potential(model, ej.PerAgent(np.c_[theta, np.zeros(3)]))
    np.testing.assert_allclose(game.theta, [-1, 1, -1, 1.5])
    assert "sender3" in repr(game)


def test_sampled_check_detects_one_deviating_agent():
    model, theta = ej.Model("edges + mutual", 150, directed=True), np.c_[np.linspace(-3, 0, 150), np.ones(150)]
    game = ej.check_potential(model, ej.PerAgent(theta))
    assert game
    assert not game.is_proven
    theta[97, 1] = 1.01
    game, *others = (ej.check_potential(model, ej.PerAgent(theta), seed) for seed in range(8))
    assert not any(others)
    assert_improving_cycle(game.counterexample, lambda a, y: theta[a] @ [y.sum(), (y * y.T).sum() / 2], True)


def test_utilities_of_own_centered_stars_have_no_potential():
    def utility(agent, y, theta=None):
        return y[agent].sum() ** 2

    game = ej.check_potential(ej.Model("edges", 4, norm="symphonic"), ej.Utility(utility))
    assert_improving_cycle(game.counterexample, utility, False)
    assert "Not a potential game" in repr(game)


def test_float32_rounding_is_within_tolerance():
    tie_values = np.random.default_rng(0).random((30, 30))
    tie_values, model = jnp.asarray(tie_values + tie_values.T, jnp.float32), ej.Model("edges", 30, norm="symphonic")
    assert ej.check_potential(
        model, ej.Utility(lambda agent, y, _: jnp.where(y[agent] > 0, tie_values[agent], 0).sum())
    )


def test_non_pivotal_controller_utility_is_ignored():
    model = ej.Model("edges", 3, norm=ej.Norm("unilateral", ej.Control.committee(3, ["chair", "clerk"])))
    assert ej.check_potential(model, ej.PerAgent({"chair": [2], "clerk": [-5]})).theta.tolist() == pytest.approx([2])


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="no batch"):
        ej.check_potential(DIRECTED, np.zeros((2, 3)))
    with pytest.raises(ValueError, match="NaN or infinite"):
        ej.check_potential(DIRECTED, ej.Utility(lambda agent, y, theta: jnp.log(y.sum())))


@pytest.mark.slow
def test_sampled_check_includes_the_complete_graph():
    def utility(agent, y, theta):
        return (agent == 0) * (y.sum() == 60 * 59)

    game = ej.check_potential(ej.Model("edges", 60, norm="symphonic"), ej.Utility(utility))
    assert game.counterexample.graph.sum() == 60 * 59 - 2
