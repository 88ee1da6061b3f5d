"""The options that the subcommands share, and their parsers."""

import inspect
import math
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ergmjax.runtime.validation import validate_choice

NORM_HELP = 'unilateral, epibolic, symphonic, xor, or as in "majority of 3" and "at least 2 of 5"'
AXIS_SYNTAX = "NAME=FIRST:LAST:COUNT, NAME=A,B,C or NAME=VALUE"
MAX_AXIS_LENGTH = 10**8
DEDICATED_OPTIONS = ("nodes", "covariates", "directed")

Formula = Annotated[str, Argument(metavar="FORMULA", help='Terms as in R, such as "edges + kstar(2)".')]
Covariates = Annotated[list[str] | None, Option(metavar="NAME=FILE", help="A value for each pair of nodes.")]
ReadOptions = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="An option of read_network.")]
Directed = Annotated[
    bool | None, Option("--directed/--undirected", help="Undirected, unless the file declares a direction.")
]
Free = Annotated[str | None, Option(metavar="NAME", help="The covariate that is 1 where a dyad may change.")]
Reference = Annotated[str, Option(help="counting, or sparse for the measure n^(-edges).")]
Seed = Annotated[int, Option(help="The random seed.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]


def load_network(
    ties: Path | None, nodes: Path | None, covariates: list[str], read: list[str], directed: bool | None
) -> Any:
    """Reads the network that the options describe. Returns None if there is no `ties` file."""
    if ties is None:
        if nodes or covariates or read:
            raise ValueError("--nodes, --covariate and --read describe a network, so they need --network.")
        return None
    from ergmjax.data.network import Network
    from ergmjax.data.read import read_network

    keywords = (
        name for function in (Network.__init__, read_network) for name in inspect.getfullargspec(function).kwonlyargs
    )
    known_names = [name for name in keywords if name not in DEDICATED_OPTIONS]
    options = {
        validate_choice("--read option", name, known_names): _parse_read_option(name, text)
        for name, text in parse_assignments("--read", read, "NAME=VALUE").items()
    }
    files = parse_assignments("--covariate", covariates, "NAME=FILE")
    return read_network(ties, nodes=nodes, covariates=files, directed=directed, **options)


def _parse_read_option(name: str, text: str) -> Any:
    if name == "threshold" or (name == "missing" and not re.search("[^\\d\\s,.:eE+-]", text)):
        return parse_values(name, text)
    if name in ("node_columns", "missing"):
        return [part.strip() for part in text.split(",")]
    return {"true": True, "false": False}.get(text.lower(), text)


def parse_assignments(option: str, texts: list[str], syntax: str) -> dict[str, str]:
    """Parses the NAME=VALUE arguments of `option` into a dictionary. `syntax` is shown in error messages."""
    assigned = {}
    for text in texts:
        # A coefficient name can contain "=", as in ">=65", and so can a file name, so the split depends on the option.
        name, equals, value = (
            part.strip() for part in (text.rpartition if option in ("--grid", "--offset") else text.partition)("=")
        )
        if not equals:
            raise ValueError(f"Cannot read {option} {text}: write {syntax}.")
        if name in assigned:
            raise ValueError(f"{option} names {name} twice.")
        assigned[name] = value
    return assigned


def parse_values(name: str, text: str) -> Any:
    """Parses FIRST:LAST:COUNT or A,B,C into a sequence of values, or a single value into a scalar."""
    import numpy as np

    try:
        if ":" in text:
            first, last, count = text.split(":")
            if not (1 <= int(count) <= MAX_AXIS_LENGTH and math.isfinite(float(last) - float(first))):
                raise ValueError(f"FIRST and LAST must be finite, and COUNT from 1 to {MAX_AXIS_LENGTH:,}")
            return np.linspace(float(first), float(last), int(count))
        values = [part.strip() if name == "norm" else float(part) for part in text.split(",")]
    except ValueError as error:
        raise ValueError(f"Cannot read {text!r} as the values of {name} ({error}). Write {AXIS_SYNTAX}.") from None
    return values if len(values) > 1 else values[0]
