"""The exceptions that a fit raises when it has no estimate."""

from collections.abc import Sequence
from typing import Any

MAX_LISTED_NAME_COUNT = 8


class FitError(ValueError):
    """A fit has no estimate. `terms` names the coefficients that cause the failure."""

    def __init__(self, message: str, terms: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.terms = tuple(terms)


class CollinearityError(FitError):
    """Some coefficients are not identifiable, because their statistics are constant or linearly dependent."""


class InfiniteEstimateError(FitError):
    """The objective increases monotonically as some coefficients go to infinity."""

    # The direction of recession, with one entry for each estimated coefficient.
    direction: Any = None


class DegeneracyError(FitError):
    """Near the estimate, the model gives substantial probability to networks far from the observed one."""


class ConvergenceError(FitError):
    """The estimate did not converge within the limits that `effort` sets."""


def format_names(names: Sequence[str]) -> str:
    """Returns `names` as in "a, b and c". Names beyond the first MAX_LISTED_NAME_COUNT are only counted."""
    omitted_count = len(names) - MAX_LISTED_NAME_COUNT
    items = [*names] if omitted_count <= 0 else [*names[:MAX_LISTED_NAME_COUNT], f"{omitted_count} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
