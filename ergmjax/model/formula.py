"""A parser for R-style formulas, which never evaluates them as code."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ergmjax.graphs.sample_space import SampleSpace
from ergmjax.runtime.validation import validate_choice
from ergmjax.terms import TERMS, TermContext
from ergmjax.terms.arguments import AsIs, Variable, to_r_vector
from ergmjax.terms.term_set import Part, TermSet

MAX_RANGE_LENGTH = 10_000
_CONSTANTS = {"TRUE": True, "T": True, "FALSE": False, "F": False, "NULL": None}
_FUNCTIONS = {"log": math.log, "exp": math.exp, "sqrt": math.sqrt}
_MAX_NESTING_DEPTH = 20
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
      | (?P<name>(?:[^\W\d]|\.)[\w.]*)
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<comment>\#.*)
      | (?P<symbol>\S)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Call:
    """One term of a formula, with its arguments. R vectors are represented as tuples."""

    name: str
    positional: tuple[Any, ...]
    named: dict[str, Any]
    is_offset: bool = False


def parse_formula(formula: str) -> list[Call]:
    """Returns the terms of `formula` as calls. Raises ValueError on a syntax error."""
    if not isinstance(formula, str):
        raise ValueError(f'A formula must be a string such as "edges + kstar(2)", not {formula!r}.')
    return _Parser(formula).parse_formula()


def build_terms(formula: str, net: TermContext) -> TermSet:
    """Returns the statistics of `formula` on the network `net`."""
    built = [(part, call.is_offset) for call in parse_formula(formula) for part in _build_parts(call, net)]
    names = tuple(f"offset({name})" if is_offset else name for part, is_offset in built for name in part.names)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The formula {formula!r} has {repeated[0]} twice.")
    return TermSet(names, tuple(part for part, _ in built), SampleSpace(net.n, net.directed))


def _build_parts(call: Call, net: TermContext) -> list[Part]:
    """Returns the statistics of one call. Errors from the term's function are prefixed with its name."""
    term = TERMS[validate_choice("term", call.name, TERMS)]
    if term.directed not in (None, net.directed):
        kind, other = ("directed", "undirected") if term.directed else ("undirected", "directed")
        hint = f" Use {term.instead} instead, or" if term.instead else " Remove it, or"
        raise ValueError(
            f"The term {call.name} is for {kind} graphs, but this model is {other}.{hint} make the graph {kind} "
            f"with directed={term.directed}."
        )
    parameters = list(inspect.signature(term.build).parameters.values())[1:]
    try:
        inspect.Signature(parameters).bind(*call.positional, **call.named)
    except TypeError as error:
        usage = ", ".join(parameter.name for parameter in parameters) or "no arguments"
        raise ValueError(f"The term {call.name} takes {usage}: {error}.") from None
    try:
        built = term.build(net, *call.positional, **call.named)
    except ValueError as error:
        raise ValueError(f"In the term {call.name}: {error}") from (None if term.is_built_in else error)
    except (ArithmeticError, LookupError, TypeError) as error:
        raise ValueError(f"In the term {call.name}: {type(error).__name__}: {error}") from error
    parts = list(built) if isinstance(built, list | tuple) else [built]
    if not parts or not all(isinstance(part, Part) for part in parts):
        raise ValueError(f"The term {call.name} must return a statistic, such as Degree.of(...), or a list of them.")
    return parts


