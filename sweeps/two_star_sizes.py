"""The edge/2-star transition sharpens with n towards mean field, and Gibbs chains show hysteresis."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import logit

import ergmjax as ej

# Mean field: logit p = edges + 2 (n - 2) kstar2 p. Its critical point is at (n - 2) kstar2 = 2.
COUPLING = 2.6
edge_offsets = np.sinh(np.linspace(-4, 4, 33)) / np.sinh(4)
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4.3), layout="constrained")

for n in (5, 8, 16, 32):
    grid = {"edges": -COUPLING + 0.5 * edge_offsets, "kstar2": COUPLING / (n - 2)}
    ej.plot.phase_diagram(ej.sweep(ej.Model("edges + kstar(2)", n), grid), ax=left, label=f"n = {n}")
p = np.linspace(0.01, 0.99, 300)
left.plot(logit(p) - 2 * COUPLING * p, p, "k--", linewidth=1, label="mean field")
left.set(
    xlim=(-COUPLING - 0.5, -COUPLING + 0.5), title=f"edges + kstar(2) with (n − 2) kstar2 = {COUPLING}\nequilibrium"
)
left.title.set_fontsize("medium")
left.legend(fontsize="small")

model, theta = ej.Model("edges + kstar(2)", 16), {"edges": -COUPLING, "kstar2": COUPLING / 14}
ej.plot.distribution(ej.distribution(model, theta), ax=middle)
ej.plot.hysteresis(ej.hysteresis(model, {"edges": np.linspace(-7, -1.4, 57), "kstar2": 0.3}), ax=right)
figure.savefig(Path(__file__).parents[1] / "figures" / "two_star_sizes.png", dpi=90)
