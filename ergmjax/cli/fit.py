"""`ergmjax fit`."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ergmjax.cli.options import (
    NORM_HELP,
    Covariates,
    Directed,
    Formula,
    Free,
    Quiet,
    ReadOptions,
    Reference,
    Seed,
    load_network,
    parse_assignments,
)
from ergmjax.cli.tables import encode_csv
from ergmjax.runtime.output_files import check_replaceable, validate_output_path, write_atomically
from ergmjax.runtime.validation import validate_choice

# Each output's path, or None if it was not requested, and the function that writes it.
type Writers = list[tuple[Path | None, Callable[[Path], None]]]


def run_fit(
    formula: Formula,
    ties: Annotated[
        list[Path], Argument(metavar="TIES...", help="A file of ties, or one for each of several networks.")
    ],
    nodes: Annotated[list[Path] | None, Option(help="The node table: one for all networks, or one for each.")] = None,
    covariate: Covariates = None,
    read: ReadOptions = None,
    directed: Directed = None,
    free: Free = None,
    reference: Reference = "counting",
    norm: Annotated[str, Option(help=f"{NORM_HELP}.")] = "unilateral",
    offset: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="The coefficient of offset(NAME).")] = None,
    method: Annotated[str, Option(help="mle, mple, or cd (contrastive divergence).")] = "mle",
    l2: Annotated[str, Option(help="The penalty's weight, or cv to cross-validate it.")] = "0",
    seed: Seed = 0,
    sweeps: Annotated[int | None, Option(help="cd: Gibbs sweeps per step (8).")] = None,
    persistent: Annotated[bool, Option("--persistent", help="cd: continue the chains between steps.")] = False,
    precision: Annotated[
        float | None, Option(help="The Monte Carlo error to accept, in standard errors (0.04).")
    ] = None,
    effort: Annotated[float, Option(help="A multiplier of the computation budget.")] = 1,
    output: Annotated[Path | None, Option("--output", "-o", help="A NetCDF file for the whole fit.")] = None,
    table: Annotated[Path | None, Option(help="A CSV file for the coefficients.")] = None,
    gof: Annotated[Path | None, Option(help="A figure of the goodness of fit: .png, .pdf or .svg.")] = None,
    trace: Annotated[Path | None, Option(help="A figure of the MCMC traces.")] = None,
    cv: Annotated[Path | None, Option(help="A figure of the cross-validation curve.")] = None,
    phases: Annotated[Path | None, Option(help="A figure of the phase diagram around the estimate.")] = None,
    axis: Annotated[list[str] | None, Option(metavar="NAME", help="A coefficient on an axis of --phases.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace any file at an output path.")] = False,
    quiet: Quiet = False,
) -> None:
    """Estimate a model's coefficients, and print a summary.

    Example: ergmjax fit "edges + triangle" edges.csv --nodes nodes.csv --gof gof.png
    """
    import ergmjax as ej

    node_paths: list[Any] = _broadcast_option(ties, "--nodes", nodes or [None])
    covariates_by_name: dict[str, list[str]] = {}
    for text in covariate or []:
        covariates_by_name.setdefault(text.partition("=")[0].strip(), []).append(text)
    covariate_arguments = [
        _broadcast_option(ties, f"--covariate {name}", texts) for name, texts in covariates_by_name.items()
    ]
    if len(axis or []) > 2 or (axis and not phases) or (cv and l2.lower() != "cv"):
        raise ValueError("--axis names one or two coefficients for --phases, and --cv needs --l2 cv.")
    if table:
        validate_choice("table format", table.suffix[1:].lower(), ["csv"])
    inputs = [*ties, *(nodes or []), *(Path(text.partition("=")[2].strip()) for text in covariate or [])]
    _check_outputs(inputs, [output, table], [gof, trace, cv, phases], overwrite)
    networks = [
        load_network(file, node_paths[index], [texts[index] for texts in covariate_arguments], read or [], directed)
        for index, file in enumerate(ties)
    ]
    offset_texts = parse_assignments(
        "--offset", [re.sub(r"^offset\((.*)\) *=", r"\1=", text) for text in offset or []], "NAME=VALUE"
    )
    offsets = {f"offset({name})": _parse_number("--offset", text) for name, text in offset_texts.items()}
    options: dict[str, Any] = {"norm": norm, "reference": reference, "free": free, "offset_coef": offsets or None}
    options |= {"sweeps": sweeps, "persistent": persistent, "effort": effort, "progress": not quiet}
    options |= {} if precision is None else {"precision": precision}
    if phases:
        _check_diagram(ej.Model(formula, networks[0], peers=networks), axis or [])
    result = ej.fit(formula, networks, method, l2 if l2.lower() == "cv" else _parse_number("--l2", l2), seed, **options)

    def write_table(path: Path) -> None:
        check_replaceable(path, overwrite)
        write_atomically(path, encode_csv(result.table.reset_index(names="term")))

    def make_figure_writer(draw: Callable[[], Any]) -> Callable[[Path], None]:
        def write_figure(path: Path) -> None:
            from ergmjax.plot.figure_files import save_figure

            save_figure(draw().figure, path, overwrite)

        return write_figure

    file_writers: Writers = [(output, lambda path: result.save(path, overwrite=overwrite)), (table, write_table)]
    # The fastest figures come first, so that a later failure does not lose them.
    figure_writers: Writers = [
        (cv, make_figure_writer(result.plot_cv)),
        (None if result.trace is None else trace, make_figure_writer(result.plot_trace)),
        (gof, make_figure_writer(lambda: result.gof(seed=seed).plot())),
        (phases, make_figure_writer(lambda: result.plot_phases(*axis or [], seed=seed, progress=not quiet))),
    ]
    _write_outputs(file_writers, result.summary, figure_writers)
    if trace and result.trace is None:
        typer.echo(f"This fit ran no chains, so there is no trace for {trace}.", err=True)


def _write_outputs(file_writers: Writers, get_summary: Callable[[], Any], figure_writers: Writers) -> None:
    """Saves the files, prints the summary and draws the figures. The first error is raised after all were tried."""
    errors: list[Exception] = []
    written_paths: list[Path] = []

    def write_all(writers: Writers) -> None:
        for path, write in writers:
            if path:
                try:
                    write(path.expanduser())
                    written_paths.append(path)
                except (ValueError, OSError) as error:
                    errors.append(error)

    write_all(file_writers)
    try:
        typer.echo(get_summary())
    except OSError as error:
        errors.append(error)
    write_all(figure_writers)
    for path in written_paths:
        typer.echo(f"Wrote {path}.", err=True)
    if errors:
        raise errors[0]


def _broadcast_option(ties: list[Path], option: str, values: Sequence[Any]) -> list[Any]:
    """Returns one of `values` for each file in `ties`. A single value is repeated."""
    if len(values) not in (1, len(ties)):
        raise ValueError(f"{option} is given {len(values)} times. Give it once, or once for each file of ties.")
    return [values[index % len(values)] for index in range(len(ties))]


def _check_outputs(inputs: list[Path], files: list[Path | None], figures: list[Path | None], overwrite: bool) -> None:
    used_paths = {path.expanduser().resolve() for path in inputs}
    for path in filter(None, files + figures):
        if (target := validate_output_path(path).resolve()) in used_paths:
            raise ValueError(f"{path} is named twice, so writing it would overwrite the other file.")
        used_paths.add(target)
    for path in filter(None, files):
        check_replaceable(path.expanduser(), overwrite)
    for path in filter(None, figures):
        from ergmjax.plot.figure_files import validate_figure_path

        validate_figure_path(path, overwrite)


def _check_diagram(model: Any, axes: list[str]) -> None:
    from ergmjax.equilibrium.annealed import validate_annealing_size
    from ergmjax.inference.ergm.result import select_diagram_axes

    select_diagram_axes([name for name in model.names if not name.startswith("offset(")], *axes)
    validate_annealing_size(model.n)


def _parse_number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{option} needs a number, not {text!r}.") from None
