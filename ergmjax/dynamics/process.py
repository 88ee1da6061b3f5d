"""`choice_process`, which simulates the agents' choices in continuous time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.dynamics.agents import format_agents
from ergmjax.dynamics.segment import ProcessSegment
from ergmjax.dynamics.start import InitialState
from ergmjax.dynamics.utilities import PerAgent, Utility
from ergmjax.graphs import bitset
from ergmjax.graphs.adjacency import is_traced, to_real_array
from ergmjax.mcmc.batch import describe_sampling_gradient, validate_key
from ergmjax.model.model import Model, check_model, get_float_dtype
from ergmjax.runtime.devices import check_device_memory
from ergmjax.runtime.jax_internals import reject_gradient
from ergmjax.runtime.validation import validate_choice


@dataclass(frozen=True, eq=False)
class Change:
    """A change of the utilities `theta`, the `norm` or the `rates` at time `at`. Omitted ones are unchanged.

    `keep` selects what is preserved under a new norm. With "choices", the existing offers are resolved by the new rule
    immediately, and a tie's new controllers make no offer. With "ties", offers are sampled uniformly from those that
    resolve into the current network.
    """

    at: float
    _: KW_ONLY
    theta: Any = None
    norm: Any = None
    rates: Any = None
    keep: str = "choices"


class Trajectory(NamedTuple):
    """The states of the choice process at the requested times.

    `ties` has shape (..., time_count, n, n). `choices` has shape (..., time_count, slot_count, n, n), where a slot is
    an index into a tie's control list, and is 1 for an offer.
    """

    ties: Array
    choices: Array


def choice_process(
    key: Array,
    model: Model,
    theta: Any,
    times: Any,
    *,
    rates: Any = 1.0,
    start: Any = None,
    start_choices: Any = None,
    changes: Sequence[Change] = (),
    choices: bool = False,
) -> Any:
    """Runs one independent history of the agents' choices for each coefficient vector.

    At each event, one controller of one tie makes a logistic choice between offering it and not, based on its utility
    for the network that would result. The model's norm specifies who controls each tie, and how their offers resolve.

    Args:
        key: One JAX random key.
        model: The model.
        theta: Coefficients (..., p) that all agents share, as for `simulate`; or a `PerAgent`, or a `Utility`.
        times: The non-negative, non-decreasing times at which to record the network.
        rates: The rate at which a controller revises its offer of a tie: a scalar, or an array by agent, by tie (n, n),
            or by both (agent_count, n, n).
        start: "empty" (the default: nobody offers a tie), "complete" (everybody does), "random", a Network, or graphs
            (..., n, n). The initial choices are sampled uniformly from those that resolve into the graph.
        start_choices: The choices at time 0 instead, shaped as those of a `Trajectory` at one time.
        changes: A list of `Change`s.
        choices: Whether to return a `Trajectory`, with the latent choices too.

    Returns:
        Adjacency matrices (..., len(times), n, n). An invalid argument that JAX traces gives NaN.

    >>> choice_process(jax.random.key(0), Model("edges", n=5, norm="symphonic"), np.zeros((3, 1)), [1, 2]).shape
    (3, 2, 5, 5)
    """
    check_model(model, "choice_process(key, model, theta, times)")
    if not isinstance(choices, bool):
        raise ValueError(
            f"choices must be True or False, not a {type(choices).__name__}. Pass initial choices as start_choices."
        )
    times, changes = _validate_times(times), _sort_changes(changes)
    start_times = [0.0, *(float(change.at) for change in changes)]
    segments = _build_segments(model, theta, rates, changes)
    key, start = validate_key(key), InitialState.from_arguments(model, segments[0], start, start_choices)
    batch = _broadcast_batch_shapes([start.batch, *(segment.utilities.theta.shape[:-2] for segment in segments)])

    dtype = get_float_dtype(segments[0].utilities.theta)
    slot_count = max(segment.resolver.slot_count for segment in segments)
    bytes_per_entry = dtype.itemsize + 1 + choices * slot_count * (dtype.itemsize + 3)
    byte_count = math.prod(batch) * model.n**2 * (times.size * bytes_per_entry + 4 * slot_count)
    description = f"A batch of {math.prod(batch):,} histories at {times.size:,} times on {model.n:,} nodes"
    check_device_memory(description, byte_count, "Reduce the batch size or the length of times.")
    if not byte_count * times.size:
        ties, dense_offers = (
            jnp.zeros((*batch, *times.shape, *slot_axis, model.n, model.n), dtype) for slot_axis in ([], [slot_count])
        )
        return Trajectory(ties, dense_offers) if choices else ties

    xp: Any = jnp if is_traced(times) else np
    records: Any = None
    offers, flat_times = start.make_offers(key, batch), times.reshape(-1)
    for index, (segment, start_time) in enumerate(zip(segments, start_times, strict=True)):
        if index and changes[index - 1].norm is not None:
            offers = segment.transfer_offers(
                jax.random.fold_in(key, index), segments[index - 1], offers, changes[index - 1].keep
            )
        end_time = start_times[index + 1] if index + 1 < len(segments) else flat_times[-1]
        interval_ends = xp.clip(xp.append(flat_times, flat_times[-1]), start_time, xp.maximum(start_time, end_time))
        recorded, offers = segment.run_intervals(
            key, index, offers, batch, xp.diff(interval_ends, prepend=start_time), choices
        )
        records = _merge_records(records, recorded, flat_times >= start_time, slot_count)

    is_valid = start.is_valid & (xp.diff(flat_times, prepend=0) >= 0).all()
    ties, dense_offers = _unpack_records(batch, times.shape, dtype, records, is_valid)
    if not is_traced(ties) and any(segment.utilities.function for segment in segments) and records[1].any():
        raise ValueError("A utility was NaN, or infinite both with a tie and without it. It must be a finite number.")
    if not is_traced(ties) and model.terms.whole_graph_statistics and records[1].any():
        raise model.terms.make_non_finite_error()
    inputs = (
        times,
        start.graphs,
        start.choices,
        [(segment.utilities, segment.rates, segment.resolver) for segment in segments],
    )
    result = Trajectory(ties, dense_offers) if choices else ties
    return reject_gradient(result, inputs, describe_sampling_gradient("choice_process"))


def _validate_times(times: Any) -> Any:
    times = 1.0 * to_real_array(times, "times")
    if times.ndim > 1:
        raise ValueError(f"times must be a scalar or one-dimensional, but has shape {times.shape}.")
    if not is_traced(times) and not (np.isfinite(times).all() and (np.diff(times.ravel(), prepend=0) >= 0).all()):
        raise ValueError("times must be finite, non-negative and non-decreasing.")
    return times


def _sort_changes(changes: Any) -> list[Change]:
    changes = [changes] if isinstance(changes, Change) else changes
    if not isinstance(changes, Sequence) or not all(isinstance(change, Change) for change in changes):
        raise ValueError('changes must be a list, as in [Change(at=10, norm="symphonic")].')
    for change in changes:
        if (
            is_traced(change.at)
            or (at := to_real_array(change.at, "The time of a Change")).ndim
            or not 0 <= at < math.inf
        ):
            raise ValueError(
                f"The time of a Change must be a finite, non-negative, untraced scalar, not {change.at!r}."
            )
        validate_choice("keep", change.keep, ("choices", "ties"))
    return sorted(changes, key=lambda change: change.at)


def _build_segments(model: Model, theta: Any, rates: Any, changes: list[Change]) -> list[ProcessSegment]:
    """Returns the initial segment, followed by one for each of the sorted `changes`."""
    segments = [ProcessSegment.from_model(model, theta, rates)]
    for change in changes:
        model = model if change.norm is None else model.replace(norm=change.norm)
        theta, rates = (old if new is None else new for old, new in ((theta, change.theta), (rates, change.rates)))
        segments.append(ProcessSegment.from_model(model, theta, rates))
        is_per_agent = {
            "theta": isinstance(theta, PerAgent | Utility),
            "rates": isinstance(rates, Mapping) or np.ndim(rates) % 2,
        }
        omitted = [name for name, is_affected in is_per_agent.items() if is_affected and getattr(change, name) is None]
        if omitted and segments[-1].control.agents != segments[-2].control.agents:
            raise ValueError(
                f"From time {change.at:g} the agents are {format_agents(segments[-1].control)}, unlike before. "
                f"Give that Change its own {omitted[0]}."
            )
    return segments


def _broadcast_batch_shapes(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        shape_list = ", ".join(map(str, shapes))
        raise ValueError(f"The batch shapes of start and theta do not broadcast: they are {shape_list}.") from None


@partial(jax.jit, static_argnums=3)
def _merge_records(previous: Any, recorded: Any, is_new: Array, slot_count: int) -> Any:
    """Returns the `previous` segments' records, overwritten by `recorded` at the times where `is_new`.

    The last interval of a segment only advances to the start of the next segment, so its record is dropped.
    """
    rows, is_undefined, offers = jax.tree.map(lambda array: array[:-1], recorded)
    if offers is not None:
        offers = jnp.pad(offers, [(0, 0), (0, slot_count - offers.shape[1]), (0, 0), (0, 0), (0, 0)])
    if previous is None:
        return rows, is_undefined, offers
    current = rows, is_undefined | previous[1][-1], offers
    return jax.tree.map(
        lambda old, new: jnp.where(is_new.reshape(-1, *[1] * (new.ndim - 1)), new, old), previous, current
    )


@partial(jax.jit, static_argnums=(0, 1, 2))
def _unpack_records(
    batch: tuple[int, ...], time_shape: tuple[int, ...], dtype: Any, records: Any, is_valid: Array
) -> Any:
    """Returns the dense ties and choices of a `Trajectory`, with NaN for invalid or undefined histories."""
    rows, is_undefined, offers = records
    n, is_undefined = rows.shape[2], is_undefined.T | ~jnp.broadcast_to(is_valid, batch).reshape(-1, 1)
    ties = bitset.unpack(lax.collapse(jnp.moveaxis(rows, 0, -1), 2), dtype)
    ties = jnp.where(is_undefined.reshape(-1, 1, 1), jnp.nan, ties).reshape(*batch, *time_shape, n, n)
    if offers is not None:
        offers = jnp.where(is_undefined[..., None, None, None], jnp.nan, jnp.moveaxis(offers, -1, 0).astype(dtype))
        offers = offers.reshape(*batch, *time_shape, -1, n, n)
    return ties, offers
