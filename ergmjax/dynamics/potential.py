"""`check_potential`, which tests whether utilities form an exact potential game.

They do if and only if the movers' gains sum to 0 along every closed path of moves. It suffices to check the paths of
length two and four (Monderer and Shapley 1996).
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ergmjax.dynamics.segment import ProcessSegment
from ergmjax.dynamics.utility_evaluation import Cases, UtilityEvaluator
from ergmjax.graphs import bitset
from ergmjax.graphs.adjacency import is_traced
from ergmjax.model.model import Model, check_model
from ergmjax.runtime.execution_context import validate_seed

# The tolerance is relative to the largest gain or utility on a path, or to 1 if that is larger. It exceeds
# single-precision rounding error.
RELATIVE_TOLERANCE = 1e-6


class Move(NamedTuple):
    agent: Hashable
    tie: tuple[Hashable, Hashable]
    # False if the agent removes the tie.
    adds: bool
    gain: float


class CounterExample(NamedTuple):
    """A closed path of moves from `graph` whose gains have a positive sum."""

    graph: np.ndarray
    moves: tuple[Move, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Game:
    """The result of `check_potential`. Its truth value is whether the utilities have a potential.

    Attributes:
        potential: A function from graphs (..., n, n) to their potentials, which is 0 where no free dyad is tied.
        theta: The potential as coefficients of the model's terms, if they can express it.
        counterexample: A closed path of moves whose gains have a positive sum, if there is no potential.
        is_proven: False if a potential was verified on only a sample of the closed paths.
    """

    potential: Callable[[Any], np.ndarray] | None
    theta: pd.Series | None
    counterexample: CounterExample | None
    is_proven: bool

    @property
    def is_potential(self) -> bool:
        return self.potential is not None

    def __bool__(self) -> bool:
        return self.is_potential

    def __repr__(self) -> str:
        if self.counterexample is None:
            summary = "A potential game" if self.is_proven else "A potential game on every path of a large sample"
            if self.theta is None:
                return f"{summary}. The model's terms cannot express its potential."
            return f"{summary}. Its equilibrium is the model with these coefficients:\n{self.theta.to_string()}"
        moves = self.counterexample.moves
        lines = (
            f"  {move.agent!r} {'adds' if move.adds else 'drops'} {move.tie} and gains {move.gain:.6g}"
            for move in moves
        )
        return "\n".join(
            [
                "Not a potential game, so its equilibrium need not be an ERGM. These moves form a closed path,",
                f"and their gains add up to {sum(move.gain for move in moves):.6g}:",
                *lines,
            ]
        )


def check_potential(model: Model, theta: Any, seed: int = 0) -> Game:
    """Tests whether one function of the graph changes by each controller's gain whenever that controller changes a tie.

    Only then is the equilibrium of `choice_process` known to be an ERGM: that of the potential, under the model's norm.

    Args:
        model: The model, whose norm specifies who controls each tie.
        theta: One set of utilities, as for `choice_process`.
        seed: The random seed for sampling closed paths, if there are too many to enumerate.

    >>> from ergmjax import Control, Norm, PerAgent
    >>> roads = Model("edges", 3, norm=Norm("symphonic", Control.authorities(3, "designer", "adversary")))
    >>> check_potential(roads, PerAgent({"designer": [1.0], "adversary": [-1.0]})).counterexample.moves[1]
    Move(agent='adversary', tie=(0, 1), adds=False, gain=1.0)
    """
    check_model(model, "check_potential(model, theta)")
    evaluator = UtilityEvaluator(ProcessSegment.from_model(model, theta, rates=1))
    seed = validate_seed(seed)
    names = list(model.formula_terms.names)
    utilities, potential = evaluator.segment.utilities, partial(_compute_potential, model, evaluator)
    if is_traced(utilities, evaluator.terms) or utilities.theta.ndim > 2:
        raise ValueError("check_potential takes one set of utilities: theta must have no batch axes or traced values.")
    if utilities.function is None and (utilities.theta == utilities.theta[0]).all():
        return Game(potential, pd.Series(utilities.theta[0], names, float), None, is_proven=True)

    # This accumulates the R factor of the QR decomposition of the matrix [change statistics, gains].
    r_factor, squared_magnitude = np.zeros((len(names) + 1,) * 2), 0
    for cases in evaluator.generate_cases(seed):
        additions = _evaluate_additions(evaluator, cases)
        if counterexample := _find_counterexample(evaluator, additions):
            return Game(None, None, counterexample, is_proven=True)
        blocks = (np.vstack([addition.change_statistics, addition.gains[:1]]).T for addition in additions)
        r_factor = np.linalg.qr(np.vstack([r_factor, *blocks]), mode="r")
        squared_magnitude += sum((addition.magnitudes[0] ** 2).sum() for addition in additions)
    scales = np.maximum(np.linalg.norm(r_factor, axis=0), 1e-300)
    change_statistics, gains = np.split(r_factor / scales, [-1], axis=1)
    weights = np.linalg.lstsq(change_statistics, gains[:, 0], rcond=1e-10)[0]
    is_linear = (
        np.linalg.norm(change_statistics @ weights - gains[:, 0]) * scales[-1]
        <= RELATIVE_TOLERANCE * squared_magnitude**0.5
    )
    fitted = pd.Series(np.where(abs(weights) > 1e-10, weights, 0) * scales[-1] / scales[:-1], names)
    is_linear &= all(np.isclose(fitted.get(name, value), value, 1e-6, 0) for name, value in model.offset_coef.items())
    return Game(potential, fitted if is_linear else None, None, evaluator.is_exhaustive)


class _TieAddition(NamedTuple):
    """The addition of one tie to a graph in each lane. `agents` and `gains` have shape (slot_count, lane_count)."""

    rows: np.ndarray
    pairs: np.ndarray
    agents: np.ndarray
    gains: np.ndarray
    magnitudes: np.ndarray
    change_statistics: np.ndarray


def _evaluate_additions(evaluator: UtilityEvaluator, cases: Cases) -> list[_TieAddition]:
    """Returns the four sides of each case's 4-cycle: adding the first tie then the second, and the reverse order."""
    additions = []
    for first, second in ((cases.first, cases.second), (cases.second, cases.first)):
        for rows, pairs in ((cases.rows, first), (evaluator.set_ties(cases.rows, first), second)):
            agents = evaluator.find_pivotal_agents(pairs)
            additions.append(_TieAddition(rows, pairs, agents, *evaluator.compute_gains(rows, pairs, agents)))
    return additions


