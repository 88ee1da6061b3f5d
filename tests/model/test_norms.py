import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import logsumexp

import ergmjax as ej
from tests.truth import brute, choices

OFFICES = ["north", "north", "south", "south", "south"]
MANAGER_NORM = ej.Norm("symphonic", ej.Control.managers(5, OFFICES, between="both"))
# Two managers must agree on a tie between offices.
OFFSETS = -np.log(3) * np.not_equal.outer(OFFICES, OFFICES)
GRAPHS, THETA = brute.enumerate_graphs(5), np.array([-0.3, 0.6])
COUNTS = brute.compute_statistics(["edges", "triangle"], GRAPHS)


@given(st.sampled_from(list(choices.RULES)), st.integers(2, 9))
def test_named_rules_count_their_patterns(rule, controller_count):
    model = ej.Model("edges", 3, norm=f"{rule} of {controller_count}")
    assert model.offset == pytest.approx(choices.compute_offset(choices.RULES[rule], controller_count))


@given(st.lists(st.booleans(), min_size=8, max_size=8))
def test_any_function_is_a_rule(table):
    assume(0 < sum(table) < 8)
    norm = ej.Norm(lambda offers: table[int(np.dot(offers, [4, 2, 1]))], 3)
    assert norm.offset == pytest.approx(np.log(sum(table) / (8 - sum(table))))


def test_offsets_with_hundreds_of_controllers():
    assert ej.Norm("majority", 651).offset == 0
    assert ej.Norm("symphonic", 1024).offset == pytest.approx(-1024 * np.log(2))


def test_sweeps_take_offsets_that_differ_by_tie():
    model, norms = ej.Model("edges + triangle", 5), [MANAGER_NORM, "epibolic"]
    result = ej.sweep(model, THETA, norm=norms, progress=False)
    expected = [
        choices.compute_ergm_distribution(COUNTS @ THETA, each, 5, False) @ COUNTS for each in (OFFSETS, np.log(3))
    ]
    np.testing.assert_allclose(result[["mean_edges", "mean_triangle"]].to_dataarray().squeeze().T, expected)
    assert result["norm"].values.tolist() == ["symphonic of the managers", "epibolic"]
    np.testing.assert_allclose(MANAGER_NORM.offset, OFFSETS)


def test_fit_uses_per_tie_offsets_and_saves_its_norm(tmp_path):
    def compute_loss(theta):
        log_weights = COUNTS @ theta + (GRAPHS * OFFSETS).sum((1, 2)) / 2
        return logsumexp(log_weights) - log_weights[observed]

    observed = 0b1110010011
    fit = ej.fit("edges + triangle", GRAPHS[observed], norm=MANAGER_NORM)
    optimum = minimize(compute_loss, np.zeros(2))
    np.testing.assert_allclose(fit.coef, [*optimum.x, 1], atol=1e-4)
    assert fit.loglik == pytest.approx(-optimum.fun)
    fit.save(tmp_path / "fit.nc")
    loaded = ej.load(tmp_path / "fit.nc")
    assert loaded.norm == MANAGER_NORM
    assert str(loaded.summary()) == str(fit.summary())
    graph_codes = brute.get_graph_index(loaded.simulate(5000, norm="epibolic"))
    assert (
        brute.compute_p_value(graph_codes, choices.compute_ergm_distribution(COUNTS @ optimum.x, np.log(3), 5, False))
        > 1e-3
    )


def test_a_sweep_is_not_resumed_under_another_rule_of_the_same_name(tmp_path):
    def run_sweep(rule):
        ej.sweep(ej.Model("edges", 3, norm=ej.Norm(rule, name="ours")), [0], path=tmp_path / "a.nc", progress=False)

    run_sweep(all)
    with pytest.raises(ValueError, match="overwrite"):
        run_sweep(any)


def test_star_cone_uses_the_offset_of_a_norm_and_not_its_name():
    model = ej.Model("edges + nsp(0)", 4, norm=ej.Norm(any, name="symphonic"))
    result = ej.sweep(model, {"edges": [-3, 0], "nsp0": [-3, 0]}, progress=False)
    assert ej.plot.star_cone(result).lines[-1].get_xdata().max() == pytest.approx(-np.log(3))


