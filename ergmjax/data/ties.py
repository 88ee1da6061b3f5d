"""Conversion of the values on pairs to ties that are present, absent or missing."""

from collections.abc import Sequence

import numpy as np

from ergmjax.data.joining import build_matrix, compare_unequal, describe_pair
from ergmjax.io.cells import find_first_cell
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Pairs, Relation
from ergmjax.runtime.argument_format import format_argument

# SIENA's codes for a dyad that cannot be tied, and for one that must be.
STRUCTURAL_ZERO, STRUCTURAL_ONE = 10, 11
COMMON_MISSING_CODES = [9, 99, 999, 9999, -9, -99, -999]


def build_adjacency(
    relation: Relation, labels: Sequence[str], options: ParseOptions, directed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the adjacency matrix in the order of `labels`, and the mask of the dyads that have a structural code."""
    lists_edges = not directed and not options.symmetrize if relation.directed is None else not relation.directed
    values = build_matrix(relation, labels, options, undirected=lists_edges)
    if not relation.is_binary:
        if len(options.missing_numbers) < np.size(options.missing):
            raise ValueError(f"missing must be a number or a list of numbers, such as 9, not {options.missing!r}.")
        values[np.isin(values, options.missing)] = np.nan
    is_fixed = _decode_structural_values(values, relation, options)
    _clear_diagonal(values, labels, options, relation)
    ties = _binarize(values, labels, options)
    if directed:
        return ties, is_fixed
    if options.symmetrize:
        # One known direction can decide the pair even if the other is missing.
        decisive = float(options.symmetrize == "either")
        is_decided = is_fixed & (ties == decisive)
        ties = np.where((ties == decisive) | (decisive == ties.T), decisive, np.maximum(ties, ties.T))
        return ties, is_decided | is_decided.T | (is_fixed & is_fixed.T)
    _check_symmetry(ties, labels)
    return ties, is_fixed | is_fixed.T


def _decode_structural_values(values: np.ndarray, relation: Relation, options: ParseOptions) -> np.ndarray:
    """Replaces SIENA's codes in `values` by 0 and 1, and returns their mask without the diagonal."""
    is_code = (values == STRUCTURAL_ZERO) | (values == STRUCTURAL_ONE)
    if options.structural is None and options.threshold is None and is_code.any():
        others = set(np.unique(values[~is_code & ~np.isnan(values)]))
        # SIENA's own files are plain matrices. Elsewhere, and without any ordinary tie, 10 may be a weight.
        is_plain_matrix = isinstance(relation.data, np.ndarray) and relation.directed is None
        if not (is_plain_matrix and 1 in others and others <= {0, 1}):
            if len(others - {0, 1}) > 2 and not (is_plain_matrix and others <= {*range(10), *COMMON_MISSING_CODES}):
                return np.zeros_like(is_code)
            raise ValueError(
                f"It has the values 10 or 11. Pass {format_argument('structural', True)} if they are SIENA's "
                "structural zeros "
                f"and ones, or {format_argument('structural', False)} if they are weights."
            )
    elif not options.structural:
        return np.zeros_like(is_code)
    is_one = values == STRUCTURAL_ONE
    values[is_code] = 0
    values[is_one] = 1 if options.threshold is None else options.threshold
    np.fill_diagonal(is_code, False)
    return is_code


def _clear_diagonal(values: np.ndarray, labels: Sequence[str], options: ParseOptions, relation: Relation) -> None:
    loops = np.flatnonzero(np.nan_to_num(values.diagonal()))
    if len(loops) and not options.self_ties:
        label, location = labels[int(loops[0])], ""
        if isinstance(pairs := relation.data, Pairs) and pairs.locate and relation.labels:
            node = relation.labels.index(label)
            location = f" in {pairs.locate(int(np.argmax((pairs.sources == node) & (pairs.targets == node))))}"
        raise ValueError(
            f"The node {label!r} has a self-tie{location} ({len(loops):,} in all), which these models do not allow. "
            f"Pass {format_argument('self_ties', 'drop')} to leave self-ties out."
        )
    np.fill_diagonal(values, 0)


def _binarize(values: np.ndarray, labels: Sequence[str], options: ParseOptions) -> np.ndarray:
    is_missing = np.isnan(values)
    if options.threshold is not None:
        if options.threshold <= 0 and (values == 0).sum() > len(values):
            raise ValueError(
                f"{format_argument('threshold', options.threshold)} would make every 0 a tie. Use a positive one."
            )
        ties = np.where(is_missing, np.nan, values >= options.threshold)
        np.fill_diagonal(ties, 0)
        return ties
    is_valued = (values != 0) & (values != 1) & ~is_missing
    if not is_valued.any():
        return values
    source, target = find_first_cell(is_valued)
    value = np.format_float_positional(values[source, target], trim="-")
    # A concrete value is suggested only for the option that the values point to.
    if np.isin(values[is_valued], COMMON_MISSING_CODES).all():
        hint = (
            f"Pass {format_argument('missing')}{value} if it marks a missing tie, or {format_argument('threshold')}t "
            "if it is a "
        )
        hint += "strength, to make a tie of every value from t up."
    else:
        smallest = float(np.min(values, where=values > 0, initial=1))
        hint = f"Pass {format_argument('threshold')}t to make a tie of every value from t up "
        hint += (
            f"({format_argument('threshold', smallest)} keeps every positive one), and {format_argument('missing')} "
            "with any "
        )
        hint += "value that marks a missing tie."
    pair = describe_pair(labels, source, target)
    raise ValueError(f"The network is valued: the pair {pair} has {value}, but a tie is 0 or 1. {hint}")


def _check_symmetry(ties: np.ndarray, labels: Sequence[str]) -> None:
    is_one_way = compare_unequal(ties, ties.T)
    if not is_one_way.any():
        return
    source, target = find_first_cell(is_one_way)
    there, back = ("missing" if np.isnan(tie) else f"{tie:g}" for tie in (ties[source, target], ties[target, source]))
    hint = (
        f"Pass {format_argument('directed', True)}, or {format_argument('symmetrize', 'mutual')} to keep the ties that "
        "go both ways, "
        f"or {format_argument('symmetrize', 'either')} to keep those that go either way."
    )
    if not ((ties == 1) & (ties.T == 1)).any():
        hint = (
            f"No tie goes both ways. Pass {format_argument('symmetrize', 'either')} if each undirected tie is given "
            "once, or "
            f"{format_argument('directed', True)} if the ties have directions."
        )
    raise ValueError(
        f"The ties are asymmetric, but the network is undirected: {describe_pair(labels, source, target)} is "
        f"{there} and its reverse is {back} ({is_one_way.sum() // 2:,} such pairs in all). {hint}"
    )
