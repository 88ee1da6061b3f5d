"""User-defined functions of one adjacency matrix, traced and identified by digests."""

import hashlib
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from ergmjax.graphs.adjacency import is_traced
from ergmjax.runtime.jax_internals import (
    call_with_x64,
    compute_program_digest,
    evaluate_program,
    trace_program,
)

# The name of the lowered module. It enters `GraphFunction.digest`, which sweeps store, so it must not change.
STORED_FUNCTION_NAME = "observe"


@dataclass(frozen=True)
class GraphFunction:
    """A function, traced once, so that later changes to the values in its closure do not affect it.

    Two are equal if their programs and constants are. One that calls back to the host equals no other.
    """

    # These three fields enter the digest that sweeps store; see `ergmjax.terms.fingerprint`.
    name: str
    shape: tuple[int, ...]
    # This digest covers the single-precision code, but not the values of large constants.
    digest: str
    # This digest covers the double-precision code and all constants. It is random if `is_pure` is false.
    content_digest: str = field(repr=False)
    # Whether the value depends only on the arguments, which is unknown for a host callback or a foreign function.
    is_pure: bool = field(repr=False)
    # Whether `digest` omits the values of some constant.
    has_large_constants: bool = field(repr=False)
    # The jaxprs for JAX's 32-bit and 64-bit modes.
    programs: tuple[Any, Any] = field(compare=False, repr=False)
    # The arguments of `from_function`, from which a pickle is restored.
    source: tuple[Any, ...] = field(compare=False, repr=False)

    @classmethod
    def from_function(cls, kind: str, name: str, function: Callable[..., Any], n: int, *extra_arguments: Any) -> Self:
        """Traces `function` on n nodes. `extra_arguments` are the shapes of its arguments after the matrix."""

        def compute_value(y: Array, *extra_arguments: Array) -> Array:
            return _call_real_valued(function, y, *extra_arguments)

        compute_value.__name__ = STORED_FUNCTION_NAME
        shapes = jax.ShapeDtypeStruct((n, n), jnp.float32), *extra_arguments
        with _wrap_trace_errors(f"{kind} {name!r}", n):
            programs, content_digest = _trace_in_both_modes(function, shapes)
            traced = jax.jit(compute_value).trace(*shapes)
            text = traced.lower().as_text()
        digest = hashlib.sha256(text.encode()).hexdigest()
        identity = digest, content_digest or uuid.uuid4().hex, content_digest is not None, "jax.const" in text
        return cls(name, traced.out_info.shape, *identity, programs, (kind, name, function, n, *extra_arguments))

    def evaluate(self, *arguments: Array) -> Array:
        """Returns the function's value for one unbatched set of `arguments`, in JAX's current precision."""
        return evaluate_program(self.programs[jax.enable_x64.value], *arguments).astype(float)

    def compute_difference(
        self,
        subtract: Callable[[Array, Array], Array],
        tied: Array,
        untied: Array,
        *extra_arguments: Array,
        use_x64: bool,
    ) -> Array:
        """Returns `subtract` of the function's values at `tied` and `untied`. All arguments have one batch axis."""
        dtype = jnp.result_type(float)

        def evaluate_difference(tied: Array, untied: Array, *extra_arguments: Array) -> Array:
            return subtract(*(jax.vmap(self.evaluate)(y, *extra_arguments) for y in (tied, untied))).astype(dtype)

        return (
            call_with_x64(evaluate_difference, tied, untied, *extra_arguments)
            if use_x64
            else evaluate_difference(tied, untied, *extra_arguments)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_function, self.source


def call_in_full_precision(function: Callable[..., Any], *arguments: Array) -> Array:
    """Returns `function(*arguments)`, with matrix products at the highest precision.

    By default a GPU multiplies with 11 bits of each significand, which miscounts walks from 2,048 upward.
    """
    with jax.default_matmul_precision("highest"):
        return _call_real_valued(function, *arguments)


def trace_closure(kind: str, function: Callable[[Array], Any], n: int) -> Any:
    """Returns the jaxpr of a function that may close over tracers."""
    with _wrap_trace_errors(kind, n):
        return trace_program(partial(_call_real_valued, function), jax.ShapeDtypeStruct((n, n), jnp.result_type(float)))


def _trace_in_both_modes(function: Callable[..., Any], shapes: tuple[Any, ...]) -> tuple[tuple[Any, Any], str | None]:
    """Returns the jaxprs for 32-bit and 64-bit mode, and the digest of the latter."""

    def trace_in_mode(use_x64: bool) -> tuple[Any, str | None]:
        with jax.enable_x64(use_x64):
            dtypes = [jnp.result_type(float) if shape.dtype == jnp.float32 else shape.dtype for shape in shapes]
            arguments = (jax.ShapeDtypeStruct(shape.shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True))
            program = trace_program(partial(call_in_full_precision, function), *arguments)
            if is_traced(program.consts):
                raise TypeError("it closes over a value that JAX is tracing")
            return program, compute_program_digest(program)

    # A function with fixed dtypes may be valid only in the caller's mode, whose program is then used for both.
    current_mode = other_mode = trace_in_mode(is_x64 := jax.enable_x64.value)
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        other_mode = trace_in_mode(not is_x64)
    single, double = (other_mode, current_mode) if is_x64 else (current_mode, other_mode)
    return (single[0], double[0]), double[1]


@contextmanager
def _wrap_trace_errors(description: str, n: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ValueError(
            f"The {description} must be a function, written with jax.numpy, from an adjacency matrix ({n}, {n}) to "
            f"real numbers. It failed with {type(error).__name__}: {str(error).split(chr(10))[0]}"
        ) from error


def _call_real_valued(function: Callable[..., Any], *arguments: Array) -> Array:
    value = jnp.asarray(function(*arguments))
    if jnp.iscomplexobj(value):
        raise TypeError("its value is complex")
    return value.astype(float)
