"""`check_term`: the consistency checks that every built-in or user-defined term must pass."""

from itertools import combinations, permutations

import jax
import numpy as np
from scipy.special import softmax
from scipy.stats import chisquare

from ergmjax.backends import get_backend
from ergmjax.data.network import Network
from ergmjax.graphs.random import sample_random_graph
from ergmjax.graphs.views import list_dyads
from ergmjax.io.limits import MAX_NODES
from ergmjax.mcmc.simulate import simulate
from ergmjax.model.formula import parse_formula
from ergmjax.model.model import Model
from ergmjax.runtime.validation import validate_choice, validate_integer
from ergmjax.terms import TERMS
from ergmjax.terms.dyadic import Activity

# If sampling would take longer than this limit, the checks use a subnetwork.
MAX_SAMPLING_SECONDS, SUBNETWORK_SIZES = 2, (12, 7)
DENSITIES = (0.15, 0.4, 0.8)
TOGGLE_COUNT = 32
CHAIN_COUNT, SWEEP_COUNT, MIN_P_VALUE = 40_000, 20, 1e-5


def example_network(n: int = 7, *, directed: bool = False, seed: int = 0) -> Network:
    """Returns a random Network on n nodes, for examples and tests.

    It has the node attributes `group` (a, b or c) and `age`, and the covariates `distance` and `near` (0 or 1).
    """
    n, rng = validate_integer("n", n, 3, MAX_NODES), np.random.default_rng(validate_integer("seed", seed, 0))
    nodes = {"group": rng.permutation(np.resize(list("abcaa"), n)), "age": rng.integers(20, 60, n)}
    distance = rng.random((n, n)).round(2)
    covariates = {
        "distance": distance if directed else distance + distance.T,
        "near": sample_random_graph(rng, n, False, 0.8),
    }
    return Network(sample_random_graph(rng, n, directed, 0.3), nodes=nodes, directed=directed, covariates=covariates)


def check_term(formula: str, network: Network | None = None, *, seed: int = 0) -> None:
    """Raises a ValueError that names the failed check, unless each of the formula's terms passes these checks.

    - Its change statistic is the difference of its statistics.
    - Renumbering the nodes with their data changes nothing, except that a node's own statistic moves with it.
    - Dyads that a schedule updates together are conditionally independent.
    - Draws on every valid schedule match enumeration.

    Args:
        formula: One term or several, as in "my_term(2)".
        network: The nodes and data to use. By default `example_network`, on each kind of graph that the terms allow.
        seed: The seed of all random numbers.
    """
    if network is None:
        kinds = {TERMS[validate_choice("term", call.name, TERMS)].directed for call in parse_formula(formula)} - {None}
        for directed in kinds or (False, True):
            check_term(formula, example_network(directed=bool(directed)), seed=seed)
        return
    if not isinstance(network, Network):
        raise ValueError(f"network must be a Network, such as example_network(10), not {network!r}.")
    for size in SUBNETWORK_SIZES:
        sweep_seconds = get_backend().estimate_sweep_seconds(Model(formula, network).terms)
        if network.n > size and CHAIN_COUNT * SWEEP_COUNT * sweep_seconds > MAX_SAMPLING_SECONDS:
            network = _select_nodes(network, np.linspace(0, network.n - 1, size).astype(int))
    rng = np.random.default_rng(validate_integer("seed", seed, 0))
    model = Model(formula, network)
    with jax.enable_x64():
        _check_statistics(model, network, rng)
    _check_draws(formula, network, rng)


