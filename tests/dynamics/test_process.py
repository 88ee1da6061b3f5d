"""Transient distributions of `choice_process` against the exponential of the generator, and its arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import ergmjax as ej
from ergmjax.dynamics.events import sample_event_counts
from tests.truth import brute
from tests.truth.choices import RULES, ReferenceProcess

KEY, HISTORY_COUNT = jax.random.key(3), 20_000
FORMULA, THETA = "edges + triangle", np.array([-0.3, 1.5])
BATCH = np.tile(THETA, (HISTORY_COUNT, 1))
MODEL = ej.Model(FORMULA, 3, norm="symphonic")


def make_shared_utility(theta):
    return lambda _, y: brute.compute_statistics(["edges", "triangle"], y) @ theta


def make_reference_process(rule, theta=THETA, **options):
    return ReferenceProcess(3, False, lambda i, j: (i, j), RULES[rule], make_shared_utility(theta), **options)


def compute_p_value(process, choices, expected):
    return brute.compute_p_value(process.get_state_index(choices), expected)


def test_offers_and_ties_follow_the_master_equation():
    reference, times = make_reference_process("symphonic"), [0, 0.1, 0.7, 2]
    y, choices = ej.choice_process(KEY, MODEL, BATCH, times, choices=True)
    assert not choices[:, 0].any()
    np.testing.assert_array_equal(y, choices.min(2))
    for k, time in enumerate(times[1:], start=1):
        assert compute_p_value(reference, choices[:, k], reference.compute_distribution(time)) > 1e-3
        assert compute_p_value(reference, choices[:, k], reference.compute_distribution(1.25 * time)) < 1e-6
    # Each history continues from its state at the previous time.
    is_initial_state = reference.get_state_index(choices[:, 2]) == 0
    assert compute_p_value(reference, choices[is_initial_state, 3], reference.compute_distribution(1.3)) > 1e-3


@pytest.mark.slow
def test_per_agent_utilities_and_rates_follow_the_master_equation():
    rates = np.random.default_rng(0).uniform(0.05, 1.5, (2, 3, 3))
    rates, agent_theta = rates + rates.swapaxes(1, 2), {"designer": [1.0, 2.0], "adversary": [-0.5, -2.0]}
    reference = ReferenceProcess(
        3,
        False,
        lambda *_: (0, 1),
        all,
        lambda a, y: make_shared_utility([*agent_theta.values()][a])(a, y),
        lambda *index: rates[index],
    )
    model = MODEL.replace(norm=ej.Norm("symphonic", ej.Control.authorities(3, *agent_theta)))
    utilities = ej.PerAgent({agent: np.tile(agent_theta[agent], (HISTORY_COUNT, 1)) for agent in reversed(agent_theta)})
    choices = ej.choice_process(KEY, model, utilities, [0.5, 30], rates=rates, choices=True).choices
    assert compute_p_value(reference, choices[:, 0], reference.compute_distribution(0.5)) > 1e-3
    assert compute_p_value(reference, choices[:, 1], reference.compute_distribution(30)) > 1e-3


def test_norm_theta_and_rates_change_at_the_given_times():
    new_theta = np.array([0.8, -1.0])
    changes = [ej.Change(1.5, theta=new_theta, rates=3), ej.Change(1, norm="epibolic")]
    y, choices = ej.choice_process(KEY, MODEL, BATCH, [0.5, 1, 1.2, 1.7], changes=changes, choices=True)
    first = make_reference_process("symphonic")
    second = make_reference_process("epibolic")
    third = make_reference_process("epibolic", new_theta)
    distribution_at_change = first.compute_distribution(1)
    expected = (
        first.compute_distribution(0.5),
        distribution_at_change,
        second.compute_distribution(0.2, distribution_at_change),
        third.compute_distribution(0.6, second.compute_distribution(0.5, distribution_at_change)),
    )
    assert min(compute_p_value(first, choices[:, k], each) for k, each in enumerate(expected)) > 1e-3
    np.testing.assert_array_equal(y[:, 0], choices[:, 0].min(1))
    np.testing.assert_array_equal(y[:, 1:], choices[:, 1:].max(2))


def test_norm_change_with_keep_ties_preserves_the_graph():
    change, first = ej.Change(1, norm="epibolic", keep="ties"), make_reference_process("symphonic")
    graphs, second = np.bincount(first.graph_indices, first.compute_distribution(1)), make_reference_process("epibolic")
    choices = ej.choice_process(KEY, MODEL, BATCH, [0, 0, 1, 1.2], changes=[change], choices=True).choices
    distribution_at_change = (graphs / np.bincount(second.graph_indices))[second.graph_indices]
    assert compute_p_value(second, choices[:, 2], distribution_at_change) > 1e-3
    assert compute_p_value(second, choices[:, 3], second.compute_distribution(0.2, distribution_at_change)) > 1e-3


@pytest.mark.slow
def test_offers_follow_agents_to_new_control_lists():
    before, after = (ej.Norm("epibolic", ej.Control.committee(3, each)) for each in (["a", "b"], ["c", "b", "a"]))
    start = np.stack([1 - np.eye(3), np.zeros((3, 3))])
    options = {"start_choices": start, "changes": [ej.Change(1, norm=after)], "rates": 0, "choices": True}
    choices = ej.choice_process(KEY, MODEL.replace(norm=before), THETA, [0, 1], **options).choices
    np.testing.assert_array_equal(choices[..., 0, 1], [[1, 0, 0], [0, 0, 1]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        *(rule for rule in ("majority", "unilateral")),
        lambda offers: offers[0] != (offers[1] and offers[2]),
    ],
)
def test_initial_choices_are_uniform_given_the_start_graph(rule):
    reference = ReferenceProcess(3, False, lambda *_: range(3), RULES.get(rule, rule), make_shared_utility(THETA))
    model, start = MODEL.replace(norm=ej.Norm(rule, 3)), brute.enumerate_graphs(3)[5]
    y, choices = ej.choice_process(KEY, model, BATCH, 0, start=start, choices=True)
    assert (y == start).all()
    assert (
        compute_p_value(reference, choices, (reference.graph_indices == 5) / (reference.graph_indices == 5).sum())
        > 1e-3
    )


@pytest.mark.parametrize("mean", [0.3, 5, 32, 32.5, 999, 3e7])
def test_event_counts_are_poisson(mean):
    counts = sample_event_counts(KEY, 0, jnp.array([mean, mean], jnp.float32), 100_000)[1].ravel()
    edges = np.unique(poisson.ppf(np.linspace(0.002, 0.998, 60), mean))
    assert brute.compute_p_value(np.searchsorted(edges, counts), np.diff([0, *poisson.cdf(edges, mean), 1])) > 1e-3


@pytest.mark.slow
def test_multiword_adjacency_agrees_with_gibbs_sampling():
    formula = 'edges + mutual + gwesp(0.3, TRUE) + edgecov("distance") + ttriple("group")'
    model = ej.Model(formula, ej.example_network(35, directed=True), norm="epibolic")
    theta = np.tile([-4.5, 1, 0.5, 0.5, -0.2], (200, 1))
    a, b = map(model.statistics, (ej.choice_process(KEY, model, theta, 25), ej.simulate(KEY, model, theta, 30)))
    assert (abs(a.mean(0) - b.mean(0)) < 4 * np.sqrt((a.var(0) + b.var(0)) / 200)).all()


@pytest.mark.slow
def test_jit_and_vmap_match_eager_calls():
    def run_process(key, theta, times):
        return ej.choice_process(key, MODEL, theta, times)

    keys, theta, times = jax.random.split(KEY, 5), np.tile(THETA, (5, 1)), np.array([1.0, 4.0])
    expected = np.stack([run_process(key, THETA, times) for key in keys])
    assert expected.std(0).any()
    mapped = jax.jit(jax.vmap(run_process, (0, 0, None)))
    np.testing.assert_array_equal(mapped(keys, theta, times), expected)
    theta[2, 1] = np.nan
    np.testing.assert_array_equal(np.isnan(mapped(keys, theta, times)).all((1, 2, 3)), np.arange(5) == 2)
    assert np.isnan(mapped(keys, theta, times[::-1])).all()


def test_values_by_agent_are_joined_by_label():
    net = ej.Network(np.zeros((3, 3)), nodes=pd.DataFrame({"id": ["x", "y", "z"]}))
    model = ej.Model("edges", net, norm="epibolic")
    utilities = ej.PerAgent(pd.DataFrame([-30, 30, -30], ["z", "x", "y"]))
    choices = ej.choice_process(KEY, model, utilities, 50, rates={"z": 0, "y": 0, "x": 1}, choices=True).choices
    np.testing.assert_array_equal(choices, [[[0, 1, 1], [1, 0, 0], [1, 0, 0]], np.zeros((3, 3))])


def test_node_agents_match_across_default_and_explicit_control():
    model = ej.Model(FORMULA, ej.example_network(3), norm="epibolic")
    change = ej.Change(1, norm=ej.Norm("symphonic", ej.Control.endpoints(3)))
    assert ej.choice_process(KEY, model, THETA, [0, 1], start="complete", rates=0, changes=[change]).sum() == 12


def test_utility_is_recompiled_when_its_closure_changes():
    def utility(agent, y, theta):
        return tie_value * y.sum()

    for tie_value in (30, -30):
        y = ej.choice_process(KEY, ej.Model("edges", 2), ej.Utility(utility), 40, start="random")
        assert y.sum() == 2 * (tie_value > 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"times": [2, 1]}, "non-decreasing"),
        ({"times": [-1]}, "non-negative"),
        ({"times": [1e12]}, "limit"),
        ({"rates": -1}, "non-negative"),
        ({"rates": [1, 2]}, r"\(3,\) by agent"),
        ({"rates": np.tri(3)}, "undirected"),
        ({"rates": {0: 1, 1: 1}}, "agent '2'"),
        ({"theta": ej.PerAgent(np.zeros((2, 2)))}, "each of the agents 0, 1, 2"),
        ({"theta": lambda agent, y: 0}, r"Utility\(function\)"),
        ({"theta": ej.Utility(lambda agent, y: 0)}, r"function\(agent, y, theta\)"),
        ({"theta": ej.Utility(lambda agent, y, theta: y)}, "one number"),
        ({"theta": ej.Utility(lambda agent, y, theta: y.sum() / y.sum()), "times": 50}, "NaN"),
        ({"rates": [1, 2, 3], "changes": [ej.Change(1, norm="majority of 3")]}, "its own rates"),
        ({"changes": {1: "epibolic"}}, r"Change\(at="),
        ({"changes": [ej.Change(np.nan)]}, "non-negative"),
        ({"start": "empty", "start_choices": np.zeros((2, 3, 3))}, "not both"),
        ({"start_choices": np.zeros((3, 3))}, r"shape \(..., 2, 3, 3\)"),
        ({"start": np.zeros((4, 3, 3)), "theta": np.zeros((5, 2))}, "broadcast"),
        ({"theta": np.broadcast_to(THETA, (10**6, 2)), "times": np.arange(10**6)}, "GB of memory"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        ej.choice_process(KEY, MODEL, **({"theta": THETA, "times": [1]} | arguments))