def _find_counterexample(evaluator: UtilityEvaluator, additions: list[_TieAddition]) -> CounterExample | None:
    """Returns a closed path of two or four moves whose gains do not sum to 0, or None if there is none."""
    control, gains = evaluator.segment.control, np.stack([addition.gains for addition in additions])
    tolerance = RELATIVE_TOLERANCE * np.max([addition.magnitudes for addition in additions], axis=(0, 1), initial=1)

    def build_path(lane: int, steps: list[tuple[_TieAddition, Any, bool]]) -> CounterExample:
        moves = []
        for addition, slot, adds in steps:
            (i, j), gain = addition.pairs[:, lane], float(addition.gains[slot, lane])
            agent = control.agents[addition.agents[slot, lane]]
            moves.append(Move(agent, (control.nodes[i], control.nodes[j]), adds, gain if adds else 0 - gain))
        start = evaluator.set_ties(steps[0][0].rows, steps[0][0].pairs, False)[
            : bitset.count_words(evaluator.terms.n), :, [lane]
        ]
        return CounterExample(bitset.unpack_on_host(start)[0].astype(np.float32), tuple(moves))

    for addition in additions:
        for lane in np.flatnonzero(np.ptp(addition.gains, axis=0) > tolerance).tolist():
            slot_gains = addition.gains[:, lane]
            return build_path(lane, [(addition, slot_gains.argmax(), True), (addition, slot_gains.argmin(), False)])
    cycle_sum = gains[0, 0] + gains[1, 0] - gains[2, 0] - gains[3, 0]
    for lane in np.flatnonzero(abs(cycle_sum) > 4 * tolerance).tolist():
        order = (0, 1, 3, 2) if cycle_sum[lane] > 0 else (2, 3, 1, 0)
        return build_path(lane, [(additions[k], 0, step < 2) for step, k in enumerate(order)])
    return None


def _compute_potential(model: Model, evaluator: UtilityEvaluator, y: Any) -> np.ndarray:
    """Returns the potentials of graphs `y`: the sums of the gains from adding their free ties one at a time."""
    y = np.asarray(model.validate_graphs(y, "y"))
    ties = y.reshape(-1, model.n, model.n)[:, *evaluator.free_pairs] != 0
    totals, lane_count = np.zeros(len(ties)), min(evaluator.lane_count, 1 << max(len(ties) - 1, 0).bit_length())
    for start in range(0, len(ties), lane_count):
        indices = np.arange(start, start + lane_count) % len(ties)
        rows = evaluator.make_minimal_graphs(lane_count)
        total = np.zeros(lane_count)
        for k in np.flatnonzero(ties[indices].any(0)):
            pairs = np.repeat(evaluator.free_pairs[:, [k]], lane_count, axis=1)
            gains = evaluator.compute_gains(rows, pairs, evaluator.find_pivotal_agents(pairs)[:1])[0][0]
            total += np.where(ties[indices, k], gains, 0)
            rows = evaluator.set_ties(rows, pairs, ties[indices, k])
        totals[indices] = total
    return totals.reshape(y.shape[:-2])
