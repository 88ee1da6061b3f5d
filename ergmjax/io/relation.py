"""Values on pairs of nodes as the input gives them, before they are joined to the node table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ergmjax.io.limits import check_size


@dataclass(frozen=True)
class Pairs:
    """Listed pairs, as indices into the relation's labels. Every other pair has the value 0."""

    sources: np.ndarray
    targets: np.ndarray
    values: np.ndarray
    # Maps the index of a pair to its location in the input, such as "line 4".
    locate: Callable[[int], str] | None = None
    # Advice for a duplicate pair that takes precedence over merging it.
    duplicate_hint: str = ""

    def fold_symmetric(self) -> "Pairs | None":
        """Returns each pair in one direction if all are listed in both with equal values, and otherwise None."""
        forward, backward = np.lexsort((self.targets, self.sources)), np.lexsort((self.sources, self.targets))
        columns = (self.sources, self.targets), (self.targets, self.sources), (self.values, self.values)
        if not len(forward) or not all(np.array_equal(a[forward], b[backward], equal_nan=True) for a, b in columns):
            return None
        kept, locate = np.flatnonzero(self.sources <= self.targets), self.locate
        return Pairs(
            self.sources[kept], self.targets[kept], self.values[kept], locate and (lambda k: locate(int(kept[k])))
        )


@dataclass(frozen=True)
class Relation:
    data: np.ndarray | Pairs
    labels: list[str] | None = None
    directed: bool | None = None
    # False for an edge list, which defines no order of its nodes.
    ordered: bool = True
    # One row for each label, in the same order.
    attributes: pd.DataFrame | None = None
    covariates: dict[str, "Relation"] = field(default_factory=dict)
    # Whether the input has no values, so that no value can be a code for a missing tie.
    is_binary: bool = False
    # The labels of the nodes that answered a survey. The outgoing ties of all other nodes are missing.
    respondents: frozenset[str] | None = None

    def __post_init__(self) -> None:
        if self.labels is not None:
            check_labels(self.labels)

    @property
    def size(self) -> int:
        return len(self.labels) if self.labels is not None else len(np.asarray(self.data))


def check_labels(labels: Sequence[str], locate: Callable[[int], str] = lambda row: f"node {row + 1}") -> None:
    """Raises unless `labels` are distinct, nonempty and within the size limit."""
    check_size(len(labels))
    first_rows: dict[str, int] = {}
    for row, label in enumerate(labels):
        if not label:
            raise ValueError(f"There is no label for {locate(row)}. Every node needs one.")
        if first_rows.setdefault(label, row) != row:
            raise ValueError(
                f"The label {label!r} appears twice ({locate(first_rows[label])} and {locate(row)}). "
                "Every node needs one of its own."
            )


def make_numeric_labels(n: int) -> list[str]:
    return [str(number) for number in range(1, n + 1)]
