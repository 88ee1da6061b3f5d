"""The options that resolve ambiguous input."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ergmjax.io.cells import to_text
from ergmjax.runtime.argument_format import format_argument
from ergmjax.runtime.validation import make_unknown_name_error, validate_choice

_CHOICES = {
    "symmetrize": ["mutual", "either"],
    "self_ties": ["drop"],
    "duplicates": ["merge"],
    "layout": ["matrix", "edges", "nominations"],
}


@dataclass(frozen=True)
class ParseOptions:
    """The arguments of `Network`. `covariate` is the name of the covariate being parsed, or None for the ties."""

    directed: bool | None = None
    symmetrize: str | None = None
    threshold: float | None = None
    missing: Any = ()
    self_ties: str | None = None
    duplicates: str | None = None
    layout: str | None = None
    value_column: str | bool | None = None
    relation: Any = None
    wave: Any = None
    structural: bool | None = None
    bipartite: bool | None = None
    covariate: str | None = None

    def __post_init__(self) -> None:
        for option, choices in _CHOICES.items():
            if getattr(self, option) is not None:
                validate_choice(f"{option} option", getattr(self, option), choices)
        validate_flag("directed", self.directed)
        validate_flag("structural", self.structural)
        if self.bipartite is not None and self.bipartite is not False:
            raise ValueError(f"Two-mode networks are not supported, so bipartite cannot be {self.bipartite!r}.")
        if self.directed and self.symmetrize:
            raise ValueError(
                f"{format_argument('symmetrize')} makes an undirected network, so it cannot go with "
                f"{format_argument('directed', True)}."
            )
        if self.threshold is not None and not (
            isinstance(self.threshold, numbers.Real) and math.isfinite(self.threshold)
        ):
            raise ValueError(f"threshold must be a number, not {self.threshold!r}.")
        if np.asarray(self.missing).dtype.kind not in "iufU":
            raise ValueError(f"missing must be a number or a list of numbers, such as 9, not {self.missing!r}.")

    @property
    def missing_numbers(self) -> np.ndarray:
        """The numeric codes in `missing`. A code for no nominee can also be a string."""
        codes = np.ravel(self.missing)
        return codes[:0].astype(float) if codes.dtype.kind == "U" else codes

    def format_hint(self, hint: str) -> str:
        """Returns a `hint` that names options. They apply to the ties alone, so a covariate must be read separately."""
        if self.covariate is None:
            return hint
        return f"Options do not apply to covariates, so read it as a Network of its own and pass that. There: {hint}"

    def select_hint(self, for_ties: str, for_covariate: str) -> str:
        """Returns `for_ties`, which may name options, or `for_covariate`, which describes an edit of the input."""
        return for_ties if self.covariate is None else for_covariate

    def select_relation(self, names: Sequence[str], aliases: Sequence[Sequence[str]] = ()) -> int:
        """Returns the index of the relation that `relation` or `covariate` names, or of the only one.

        `aliases` has further names for each relation. Letter case is ignored.
        """
        if self.relation is None and len(names) == 1:
            return 0
        requested = to_text(self.covariate if self.relation is None else self.relation).casefold()
        for candidates in ([[name] for name in names], aliases):
            matches = [
                index for index, own in enumerate(candidates) if requested in map(str.casefold, filter(None, own))
            ]
            if len(matches) == 1:
                return matches[0]
        if self.relation is not None:
            raise make_unknown_name_error("relation", self.relation, names)
        hint = self.select_hint(
            f"Select one with {format_argument('relation')}.", "Name the covariate after one of them."
        )
        raise ValueError(f"It holds several relations: {', '.join(map(repr, names))}. {hint}")

    def reject_selection(self, *names: str) -> None:
        """Raises if one of the options in `names` is set, for input that has no relations or waves to select from."""
        for name in names:
            if (value := getattr(self, name)) is not None:
                raise ValueError(f"It has no {name}s to select from, so {format_argument(name, value)} does not apply.")


def validate_flag(name: str, value: Any) -> None:
    if value is not None and not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
