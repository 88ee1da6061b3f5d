"""The differentiable losses and estimators, compared with their definitions and with finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import ergmjax as ej
from tests.truth import brute, fits
from tests.truth.exact import solve_ten_nodes

KEY = jax.random.key(0)
NET = ej.example_network(9, seed=2)
FREE = ~np.isin(np.add.outer(range(9), range(9)), [3, 8])
MODEL = ej.Model('edges + triangle + edgecov("distance") + absdiff("age")', NET, norm="symphonic", free=FREE)
THETA = np.array([0.3, 0.2, -0.5, 0.01])


def compute_exact_mple(model, l2, weights=1):
    objective, shift = fits.make_log_pseudolikelihood(model, NET.adjacency, weights), np.array([-np.log(3), 0, 0, 0])
    return fits.find_maximum(lambda theta: objective(theta) - l2 * ((theta + shift) ** 2).sum(), 4)[0]


@given(st.integers(0, 2**31), st.booleans())
def test_the_pseudolikelihood_and_its_gradient_equal_their_definition(seed, directed):
    rng = np.random.default_rng(seed)
    model = ej.Model("edges + isolates + gwesp(0.5, TRUE)", 5, directed=directed, norm="epibolic", reference="sparse")
    y, theta = brute.draw_random_graphs(rng, 5, [rng.random()], directed)[0], rng.normal(size=3)
    weights = rng.random((5, 5))
    weights = weights if directed else weights + weights.T
    expected = fits.make_log_pseudolikelihood(model, y, weights)
    value, gradient = jax.value_and_grad(lambda theta: ej.log_pseudolikelihood(model, theta, y, weights=weights))(theta)
    np.testing.assert_allclose(value, expected(theta), rtol=1e-5)
    np.testing.assert_allclose(gradient, fits.compute_finite_differences(expected, theta), rtol=1e-4, atol=1e-4)


def test_mple_and_its_l2_derivative_match_exact_values():
    estimates, derivatives = jax.jit(jax.vmap(lambda l2: jax.jvp(lambda l2: ej.mple(MODEL, NET, l2), (l2,), (1.0,))))(
        jnp.array([0, 0.3])
    )
    np.testing.assert_allclose(estimates, [compute_exact_mple(MODEL, l2) for l2 in (0, 0.3)], atol=1e-4)
    np.testing.assert_allclose(
        derivatives[1], fits.compute_finite_differences(lambda l2: compute_exact_mple(MODEL, l2), 0.3, 1e-2), atol=2e-3
    )


def test_the_mple_is_differentiable_in_covariates_and_weights():
    rng = np.random.default_rng(0)
    dyad_noise, node_noise = (lambda x: x + x.T)(rng.random((9, 9))), rng.normal(size=9)

    def perturb_model(delta):
        return MODEL.replace(
            covariates={
                "distance": NET.covariate("distance") + delta[0] * dyad_noise,
                "age": NET.attribute("age").to_numpy() + 0.1 * np.arange(9) + delta[1] * node_noise,
            }
        )

    def compute_perturbed_mple(delta):
        model = perturb_model(delta)
        net = ej.Network(
            NET.adjacency,
            nodes={"age": model.context.overrides["age"]},
            covariates={"distance": model.context.overrides["distance"]},
        )
        return compute_exact_mple(
            ej.Model(MODEL.formula, net, norm="symphonic", free=FREE), 0.1, 1 + delta[2] * dyad_noise
        )

    jacobian = jax.jit(
        jax.jacrev(lambda delta: ej.mple(perturb_model(delta), NET, 0.1, weights=1 + delta[2] * dyad_noise))
    )(jnp.zeros(3))
    np.testing.assert_allclose(
        jacobian, fits.compute_finite_differences(compute_perturbed_mple, np.zeros(3), 5e-3), rtol=0.01, atol=1e-3
    )


def test_nonexistent_mple_and_its_gradient_are_nan():
    model = ej.Model("edges + triangle", 8)
    y = brute.draw_random_graphs(np.random.default_rng(0), 8, np.linspace(0, 1, 200))
    estimates = np.asarray(jax.vmap(lambda y: ej.mple(model, y))(y))
    for graph, estimate in zip(y, estimates, strict=True):
        partner_counts, is_tied = (graph @ graph)[np.triu_indices(8, 1)], graph[np.triu_indices(8, 1)] == 1
        has_overlap = (
            0 < is_tied.sum() < 28
            and partner_counts[is_tied].min() < partner_counts[~is_tied].max()
            and partner_counts[~is_tied].min() < partner_counts[is_tied].max()
        )
        assert np.isfinite(estimate).all() == has_overlap == np.isfinite(estimate).any()
    assert 20 < np.isnan(estimates[:, 0]).sum() < 180
    assert np.isnan(jax.grad(lambda l2: ej.mple(model, y[0], l2).sum())(0.0))
    assert np.isfinite(jax.vmap(lambda y: ej.mple(model, y, 0.1))(y)).all()


def test_offsets_keep_their_values():
    model = ej.Model("edges + offset(triangle)", NET, offset_coef=-12)
    objective = fits.make_log_pseudolikelihood(model, NET.adjacency)
    np.testing.assert_allclose(
        ej.mple(model, NET), [*fits.find_maximum(lambda theta: objective([*theta, -12]), 1)[0], -12], atol=1e-4
    )


@pytest.mark.parametrize("sweep_count", [1, 3])
def test_the_contrastive_gradient_follows_the_transition_matrix(sweep_count):
    model, theta, graphs = (
        ej.Model("edges + triangle", 4, norm="epibolic"),
        np.array([-2.6, 2.2]),
        brute.enumerate_graphs(4),
    )
    log_p, statistics = (
        np.log(brute.compute_distribution(model, theta)[0]),
        brute.compute_model_statistics(model, graphs),
    )
    transition = np.eye(64)
    for i, j in [(0, 3), (1, 2), (1, 3), (0, 2), (2, 3), (0, 1)]:
        toggled = np.arange(64) ^ brute.get_graph_index(np.outer(*[np.isin(range(4), [i, j])] * 2))
        stay_probability = expit(log_p - log_p[toggled])
        transition = transition @ (np.diag(stay_probability) + np.eye(64)[toggled] * (1 - stay_probability)[:, None])

    def compute_exact(sweep_count):
        return (np.linalg.matrix_power(transition, sweep_count) @ statistics - statistics)[[5, 62]].mean(0)

    gradient = jax.grad(
        lambda theta, key: ej.contrastive_loss(key, model, theta, graphs[[5, 62]], sweep_count, chains=32_000)
    )
    gradients = jax.jit(jax.vmap(gradient, (None, 0)))(theta, jax.random.split(KEY, 25))
    error = gradients.std(0) / 5
    np.testing.assert_array_less(abs(gradients.mean(0) - compute_exact(sweep_count)), 4 * error)
    assert (abs(gradients.mean(0) - compute_exact(sweep_count + 1)) > 8 * error).any()


def test_expectations_on_few_nodes_are_exact_in_every_argument():
    net = ej.example_network(5)
    model, graphs = ej.Model('edges + triangle + nodecov("age")', net, norm="epibolic"), brute.enumerate_graphs(5)

    def compute_exact(x):
        rescaled_net = ej.Network(net.adjacency, nodes={"age": x[3] * np.arange(5)})
        probability = brute.compute_distribution(ej.Model(model.formula, rescaled_net, norm="epibolic"), x[:3])[0]
        return probability @ (graphs[:, 0] * x[4])

    def compute_expectation(x):
        return ej.expectation(
            KEY, model.replace(covariates={"age": x[3] * jnp.arange(5)}), x[:3], lambda y: y[0] * x[4]
        )

    point = np.array([-2, 0.5, 0.2, 1.3, 2])
    np.testing.assert_allclose(compute_expectation(point), compute_exact(point), atol=1e-5)
    np.testing.assert_allclose(
        jax.jit(jax.jacrev(compute_expectation))(point),
        fits.compute_finite_differences(compute_exact, point),
        atol=1e-4,
    )


@pytest.mark.slow
def test_expectation_near_a_transition_includes_both_phases():
    model, points = ej.Model("edges + triangle", 10), np.array([[-4, 1.5], [-1, 0.3]])

    def compute_exact(theta):
        return solve_ten_nodes(model.names, theta[None])["density"][0]

    estimate = jax.jit(jax.vmap(jax.value_and_grad(lambda theta: ej.expectation(KEY, model, theta, ej.density))))
    for point, value, gradient in zip(points, *estimate(points), strict=True):
        assert abs(value - compute_exact(point)) < 0.03
        np.testing.assert_allclose(gradient, fits.compute_finite_differences(compute_exact, point), rtol=0.12)
    assert 0.2 < compute_exact(points[0]) < 0.8
    assert all(
        np.isnan(output[0]).all() and np.isfinite(output[1]).all() for output in estimate(points * [[np.nan], [1]])
    )


def test_unconverged_expectation_is_nan(monkeypatch):
    monkeypatch.setattr("ergmjax.equilibrium.weighted_draws.DEFAULT_EFFORT", 0)
    assert np.isnan(ej.expectation(KEY, ej.Model("edges + triangle", 10), [-4, 1.5], ej.density, draws=100))


def test_dyad_independent_expectation_needs_no_annealing():
    value, gradient = jax.value_and_grad(lambda x: ej.expectation(KEY, ej.Model("edges", 12), x, ej.density))(
        jnp.array([-1.0])
    )
    np.testing.assert_allclose([value, *gradient], [expit(-1), expit(-1) * expit(1)], rtol=0.06)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ej.mple("edges", NET), r"mple\(model, y\), with a Model"),
        (lambda: ej.mple(MODEL, NET, -1), "non-negative"),
        (lambda: ej.mple(MODEL, NET, weights=np.tri(9)), "symmetric"),
        (lambda: ej.mple(ej.Model("edges + offset(triangle)", NET), NET), r"offset\(triangle\) as offset_coef"),
        (lambda: ej.log_pseudolikelihood(MODEL, THETA, np.ones((9, 9))), "self-ties"),
        (lambda: ej.expectation(KEY, MODEL, THETA, lambda y: np.asarray(y).sum()), "jax.numpy"),
        (lambda: MODEL.replace(covariates={"distanse": np.eye(9)}), "Did you mean 'distance'"),
        (lambda: MODEL.replace(covariates={"near": np.eye(9)}), "No term .* uses 'near'"),
        (lambda: MODEL.replace(covariates={"age": np.eye(9)}), r"shape \(9,\)"),
        (lambda: ej.Model('nodematch("age")', NET).replace(covariates={"age": np.ones(9)}), "categorical"),
    ],
)
def test_invalid_arguments_raise_specific_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_differentiating_fit_raises_an_error_that_suggests_mple():
    with pytest.raises(ValueError, match=r"use mple\("):
        jax.grad(lambda l2: ej.fit("edges", ej.example_network(), l2=l2).coef["edges"])(1.0)


def test_covariate_gradients_work_with_a_looped_neighbor_sum_under_vmap():
    net = ej.example_network(18)
    model, distance = ej.Model('edges + edgecov("distance") + gwesp(0.5, TRUE)', net), net.covariate("distance")
    graphs = brute.draw_random_graphs(np.random.default_rng(0), 18, [0.1, 0.3], False)

    def compute_loss(scale, y):
        return ej.log_pseudolikelihood(model.replace(covariates={"distance": scale * distance}), [-1, 0.5, 0.2], y)

    gradients = jax.vmap(jax.grad(compute_loss), (None, 0))(1.0, graphs)
    np.testing.assert_allclose(
        gradients, [(compute_loss(1.01, y) - compute_loss(0.99, y)) / 0.02 for y in graphs], rtol=5e-3
    )
