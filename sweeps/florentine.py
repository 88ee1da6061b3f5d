"""Goodness of fit of edges + triangle to the Florentine marriages, and how near the estimate is to a transition."""

from pathlib import Path

import ergmjax as ej

figures = Path(__file__).parents[1] / "figures"
fit = ej.fit("edges + triangle", ej.datasets.florentine_marriage())
print(fit.summary())
fit.gof().plot().savefig(figures / "florentine_gof.png", dpi=80)
fit.plot_phases(points=61).figure.savefig(figures / "florentine_phases.png", dpi=100)
