"""Cohesive groups of 7 after their norm shifts from epibolic to symphonic, inside the paper's band and outside it."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import ergmjax as ej

SHIFT_TIME, END_TIME = 60, 260
POINTS = {
    "above the band": (-2.4, 0.9),
    "high in the band": (-3.4, 0.8),
    "low in the band": (-3.7, 0.65),
    "below the band": (-4.4, 0.5),
}
model = ej.Model("edges + kstar(2)", n=7, norm="epibolic")
times, group_theta = np.linspace(0, END_TIME, 521), np.repeat(np.array([*POINTS.values()])[:, None], 200, axis=1)
edges, stars = np.linspace(-5, 1, 49), np.linspace(-0.2, 1.4, 49)
grid = np.broadcast_to(np.stack(np.meshgrid(edges, stars), axis=-1), (16, len(stars), len(edges), 2))
figure = plt.figure(figsize=(11, 8.6), layout="constrained")

for keep, subfigure in zip(["ties", "choices"], figure.subfigures(2), strict=True):
    subfigure.suptitle(f"Epibolic until time {SHIFT_TIME}, and then symphonic, keeping the {keep}", fontweight="bold")
    left, right = subfigure.subplots(1, 2)
    options = {"start": "complete", "changes": [ej.Change(at=SHIFT_TIME, norm="symphonic", keep=keep)]}

    densities = ej.density(ej.choice_process(jax.random.key(0), model, group_theta, times, **options))
    for k, (name, density) in enumerate(zip(POINTS, densities, strict=True)):
        left.plot(times, density[:3].T, color=f"C{k}", linewidth=0.4, alpha=0.35)
        left.plot(times, density.mean(0), color=f"C{k}", linewidth=2.2, label=name)
        before, after = density[:, times < SHIFT_TIME][:, -1].mean(), density[:, -1].mean()
        print(f"Keeping the {keep}, {name}: {before:.3f}, {after:.3f}")
    left.set(xlabel="time, in visits of a controller to a tie", ylabel="density of 3 groups, and the mean of 200")
    left.legend(loc="center right", fontsize="small")

    y = ej.choice_process(jax.random.key(1), model, grid, [SHIFT_TIME - 1, END_TIME], **options)
    mesh = right.pcolormesh(edges, stars, np.diff(ej.density(y).mean(0))[..., 0], cmap="RdBu_r", vmin=-1, vmax=1)
    subfigure.colorbar(mesh, label=f"change in density from time {SHIFT_TIME - 1} to {END_TIME}")
    # The equilibrium's density is 1/2 where edges + offset = -(n - 2) kstar2.
    for norm, style in (("symphonic", "k--"), ("epibolic", "k-")):
        right.plot(edges, -(edges + ej.Norm(norm).offset) / 5, style, linewidth=1, label=f"{norm} transition")
    for k, point in enumerate(POINTS.values()):
        right.plot(*point, "o", color=f"C{k}", markeredgecolor="white")
    right.set(xlabel="edges", ylabel="kstar2", ylim=(stars[0], stars[-1]))
    right.legend(fontsize="small")
figure.savefig(Path(__file__).parents[1] / "figures/norm_shift_collapse.png", dpi=85)
