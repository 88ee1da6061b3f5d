"""Everything that needs JAX's unstable APIs: jaxprs, primitives and their rules, XLA's attributes, and clients.

Each function imports what it needs, so that a change in JAX breaks only the features that use the changed name.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

# This import adds fields to the key of JAX's caches, so doing it later would recompile every program.
with suppress(ImportError):
    import jax.extend


def constrain_row_major_layout(array: Array) -> Array:
    from jax.experimental.layout import Layout, with_layout_constraint

    return with_layout_constraint(array, Layout(tuple(range(array.ndim))))


def compile_as_single_call(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes XLA's CPU backend compile `function` as one native function, as it does by default for small arrays."""
    from jax.experimental.xla_metadata import xla_metadata_call

    return xla_metadata_call(function, xla_cpu_small_call="true", inlineable="false")


@cache
def get_secondary_cpu_client() -> Any:
    from jaxlib.xla_client import make_cpu_client

    return make_cpu_client()


def get_coordination_client() -> Any:
    """Returns the client of the key-value store of a `jax.distributed` job."""
    from jax._src.distributed import global_state

    return global_state.client


def gather_from_processes(array: np.ndarray) -> np.ndarray:
    from jax.experimental import multihost_utils

    return np.asarray(multihost_utils.process_allgather(array))


def evaluate_eagerly() -> AbstractContextManager[Any]:
    """Returns a context in which JAX evaluates operations on concrete arrays at once, even inside a caller's jit."""
    return jax.core.eval_context()


def trace_program(function: Callable[..., Array], *arguments: Any) -> Any:
    """Returns the jaxpr of `function`, with copies of the NumPy arrays that it closes over.

    A constant index that is out of bounds raises an IndexError.
    """
    from jax._src.config import check_static_indices

    with check_static_indices(True):
        # JAX caches traces by function, so a new one is needed to see a closure's current values.
        program = jax.make_jaxpr(lambda *arguments: function(*arguments))(*arguments)
    return replace_constants(program, lambda constant: constant if _is_jax_value(constant) else np.array(constant))


def replace_constants(program: Any, replace: Callable[[Any], Any]) -> Any:
    """Applies `replace` to the constants of a jaxpr and of those nested in it."""
    if isinstance(program, tuple) and program and all(map(_is_program, program)):
        return tuple(replace_constants(branch, replace) for branch in program)
    if not any(getattr(nested, "consts", ()) for nested in _walk_programs(program)):
        return program
    equations = [
        equation.replace(params={name: replace_constants(value, replace) for name, value in equation.params.items()})
        for equation in _get_jaxpr(program).eqns
    ]
    program = _replace_equations(program, equations)
    return program.replace(consts=list(map(replace, program.consts))) if getattr(program, "consts", ()) else program


def evaluate_program(program: Any, *arguments: Array) -> Array:
    """Calls a jaxpr with one output, after casting `arguments` to its input types."""
    arguments = tuple(jnp.asarray(value, aval.dtype) for value, aval in zip(arguments, program.in_avals, strict=True))
    return _make_function(program)(*arguments)[0]


def compute_program_digest(program: Any) -> str | None:
    """Returns a SHA-256 digest of the code and the constants, or None if the result may depend on anything else."""
    from jax.extend import core

    subprograms = list(_walk_programs(program))
    equations = [equation for nested in subprograms for equation in _get_jaxpr(nested).eqns]
    if program.effects or any(equation.primitive.name == "ffi_call" for equation in equations):
        return None
    hlo_text = jax.jit(partial(evaluate_program, program)).lower(*program.in_avals).as_text()
    if "callback" in hlo_text:
        return None
    digest = hashlib.sha256(hlo_text.encode())
    # The text has only the shapes of larger constants, because JAX passes those as arguments.
    literals = [atom.val for equation in equations for atom in equation.invars if isinstance(atom, core.Literal)]
    for constant in [*(constant for nested in subprograms for constant in getattr(nested, "consts", ())), *literals]:
        is_key = jnp.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
        with evaluate_eagerly():
            digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return digest.hexdigest()


def has_clamped_reads(program: Any) -> bool:
    return any(_is_clamped_read(equation) for nested in _walk_programs(program) for equation in _get_jaxpr(nested).eqns)


def poison_clamped_reads(program: Any) -> Any:
    """Returns a jaxpr in which an out-of-bounds read gives NaN, or for integers the complement of the clamped read."""
    if isinstance(program, tuple) and program and all(map(_is_program, program)):
        return tuple(map(poison_clamped_reads, program))
    if not _is_program(program) or not has_clamped_reads(program):
        return program

    def rewrite_equation(equation: Any) -> Any:
        if not _is_clamped_read(equation):
            return equation.replace(
                params={name: poison_clamped_reads(value) for name, value in equation.params.items()}
            )
        read = jax.jit(partial(_read_or_poison, equation))
        call = jax.make_jaxpr(read)(*(atom.aval for atom in equation.invars)).eqns[-1]
        return equation.replace(primitive=call.primitive, params=call.params)

    return _replace_equations(program, [rewrite_equation(equation) for equation in _get_jaxpr(program).eqns])


