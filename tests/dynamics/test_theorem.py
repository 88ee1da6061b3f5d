"""Theorem 1: the stationary distribution is the ERGM of the potential, with the offset that the rule implies."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ergmjax as ej
from ergmjax.model.norms.rules import Rule
from tests.truth import brute, choices
from tests.truth.choices import RULES

HISTORY_COUNT, BURN_IN_TIME = 20_000, 50
CASES_BY_DIRECTION = {
    False: (4, "edges + kstar(2) + triangle", [-0.4, -0.2, 0.8]),
    True: (3, "edges + mutual + ttriple", [-0.6, 0.9, 0.3]),
}


def has_chair_and_another_offer(offers):
    return offers[0] and any(offers[1:])


def compute_potentials(model, theta):
    y = brute.enumerate_graphs(model.n, model.directed)
    return brute.compute_statistics(model.formula_terms.names, y, model.directed, model.network) @ theta


def sample_stationary_graphs(model, theta, **options):
    y = ej.choice_process(jax.random.key(2), model, theta, [BURN_IN_TIME], **options)
    return brute.get_graph_index(y[:, 0], model.directed)


def assert_ergm(samples, graph_potentials, offsets, model):
    assert (
        brute.compute_p_value(
            samples, choices.compute_ergm_distribution(graph_potentials, offsets, model.n, model.directed)
        )
        > 1e-3
    )
    if np.any(offsets):
        assert (
            brute.compute_p_value(
                samples, choices.compute_ergm_distribution(graph_potentials, 0, model.n, model.directed)
            )
            < 1e-20
        )


RULE_CASES = [
    ("unilateral", 1),
    ("symphonic", 2),
    ("epibolic", 2),
    ("xor", 2),
    ("majority", 4),
    ("at least 2", 4),
    (has_chair_and_another_offer, 3),
]


# Each case compiles its own program, so the fast set runs each rule in one of the four settings.
@pytest.mark.parametrize(
    ("rule", "controller_count", "directed", "has_equal_rates"),
    [
        pytest.param(*rule_case, *setting, marks=[pytest.mark.slow] * (rule_index % 4 != setting_index))
        for rule_index, rule_case in enumerate(RULE_CASES)
        for setting_index, setting in enumerate(product([False, True], repeat=2))
    ],
)
def test_shared_utilities(rule, controller_count, directed, has_equal_rates):
    n, formula, theta = CASES_BY_DIRECTION[directed]
    model, rates = ej.Model(formula, n, norm=ej.Norm(rule, controller_count), directed=directed), 1.0
    if not has_equal_rates:
        rates = np.random.default_rng(0).uniform(0.25, 1, (n if controller_count < 3 else controller_count, n, n))
        rates = rates * 2 if directed else rates + rates.swapaxes(1, 2)
    samples = sample_stationary_graphs(model, np.tile(theta, (HISTORY_COUNT, 1)), rates=rates)
    offset = choices.compute_offset(RULES.get(rule, rule), controller_count)
    assert_ergm(samples, compute_potentials(model, theta), offset, model)
    assert model.offset == pytest.approx(offset)


@pytest.mark.slow
@pytest.mark.parametrize("directed", [False, True], ids=["undirected", "directed"])
def test_utilities_of_own_configurations(directed):
    n, formula, theta = CASES_BY_DIRECTION[directed]

    def compute_own_utility(agent, y, theta):
        others = jnp.arange(n) != agent
        return theta @ (count_configurations(y) - count_configurations(y * others * others[:, None]))

    def count_configurations(y):
        paths = y @ y
        if directed:
            return jnp.stack([y.sum(), jnp.trace(paths) / 2, (paths * y).sum()])
        return jnp.stack([y.sum() / 2, (paths.sum() - jnp.trace(paths)) / 2, (paths * y).sum() / 6])

    model = ej.Model(formula, n, norm="symphonic", directed=directed)
    samples = sample_stationary_graphs(
        model, ej.Utility(compute_own_utility, np.tile(theta, (HISTORY_COUNT, 1))), rates=np.linspace(0.5, 1, n)
    )
    assert_ergm(samples, compute_potentials(model, theta), -np.log(3), model)
    np.testing.assert_allclose(ej.check_potential(model, ej.Utility(compute_own_utility, theta)).theta, theta)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "directed"),
    [
        ("symphonic", False),
        ("epibolic", True),
        ("symphonic", True),
        ("epibolic", False),
    ],
)
def test_lists_of_mixed_length(rule, directed):
    n, formula, theta = CASES_BY_DIRECTION[directed]
    lengths = np.add.outer(range(n), range(n)) % 3 + 1
    control = ej.Control.of(n, lambda i, j: ["ann", "bo", "cy"][-lengths[i, j] :])
    model = ej.Model(formula, n, norm=ej.Norm(rule, control), directed=directed)
    samples = sample_stationary_graphs(model, np.tile(theta, (HISTORY_COUNT, 1)))
    offsets = np.array([choices.compute_offset(RULES[rule], k) for k in (1, 2, 3)])[lengths - 1]
    assert_ergm(samples, compute_potentials(model, theta), offsets, model)
    mean = offsets[brute.get_dyad_indices(n, directed)].mean()
    assert (
        brute.compute_p_value(
            samples, choices.compute_ergm_distribution(compute_potentials(model, theta), mean, n, directed)
        )
        < 1e-20
    )


@pytest.mark.slow
def test_per_sender_costs():
    model, costs = ej.Model("edges + mutual", 3, directed=True), np.array([-1.5, 0, 0.7])
    utilities = np.c_[costs, np.full(3, 0.9)]
    samples = sample_stationary_graphs(model, ej.PerAgent(np.tile(utilities, (HISTORY_COUNT, 1, 1))))
    y = brute.enumerate_graphs(3, True)
    expected = y.sum(2) @ costs + compute_potentials(model, [0, 0.9])
    assert_ergm(samples, expected, 0, model)
    np.testing.assert_allclose(ej.check_potential(model, ej.PerAgent(utilities)).potential(y), expected, atol=1e-12)


@pytest.mark.slow
def test_attributes_a_mask_and_the_sparse_reference():
    net, free = ej.example_network(5), np.ones((5, 5))
    free[[0, 1, 2, 3, 0, 4], [1, 0, 3, 2, 4, 0]] = 0
    formula, theta = 'edges + nodecov("age") + gwesp(0.5, TRUE) + kstar(2, "group")', [-3.5, 0.05, 0.4, -0.3]
    model = ej.Model(formula, net, norm="epibolic", free=free, reference="sparse")
    allowed = (brute.enumerate_graphs(5) == net.adjacency)[:, free == 0].all(1)
    expected = np.where(allowed, compute_potentials(model, theta), -np.inf)
    for utilities in (np.tile(theta, (HISTORY_COUNT, 1)), ej.PerAgent(np.tile(theta, (HISTORY_COUNT, 5, 1)))):
        assert_ergm(sample_stationary_graphs(model, utilities), expected, np.log(3 / 5), model)


@pytest.mark.slow
def test_committee_with_more_than_32_members():
    model = ej.Model("edges + triangle", 3, norm="at least 23 of 40")
    y = ej.choice_process(jax.random.key(0), model, np.tile([0.3, 1.0], (4000, 1)), 12, start="random")
    assert_ergm(brute.get_graph_index(y), compute_potentials(model, [0.3, 1.0]), model.offset, model)


def test_process_does_not_read_the_norm_offset(monkeypatch):
    def simulate_history():
        model = ej.Model("edges + triangle", 5, norm=ej.Norm("symphonic"))
        return model.offset, ej.choice_process(jax.random.key(0), model, [0.5, 0.2], np.arange(20))

    offset, before = simulate_history()
    monkeypatch.setattr(Rule, "compute_offset", lambda *_: 50.0)
    patched_offset, after = simulate_history()
    assert offset != patched_offset
    np.testing.assert_array_equal(before, after)
