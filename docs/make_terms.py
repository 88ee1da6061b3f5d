"""Writes terms.md from the registry: python docs/make_terms.py"""

import inspect
from itertools import groupby
from pathlib import Path

import ergmjax as ej
from ergmjax.terms import TERMS
from ergmjax.terms.arguments import format_r_value

HEADER = """# Terms

<!-- Written by make_terms.py from the terms' own definitions. -->

Names, arguments and values are those of R's ergm; [Coming from R](from-r.md) lists the differences. To add a term,
see [Your own terms](own-terms.md). The examples show the first names on `ej.example_network()`.

| argument | takes |
| --- | --- |
| `attr`, `same` | a node attribute's name. For categories also several, as in `c("sex", "grade")`. Where it is optional, a configuration counts only if all its nodes share a level |
| `x` | a covariate's name |
| `k`, `d` | integers, such as `2`, `2:3` or `c(1, 3)`: one statistic for each |
| `levels`, `levels2`, `nodes`, `keep` | positions among the sorted levels (`2:3`), positions to omit (`-1`), quoted values, values in `I(...)`, or `TRUE` or `NULL` for all |
| `base` | positions to omit, or 0 for none |
| `decay`, `fixed` | α ≥ 0, and `TRUE`. A count c has the geometric weight exp(α) · (1 − (1 − exp(−α))^c). As in R, `cutoff` then has no effect |
| `type` | in a directed graph, what makes k a shared partner of (i, j): `"OTP"` i → k → j, `"ITP"` j → k → i, `"RTP"` i ↔ k ↔ j, `"OSP"` i → k ← j, `"ISP"` i ← k → j |

Arguments after a `*` must be given by name.
"""
KINDS = {None: "both", True: "directed", False: "undirected"}


def format_argument(parameter):
    default = parameter.default
    if default is parameter.empty or default is ...:
        return parameter.name + "=…" * (default is ...)
    shown = "NULL" if default is None else f'"{default}"' if isinstance(default, str) else format_r_value(default)
    return f"{parameter.name}={shown}"


def format_row(term):
    parameters = list(inspect.signature(term.build).parameters.values())[1:]
    keyword_only = [format_argument(item) for item in parameters if item.kind == item.KEYWORD_ONLY]
    arguments = [format_argument(item) for item in parameters if item.kind != item.KEYWORD_ONLY] + (
        keyword_only and ["*", *keyword_only]
    )
    name, *aliases = term.names
    usage = f"`{name}({', '.join(arguments)})`" if arguments else f"`{name}`"
    example = f"{name}({term.examples[0]})" if term.examples[0] else name
    names = ej.Model(example, ej.example_network(directed=bool(term.directed))).names
    shown = ", ".join(f"`{item}`" for item in names[:2]) + ", …" * (len(names) > 2)
    cells = [usage + "".join(f", `{alias}`" for alias in aliases), KINDS[term.directed], inspect.getdoc(term.build)]
    return f"| {' | '.join(cells)} | {f'`{example}`: ' * (example != name)}{shown} |"


def render_page():
    terms = [term for term in dict.fromkeys(TERMS.values()) if term.is_built_in]
    lines = [HEADER]
    for module, family in groupby(sorted(terms, key=lambda term: term.build.__module__), lambda t: t.build.__module__):
        lines += [f"## {module.split('.')[-1].replace('_', ' ').capitalize()}\n", "| term | graphs | counts | names |"]
        lines += ["| --- | --- | --- | --- |", *map(format_row, family), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("terms.md").write_text(render_page(), "utf-8")
