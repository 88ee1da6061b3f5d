"""Validation of users' arguments, shared by every layer."""

import difflib
import math
import numbers
import operator
import unicodedata
from collections.abc import Iterable
from typing import Any


def make_unknown_name_error(kind: str, name: object, valid_names: Iterable[str]) -> ValueError:
    """Returns the error for a `name` that is not in `valid_names`. Its message suggests the closest match."""
    by_lowercase = {option.lower(): option for option in valid_names}
    prefix_matches = [option for option in by_lowercase if option.startswith(f"{name}.".lower())]
    matches = prefix_matches or difflib.get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lowercase[matches[0]]!r}?" if matches else ""
    return ValueError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(by_lowercase.values())}.")


def find_spelling_variants(names: Iterable[str]) -> tuple[str, str] | None:
    """Returns two `names` that differ only in case, whitespace, Unicode form or a final period, or None.

    Names with at maximum two letters are exempt, because short codes may legitimately differ in case alone.
    """
    first_spellings: dict[str, str] = {}
    for name in names:
        normalized = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        if sum(map(str.isalpha, name)) > 2 and (other := first_spellings.setdefault(normalized, name)) != name:
            return other, name
    return None


def validate_choice(kind: str, name: object, valid_names: Iterable[str]) -> str:
    options = list(valid_names)
    if not isinstance(name, str) or name not in options:
        raise make_unknown_name_error(kind, name, options)
    return name


def validate_integer(name: str, value: Any, minimum: int, maximum: int = 2**31 - 1) -> int:
    """Returns `value` as an int, or raises ValueError. Integral floats are accepted, and booleans are not."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or not minimum <= number <= maximum:
        raise ValueError(f"{name} must be an integer from {minimum:,} to {maximum:,}, not {value!r}.")
    return number


def validate_positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)
