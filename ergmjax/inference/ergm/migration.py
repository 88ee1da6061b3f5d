"""The migration of fits that were stored in format 1.

Their coefficients were named with another order of the levels of string attributes, and before two spellings of one
level were rejected. The models of such a fit are built by those rules, so that each coefficient keeps its meaning.
"""

import unicodedata
from typing import Any

import pandas as pd

from ergmjax.data.network import Network
from ergmjax.terms.factors import SORT_KEY_ATTRIBUTE

FORMAT_1_COLLATION = "format 1"
# In format 1, these characters sort before all others, in this order.
_SYMBOLS = "\t\n\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"


class Format1Network(Network):
    """A network whose attributes give terms the levels that they had in format 1."""

    __slots__ = ()

    def attribute(self, name: str) -> pd.Series:
        column = super().attribute(name)
        column.attrs[SORT_KEY_ATTRIBUTE] = _compute_sort_key
        return column


def _compute_sort_key(level: str) -> tuple[Any, ...]:
    """Compares the code points of the base letters first, then accents, and then case."""
    decomposed = unicodedata.normalize("NFD", level.casefold())
    letters = [letter for letter in decomposed if not unicodedata.combining(letter)]
    ranks = [_SYMBOLS.index(letter) if letter in _SYMBOLS else len(_SYMBOLS) + ord(letter) for letter in letters]
    return ranks, decomposed, level.swapcase()
