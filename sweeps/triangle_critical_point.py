"""The edge/triangle transition at finite n, against its large-n line and critical point (Radin and Yin 2013)."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import entr

import ergmjax as ej

CRITICAL_EDGES, CRITICAL_COUPLING = np.log(2) - 1.5, 27 / 8

# For large n the density maximises edges·p + (n·triangle / 3)·p³ + the entropy of one tie.
edges, couplings = np.linspace(-3, CRITICAL_EDGES - 0.02, 40), np.linspace(3, 10, 1401)
p = np.linspace(0, 1, 1001)[:, None]
maximizers = [(e * p + couplings / 3 * p**3 + entr(p) + entr(1 - p)).argmax(0) for e in edges]
line = np.array([couplings[np.diff(densities).argmax()] for densities in maximizers])

figure, panels = plt.subplots(1, 2, figsize=(11, 4.6), layout="constrained")
for n, ax in zip((12, 24), panels, strict=True):
    grid = {"edges": np.linspace(-3, 0.5, 29), "triangle": np.linspace(0, 10, 31) / n}
    result = ej.sweep(ej.Model("edges + triangle", n), grid)
    ej.plot.phase_diagram(result, ax=ax)
    ej.plot.transition_line(result, ax=ax, within=0.03, markersize=6, label=f"transition at n = {n}")
    ax.plot(edges, line / n, color="white", linestyle="--", label="large-n line")
    ax.plot(CRITICAL_EDGES, CRITICAL_COUPLING / n, "w*", markersize=14, mec="black", label="large-n critical point")
    ax.legend(fontsize="small", loc="lower left", facecolor="0.75")
figure.savefig(Path(__file__).parents[1] / "figures" / "triangle_critical_point.png", dpi=90)