def _is_clamped_read(equation: Any) -> bool:
    name = equation.primitive.name
    if name not in ("gather", "dynamic_slice") or jnp.issubdtype(equation.outvars[0].aval.dtype, jax.dtypes.extended):
        return False
    mode = equation.params.get("mode", lax.GatherScatterMode.CLIP)
    if mode != lax.GatherScatterMode.CLIP:
        return mode == lax.GatherScatterMode.PROMISE_IN_BOUNDS
    # With a scalar index, x[i] gives the same equation as x.at[i].get(mode="clip"), and only its origin differs.
    frames = getattr(equation.source_info.traceback, "frames", ())
    return any(frame.function_name == "_getitem" for frame in frames)


def _read_or_poison(equation: Any, operand: Array, *indices: Array) -> Array:
    value = equation.primitive.bind(operand, *indices, **equation.params)
    if equation.primitive.name == "gather":
        fill_params = equation.params | {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": False}
        is_in_bounds = equation.primitive.bind(jnp.ones(operand.shape, bool), *indices, **fill_params)
    else:
        starts = jnp.array(indices, jnp.int32)
        is_in_bounds = ((starts >= 0) & (starts <= np.subtract(operand.shape, value.shape))).all()
    return jnp.where(is_in_bounds, value, jnp.nan if jnp.issubdtype(value.dtype, jnp.inexact) else ~value)


def _walk_programs(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for element in value:
            yield from _walk_programs(element)
    elif _is_program(value):
        yield value
        for equation in _get_jaxpr(value).eqns:
            yield from _walk_programs(tuple(equation.params.values()))


def _is_program(value: Any) -> bool:
    from jax.extend import core

    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def _make_function(program: Any) -> Callable[..., Any]:
    from jax.extend import core

    return core.jaxpr_as_fun(program)


def _get_jaxpr(program: Any) -> Any:
    return getattr(program, "jaxpr", program)


def _replace_equations(program: Any, equations: list[Any]) -> Any:
    """Older versions of JAX wrap a jaxpr and its constants in a separate class."""
    jaxpr = _get_jaxpr(program).replace(eqns=equations)
    return jaxpr if _get_jaxpr(program) is program else program.replace(jaxpr=jaxpr)


def _is_jax_value(value: Any) -> bool:
    return isinstance(value, Array | jax.Ref)


def reject_gradient(output: Any, inputs: Any, message: str) -> Any:
    """Returns `output`, whose derivative with respect to `inputs` raises ValueError(message) once it is used.

    A derivative that is discarded, by `stop_gradient` or as an auxiliary output, raises nothing. The exception is
    forward mode outside of jit, which evaluates every tangent at once.
    """
    tracers = [leaf for leaf in jax.tree.leaves(inputs) if isinstance(leaf, jax.core.Tracer)]
    tracers = [leaf for leaf in tracers if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return jax.tree.map(lambda leaf: _identity(message, leaf, tracers), output) if tracers else output


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _identity(message: str, output: Array, inputs: list[Array]) -> Array:
    return output


@partial(_identity.defjvp, symbolic_zeros=True)
def _identity_jvp(message: str, primals: Any, tangents: Any) -> tuple[Array, Any]:
    output, tangent = _identity(message, *primals), tangents[0]
    if totals := [leaf.sum() for leaf in tangents[1] if not isinstance(leaf, SymbolicZero)]:
        undefined = _get_undefined_tangent_primitive().bind(sum(totals), message=message).astype(output.dtype)
        tangent = jnp.broadcast_to(undefined, output.shape)
    return output, tangent


def _raise_undefined_tangent(*_: Any, message: str) -> None:
    raise ValueError(message)


@cache
def _get_undefined_tangent_primitive() -> Any:
    """Returns a linear operation that can be traced, but neither run nor compiled."""
    from jax.extend import core
    from jax.interpreters import ad, batching, mlir

    primitive = core.Primitive("undefined_tangent")
    primitive.def_abstract_eval(lambda aval, message: aval)
    primitive.def_impl(_raise_undefined_tangent)
    mlir.register_lowering(primitive, _raise_undefined_tangent)  # type: ignore[arg-type]
    batching.defvectorized(primitive)
    ad.deflinear2(primitive, lambda cotangent, _, **params: [primitive.bind(cotangent, **params)])
    return primitive


def call_with_x64(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` in JAX's 64-bit mode, from inside a jit in any mode.

    A `jax.enable_x64` block is not enough, because a caller's vmap or grad replays the jaxpr outside of that block.
    `function` must not close over tracers. It must return 32-bit arrays, unless they are the outputs of the jit.
    """
    if jax.enable_x64.value:
        return function(*arguments)
    leaves, structure = jax.tree.flatten(arguments)
    leaves = [jnp.asarray(leaf, jnp.result_type(leaf)) for leaf in leaves]
    with jax.enable_x64():
        make_jaxpr: Any = jax.make_jaxpr
        trace = make_jaxpr(lambda leaves: function(*jax.tree.unflatten(structure, leaves)), return_shape=True)
        program, shapes = trace(leaves)
    return jax.tree.unflatten(jax.tree.structure(shapes), _get_x64_call_primitive().bind(*leaves, program=program))


def _run_x64_call(*arguments: Any, program: Any) -> Any:
    with jax.enable_x64():
        return _make_function(program)(*arguments)


def _lower_x64_call(context: Any, *arguments: Any, program: Any) -> Any:
    from jax.interpreters import mlir

    with jax.enable_x64():
        return mlir.lower_fun(_make_function(program))(context, *arguments)


def _batch_x64_call(arguments: Any, axes: Any, *, program: Any) -> tuple[Any, list[int]]:
    outputs = call_with_x64(jax.vmap(_make_function(program), tuple(axes)), *arguments)
    return outputs, [0] * len(outputs)


def _differentiate_x64_call(primals: Any, tangents: Any, *, program: Any) -> tuple[Any, Any]:
    """Splits the call into a nonlinear and a linear one, so that reverse mode does not repeat the former."""
    from jax.interpreters import ad

    is_active = [not isinstance(tangent, ad.Zero) for tangent in tangents]
    linearization: dict[str, Any] = {}

    def linearize(*primals: Array) -> Any:
        outputs, linear_function = jax.linearize(
            _bind_inactive(program, primals, is_active), *compress(primals, is_active)
        )
        residuals, linearization["structure"] = jax.tree.flatten(linear_function)
        linearization["dtypes"] = [jnp.result_type(residual) for residual in residuals]
        return outputs, [split_into_32_bits(jnp.asarray(residual)) for residual in residuals]

    def apply_linear_function(residuals: list[tuple[Array, ...]], *tangents: Array) -> Any:
        joined = [_join_from_32_bits(*pair) for pair in zip(residuals, linearization["dtypes"], strict=True)]
        outputs = jax.tree.unflatten(linearization["structure"], joined)(*tangents)
        return [None if output.dtype == jax.dtypes.float0 else output for output in outputs]

    outputs, residuals = call_with_x64(linearize, *primals)
    results = call_with_x64(apply_linear_function, residuals, *compress(tangents, is_active))
    zeros = (ad.Zero(aval.to_tangent_aval()) for aval in program.out_avals)
    return outputs, [zero if result is None else result for result, zero in zip(results, zeros, strict=True)]


def _transpose_x64_call(cotangents: Any, *arguments: Any, program: Any) -> list[Any]:
    from jax.interpreters import ad

    is_linear = [ad.is_undefined_primal(argument) for argument in arguments]

    def transpose(known: list[Any], cotangents: list[Array]) -> Any:
        # The function is linear, so its derivative at zero is the function itself.
        zeros = (jnp.zeros(aval.shape, aval.dtype) for aval in compress(program.in_avals, is_linear))
        return jax.vjp(_bind_inactive(program, known, is_linear), *zeros)[1](cotangents)

    known = [None if linear else argument for argument, linear in zip(arguments, is_linear, strict=True)]
    results = iter(call_with_x64(transpose, known, list(map(ad.instantiate_zeros, cotangents))))
    return [next(results) if linear else None for linear in is_linear]


def _bind_inactive(program: Any, arguments: Any, is_active: list[bool]) -> Callable[..., Any]:
    """Returns `program` as a function of its active arguments, with the others taken from `arguments`."""

    def call(*active_arguments: Array) -> Any:
        remaining = iter(active_arguments)
        pairs = zip(arguments, is_active, strict=True)
        return _make_function(program)(*(next(remaining) if active else argument for argument, active in pairs))

    return call


def split_into_32_bits(array: Array) -> tuple[Array, ...]:
    """A float64 becomes two float32s that sum to its first 48 bits. An int64 is an index, so it fits in an int32."""
    if array.dtype != jnp.float64:
        return (array.astype(jnp.int32) if array.dtype in (jnp.int64, jnp.uint64) else array,)
    high = lax.reduce_precision(array, exponent_bits=8, mantissa_bits=23)
    return high.astype(jnp.float32), jnp.where(jnp.isfinite(high), array - high, 0).astype(jnp.float32)


def _join_from_32_bits(parts: tuple[Array, ...], dtype: Any) -> Array:
    return sum((part.astype(dtype) for part in parts[1:]), parts[0].astype(dtype))


@cache
def _get_x64_call_primitive() -> Any:
    from jax.extend import core
    from jax.interpreters import ad, batching, mlir

    primitive = core.Primitive("x64_call")
    primitive.multiple_results = True
    # The lowering rule expands any high-level primitives in `program` itself, in 64-bit mode.
    primitive.is_high = lambda *_, **__: False  # type: ignore[method-assign]
    primitive.def_effectful_abstract_eval(lambda *_, program: (program.out_avals, program.effects))
    primitive.def_impl(_run_x64_call)
    mlir.register_lowering(primitive, _lower_x64_call)
    batching.primitive_batchers[primitive] = _batch_x64_call
    ad.primitive_jvps[primitive] = _differentiate_x64_call
    ad.primitive_transposes[primitive] = _transpose_x64_call
    return primitive
