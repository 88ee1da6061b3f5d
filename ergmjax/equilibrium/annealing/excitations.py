"""The observables of candidate modes and of their excitations, which differ from them in one dyad."""

import jax
import numpy as np

from ergmjax.equilibrium.annealing.patterns import MAX_DYAD_CLASSES, BlockPattern
from ergmjax.equilibrium.annealing.rankings import Ranking
from ergmjax.equilibrium.annealing.templates import Template
from ergmjax.graphs import bitset
from ergmjax.model.observables import DENSITY, ObservableSet
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.terms.dyadic import DyadIndependentTerm
from ergmjax.terms.term_set import TermSet

MODE_BATCH_SIZE = 32

type CandidateMode = BlockPattern | Ranking | Template


def measure_excitations(terms: TermSet, modes: list[CandidateMode]) -> tuple[np.ndarray, np.ndarray]:
    """Evaluates each mode, and one excitation for each of its classes of equivalent dyads.

    Returns:
        The observables, with shape (observable_count, mode_count, 1 + MAX_DYAD_CLASSES) and the mode itself first; and
        the class sizes, with shape (MAX_DYAD_CLASSES, mode_count).
    """
    observable_set, n = ObservableSet(terms), terms.n
    values = np.zeros((observable_set.value_count, len(modes), 1 + MAX_DYAD_CLASSES))
    class_sizes = np.zeros((MAX_DYAD_CLASSES, len(modes)))
    # A node table is often sorted by group, which would make the identity labelling of a mode atypical.
    labels = np.random.default_rng(0).permutation(n)
    for start in range(0, len(modes), MODE_BATCH_SIZE):
        batch = modes[start : start + MODE_BATCH_SIZE]
        graphs = np.zeros((MODE_BATCH_SIZE, 1 + MAX_DYAD_CLASSES, n, n), bool)
        for mode_index, (y, mode) in enumerate(zip(graphs, batch, strict=False), start=start):
            (i, j, sizes), y[:] = mode.excitations, mode.build_graph()
            class_sizes[: len(sizes), mode_index], excitation_index = sizes, 1 + np.arange(len(sizes))
            y[excitation_index, i, j] ^= True
            y[excitation_index, j, i] ^= not terms.directed
            if not isinstance(mode, Template) and not terms.is_permutation_invariant:
                y[:] = y[:, labels][..., labels]
        with jax.enable_x64():
            rows = bitset.pack_on_host(graphs.reshape(-1, n, n), terms.directed)
            batch_values = np.asarray(_measure_graphs(observable_set, rows))
        batch_values = batch_values.reshape(observable_set.value_count, MODE_BATCH_SIZE, -1)
        values[:, start : start + len(batch)] = batch_values[:, : len(batch)]
    return values, class_sizes


def average_over_labellings(terms: TermSet, values: np.ndarray) -> np.ndarray:
    """Replaces each dyad-independent statistic in `values` by its mean over all labellings, and returns `values`.

    That mean is the statistic of the complete graph times the density.
    """
    if terms.has_log_odds_table and values.size:
        complete_values = measure_excitations(terms, [BlockPattern(terms.n, 0, 1, (True,) * 4)])[0][:, 0, 0]
        statistics = ObservableSet(terms).statistic_slice
        for term_slice, term in terms.iterate_parts():
            if isinstance(term, DyadIndependentTerm):
                values[statistics][term_slice] = complete_values[statistics][term_slice, None, None] * values[DENSITY]
    return values


_measure_graphs = bounded_jit(ObservableSet.__call__)
