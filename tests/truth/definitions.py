"""Reference implementations of all statistics, from their definitions, on dense matrices."""

import re
from functools import cache
from itertools import combinations

import networkx as nx
import numpy as np
from scipy.special import comb

SHARED_PARTNER_COUNTS = {
    "OTP": lambda y, t: y @ y,
    "ITP": lambda y, t: t @ t,
    "RTP": lambda y, t: (y * t) @ (y * t),
    "OSP": lambda y, t: y @ t,
    "ISP": lambda y, t: t @ y,
}


def compute_statistic(name, y, directed=False, net=None):
    """Returns the statistic that R calls `name`, for each graph of `y` (..., n, n). `net` has the covariates."""
    y = np.asarray(y, float)
    t, n = y.swapaxes(-1, -2), y.shape[-1]
    degrees = {"": y.sum(-1), "o": y.sum(-1), "i": y.sum(-2)}

    def sum_over_dyads(values):
        return (values * ~np.eye(n, dtype=bool)).sum((-1, -2)) / (1 if directed else 2)

    def get_attribute(attribute, dtype=str):
        return net.attributes[attribute].to_numpy().astype(dtype)

    def compute_masked(name, mask=1):
        return compute_statistic(name, y * mask, directed, net)

    def get_match_mask(attribute):
        return get_attribute(attribute)[:, None] == get_attribute(attribute)

    match name.split(".", 1):
        case ["edges"]:
            return sum_over_dyads(y)
        case ["edgecov", attribute]:
            return sum_over_dyads(y * net.covariates[attribute])
        case ["absdiff" | "absdiff2" as term, attribute]:
            values = get_attribute(attribute, float)
            return sum_over_dyads(y * abs(values[:, None] - values) ** (1 + term.endswith("2")))
        case ["nodecov" | "nodeicov" | "nodeocov" | "nodefactor" | "nodeifactor" | "nodeofactor" as term, suffix]:
            attribute, _, level = suffix.partition(".")
            endpoint_counts = degrees.get(term[4], degrees["o"] + directed * degrees["i"])
            return endpoint_counts @ (get_attribute(attribute) == level if level else get_attribute(attribute, float))
        case ["nodematch", suffix]:
            attribute, _, level = suffix.partition(".")
            return sum_over_dyads(y * get_match_mask(attribute) * (get_attribute(attribute) == level if level else 1))
        case ["mix", suffix]:
            attribute, a, b = suffix.split(".")
            mixing_mask = (get_attribute(attribute) == a)[:, None] & (get_attribute(attribute) == b)
            return sum_over_dyads(y * (mixing_mask if directed else mixing_mask | mixing_mask.T))
        case ["localtriangle", attribute]:
            return compute_masked("triangle", net.covariates[attribute])
        case ["triadcensus", kind]:
            return (_classify_triads(y, directed) == kind).sum(-1)
        case ["balance"]:
            return sum(compute_masked(f"triadcensus.{kind}") for kind in (("102", "300") if directed else "13"))
        case ["mutual"] | ["cycle2"]:
            return sum_over_dyads(y * t) / 2
        case ["asymmetric"]:
            return sum_over_dyads(y * (1 - t))
        case ["isolates"]:
            return ((y + t).sum(-1) == 0).sum(-1)
        case ["concurrent"]:
            return (degrees[""] > 1).sum(-1)
        case ["twopath"]:
            return sum_over_dyads(y @ y)
        case ["ttriple"]:
            return sum_over_dyads(y * (y @ y))
        case ["ctriple"] | ["cycle3"]:
            return sum_over_dyads(t * (y @ y)) / 3
        case ["triangle"]:
            return compute_masked("cycle3") + directed * compute_masked("ttriple")
        case ["cycle4"]:
            walk_counts, mutual_degrees = np.trace(y @ y @ y @ y, axis1=-1, axis2=-2), (y * t).sum(-1)
            return (walk_counts - 2 * (mutual_degrees**2).sum(-1) + mutual_degrees.sum(-1)) / (4 if directed else 8)
        case ["transitiveties"]:
            return sum_over_dyads(y * (y @ y > 0))
        case ["cyclicalties"]:
            return sum_over_dyads(y * (t @ t > 0))
        case [term, attribute] if net is not None and attribute in net.attributes:
            return compute_masked(term, get_match_mask(attribute))
    if parsed := re.fullmatch(r"(sociality|sender|receiver)(\d+)", name):
        return degrees["i" if parsed[1] == "receiver" else "o"][..., int(parsed[2]) - 1]
    if parsed := re.fullmatch(r"[k]?([io]?)star(\d+)", name):
        return comb(degrees[parsed[1]], int(parsed[2])).round().sum(-1)
    if parsed := re.fullmatch(r"(?:gw)?([io]?)deg(?:ree|\.fixed\.)(.+)", name):
        return _weight_counts(name, parsed[2], degrees[parsed[1]]).sum(-1)
    dyad_type, kind, parameter = re.fullmatch(r"(?:gw)?([edn])sp\.?([A-Z]{3})?(?:\.?fixed\.)?(.+)", name).groups()
    weights = _weight_counts(name, parameter, SHARED_PARTNER_COUNTS[kind or "OTP"](y, t))
    return sum_over_dyads({"e": y, "n": 1 - y, "d": 1}[dyad_type] * weights)


def _weight_counts(name, parameter, counts):
    """Returns geometric weights with the decay `parameter` for a "gw" term, and else an indicator of that count."""
    if not name.startswith("gw"):
        return counts == int(parameter)
    return np.exp(float(parameter)) * (1 - (1 - np.exp(-float(parameter))) ** counts)


def _classify_triads(y, directed):
    nodes = np.array(list(combinations(range(y.shape[-1]), 3)), int).reshape(-1, 3)
    pairs = [(a, b) for a in range(3) for b in range(3) if a != b]
    codes = sum(y[..., nodes[:, a], nodes[:, b]].astype(np.int8) << bit for bit, (a, b) in enumerate(pairs))
    return _list_triad_types(directed, tuple(pairs))[codes]


@cache
def _list_triad_types(directed, pairs):
    graphs = [nx.empty_graph(3, nx.DiGraph) for _ in range(64)]
    for code, graph in enumerate(graphs):
        graph.add_edges_from(pair for bit, pair in enumerate(pairs) if code >> bit & 1)
    return np.array([nx.triad_type(graph) if directed else str(graph.size() // 2) for graph in graphs])
