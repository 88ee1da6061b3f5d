"""Tests of user-defined terms, and of `check_term`."""

import pickle
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ergmjax as ej
from ergmjax import terms
from tests.truth import brute


@pytest.fixture(autouse=True)
def _restore_the_registry():
    before = dict(terms.TERMS)
    yield
    terms.TERMS.clear()
    terms.TERMS.update(before)


def test_a_term_of_each_family():
    @terms.term("mine", directed=True)
    def build_custom_statistics(net, power=1):
        age = net.numbers("age")
        return [
            terms.Dyadic.of(net, "upward", age[:, None] < age),
            terms.Reciprocity.of(net, "null", (1, 0, 0)),
            terms.Degree.of(net, "imbalance", lambda received, sent: abs(received - sent) ** power, "joint"),
            terms.Triad.of(net, "ranked", {"030T": 1.5, "003": -1}),
            terms.Within.of(net, terms.SharedPartners.of(net, "root", lambda tie, s: (1 + tie) * s**0.5), age % 2 >= 0),
        ]

    net = ej.example_network(6, directed=True)
    model, y, age = ej.Model("mine(power=1.5)", net), net.adjacency, net.attribute("age").to_numpy()
    census = brute.compute_statistics(["triadcensus.030T", "triadcensus.003"], y, True)
    off_diagonal = 1 - np.eye(6)
    expected = [
        (y * (age[:, None] < age)).sum(),
        (off_diagonal * (y + y.T == 0)).sum() / 2,
        (abs(y.sum(0) - y.sum(1)) ** 1.5).sum(),
        census @ [1.5, -1],
        (off_diagonal * (1 + y) * (y @ y) ** 0.5).sum(),
    ]
    np.testing.assert_allclose(model.statistics(net), expected, rtol=1e-6)
    ej.check_term("mine(power=1.5)", net)


@pytest.fixture
def cubed_model():
    terms.term("cubed")(lambda net: terms.WholeGraph.of(net, "cubed", lambda y: jnp.trace(y @ y @ y) / 6))
    return ej.Model("edges + cubed", 5)


@pytest.mark.slow
def test_a_whole_graph_statistic_is_sampled(cubed_model):
    ej.check_term("cubed", ej.example_network(5))
    with pytest.raises(ValueError, match="under cubed"):
        ej.simulate(jax.random.key(0), cubed_model, [0, 0], schedule="checkerboard")


@pytest.mark.slow
def test_a_whole_graph_statistic_is_annealed(cubed_model):
    annealed = ej.sweep(cubed_model, [[-1, 0.3]], method="annealing", progress=False)
    exact = ej.sweep(ej.Model("edges + triangle", 5), [[-1, 0.3]], progress=False)
    assert abs(annealed["density"] - exact["density"]) < 4 * annealed["density_se"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class FalselyMarkov(terms.FourCycles):
    is_markov_dependent = True


@jax.tree_util.register_static
@dataclass(frozen=True)
class Miscounted(terms.FourCycles):
    def compute_value(self, graph):
        return 2 * super().compute_value(graph)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: FalselyMarkov(), "declares Markov dependence"),
        (lambda net: Miscounted(), "not the difference of its values"),
        (lambda net: terms.WholeGraph.of(net, "first", lambda y: y[0].sum()), "renumbered"),
        (lambda net: terms.WholeGraph.of(net, "log", lambda y: jnp.log(y[0].sum() - 2)), "NaN or infinite"),
        (lambda net: terms.WholeGraph.of(net, "degrees", lambda y: y.sum(0)), "must be a scalar"),
        (lambda net: terms.Dyadic.of(net, "skewed", np.tri(net.n)), "must be symmetric"),
        (lambda net: terms.Degree.of(net, "text", str), "plain numbers"),
        (lambda net: terms.Degree.of(net, "inverse", lambda degree: 1 / degree), "term faulty: ZeroDivisionError"),
        (lambda net: 3, "must return a statistic"),
    ],
)
def test_check_term_reports_each_failure(build, message):
    terms.term("faulty", directed=False)(build)
    with pytest.raises(ValueError, match=message):
        ej.check_term("faulty")


def test_the_check_of_draws_fails_on_a_wrong_sampler(monkeypatch):
    monkeypatch.setattr("ergmjax.conformance._check_statistics", lambda *_: None)
    terms.term("falsely_markov", directed=False)(lambda net: FalselyMarkov())
    with pytest.raises(ValueError, match="checkerboard schedule do not match enumeration"):
        ej.check_term("falsely_markov")


def test_a_model_with_a_whole_graph_term_can_be_pickled():
    terms.term("ends")(lambda net: terms.WholeGraph.of(net, "ends", np.sum))
    model = ej.Model("ends", 3)
    assert pickle.loads(pickle.dumps(model)).statistics(1 - np.eye(3)) == 6


def test_a_term_may_be_redefined_but_not_a_built_in_one(tmp_path):
    def run_sweep(power):
        terms.term("mine")(lambda net: terms.Degree.of(net, "mine", lambda degree: degree**power))
        return ej.sweep(ej.Model("mine", 3), [[0.0]], path=tmp_path / "mine.nc", progress=False)

    assert run_sweep(2)["mean_mine"] == pytest.approx(4.5)
    with pytest.raises(ValueError, match="different sweep, with other data"):
        run_sweep(3)
    with pytest.raises(ValueError, match="built-in"):
        terms.term("edges")(print)
