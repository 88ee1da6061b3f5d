"""Validation of terms' arguments by R's conventions, and R's formatting of numbers in statistics' names."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ergmjax.runtime.validation import make_unknown_name_error, validate_integer


@dataclass(frozen=True)
class AsIs:
    """R's I(...), which selects levels by value and not by position."""

    values: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"I({', '.join(map(repr, self.values))})"


@dataclass(frozen=True)
class Variable:
    """An unquoted name in a formula."""

    name: str

    def __repr__(self) -> str:
        return self.name


class _Default(int):
    """A default argument value, distinguishable by identity from the same integer in a formula."""


ALL_BUT_FIRST = _Default(-1)


def to_r_vector(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def validate_integers(name: str, values: Any, minimum: int, maximum: int = 2**31 - 1) -> list[int]:
    return [validate_integer(name, value, minimum, maximum) for value in to_r_vector(values)]


def validate_logical(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be TRUE or FALSE, not {value!r}.")
    return value


def format_r_value(value: Any) -> str:
    """Returns `value` as R's `paste` formats it: 15 significant digits, in the shorter notation."""
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, numbers.Integral) or not isinstance(value, numbers.Real):
        return str(value)
    rounded = float(f"{value:.15g}") + 0.0
    forms = np.format_float_positional(rounded, trim="-"), np.format_float_scientific(rounded, trim="-", exp_digits=2)
    return min(forms, key=len)


def make_geometric_weight(decay: Any, fixed: Any, cutoff: Any) -> tuple[str, Callable[[int], float]]:
    """Returns the name suffix of a geometrically weighted statistic, and the function from count to weight."""
    if not validate_logical("fixed", fixed) or decay is None:
        example = "0.5" if decay is None else format_r_value(decay)
        raise ValueError(
            "the decay must be given and fixed: R would estimate it, as a curved model, which is not supported. "
            f"Write the arguments as ({example}, fixed=TRUE)."
        )
    if isinstance(decay, bool) or not isinstance(decay, numbers.Real) or not 0 <= float(decay) < math.inf:
        raise ValueError(f"decay must be a finite non-negative number, not {decay!r}.")
    # With a fixed decay, R ignores the cutoff, so it is only validated.
    validate_integer("cutoff", cutoff, 1)
    decay_factor = math.exp(-float(decay))

    def compute_weight(count: int) -> float:
        if decay_factor == 1 or decay_factor < 1e-17:
            return min(count, 1) if decay_factor == 1 else count
        return -math.expm1(count * math.log1p(-decay_factor)) / decay_factor

    return f"fixed.{format_r_value(float(decay))}", compute_weight


def select_levels(name: str, selection: Any, levels: Sequence[str]) -> list[int]:
    """Returns the indices of the `levels` that `selection`, the value of the argument `name`, selects, in its order."""
    values, indices = selection.values if isinstance(selection, AsIs) else to_r_vector(selection), range(len(levels))
    if selection is None:
        return list(indices)
    if isinstance(selection, AsIs) or all(isinstance(value, str) for value in values):
        for value in values:
            if format_r_value(value) not in levels:
                raise ValueError(
                    f"{name} has a value that no node has. {make_unknown_name_error('level', value, levels)}"
                )
        selected = [levels.index(format_r_value(value)) for value in values]
    elif all(isinstance(value, bool) for value in values):
        selected = [index for index in indices if values[index % len(values)]]
    elif not all(type(value) is int for value in values) or min(values) < 0 < max(values):
        raise ValueError(f"{name} must be positions (all positive or all negative), quoted values, TRUE or I(values).")
    elif max(values) > len(levels):
        raise ValueError(
            f"{name} has the position {max(values)}, but there are only {len(levels)} levels. "
            f"To select by value, write I({max(values)})."
        )
    elif min(values) < 0:
        selected = [index for index in indices if -index - 1 not in values]
    else:
        selected = [value - 1 for value in values if value]
    if not selected:
        raise ValueError(f"{name} selects none of the levels ({', '.join(levels[:10])}).")
    if len(set(selected)) < len(selected):
        raise ValueError(f"{name} selects a level twice.")
    return selected


def resolve_base_argument(base: Any, selection: Any, name: str) -> Any:
    """Returns the selection of levels, given R's deprecated `base` (positions to omit) and the argument `name`.

    The default `selection` omits the first level.
    """
    if base is ...:
        return -1 if selection is ALL_BUT_FIRST else selection
    if selection is not ALL_BUT_FIRST:
        raise ValueError(f"give base or {name}, not both.")
    return tuple(-index for index in validate_integers("base", base or 0, 0) if index) or True
