"""Formats the library's arguments as command-line options in error messages."""

import shlex
from typing import Any

# Any other argument that a message names is passed through --read.
OPTIONS = {
    "covariates": "--covariate",
    "offset_coef": "--offset",
    **{
        name: f"--{name}"
        for name in ("nodes", "free", "directed", "overwrite", "method", "l2", "effort", "tolerance", "sweeps")
    },
}


def format_option(name: str, value: Any) -> str:
    """Returns the shell syntax that passes `value` for the argument `name`, or only the option if `value` is None."""
    text = "" if value is None else shlex.quote(",".join(value) if isinstance(value, list) else str(value))
    if name not in OPTIONS:
        return f"--read {name}={text}"
    return OPTIONS[name] if value is None or value is True else f"{OPTIONS[name]} {text}"