def _check_statistics(model: Model, network: Network, rng: np.random.Generator) -> None:
    """Checks the change statistics, and the declared Markov dependence and permutation invariance."""
    n, kind = model.n, "directed" if model.directed else "undirected"
    toggled_dyads = rng.permutation(list_dyads(n, model.directed))[:TOGGLE_COUNT]
    i, j, copy_indices = *toggled_dyads.T, np.arange(1, len(toggled_dyads) + 1)
    # Axis 1 has each graph, followed by its copies with one dyad toggled.
    y = np.repeat(
        [[sample_random_graph(rng, n, model.directed, density)] for density in DENSITIES],
        1 + len(toggled_dyads),
        axis=1,
    )
    y[:, copy_indices, i, j] ^= True
    y[:, copy_indices, j, i] ^= not model.directed
    values, changes = np.asarray(model.statistics(y)), np.asarray(model.change_statistics(y))
    tolerance = 1e-8 * np.nan_to_num(abs(values).max((0, 1)) + 1)

    def require_all(is_satisfied: np.ndarray, failure: str) -> None:
        if not (passed := is_satisfied.reshape(-1, len(model.names)).all(0)).all():
            raise ValueError(f"On {kind} graphs, {model.names[passed.argmin()]} {failure}.")

    require_all(np.isfinite(values), "is sometimes NaN or infinite")
    differences = np.where(y[:, :1, i, j].swapaxes(1, 2), -1, 1) * (values[:, 1:] - values[:, :1])
    require_all(
        abs(changes[:, 0, i, j] - differences) <= tolerance,
        "has a change statistic that is not the difference of its values",
    )

    parts = [part for part in model.terms.parts for _ in part.names]
    is_other_node = (np.arange(n) != i[:, None]) & (np.arange(n) != j[:, None])
    is_markov_dependent = [part.is_markov_dependent for part in parts]
    disjoint = (is_other_node[:, :, None] & is_other_node[:, None])[..., None] & is_markov_dependent
    require_all(
        disjoint * abs(changes[:, 1:] - changes[:, :1]) <= tolerance,
        "declares Markov dependence, but a tie changes the change statistic of a dyad with no node in common",
    )

    order = rng.permutation(n)
    permuted = y[..., order, :][..., order]
    is_invariant = abs(np.asarray(model.statistics(permuted)) - values) <= tolerance
    require_all(
        is_invariant | [not part.is_permutation_invariant for part in parts],
        "declares permutation invariance, but depends on the order of the nodes",
    )
    renumbered = Model(model.formula, _select_nodes(network, order))
    permuted_indices = _map_statistic_indices(model, order)
    is_equal = abs(np.asarray(renumbered.statistics(permuted))[..., permuted_indices] - values) <= tolerance
    require_all(
        (is_equal | (permuted_indices < 0)) & (renumbered.names == model.names),
        "changes when the nodes are renumbered together with their attributes",
    )


def _map_statistic_indices(model: Model, order: np.ndarray) -> np.ndarray:
    """Returns each statistic's index after node order[k] becomes node k, or -1 if its node then has no statistic."""
    permuted_indices = np.arange(len(model.names))
    for part_slice, part in model.terms.iterate_parts():
        if isinstance(part, Activity) and part.is_per_node:
            moved = np.full(len(part.names) + 1, -1)
            moved[part.codes[order]] = np.where(part.codes < len(part.names), part_slice.start + part.codes, -1)
            permuted_indices[part_slice] = moved[:-1]
    return permuted_indices


def _check_draws(formula: str, network: Network, rng: np.random.Generator) -> None:
    """Compares draws with exact probabilities. Only the dyads among a few nodes are free, to allow enumeration."""
    n, directed = network.n, network.directed
    free_nodes = np.linspace(0, n - 1, min(n, 4 if directed else 5)).astype(int)
    i, j = np.transpose(list((permutations if directed else combinations)(free_nodes, 2)))
    y = np.tile(sample_random_graph(rng, n, directed, min(0.3, 2 / n)), (2 ** len(i), 1, 1))
    y[:, i, j] = np.arange(len(y))[:, None] >> np.arange(len(i)) & 1
    if not directed:
        y[:, j, i] = y[:, i, j]
    model = Model(formula, network.with_ties(y[0]), free=y[0] != y[-1])
    values = np.asarray(model.statistics(y), float)

    # The statistics contribute equally to the log-probability, whose variation is large enough to reveal errors, and
    # small enough for the chains to mix.
    scales = values.std(0)
    theta = rng.choice([-1, 1], len(scales)) * np.where(scales > 1e-6 * abs(values).max(0), 1 / (scales + 1e-300), 0)
    theta *= 1.2 / max((values @ theta).std(), 1)
    expected = CHAIN_COUNT * softmax(values @ theta)
    # Graphs with small expected counts are pooled, as the chi-square test requires.
    order = np.argsort(expected)
    category = np.empty(len(y), int)
    category[order] = np.unique(np.cumsum(np.minimum(expected[order], 20)) // 20, return_inverse=True)[1]

    for schedule in ("sequential",) if model.terms.non_markov_names else ("sequential", "checkerboard"):
        key = jax.random.key(rng.integers(2**31))
        draws = np.asarray(simulate(key, model, np.tile(theta, (CHAIN_COUNT, 1)), SWEEP_COUNT, "random", schedule))
        graph_codes = (draws[:, i, j] != 0) @ (1 << np.arange(len(i)))
        observed = np.bincount(category[graph_codes], minlength=category.max() + 1)
        p_value = chisquare(observed, np.bincount(category, expected)).pvalue * np.array_equal(draws, y[graph_codes])
        if not p_value > MIN_P_VALUE:
            raise ValueError(
                f"Draws of {formula} on the {schedule} schedule do not match enumeration: p = {p_value:.2g}."
            )


def _select_nodes(network: Network, order: np.ndarray) -> Network:
    """Returns the subnetwork on the node indices `order`, in that order, with its attributes and covariates."""
    submatrix = np.ix_(order, order)
    return Network(
        network.adjacency[submatrix],
        nodes={name: column.iloc[order].array for name, column in network.attributes.items()},
        directed=network.directed,
        covariates={name: matrix[submatrix] for name, matrix in network.covariates.items()},
    )
