"""The command's CSV output."""

import re
from typing import Any

# A spreadsheet evaluates a cell that starts with one of these characters as a formula.
_FORMULA_PATTERN = re.compile(r"\s*[=+\-@]")


def encode_csv(table: Any) -> bytes:
    """Returns the columns of a data frame as CSV in UTF-8, with the platform's line terminator.

    A string that a spreadsheet would evaluate gets a leading apostrophe.
    """
    table = table.rename(columns=_escape_formula)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(_escape_formula)
    return table.to_csv(index=False).encode()


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value
