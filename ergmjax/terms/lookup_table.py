"""A term's local function, tabulated once in Python and evaluated on arrays by the cheapest exact formula."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce
from itertools import accumulate
from operator import add, mul
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

INT32_MAX = 2**31 - 1
# This limit keeps a sum over all pairs, times a coefficient, within the range of float32.
MAX_VALUE = 1e27
MAX_POLYNOMIAL_ORDER = 6
MAX_SPECIAL_CASES = 8
# Estimated numbers of vector operations.
EXPONENTIAL_COST, GATHER_COST = 20, 30
# A formula may replace a table from which it differs only by double-precision rounding.
ROUNDING_TOLERANCE = 1e-12
NEGLIGIBLE_FRACTION = 1e-8
# At this ratio r or above, 1 - r^x loses too many digits to cancellation.
MIN_CANCELLATION_RATIO = 0.75

# A cost in vector operations, and a function from indices to the table's values.
type Evaluator = tuple[int, Callable[[Array], Array]]


def get_count_dtype(max_magnitude: float) -> Any:
    """Returns int32, which is exact, if `max_magnitude` fits in it, and otherwise the default float dtype."""
    return jnp.int32 if max_magnitude <= INT32_MAX else jnp.result_type(float)


@dataclass(frozen=True)
class LookupTable:
    """The values f(0), f(1), ... of a function. A statistic is a sum of at most `summand_count` of them."""

    values: tuple[float, ...]
    summand_count: int

    @classmethod
    def from_function(cls, function: Callable[[int], float], size: int, summand_count: int) -> Self:
        """Returns the table of `function` on range(size). Its values must be finite real numbers."""
        values = [function(x) for x in range(size)]
        if invalid := [value for value in values if not isinstance(value, numbers.Real | np.bool_) or value != value]:
            raise ValueError(f"its values must be plain numbers, not {invalid[0]!r}.")
        if infinite := [x for x, value in enumerate(values) if abs(value) == math.inf]:
            raise ValueError(f"its value at {infinite[0]} is infinite.")
        if not all(abs(value) <= MAX_VALUE for value in values):
            raise ValueError(f"its values exceed the limit of {MAX_VALUE:g} at this number of nodes.")
        is_integer = all(value == int(value) for value in values)
        return cls(tuple(map(int if is_integer else float, values)), summand_count)

    def __bool__(self) -> bool:
        return any(self.values)

    @lru_cache(maxsize=256)  # noqa: B019
    def __sub__(self, other: Self) -> Self:
        return type(self)(tuple(a - b for a, b in zip(self.values, other.values, strict=True)), self.summand_count)

    @lru_cache(maxsize=256)  # noqa: B019
    def compute_differences(self, step: int = 1) -> Self:
        """Returns the table of f(x + step) - f(x)."""
        return type(self)(
            tuple(b - a for a, b in zip(self.values, self.values[step:], strict=False)), self.summand_count
        )

    @lru_cache(maxsize=256)  # noqa: B019
    def accumulate_extremum(self, extremum: Callable[[float, float], float]) -> Self:
        """Returns the table of the running `extremum` (min or max) of 0, f(0), ..., f(x)."""
        return type(self)(tuple(accumulate((0, *self.values), extremum))[1:], self.summand_count)

    def get_table_of_sum(self) -> Self | None:
        """Returns the table of f(a) + f(b) by a + b if f is linear with integer values, and otherwise None."""
        if not self._is_integer or self.compute_differences().compute_differences():
            return None
        first, last = self.values[0], self.values[-1]
        return type(self)((*(first + x for x in self.values), *(last + x for x in self.values[1:])), self.summand_count)

    @property
    def dtype(self) -> Any:
        return get_count_dtype(self._max_magnitude * self.summand_count if self._is_integer else math.inf)

    @property
    def cost(self) -> int:
        return self._cheapest_evaluator[0]

    @cached_property
    def support_size(self) -> int:
        """The index from which all values are 0, or so small that their sum is below single-precision rounding."""
        threshold = 0 if self._is_integer else self._max_magnitude * NEGLIGIBLE_FRACTION / len(self.values)
        return max((x + 1 for x, value in enumerate(self.values) if abs(value) > threshold), default=0)

    def __call__(self, x: Array) -> Array:
        return self._cheapest_evaluator[1](x).astype(self.dtype)

    @cached_property
    def _max_magnitude(self) -> float:
        return max(map(abs, self.values), default=0)

    @cached_property
    def _is_integer(self) -> bool:
        return all(value == int(value) for value in self.values)

    @cached_property
    def _cheapest_evaluator(self) -> Evaluator:
        # A gather is slow and stops XLA from fusing a block of updates, so it is the last resort.
        gather = GATHER_COST, lambda x: jnp.take(np.asarray(self.values, self.dtype), x, mode="clip")
        evaluators = [
            self._build_polynomial_evaluator(),
            self._build_select_evaluator(),
            self._build_geometric_evaluator(),
            gather,
        ]
        return min((evaluator for evaluator in evaluators if evaluator), key=lambda evaluator: evaluator[0])

    def _build_select_evaluator(self) -> Evaluator | None:
        """Returns an evaluator with one select for each value that differs from the last, if there are few."""
        default = self.values[-1] if self.values else 0
        special_cases = {index: value for index, value in enumerate(self.values) if value != default}

        def select_value(x: Array) -> Array:
            result = jnp.full(x.shape, np.asarray(default, self.dtype))
            for index, value in special_cases.items():
                result = jnp.where(x == index, np.asarray(value, self.dtype), result)
            return result

        return (2 * len(special_cases), select_value) if len(special_cases) <= MAX_SPECIAL_CASES else None

    def _build_polynomial_evaluator(self) -> Evaluator | None:
        """Returns an evaluator of f(x) = Σ c[r] · C(x, r), if the order is low and int32 cannot overflow."""
        coefficients: list[int] = []
        table = self
        while table and self._is_integer and len(coefficients) <= MAX_POLYNOMIAL_ORDER:
            coefficients.append(int(table.values[0]))
            table = table.compute_differences()
        max_magnitude = sum(abs(c) * len(self.values) ** order for order, c in enumerate(coefficients))
        if table or not coefficients or max_magnitude > INT32_MAX:
            return None
        terms = [(c, partial(_compute_binomial, order=order)) for order, c in enumerate(coefficients) if c]
        return 2 * len(coefficients), lambda x: reduce(add, (c * binomial(x) for c, binomial in terms))

    def _build_geometric_evaluator(self) -> Evaluator | None:
        """Returns an evaluator if f(x) is a · r^x, or f(0) plus the sum of the first x terms of that sequence."""
        if self._is_integer or len(self.values) < 3:
            return None
        values, xs = np.array(self.values), np.arange(len(self.values))
        first, (step, next_step) = self.values[0], np.diff(values[:3]).tolist()
        if not step or not 0 < (ratio := next_step / step) < 1:
            return None
        rate = math.log(ratio)
        # Beyond this power, a term is below the rounding error of the first term.
        bit_count = min(len(values) - 1, math.ceil(math.log(ROUNDING_TOLERANCE) / rate)).bit_length()

        def matches_table(formula: np.ndarray) -> bool:
            return abs(formula - values).max() <= ROUNDING_TOLERANCE * len(values) * self._max_magnitude

        def compute_scaled_power(scale: float, x: Array) -> Array:
            # A product over the bits of x takes a third of the time of an exponential.
            total = jnp.full(x.shape, scale, float)
            x = jnp.minimum(x, 2**bit_count - 1) if len(values) > 2**bit_count else x
            for bit in range(bit_count):
                total = jnp.where(x & 1 << bit != 0, total * ratio ** (1 << bit), total)
            return total

        series_limit = step / (1 - ratio)
        if matches_table(first * np.exp(rate * xs)):
            return 2 * bit_count, partial(compute_scaled_power, first)
        if not matches_table(first - series_limit * np.expm1(rate * xs)):
            return None
        if ratio < MIN_CANCELLATION_RATIO:
            return 2 * bit_count + 2, lambda x: first + (series_limit - compute_scaled_power(series_limit, x))
        return EXPONENTIAL_COST, lambda x: first - series_limit * jnp.expm1(rate * x.astype(float))


def _compute_binomial(x: Array, order: int) -> Array:
    """Returns the binomial coefficient C(x, order) as int32, without a division instruction."""
    if order == 0:
        return jnp.ones_like(x)
    falling_factorial = reduce(mul, (x - r for r in range(1, order)), x).astype(jnp.uint32)
    # The division is exact, so it is a shift and a product with the odd part's inverse modulo 2^32.
    divisor = math.factorial(order)
    trailing_zero_count = (divisor & -divisor).bit_length() - 1
    quotient = (falling_factorial >> np.uint32(trailing_zero_count)) * np.uint32(
        pow(divisor >> trailing_zero_count, -1, 2**32)
    )
    return lax.bitcast_convert_type(quotient, jnp.int32)
