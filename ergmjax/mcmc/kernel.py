"""The interface of a Markov kernel, after BlackJAX (Cabezas et al. 2024), and the one loop that runs a kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.graphs.bitset import PackedAdjacency
from ergmjax.mcmc.prng import ChainKeys


class ChainState(NamedTuple):
    """A batch of chains between two runs. It determines their future, however the steps are divided among runs."""

    rows: Any  # (word_count, n, chain_count): the packed graphs
    chain_keys: Any  # (4, chain_count)
    time: Any  # () or (chain_count,): the index of the next step, which is the random number counter

    def select_chains(self, index: Any) -> "ChainState":
        """Returns the chains at `index`, a slice or an array of indices."""
        return ChainState(*(array[..., index] if jnp.ndim(array) else array for array in self))


class Kernel(Protocol):
    """A Markov kernel on a batch of graphs that leaves `target` invariant. Each kernel has its own state layout.

    The target of a kernel that updates single dyads is a `FullConditional`, and its step is a sweep.
    """

    @property
    def is_gibbs(self) -> bool:
        """Whether a step draws every dyad from its full conditional, and so can fill or empty a graph."""

    def init(self, rows: PackedAdjacency, target: Any) -> Any:
        """Returns the state of chains at the graphs `rows`."""

    def step(self, chain_keys: ChainKeys, time: Array, state: Any, target: Any) -> tuple[Any, Any]:
        """Returns the next state, and information about the transition or None. A chain must not reuse a `time`."""

    def extract_graphs(self, state: Any) -> PackedAdjacency: ...


def run_kernel(
    kernel: Kernel,
    chains: ChainState,
    get_target: Callable[[Array], Any],
    step_count: Any,
    accumulate: Callable[[Any, Any], Any] = lambda total, info: total,
    total: Any = None,
) -> tuple[ChainState, Any]:
    """Advances `chains` by `step_count` steps, each under get_target(time).

    Returns the new chains, and `total` after `total = accumulate(total, info)` for the info of each step.
    """

    def run_step(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        time = chains.time + index
        state, info = kernel.step(chains.chain_keys, time, carry[0], get_target(time))
        return state, accumulate(carry[1], info)

    state = kernel.init(chains.rows, get_target(chains.time))
    state, total = lax.fori_loop(np.int32(0), step_count, run_step, (state, total))
    return chains._replace(rows=kernel.extract_graphs(state), time=chains.time + step_count), total
