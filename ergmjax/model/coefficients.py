"""Validation of coefficients, given by position or by name, with or without those of offset terms."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ergmjax.graphs.adjacency import is_traced, to_real_array
from ergmjax.runtime.argument_format import format_argument, format_argument_name
from ergmjax.runtime.validation import validate_choice

# This limit keeps a coefficient times a change statistic within the range of float32.
MAX_COEFFICIENT = 1e9


def validate_coefficients(theta: Any, names: Sequence[str], fixed: Mapping[str, float]) -> Any:
    """Returns `theta` as an array (..., len(names)). The `fixed` coefficients are omitted or have their values."""
    free_names = [name for name in names if name not in fixed]
    if not isinstance(theta := convert_named_to_mapping(theta), Mapping):
        theta = to_real_array(theta, "The coefficients")
        if fixed and theta.shape[-1:] == (len(free_names),):
            fixed_columns = {name: np.full(theta.shape[:-1], value) for name, value in fixed.items()}
            theta = fixed_columns | {name: theta[..., k] for k, name in enumerate(free_names)}
    if isinstance(theta, Mapping):
        columns = [
            to_real_array(value, "A coefficient") for value in order_by_names(names, {**fixed, **theta}, "coefficient")
        ]
        array_module: Any = jnp if is_traced(columns) else np
        theta = array_module.stack(array_module.broadcast_arrays(*columns), axis=-1)
    if theta.shape[-1:] != (len(names),):
        raise ValueError(
            f"The model has {len(names)} coefficients ({', '.join(names)}), "
            f"which go on the last axis, but got an array of shape {theta.shape}."
        )
    if not is_traced(theta):
        _check_values(theta, names, fixed)
    elif fixed:
        theta = jnp.where(
            np.isin(names, free_names),
            theta,
            np.array([fixed.get(name, 0) for name in names], jnp.result_type(theta, 0.0)),
        )
    return theta


def validate_offset_coefficients(offset_coef: Any, names: Sequence[str]) -> dict[str, float]:
    """Returns the coefficients of the offset(...) terms in `names`, from `offset_coef` by position or by name."""
    offsets = [name for name in names if name.startswith("offset(")]
    if offset_coef is None:
        return {}
    if not offsets:
        raise ValueError(f"{format_argument_name('offset_coef')} is given, but the formula has no offset(...) term.")
    if is_traced(offset_coef):
        raise ValueError(
            f"JAX cannot trace {format_argument_name('offset_coef')}. Make the term an ordinary one, and trace its "
            "coefficient."
        )
    values = convert_named_to_mapping(offset_coef)
    values = to_real_array(
        order_by_names(offsets, values, "offset") if isinstance(values, Mapping) else values,
        format_argument_name("offset_coef"),
    )
    if values.size != len(offsets):
        raise ValueError(
            f"{format_argument_name('offset_coef')} needs one value for each of {', '.join(offsets)}, but has "
            f"{values.size}."
        )
    if np.isinf(values).any():
        raise ValueError(
            f"{format_argument_name('offset_coef')} must be finite. To forbid or force some ties, give the others as "
            "the mask "
            f"{format_argument('free')}."
        )
    _check_values(values.ravel(), offsets, {})
    return dict(zip(offsets, map(float, values.ravel()), strict=True))


def order_by_names(names: Sequence[str], values: Mapping[str, Any], kind: str) -> list[Any]:
    """Returns `values` in the order of `names`. Raises ValueError if a name is missing or unknown."""
    for name in values.keys() - set(names):
        validate_choice(kind, name, names)
    if missing := [name for name in names if name not in values]:
        raise ValueError(f"No value is given for {', '.join(missing)}. Every coefficient needs one.")
    return [values[name] for name in names]


def convert_named_to_mapping(theta: Any) -> Any:
    """Returns `theta` as a dict if it has string keys, as a pandas object may, and otherwise unchanged.

    A pandas object with names must never be read by position.
    """
    names = list(theta.keys()) if hasattr(theta, "keys") else []
    if not any(isinstance(name, str) for name in names):
        return theta
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"The coefficient {repeated[0]} is given twice.")
    return {name: theta[name] for name in names}


def is_valid_coefficient(theta: Any) -> Any:
    """Returns whether each element of `theta` is at most `MAX_COEFFICIENT` in absolute value. NaN is not."""
    return abs(theta) <= np.float32(MAX_COEFFICIENT)


def _check_values(theta: np.ndarray, names: Sequence[str], fixed: Mapping[str, float]) -> None:
    if not (is_valid := is_valid_coefficient(theta)).all():
        *row, column = np.unravel_index(is_valid.argmin(), is_valid.shape)
        location = f" at index {', '.join(map(str, row))}" if row else ""
        raise ValueError(
            f"The coefficient of {names[column]} is {theta[*row, column]}{location}. Coefficients must be "
            f"finite (not NaN or infinite) and at most {MAX_COEFFICIENT:g} in absolute value."
        )
    for name, value in fixed.items():
        if not np.allclose(theta[..., names.index(name)], value, rtol=1e-6, atol=0):
            raise ValueError(
                f"The coefficient of {name} is fixed at {value:g} by {format_argument_name('offset_coef')}, so omit it "
                "here."
            )