class _Parser:
    """A recursive-descent parser."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [token for token in _TOKEN.finditer(text) if token.lastgroup != "comment"]
        self.position = self.depth = 0

    def parse_formula(self) -> list[Call]:
        if self._peek_kind() == "name" and self._peek_token(1) == "~":
            self.position += 1
        self._accept_symbol("~")
        calls = self._parse_sum()
        if self._peek_kind():
            raise self._make_syntax_error("'+' or the end")
        return calls

    def _parse_sum(self) -> list[Call]:
        calls = self._parse_term()
        while self._accept_symbol("+"):
            calls += self._parse_term()
        return calls

    def _parse_term(self) -> list[Call]:
        if self._peek_token() == "(":
            with self._enter_parentheses():
                return self._expect_closing_parenthesis(self._parse_sum())
        if (self._peek_token(), self._peek_token(1)) != ("offset", "("):
            return [self._parse_call()]
        self.position += 2
        return [replace(self._expect_closing_parenthesis(self._parse_call()), is_offset=True)]

    def _parse_call(self) -> Call:
        name = self._expect_token("name", "a term")
        positional: list[Any] = []
        named: dict[str, Any] = {}
        if self._accept_symbol("(") and not self._accept_symbol(")"):
            while True:
                if self._peek_kind() == "name" and self._peek_token(1) == "=":
                    if self._peek_token() in named:
                        raise self._make_syntax_error("each argument once")
                    key = self._peek_token()
                    self.position += 2
                    named[key] = self._parse_value()
                else:
                    positional.append(self._parse_value())
                if self._parse_list_separator():
                    break
        return Call(name, tuple(positional), named)

    def _parse_value(self) -> Any:
        if (self._peek_token(), self._peek_token(1)) == ("I", "("):
            self.position += 2
            return AsIs(to_r_vector(self._expect_closing_parenthesis(self._parse_range())))
        if self._peek_token() == "~" and self._peek_kind(1) == "name":
            self.position += 2
            return self._peek_token(-1)
        if self._peek_kind() == "name" and self._peek_token() not in _CONSTANTS and self._peek_token(1) in (",", ")"):
            return Variable(self._expect_token("name", "a name"))
        return self._parse_range()

    def _parse_range(self) -> Any:
        first = self._parse_element()
        if not self._accept_symbol(":"):
            return first
        last = self._parse_element()
        if not (type(first) is int and type(last) is int and abs(last - first) < MAX_RANGE_LENGTH):
            self.position -= 1
            raise self._make_syntax_error(f"a range of at most {MAX_RANGE_LENGTH:,} integers")
        step = 1 if last >= first else -1
        return tuple(range(first, last + step, step))

    def _parse_element(self) -> Any:
        if self._peek_kind() == "text":
            return self._expect_token("text", "text")[1:-1]
        if self._peek_token() in _CONSTANTS:
            return _CONSTANTS[self._expect_token("name", "a constant")]
        start, sign = self.position, -1 if self._accept_symbol("-") else 1
        if self._peek_token() == "(" or (self._peek_token() in ("c", *_FUNCTIONS) and self._peek_token(1) == "("):
            name = "" if self._peek_token() == "(" else self._expect_token("name", "a function")
            values, function = self._parse_vector(), _FUNCTIONS.get(name)
            if sign == 1 and not function:
                return values if values[1:] else values[0]
        else:
            values, function = (
                (float(self._expect_token("number", "a number, a quoted string, TRUE or FALSE").rstrip("L")),),
                None,
            )
        try:
            numbers = [float(sign * (function(value) if function else value + 0)) for value in values]
        except (TypeError, ValueError, OverflowError) as error:
            self.position = start
            raise self._make_syntax_error("a number") from error
        values = tuple(int(number) if number.is_integer() else number for number in numbers)
        return values if values[1:] else values[0]

    def _parse_vector(self) -> tuple[Any, ...]:
        with self._enter_parentheses():
            values = to_r_vector(self._parse_range())
            while not self._parse_list_separator():
                values += to_r_vector(self._parse_range())
        return values

    @contextmanager
    def _enter_parentheses(self) -> Iterator[None]:
        if self.depth == _MAX_NESTING_DEPTH:
            raise self._make_syntax_error(f"at most {_MAX_NESTING_DEPTH} nested parentheses")
        self.position, self.depth = self.position + 1, self.depth + 1
        yield
        self.depth -= 1

    def _expect_closing_parenthesis[T](self, result: T) -> T:
        if not self._accept_symbol(")"):
            raise self._make_syntax_error("')'")
        return result

    def _parse_list_separator(self) -> bool:
        """Consumes ',' or ')', and returns whether the list has ended."""
        if self._accept_symbol(","):
            return False
        if self._accept_symbol(")"):
            return True
        raise self._make_syntax_error("',' or ')'")

    def _peek_kind(self, lookahead: int = 0) -> str | None:
        return (
            self.tokens[self.position + lookahead].lastgroup if self.position + lookahead < len(self.tokens) else None
        )

    def _peek_token(self, lookahead: int = 0) -> str:
        return self.tokens[self.position + lookahead].group() if self.position + lookahead < len(self.tokens) else ""

    def _accept_symbol(self, symbol: str) -> bool:
        found = self._peek_token() == symbol
        self.position += found
        return found

    def _expect_token(self, kind: str, description: str) -> str:
        if self._peek_kind() != kind:
            raise self._make_syntax_error(description)
        self.position += 1
        return self._peek_token(-1)

    def _make_syntax_error(self, description: str) -> ValueError:
        found = (
            f"{self._peek_token()!r} at character {self.tokens[self.position].start() + 1}"
            if self._peek_kind()
            else "the end"
        )
        return ValueError(f"Cannot parse the formula {self.text!r}: expected {description}, but found {found}.")
