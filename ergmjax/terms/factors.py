"""Categorical attributes, with their levels in R's order."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from pyuca.collator import Collator_10_0_0

from ergmjax.runtime.validation import find_spelling_variants
from ergmjax.terms.arguments import format_r_value, select_levels

# The key in a series' `attrs` under which a stored fit gives the sort key that its levels were fitted with.
SORT_KEY_ATTRIBUTE = "level_sort_key"


@dataclass(frozen=True)
class Factor:
    """A categorical attribute. A node whose level is omitted has the code len(levels)."""

    name: str
    levels: tuple[str, ...]
    codes: np.ndarray

    @classmethod
    def from_columns(cls, name: str, columns: list[Any], n: int) -> Self:
        """Returns the factor of the combined values of the series `columns`, with the levels in R's order.

        All values determine the levels, but only the first n are given codes.
        """
        if {"b"} < {column.dtype.kind for column in columns} <= set("biuf"):
            # R binds such columns into one numeric matrix first.
            columns = [column + 0 for column in columns]
        node_values = list(zip(*(column.tolist() for column in columns), strict=True))
        combinations = list(dict.fromkeys(node_values))
        labels = {combination: ".".join(map(format_r_value, combination)) for combination in combinations}
        if not columns[1:] and columns[0].dtype == "category":
            combinations.sort(key=lambda combination: columns[0].cat.categories.get_loc(combination[0]))
        elif not columns[1:] and columns[0].dtype.kind in "biuf":
            combinations.sort()
        else:
            sort_key = columns[0].attrs.get(SORT_KEY_ATTRIBUTE, compute_sort_key)
            combinations.sort(key=lambda combination: sort_key(labels[combination]))
        level_indices = {
            level: index
            for index, level in enumerate(dict.fromkeys(labels[combination] for combination in combinations))
        }
        codes = np.array([level_indices[labels[combination]] for combination in node_values[:n]], np.int32)
        return cls(name, tuple(level_indices), codes)

    def keep_levels(self, selection: Any, argument: str = "levels") -> Self:
        """Returns the factor with only the levels that `selection`, the value of the term's `argument`, selects."""
        selected = select_levels(argument, selection, self.levels)
        renumbered = np.full(len(self.levels) + 1, len(selected), np.int32)
        renumbered[selected] = range(len(selected))
        return type(self)(self.name, tuple(self.levels[index] for index in selected), renumbered[self.codes])

    @property
    def matches(self) -> np.ndarray:
        """A matrix (n, n) of whether two nodes have the same level."""
        return (self.codes[:, None] == self.codes) & (self.codes < len(self.levels))


def find_misspelled_levels(column: Any) -> tuple[str, str] | None:
    """Returns two values of the series `column` that look like spelling variants, or None.

    The levels of a Categorical or of a stored fit are distinct by definition.
    """
    if column.dtype == "category" or column.dtype.kind != "O" or SORT_KEY_ATTRIBUTE in column.attrs:
        return None
    return find_spelling_variants(value for value in column.unique() if isinstance(value, str))


def compute_sort_key(level: str) -> tuple[Any, ...]:
    """Returns the key of `level` in the Unicode Collation Algorithm, which R uses through ICU in the locale en_US."""
    return _load_collator().sort_key(level), level


@cache
def _load_collator() -> Collator_10_0_0:
    # The table's version is fixed, because the coefficients of stored fits depend on the order of the levels.
    return Collator_10_0_0()
