"""Resolution rules. Each is a table of outcomes, indexed by a tally: an integer summary of the controllers' choices."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np

from ergmjax.runtime.validation import make_unknown_name_error

# The kinds of tally: the first controller's choice, the number of offers, or all choices as the bits of an integer.
# These strings are stored in fits and enter `Norm.fingerprint`.
FIRST, COUNT, PATTERN = "first", "count", "pattern"
MAX_CONTROLLERS, MAX_CUSTOM_RULE_CONTROLLERS = 1024, 20
THRESHOLD_PATTERN = re.compile(r"at least ([0-9]{1,9})")
# Each function takes the numbers of offers and of controllers, and returns whether the tie is present.
_COUNT_RULES: dict[str, Callable[[Any, int], Any]] = {
    "epibolic": lambda offers, _: offers > 0,
    "symphonic": lambda offers, controller_count: offers == controller_count,
    "majority": lambda offers, controller_count: 2 * offers > controller_count,
    "xor": lambda offers, _: offers % 2 == 1,
}
RULES = ("unilateral", *_COUNT_RULES, "at least 2")


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    tally: str
    # For each length of control list, whether each tally gives a tie.
    outcomes: dict[int, np.ndarray]

    @classmethod
    def from_definition(cls, rule: Any, lengths: Iterable[int]) -> Self:
        """Returns the rule with the name or function `rule`, tabulated for control lists of the given `lengths`."""
        if callable(rule):
            name = getattr(rule, "__name__", "")
            result = cls(
                name if name.isidentifier() else "own rule", PATTERN, {k: _tabulate_rule(rule, k) for k in lengths}
            )
        elif not isinstance(rule, str):
            raise ValueError(f"A rule is a name or a function of the controllers' choices, not {rule!r}.")
        elif rule == "unilateral":
            result = cls(rule, FIRST, dict.fromkeys(lengths, np.array([False, True])))
        elif rule in _COUNT_RULES:
            result = cls(rule, COUNT, {k: _COUNT_RULES[rule](np.arange(k + 1), k) for k in lengths})
        elif match := THRESHOLD_PATTERN.fullmatch(rule):
            result = cls(rule, COUNT, {k: np.arange(k + 1) >= int(match[1]) for k in lengths})
        else:
            raise ValueError(
                f'{make_unknown_name_error("norm", rule, RULES)} A threshold is written as in "at least 3 of 5".'
            )
        for length, outcomes in result.outcomes.items():
            if outcomes.all() or not outcomes.any():
                raise ValueError(
                    f"With {length} controller{'s' * (length > 1)}, the rule {result.name!r} "
                    f"{'always gives' if outcomes.all() else 'can never give'} a tie, so no choice would matter. "
                    "Change the rule or the control lists."
                )
        return result

    @staticmethod
    def get_tally_weights(tally: str, length: int) -> np.ndarray:
        """Returns the amount that each of `length` controllers adds to the tally by offering the tie."""
        index = np.arange(length)
        return (1 << index if tally == PATTERN else np.where(tally == COUNT, 1, index == 0)).astype(np.uint32)

    def count_patterns(self, length: int) -> list[int]:
        """Returns numbers proportional to the count of choice patterns with each tally, for `length` controllers."""
        return [math.comb(length, k) if self.tally == COUNT else 1 for k in range(len(self.outcomes[length]))]

    def compute_offset(self, length: int) -> float:
        """Returns log(choice patterns that give a tie / those that give none), for `length` controllers."""
        pattern_counts = self.count_patterns(length)
        tie_pattern_count = sum(compress(pattern_counts, self.outcomes[length]))
        return math.log(tie_pattern_count) - math.log(sum(pattern_counts) - tie_pattern_count)

    def compute_offsets(self, lengths: np.ndarray) -> np.ndarray:
        """Returns the offset for each element of `lengths`, and 0 where there is no controller."""
        return np.array([self.compute_offset(k) if k in self.outcomes else 0.0 for k in range(lengths.max() + 1)])[
            lengths
        ]

    def is_pivotal(self, length: int) -> np.ndarray:
        """Returns whether each of `length` controllers can change the outcome for some choices of the others."""
        outcomes, weights = self.outcomes[length], self.get_tally_weights(self.tally, length)
        if self.tally != PATTERN:
            return weights > 0
        return np.array([(outcomes != outcomes[np.arange(len(outcomes)) ^ bit]).any() for bit in weights])


def _tabulate_rule(rule: Callable[[tuple[bool, ...]], Any], length: int) -> np.ndarray:
    """Returns the outcome of the function `rule` for each of the 2^length choice patterns."""
    if length > MAX_CUSTOM_RULE_CONTROLLERS:
        raise ValueError(f"A custom rule can have at most {MAX_CUSTOM_RULE_CONTROLLERS} controllers, not {length}.")
    outcomes = np.empty(2**length, bool)
    patterns = np.arange(2**length, dtype=np.int32)[:, None] >> np.arange(length, dtype=np.int32) & 1 == 1
    for tally, choices in enumerate(patterns):
        offers = tuple(choices.tolist())
        try:
            outcome = rule(offers)
        except (TypeError, IndexError) as error:
            raise ValueError(f"A rule takes one tuple of choices, but it failed on {offers}: {error}") from error
        if np.ndim(outcome) or outcome not in (0, 1):
            raise ValueError(f"A rule must return True or False, but for the choices {offers} it returned {outcome!r}.")
        outcomes[tally] = outcome
    return outcomes
