"""Labelled candidate modes, derived from a model's attributes, covariates and mask, such as a clique on one group.

Each group can have its own transition, so the paths from the empty and the complete graph may miss these modes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import jax
import numpy as np

from ergmjax.backends import get_backend
from ergmjax.backends.evaluation import compute_change_matrices
from ergmjax.graphs import bitset
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.terms.term_set import TermSet

# Up to the first number of groups, every subset of them is tried as cliques. Up to the second, every block model is.
MAX_SUBSET_GROUPS, MAX_BLOCK_MODEL_GROUPS = 10, 3
MIN_CLIQUE_SIZE = 4
NODE_QUANTILES, DYAD_QUANTILES = np.arange(8) / 8, (0, 0.5, 0.75, 0.9)
UNTIED_CLASS_COUNT, TIED_CLASS_COUNT = 5, 4


@dataclass(frozen=True, eq=False)
class Template:
    """A candidate mode that is one labelled graph."""

    y: np.ndarray
    # The endpoints i and j of one dyad of each class, and the class sizes.
    excitations: tuple[np.ndarray, np.ndarray, np.ndarray]
    radius: float
    log_labelling_count = 0.0

    def build_graph(self) -> np.ndarray:
        return self.y

    def is_in_basin(self, rows: np.ndarray, competing_modes: Sequence[Self]) -> np.ndarray:
        """Returns whether this template is the nearest of `competing_modes` to each packed graph."""
        packed_modes = [bitset.pack_on_host(mode.y[None]) for mode in competing_modes]
        distances = [np.bitwise_count(rows[: len(mode)] ^ mode).sum((0, 1)) for mode in packed_modes]
        return np.argmin(distances, axis=0) == competing_modes.index(self)


def select_excitations(
    y: np.ndarray, endpoints: tuple[np.ndarray, ...], signature: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Divides the dyads `endpoints` of `y` into classes by their value, shared partners and `signature`.

    Returns the endpoints i and j of the median dyad of each class, and the class sizes.
    """
    shared_partners = (y.astype(np.float32) @ y.T.astype(np.float32))[endpoints]
    order = np.lexsort([signature[endpoints], shared_partners, y[endpoints]])
    untied, tied = np.split(order, [np.count_nonzero(~y[endpoints])])
    classes = np.array_split(untied, UNTIED_CLASS_COUNT) + np.array_split(tied, TIED_CLASS_COUNT)
    classes = [members for members in classes if len(members)]
    medians = [members[len(members) // 2] for members in classes]
    return endpoints[0][medians], endpoints[1][medians], np.array([len(members) for members in classes])


def build_templates(terms: TermSet) -> tuple[list[Template], list[list[int]]]:
    """Returns the templates of a model, and a list of indices for each partition with over MAX_SUBSET_GROUPS groups.

    Each list has the index of the template without a clique, followed by those in which one group is a clique.
    """
    if terms.is_permutation_invariant:
        return [], []
    signatures, free = _compute_signatures(terms), terms.space.get_free_dyads()
    joint_signature, endpoints = np.sum(signatures, axis=0), np.nonzero(free if terms.directed else np.tril(free))
    fixed_ties = terms.space.get_fixed_graph()
    templates: list[Template] = []
    indices: dict[bytes, int] = {}

    def add_template(y: np.ndarray) -> int:
        if (key := np.packbits(y & free).tobytes()) not in indices:
            indices[key], y = len(templates), y & free | fixed_ties
            templates.append(Template(y, select_excitations(y, endpoints, joint_signature), len(endpoints[0]) / 5))
        return indices[key]

    partitions = []
    for signature in [*signatures, joint_signature][: len(signatures) + (len(signatures) > 1)]:
        group = _group_nodes(signature)
        for y in (*_generate_block_graphs(group), *_generate_threshold_graphs(signature)):
            # The empty and the complete graph have their own paths.
            if (y & free).any() and (~y & free).any():
                add_template(y)
        if group.max() >= MAX_SUBSET_GROUPS:
            masks = [group == index for index in np.flatnonzero(np.bincount(group) >= MIN_CLIQUE_SIZE)]
            empty_index = add_template(np.zeros_like(free))
            partitions.append([empty_index, *(add_template(mask[:, None] & mask) for mask in masks)])
    return templates, partitions


def _compute_signatures(terms: TermSet) -> list[np.ndarray]:
    """Returns a matrix for the mask and for each label-dependent term, equal at the dyads that it treats equally."""
    signatures = [terms.space.get_free_dyads().astype(float)] if terms.space.has_fixed_dyads else []
    if dependent := tuple(term for term in terms.parts if not term.is_permutation_invariant):
        labelled_terms = replace(terms, parts=dependent, names=())
        with jax.enable_x64():
            changes = np.asarray(
                _compute_change_matrices(get_backend(), labelled_terms, terms.space.get_complete_graph(), float)
            )[0]
        changes = changes / np.maximum(abs(changes).max((0, 1)), 1e-300)
        weights = np.random.default_rng(0).uniform(1, 2, changes.shape[-1])
        signatures += [(changes[..., index] @ weights[index]).round(9) for index, _ in labelled_terms.iterate_parts()]
    return signatures


_compute_change_matrices = bounded_jit(compute_change_matrices, static_argnums=(3,))


def _group_nodes(signature: np.ndarray) -> np.ndarray:
    """Returns a group index for each node. The nodes of a group are structurally equivalent in `signature`."""
    n = len(signature)
    group, off_diagonal = np.full(n, -1), ~np.eye(n, dtype=bool)
    while group[node := group.argmin()] < 0:
        is_different = (signature != signature[node]) | (signature.T[node] != signature.T)
        group[(group < 0) & ~(is_different & off_diagonal & off_diagonal[node]).any(1)] = group.max() + 1
    return group


def _generate_block_graphs(group: np.ndarray) -> Iterator[np.ndarray]:
    """Yields graphs in which each dyad depends only on the groups of its endpoints."""
    if (group_count := group.max() + 1) > MAX_SUBSET_GROUPS:
        return
    if group_count <= MAX_BLOCK_MODEL_GROUPS:
        for upper_triangle in product((False, True), repeat=group_count * (group_count + 1) // 2):
            block_ties = np.zeros((group_count, group_count), bool)
            block_ties[np.triu_indices(group_count)] = upper_triangle
            yield (block_ties | block_ties.T)[group][:, group]
    for is_selected in product((False, True), repeat=group_count):
        is_member = np.array(is_selected)[group]
        # Gibbs sweeps can form and dissolve the clique of a smaller group.
        if np.bincount(group)[list(is_selected)].min(initial=len(group)) >= MIN_CLIQUE_SIZE:
            yield from (is_member[:, None] & is_member, is_member & (group[:, None] == group))


def _generate_threshold_graphs(signature: np.ndarray) -> Iterator[np.ndarray]:
    """Yields graphs of the dyads with the highest signature among the nodes with the highest totals, or the lowest."""
    for score in (signature, -signature):
        node_scores, dyad_scores = score.sum(0) + score.sum(1), score[~np.eye(len(score), dtype=bool)]
        for min_node_score, min_dyad_score in product(
            np.quantile(node_scores, NODE_QUANTILES), np.quantile(dyad_scores, DYAD_QUANTILES)
        ):
            is_member = node_scores >= min_node_score - 1e-6
            yield is_member[:, None] & is_member & (score >= min_dyad_score)
