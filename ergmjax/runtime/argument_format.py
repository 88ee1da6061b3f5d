"""Formatting of arguments in messages: as Python keywords, unless the command line installs its own format."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

type ArgumentFormatter = Callable[[str, Any], str]
# This stack is global, not a context variable, because worker threads raise errors too.
_formatters: list[ArgumentFormatter] = []


def format_argument(name: str, value: Any = None) -> str:
    """Returns `name=value`, or `name=` if `value` is None because the user has to choose it."""
    if _formatters:
        return _formatters[-1](name, value)
    value_string = json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else value
    return f"{name}={'' if value is None else value_string}"


def format_argument_name(name: str) -> str:
    """Returns the name without a value, for a phrase such as "raise effort"."""
    return format_argument(name).removesuffix("=")


@contextmanager
def use_argument_format(formatter: ArgumentFormatter) -> Iterator[None]:
    """Formats arguments with `formatter(name, value)` inside the block, in all threads."""
    _formatters.append(formatter)
    try:
        yield
    finally:
        _formatters.pop()
