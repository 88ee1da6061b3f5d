"""Tests of user-defined functions: when their results are cached, and which invalid functions raise errors."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from scipy.special import expit

import ergmjax as ej
from ergmjax import terms
from ergmjax.equilibrium.annealing.candidate_modes import get_candidate_modes
from ergmjax.graphs.functions import GraphFunction
from ergmjax.phases.identity import find_job_differences

KEY, MODEL = jax.random.key(0), ej.Model("edges", 4)
SCALAR = jax.ShapeDtypeStruct((), np.float32)


@pytest.fixture
def build_model(monkeypatch):
    """Returns a function that builds a model with a WholeGraph term named `own`."""

    def build(function, formula="own", n=4):
        term = terms.base.Term(("own",), lambda net: terms.WholeGraph.of(net, "own", function), None, "", ("",))
        monkeypatch.setitem(terms.TERMS, "own", term)
        return ej.Model(formula, n)

    return build


def wrap_in_callback(function):
    return lambda y: jax.pure_callback(lambda y: np.float32(function(y)), SCALAR, y, vmap_method="sequential")


def compute_mean(observable, **options):
    return ej.sweep(MODEL, [[0.0]], observables={"x": observable}, progress=False, **options)["x"].item()


def test_a_sweep_with_a_callback_is_neither_cached_nor_resumed(tmp_path):
    path = tmp_path / "sweep.nc"
    assert compute_mean(wrap_in_callback(np.sum), path=path) == pytest.approx(6)
    with pytest.raises(ValueError, match="host callbacks"):
        compute_mean(wrap_in_callback(np.max), path=path)
    assert compute_mean(wrap_in_callback(np.max), path=path, overwrite=True) == pytest.approx(63 / 64)


def test_a_term_whose_callback_changes_is_evaluated_again(build_model):
    scale = [1]
    model = build_model(wrap_in_callback(lambda y: scale[0] * np.sum(y)))
    for scale[0] in (1, 2):
        assert ej.sweep(model, [[0.0]], progress=False)["mean_own"].item() == pytest.approx(6 * scale[0])
    assert get_candidate_modes(model.terms) is not get_candidate_modes(model.terms)
    other = build_model(wrap_in_callback(np.max))
    assert [each.statistics(1 - np.eye(4)).item() for each in (model, other)] == [24, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda y: io_callback(np.sum, SCALAR, y),
        lambda y: jax.jit(lambda y: lax.cond(y[0, 1] > 0, wrap_in_callback(np.sum), wrap_in_callback(np.max), y))(y),
        lambda y: jax.ffi.ffi_call("foreign_target", SCALAR)(y),
    ],
)
def test_a_function_that_leaves_xla_equals_no_other(function):
    first, second = (GraphFunction.from_function("observable", "x", function, 4) for _ in range(2))
    assert first != second
    assert not first.is_pure


def wrap_in_custom_jvp(function):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return wrapped


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit, jax.checkpoint, wrap_in_custom_jvp])
def test_functions_are_equal_only_if_their_constants_are(wrap):
    def trace_function(weights):
        return GraphFunction.from_function("observable", "x", wrap(lambda y: jnp.linalg.eigvalsh(weights * y)[0]), 4)

    weights = np.arange(16.0).reshape(4, 4)
    assert trace_function(weights) == trace_function(weights.copy())
    assert trace_function(weights) != trace_function(2 * weights)
    assert trace_function(1 + 1e-12) != trace_function(1.0)


def test_a_closed_over_array_is_part_of_the_result_and_of_the_stored_job(tmp_path):
    weights, path = np.ones((4, 4)), tmp_path / "sweep.nc"

    def observe(y):
        return (weights * y).sum()

    assert compute_mean(observe, path=path) == compute_mean(observe, path=path) == pytest.approx(6)
    weights *= 2
    with pytest.raises(ValueError, match="values in its functions"):
        compute_mean(observe, path=path)
    assert compute_mean(observe) == pytest.approx(12)

    job = json.loads(ej.load(path).attrs["job"])
    older_job = {key: value for key, value in job.items() if key != "values in its functions"}
    assert find_job_differences(job, older_job) == []
    assert find_job_differences(job, older_job | {"seed": 1}) == ["seed"]


def test_a_term_keeps_the_values_that_its_closure_had(build_model):
    weights = np.ones((4, 4))
    model = build_model(lambda y: (weights * y).sum())
    weights *= 2
    later = build_model(lambda y: (weights * y).sum())
    assert [each.statistics(1 - np.eye(4)).item() for each in (model, later)] == [12, 24]


def test_a_model_as_a_static_argument_covers_its_network():
    count_ties = jax.jit(lambda model: model.network.adjacency.sum())
    models = [ej.Model("edges", ej.Network(y)) for y in (np.zeros((3, 3)), 1 - np.eye(3), np.zeros((3, 3)))]
    assert [count_ties(model) for model in models] == [0, 6, 0]
    assert models[0] == models[2]


@pytest.mark.parametrize(
    "utility",
    [
        lambda agent, y, theta: theta[1] * y[agent].sum(),
        lambda agent, y, theta: jnp.where(y.sum() == 10, theta[-2], 0),
        lambda agent, y, theta: theta[agent] * y.sum(),
        lambda agent, y, theta: y[agent + 1].sum(),
        lambda agent, y, theta: jax.vmap(lambda partner: theta[partner])(jnp.arange(4)) @ y[agent],
        lambda agent, y, theta: lax.fori_loop(0, 2, lambda index, total: total + theta[index], 0.0),
    ],
)
def test_a_utility_that_reads_out_of_bounds_is_an_error(utility):
    model = MODEL.replace(norm="symphonic")
    with pytest.raises(ValueError, match="out of bounds"):
        ej.choice_process(KEY, model, ej.Utility(utility, [1.0]), [1])
    with pytest.raises(ValueError, match="out of bounds"):
        jax.jit(lambda theta: ej.choice_process(KEY, model, ej.Utility(utility, theta), [1]))(np.ones(1))


@pytest.mark.parametrize("function", [lambda y: y[0, 4], lambda y: jnp.arange(3)[y.sum(0).astype(int)].sum()])
def test_an_observable_or_term_that_reads_out_of_bounds_is_an_error(function, build_model):
    for call in (
        lambda: compute_mean(function),
        lambda: build_model(function),
        lambda: jax.grad(lambda scale: ej.expectation(KEY, MODEL, [0.0], lambda y: scale * function(y)))(1.0),
    ):
        with pytest.raises(ValueError, match="out of bounds"):
            call()


def test_explicit_and_masked_out_of_bounds_reads_are_accepted():
    def observe(y):
        degree, table = y[0].sum().astype(int), jnp.array([1.0, 10.0])
        return table.at[degree].get(mode="clip") + jnp.where(degree < 2, table[degree], 0)

    # Node 0 has degree 0 with probability 1/8, and degree 1 with probability 3/8.
    assert compute_mean(observe) == pytest.approx((1 + 70) / 8 + (1 + 30) / 8)


@pytest.mark.slow
def test_a_tie_is_not_lost_beside_a_large_constant(build_model):
    model = build_model(lambda y: 1e9 + y.sum() / 2)
    np.testing.assert_array_equal(jax.vmap(model.change_statistics)(np.zeros((1, 4, 4)))[0, ..., 0], 1 - np.eye(4))
    assert ej.expectation(KEY, model, [1.0], ej.density) == pytest.approx(expit(1), rel=1e-5)


@pytest.mark.slow
def test_samplers_do_not_lose_a_tie_beside_a_large_constant(build_model):
    model = build_model(lambda y: 1e9 + y.sum() / 2)
    utility = ej.Utility(lambda agent, y, theta: 1e9 + theta[0] * y.sum() / 2, np.ones((1000, 1)))
    for y in (ej.simulate(KEY, model, np.ones((1000, 1)), sweeps=2), ej.choice_process(KEY, MODEL, utility, 20)):
        assert np.mean(y) * 16 / 12 == pytest.approx(expit(1), abs=0.025)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: ej.simulate(KEY, model, np.full((100, 1), -0.1), sweeps=20),
        lambda model: ej.sweep(model, [[0.1]], progress=False),
        pytest.param(lambda model: ej.sweep(model, [[0.1]], method="gibbs", progress=False), marks=pytest.mark.slow),
        pytest.param(
            lambda model: ej.sweep(model, [[0.1]], method="annealing", progress=False), marks=pytest.mark.slow
        ),
        pytest.param(lambda model: ej.choice_process(KEY, model, np.zeros((100, 1)), 20), marks=pytest.mark.slow),
    ],
)
def test_a_statistic_that_is_nan_on_one_graph_is_an_error(call, build_model):
    path_graph = np.eye(4, k=1) + np.eye(4, k=-1)
    model = build_model(lambda y: jnp.where((y == path_graph).all(), jnp.nan, y.sum()))
    with pytest.raises(ValueError, match="own must never be NaN or infinite"):
        call(model)
