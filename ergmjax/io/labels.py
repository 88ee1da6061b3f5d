"""Node labels in cells: lists of them, and several spellings of one."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence, Set
from decimal import Decimal

import numpy as np

from ergmjax.io.cells import SPREADSHEET_ERRORS, is_missing_marker, is_number, map_distinct
from ergmjax.runtime.argument_format import format_argument
from ergmjax.runtime.validation import find_spelling_variants

_INTEGER, _FLOAT_INTEGER = re.compile(r"-?\d+"), re.compile(r"(-?\d+)[.,]0+")
LIST_SEPARATOR = re.compile(r"[\s,;|/&+]")
# In order of priority, because a name such as "Lee, Ann" can itself hold a comma.
_SEPARATOR_PATTERNS = [r"[;|\n]", r"[,;|\n]", r"[,;|\n/&+]|\band\b", r"[\s,]"]
_NO_NODE_MARKERS = {"-", "--", "–", "—", "none", "nobody", "no one", "no-one"}


def split_labels(cell: str, labels: Set[str]) -> list[str]:
    """Returns the names in `cell`, split at the separator that yields the most members of `labels`."""
    if cell in labels:
        return [cell]
    # Python prints a list as ['a', 'b'], and R as c("a", "b").
    unwrapped = match[1] if (match := re.fullmatch(r"(?:\[|c\()(.*)[\])]", cell, re.DOTALL)) else cell
    splits = []
    for pattern in _SEPARATOR_PATTERNS if LIST_SEPARATOR.search(unwrapped) else _SEPARATOR_PATTERNS[:1]:
        names: list[str] = []
        for part in (part.strip().strip("'\"") for part in re.split(pattern, unwrapped)):
            if names and names[-1] not in labels and f"{names[-1]}, {part}" in labels:
                names[-1] += f", {part}"
            elif part in labels or not (is_missing_marker(part) or part.lower() in _NO_NODE_MARKERS):
                names.append(part if part in labels else strip_float_suffix(part))
        splits.append(names)
    # A space also occurs inside names, so it separates only if every part is a label.
    if len(splits) > 1 and not all(name in labels for name in splits[-1]):
        splits.pop()
    return max(splits, key=lambda names: sum(name in labels for name in names))


def strip_float_suffix(label: str) -> str:
    """Returns "2" for "2.0", and any other label unchanged."""
    return match[1] if (match := _FLOAT_INTEGER.fullmatch(label)) else label


def restore_integer_labels(columns: list[np.ndarray], known: Set[str], is_forced: bool = False) -> list[np.ndarray]:
    """Removes the ".0" that pandas adds to every label of an integer column once it has held a gap.

    A column is changed only if another one or the `known` labels are plain integers, or if `is_forced`.
    """
    distinct = [set(column) - {""} for column in columns]
    is_float = [all(map(_FLOAT_INTEGER.fullmatch, labels)) and labels.isdisjoint(known) for labels in distinct]
    has_integers = any(labels and all(map(_INTEGER.fullmatch, labels)) for labels in (*distinct, known))
    if not (has_integers or is_forced):
        return columns
    return [map_distinct(strip_float_suffix, c) if flag else c for c, flag in zip(columns, is_float, strict=True)]


def reject_error_values(labels: Iterable[str]) -> None:
    if errors := SPREADSHEET_ERRORS.intersection(labels):
        raise ValueError(f"The label {min(errors)!r} is a spreadsheet's error value. Correct the cells that hold it.")


def check_label_spellings(labels: Iterable[str], checks_case: bool = True) -> None:
    """Raises if two labels may be one node. There is no node table to validate them against."""
    labels, by_key = list(labels), dict[object, str]()
    reject_error_values(labels)
    pair = find_spelling_variants(labels) if checks_case else None
    for label in labels:
        if (other := by_key.setdefault(_normalize_label(label), label)) != label:
            pair = pair or (other, label)
    if pair:
        raise ValueError(
            f"The labels {pair[0]!r} and {pair[1]!r} look like one name. Spell it in one way. Only if they are two "
            f"nodes, list both in a node table, {format_argument('nodes')}."
        )


def find_other_spelling(label: str, labels: Sequence[str]) -> str | None:
    """Returns the member of `labels` that differs from `label` only in letter case or in how a number is written."""
    key = _normalize_label(label.casefold())
    return next((other for other in labels if _normalize_label(other.casefold()) == key), None)


def suggest_label(label: str, labels: Sequence[str]) -> str:
    """Returns a sentence that suggests the most similar member of `labels`, or the empty string."""
    similar = [] if is_number(label) else difflib.get_close_matches(label, labels, n=1, cutoff=0.75)
    match = find_other_spelling(label, labels) or next(iter(similar), None)
    return "" if match is None else f" Did you mean {match!r}?"


def _normalize_label(label: str) -> object:
    """Returns a number's value, or the text without the marker of a row that was commented out."""
    label = unicodedata.normalize("NFKC", label) if label.isdecimal() else label
    if is_number(label) and len(label) < 100 and not re.search(r"[eE][+-]?\d{4}", label):
        return Decimal(label.replace(",", "."))
    return re.sub(r"^[#%] +", "", label)
