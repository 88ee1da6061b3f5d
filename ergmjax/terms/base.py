"""The interface of a statistic, and the registry of terms."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jax import Array

from ergmjax.graphs.views import Dyad, Graph

# Marks a field that is a compile-time constant. Other fields are arguments, and change without recompilation.
STATIC = {"static": True}


class ChangeBounds(NamedTuple):
    """The (minimum, maximum) of each additive component of a change statistic."""

    base: tuple[float, float]
    # The contribution of each node that is tied, in either direction, to both endpoints.
    per_partner: tuple[float, float] = (0, 0)
    # The contribution of the reverse tie.
    if_reverse: tuple[float, float] = (0, 0)


def get_range_with_zero(*values: float) -> tuple[float, float]:
    """Returns the minimum and the maximum of 0 and `values`."""
    return min((0, *values)), max((0, *values))


class Statistic:
    """One named statistic, as a pytree. Equal ones share their compiled code."""

    name: str

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def is_markov_dependent(self) -> bool:
        """Whether dyads with no node in common are conditionally independent, and so may be updated together."""
        return True

    @property
    def is_permutation_invariant(self) -> bool:
        """Whether permuting the nodes, but not their attributes, leaves the statistic unchanged."""
        return True

    def get_change_bounds(self, directed: bool) -> ChangeBounds | None:
        """Returns bounds on the change statistic, or None if there are none that are tight in a sparse graph."""
        return None

    def compute_value(self, graph: Graph) -> Array:
        """Returns the statistic of each lane of `graph`."""
        raise NotImplementedError

    def compute_change(self, dyad: Dyad) -> Any:
        """Returns the change statistic of `dyad`: a value per lane, a scalar, or a description from `terms.sums`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Term:
    """A registry entry.

    `build` takes a `TermContext` and the formula's arguments, and returns a statistic or a list.
    """

    names: tuple[str, ...]
    build: Callable[..., Any]
    directed: bool | None
    instead: str
    examples: tuple[str, ...]

    @property
    def is_built_in(self) -> bool:
        return str(getattr(self.build, "__module__", None)).startswith("ergmjax.")


TERMS: dict[str, Term] = {}


def term[F: Callable[..., Any]](
    *names: str, directed: bool | None = None, instead: str = "", examples: Sequence[str] = ("",)
) -> Callable[[F], F]:
    """Returns a decorator that registers a function as a formula term.

    Args:
        names: The term's name, and then its aliases.
        directed: True or False, if the term is for only one kind of graph.
        instead: The terms that the error message suggests for the other kind.
        examples: Arguments, as in a formula, with which the term works on `example_network`.
    """
    if not names or not all(isinstance(name, str) and re.fullmatch(r"[A-Za-z_.][\w.]*", name) for name in names):
        raise ValueError('A term needs a name of letters, digits, dots and underscores, as in @term("my_term").')

    def register_term(build: F) -> F:
        if reserved := [name for name in names if name == "offset" or (name in TERMS and TERMS[name].is_built_in)]:
            raise ValueError(f"{reserved[0]} is the name of a built-in term. Choose a different name.")
        TERMS.update(dict.fromkeys(names, Term(names, build, directed, instead, tuple(examples))))
        return build

    return register_term
