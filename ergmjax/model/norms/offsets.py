"""The control lists and offsets of a norm on one model's nodes and free dyads."""

from dataclasses import replace

import numpy as np

from ergmjax.model.norms.control import Control
from ergmjax.model.norms.norm import Norm
from ergmjax.runtime.argument_format import format_argument
from ergmjax.terms.arguments import format_r_value
from ergmjax.terms.context import TermContext
from ergmjax.terms.term_set import TermSet

# The statistic that holds a norm's offsets where they differ between ties.
NORM_TERM = "offset(norm)"


def resolve_control(norm: Norm, net: TermContext) -> Control:
    """Returns the control lists of `norm` on the nodes of `net`. They are symmetric if `net` is undirected."""
    control, nodes = norm.control, net.n if net.network is None else net.network
    if isinstance(control, int):
        if control > 2:
            return Control.committee(nodes, control)
        endpoints = Control.endpoints(nodes) if net.directed else Control.endpoints(nodes).to_undirected()
        return replace(endpoints, lists=endpoints.lists[..., :control])
    if len(control.nodes) != net.n:
        raise ValueError(f"The norm's control lists are for {len(control.nodes)} nodes, but the model has {net.n}.")
    if net.network is not None and isinstance(control.nodes[0], str) and control.nodes != tuple(net.network.labels):
        raise ValueError("The norm's control lists were made for other nodes, or another order. Use the same Network.")
    if net.network is not None and control.divisions:
        name, values = control.divisions
        if name in net.network.attributes and list(map(format_r_value, net.network.attributes[name])) != values:
            raise ValueError(f"The norm's managers were made for another network, in which {name!r} differs.")
    if control.agents == control.nodes:
        # With the model's own labels, a node is the same agent under every norm.
        names = tuple(range(net.n) if net.network is None else net.network.labels)
        control = replace(control, nodes=names, agents=names)
    return control if net.directed else control.to_undirected()


def compute_tie_offsets(norm: Norm, net: TermContext, terms: TermSet) -> tuple[float, np.ndarray | None]:
    """Returns the mean offset of the free dyads, and the matrix (n, n) of offsets, or None if they are all equal."""
    if isinstance(norm.control, int):
        return norm.offset, None
    free = terms.space.get_free_dyads()
    lengths = np.where(free, resolve_control(norm, net).lengths, 0)
    if (is_uncontrolled := free & (lengths == 0)).any():
        i, j = np.argwhere(is_uncontrolled)[0]
        raise ValueError(
            f"No agent controls the tie from {net.describe_node(i)} to {net.describe_node(j)}. Give it a "
            f"controller, or fix it with the mask {format_argument('free')}."
        )
    offsets = norm.rule.compute_offsets(lengths)
    return (float(offsets[free].mean()), offsets) if np.ptp(offsets[free]) else (float(offsets[free][0]), None)