def test_managers_reject_a_network_with_other_divisions():
    first, second = (ej.Network(GRAPHS[99], nodes={"office": each}) for each in (OFFICES, OFFICES[::-1]))
    with pytest.raises(ValueError, match="'office' differs"):
        ej.fit("edges", [first, second], norm=ej.Norm("symphonic", ej.Control.managers(first, "office", "both")))


def test_control_constructors_give_expected_lists():
    def get_controllers(control, i, j):
        lists = np.broadcast_to(control.lists, (5, 5, control.lists.shape[-1]))
        return [control.agents[k] for k in lists[i, j] if k >= 0]

    net = ej.Network(np.zeros((5, 5)), nodes=pd.DataFrame({"id": list("abcde"), "office": OFFICES}))
    assert get_controllers(ej.Control.endpoints(net), 3, 1) == ["d", "b"]
    assert get_controllers(ej.Control.sender(5), 3, 1) == [3]
    assert get_controllers(ej.Control.committee(net, 2), 3, 1) == ["member 1", "member 2"]
    assert get_controllers(ej.Control.of(net, {("d", "b"): ["e"]}), 3, 1) == ["e"]
    for divisions in ("office", net.attributes["office"][::-1]):
        managers = ej.Control.managers(net, divisions)
        assert [get_controllers(managers, *tie) for tie in ((0, 1), (4, 2), (1, 2))] == [
            ["north"],
            ["south"],
            ["chief"],
        ]


@pytest.mark.parametrize(
    ("build_norm", "message"),
    [
        (lambda: "at least 4 of 3", "can never give a tie"),
        (lambda: "at least 0 of 3", "always gives a tie"),
        (lambda: ej.Norm(lambda offers: True), "always gives a tie"),
        (lambda: ej.Norm("at least 2", MANAGER_NORM.control), "With 1 controller, .* never"),
        (lambda: "majorty of 3", "Did you mean 'majority'"),
        (lambda: all, r"Norm\(rule, control\)"),
        (lambda: ej.Norm(sum), "True or False"),
        (lambda: ej.Norm(lambda a, b: a), "one tuple"),
        (lambda: ej.Norm(all, 21), "at most 20"),
        (lambda: ej.Norm("xor", ej.Control.endpoints(4)), "for 4 nodes"),
        (lambda: ej.Norm("xor", ej.Control.sender(5)), "undirected"),
        (lambda: ej.Norm("xor", ej.Control.of(5, {(0, 1): ["a"]})), "No agent controls the tie from node 1 to node 3"),
        (lambda: ej.Control.of(5, {(0, 7): ["a"]}), "not a pair"),
        (lambda: ej.Control.of(5, lambda i, j: "mayor"), "list of agents"),
        (lambda: ej.Control.committee(5, ["a", "a"]), "different agents"),
        (lambda: ej.Control.managers(5, [1, 1, 2]), "each of the nodes, 0 to 4"),
    ],
)
def test_invalid_norm_raises_specific_error(build_norm, message):
    with pytest.raises(ValueError, match=message):
        ej.Model("edges", 5, norm=build_norm())


def test_a_mapping_of_divisions_must_name_the_nodes():
    assert ej.Control.managers(3, {2: "b", 0: "a", 1: "a"}).lists[0, 1] == 0
    with pytest.raises(ValueError, match="each of the nodes, 0 to 2"):
        ej.Control.managers(3, {3: "b", 1: "a", 2: "a"})


def test_managers_of_a_loaded_fit_reject_another_network(tmp_path):
    net, other = (ej.example_network(9, seed=seed) for seed in (0, 1))
    ej.fit("edges", net, norm=ej.Norm("epibolic", ej.Control.managers(net, "group"))).save(tmp_path / "fit.nc")
    loaded = ej.load(tmp_path / "fit.nc")
    assert loaded.model.names == ("edges",)
    with pytest.raises(ValueError, match="another network"):
        ej.Model("edges", other, norm=loaded.norm)
