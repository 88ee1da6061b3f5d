"""Tunes l2 by gradient descent on the cross-validated pseudo-likelihood, differentiating through ten fits at once."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import ergmjax as ej

net = ej.datasets.sampson()
model = ej.Model('edges + mutual + nodematch("group") + sender + receiver', net)
# Both ties of a pair are in one fold. Otherwise each would leak through the other's change statistic of mutual.
folds = np.triu(np.random.default_rng(0).integers(10, size=(net.n, net.n)))
held_out = folds + folds.T == np.arange(10)[:, None, None]


@jax.jit
@jax.value_and_grad
def compute_loss(log_l2):
    theta = ej.mple(model, net, jnp.exp(log_l2), weights=~held_out)
    return -ej.log_pseudolikelihood(model, theta, net, weights=held_out).sum()


optimiser, log_l2, steps = optax.chain(optax.clip(10), optax.sgd(0.06)), jnp.log(0.003), []
state = optimiser.init(log_l2)
for _ in range(30):
    value, gradient = compute_loss(log_l2)
    steps.append((jnp.exp(log_l2), value))
    update, state = optimiser.update(gradient, state)
    log_l2 = optax.apply_updates(log_l2, update)

grid = np.geomspace(0.002, 10, 50)
figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.semilogx(grid, [compute_loss(jnp.log(l2))[0] for l2 in grid], color="0.6", label="on a grid")
ax.plot(*np.transpose(steps), "o", color="tab:red", label=f"gradient steps, to l2 = {steps[-1][0]:.2f}")
ax.set(xlabel="l2", ylabel="held-out loss", title="Sampson's monks, with sender and receiver effects")
ax.legend()
figure.savefig(Path(__file__).parents[1] / "figures" / "tune_penalty.png", dpi=90)
