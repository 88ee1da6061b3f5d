"""Figures 7, 8 and 9 of the paper, each simulated panel beside the exact one."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import ergmjax as ej

FIGURE_DIRECTORY = Path(__file__).parents[1] / "figures"
NORMS, SWEEP_COUNT = ["epibolic", "symphonic"], 780
points = np.random.default_rng(0).uniform(-5, 5, (100_000, 2))
axis = np.linspace(-5, 5, 301)
two_star, cult = (ej.Model(f"edges + {term}", n=7, norm="epibolic") for term in ("kstar(2)", "nsp(0)"))

for name, model, variable in [("figure7", two_star, "density"), ("figure8", cult, "centralization")]:
    chains = ej.sweep(model, points, norm=NORMS, method="gibbs", sweeps=SWEEP_COUNT, start="empty")
    exact = ej.sweep(model, dict.fromkeys(model.names, axis), norm=NORMS)
    figure, panels = plt.subplots(2, 2, figsize=(10, 8.4), layout="constrained")
    for result, (top, bottom) in zip((chains, exact), panels.T, strict=True):
        epibolic = result.sel(norm="epibolic")
        ej.plot.phase_diagram(epibolic, variable, ax=top)
        ej.plot.norm_shift(result, variable=variable, ax=bottom, vmin=-1, vmax=1)
        if model is cult:
            ej.plot.star_cone(epibolic, ax=top)
            ej.plot.star_cone(epibolic, ax=bottom)
    figure.savefig(FIGURE_DIRECTORY / f"{name}.png", dpi=90)

corners = np.array([(-2.5, 2.5), (2.5, 2.5), (-2.5, -2.5), (2.5, -2.5)])
figure = plt.figure(figsize=(9, 9.6), layout="constrained")
for norm, subfigure in zip(NORMS, figure.subfigures(2), strict=True):
    model = ej.Model(cult.formula, n=7, norm=norm)
    samples = ej.simulate(jax.random.key(0), model, corners, sweeps=SWEEP_COUNT)
    subfigure.suptitle(f"{model.formula}, n = 7, {norm}", fontweight="bold")
    for theta, y, (top, bottom) in zip(corners, samples, subfigure.subplots(2, 4).T, strict=True):
        ej.plot.graph(y, ax=top).set_title(f"edges = {theta[0]}, nsp0 = {theta[1]}\none plain chain", fontsize=9)
        typical = ej.typical_graphs(model, theta, count=1)[0]
        ej.plot.graph(typical, ax=bottom).set_title("exact, of median density", fontsize=9)
figure.savefig(FIGURE_DIRECTORY / "figure9.png", dpi=80)
