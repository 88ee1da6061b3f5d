"""Plots of sweeps and graphs. Each function draws on the given matplotlib axes, or on new ones, and returns them."""

from ergmjax.plot.curves import distribution, hysteresis
from ergmjax.plot.diagrams import norm_shift, phase_diagram
from ergmjax.plot.graphs import graph, graphs
from ergmjax.plot.overlays import star_cone, transition_line

__all__ = [
    "distribution",
    "graph",
    "graphs",
    "hysteresis",
    "norm_shift",
    "phase_diagram",
    "star_cone",
    "transition_line",
]
