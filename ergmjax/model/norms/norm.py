"""`Norm`: a resolution rule, and the controllers whose choices it resolves."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ergmjax.model.norms.control import Control
from ergmjax.model.norms.rules import MAX_CONTROLLERS, Rule
from ergmjax.runtime.validation import validate_integer


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Norm:
    """The rule by which the choices of a tie's controllers determine the tie.

    Any `norm` argument also accepts a named rule as a string: "symphonic", "majority of 5", "at least 2 of 3".

    Args:
        rule: "unilateral" (the first controller decides), "symphonic" (all must offer the tie), "epibolic" (any can
            impose it), "majority" (more than half), "at least 2" (or another number), "xor" (an odd number), or a
            function from a tuple of choices to True or False.
        control: A `Control`, or a number: 1 for the sender or the earlier node, 2 for both endpoints, more for a
            committee. By default it is 1 for "unilateral" and otherwise 2.
        name: The norm's label in tables and figures.

    >>> round(Norm("at least 2", 4).offset, 4)  # log(11 / 5)
    0.7885
    """

    rule: Rule
    control: Control | int
    name: str

    def __init__(self, rule: Any, control: Control | int | None = None, name: str | None = None) -> None:
        if isinstance(rule, str) and control is None and (match := re.fullmatch(r"(.+) of ([0-9]{1,9})", rule)):
            rule, control, name = match[1], int(match[2]), rule if name is None else name
        default_count = 1 if isinstance(rule, str) and rule == "unilateral" else 2
        if isinstance(control, Control):
            all_lengths = (
                control.lengths
                if control.lists.shape[:2] != (len(control.nodes),) * 2
                else _get_off_diagonal_lengths(control)
            )
            lengths, suffix = np.unique(all_lengths[all_lengths > 0]).tolist(), f" of {control.name}"
        else:
            description = "control, unless it is a Control,"
            control = validate_integer(description, default_count if control is None else control, 1, MAX_CONTROLLERS)
            lengths, suffix = [control], f" of {control}" * (control != default_count)
        if not isinstance(name, str | None):
            raise ValueError(f"A norm's name must be a string, not {name!r}.")
        resolved_rule = rule if isinstance(rule, Rule) else Rule.from_definition(rule, lengths)
        vars(self).update(rule=resolved_rule, control=control, name=name or resolved_rule.name + suffix)

    @cached_property
    def offset(self) -> Any:
        """The offset that the norm adds to a tie's log-odds: log(choice patterns with a tie / those without).

        It is a scalar, or a matrix (n, n) if it differs between ties.
        """
        if len(offsets := set(map(self.rule.compute_offset, self.rule.outcomes))) == 1:
            return offsets.pop()
        assert isinstance(self.control, Control)
        return self.rule.compute_offsets(_get_off_diagonal_lengths(self.control))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Norm {self.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Norm) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the name, the rule and the control lists that is the same in every process. Sweeps store it."""
        outcomes = {length: np.packbits(table).tobytes() for length, table in self.rule.outcomes.items()}
        control: Any = self.control
        if isinstance(control, Control):
            control = (
                control.nodes,
                control.agents,
                control.lists.shape,
                hashlib.sha256(control.lists.tobytes()).digest(),
            )
        return hashlib.sha256(repr((self.name, self.rule.tally, outcomes, control)).encode()).hexdigest()


def to_norm(norm: Any) -> Norm:
    """Returns `norm`, which is a `Norm` or a rule's name, as a `Norm`."""
    if isinstance(norm, Norm):
        return norm
    if not isinstance(norm, str):
        hint = " Write Norm(rule, control)." if callable(norm) or isinstance(norm, Control) else ""
        raise ValueError(f'A norm is a Norm, or a string such as "symphonic" or "majority of 3", not {norm!r}.{hint}')
    return _get_named_norm(norm)


def describe_norm(norm: str | Norm) -> str:
    """Returns a noun phrase for `norm`, such as "the symphonic norm"."""
    return f"the norm {str(norm)!r}" if " " in str(norm) else f"the {norm} norm"


_get_named_norm = lru_cache(maxsize=256)(Norm)


def _get_off_diagonal_lengths(control: Control) -> np.ndarray:
    return np.where(np.eye(len(control.nodes), dtype=bool), 0, control.lengths)
