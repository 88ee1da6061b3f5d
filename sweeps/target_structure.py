"""Finds utilities under which a group of six has a chosen density and centralization, by gradient descent."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import ergmjax as ej

model, target = ej.Model("edges + nsp(0)", n=6, norm="symphonic"), jnp.array([0.4, 0.8])
optimiser = optax.adam(0.05)


def compute_loss(theta, key):
    means = ej.expectation(key, model, theta, lambda y: jnp.stack([ej.density(y), ej.centralization(y)]))
    return ((means - target) ** 2).sum(), means


@jax.jit
def run_step(key, theta, state):
    gradient, means = jax.grad(compute_loss, has_aux=True)(theta, key)
    update, state = optimiser.update(gradient, state)
    return optax.apply_updates(theta, update), state, means


iterates = [jnp.zeros(2)]
state = optimiser.init(iterates[0])
for key in jax.random.split(jax.random.key(0), 600):
    theta, state, means = run_step(key, iterates[-1], state)
    iterates.append(theta)
print(f"Utilities {theta} give density and centralization {means}.")

result = ej.sweep(model, {"edges": np.linspace(-4, 2, 121), "nsp0": np.linspace(-5, 1, 121)}, progress=False)
figure, panels = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
for ax, name, level in zip(panels, ("density", "centralization"), target, strict=True):
    ej.plot.phase_diagram(result, name, ax=ax)
    ax.contour(result["edges"], result["nsp0"], result[name].T, [level], colors="white", linestyles="dashed")
    ax.plot(*np.transpose(iterates), color="tab:red", marker="o", markevery=[-1], label=f"to the {name} {level:.1f}")
    ax.legend()
figure.savefig(Path(__file__).parents[1] / "figures" / "target_structure.png", dpi=90)
