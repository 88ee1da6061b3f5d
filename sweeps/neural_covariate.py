"""Trains a small neural network as a dyadic covariate, jointly with ERGM terms, on a simulated network."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import ergmjax as ej

n, keys = 120, jax.random.split(jax.random.key(0), 4)
position = np.linspace(-1, 1, n)
pairs = np.stack([position[:, None] + position, abs(position[:, None] - position)], axis=-1)
# Ties are likelier at distances near 0 and near 1.1. No standard term expresses that.
true_affinity = 2 * np.exp(-((pairs[..., 1] / 0.25) ** 2)) + 2 * np.exp(-(((pairs[..., 1] - 1.1) / 0.25) ** 2))
empty_network = ej.Network(np.zeros((n, n)), covariates={"affinity": true_affinity})
model = ej.Model('edges + gwesp(0.25, fixed=TRUE) + offset(edgecov("affinity"))', empty_network, offset_coef=1)
y = ej.simulate(keys[0], model, [-4.5, 0.6])


def compute_affinity(weights):
    return jnp.tanh(pairs @ weights["inner"] + weights["bias"]) @ weights["outer"]


def compute_loss(weights):
    learned = model.replace(covariates={"affinity": compute_affinity(weights)})
    return 0.3 * weights["outer"] @ weights["outer"] - ej.log_pseudolikelihood(learned, weights["theta"], y)


@jax.jit
def run_step(weights, state):
    update, state = optimiser.update(jax.grad(compute_loss)(weights), state)
    return optax.apply_updates(weights, update), state


weights = {"inner": jax.random.normal(keys[1], (2, 8)) * jnp.array([[0.1], [3]]), "outer": jnp.zeros(8)}
weights |= {"bias": 2 * jax.random.normal(keys[2], (8,)), "theta": jnp.array([-3.0, 0])}
optimiser = optax.adam(0.02)
state = optimiser.init(weights)
for _ in range(1500):
    weights, state = run_step(weights, state)

edges, gwesp = weights["theta"]
figure, panels = plt.subplots(1, 3, figsize=(12, 3.9), layout="constrained")
panels[0].imshow(y, cmap="Greys")
panels[0].set_title("the observed ties")
for ax, values, title in [
    (panels[1], true_affinity - 4.5, "true log-odds; gwesp 0.60"),
    (panels[2], compute_affinity(weights) + edges, f"learned log-odds; gwesp {gwesp:.2f}"),
]:
    image = ax.imshow(values, vmin=-5.5, vmax=-2)
    ax.set_title(title)
figure.colorbar(image, ax=panels[2], label="edges + affinity")
figure.savefig(Path(__file__).parents[1] / "figures" / "neural_covariate.png", dpi=90)
