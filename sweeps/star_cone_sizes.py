"""Where the star is the equilibrium of the edge/nsp(0) model, against the cone in which it is locally stable."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import ergmjax as ej

grid = {"n": [7, 12, 20], "edges": np.linspace(-5, 0.5, 23), "nsp0": np.linspace(-3, 0.25, 27)}
result = ej.sweep(ej.Model("edges + nsp(0)", n=7), grid, tolerance=0.02)

figure, panels = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained")
for n, ax in zip(grid["n"], panels, strict=True):
    ej.plot.phase_diagram(result.sel(n=n), "centralization", ax=ax)
    ej.plot.star_cone(result.sel(n=n), ax=ax)
figure.savefig(Path(__file__).parents[1] / "figures" / "star_cone_sizes.png", dpi=90)
