"""`ergmjax sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ergmjax.cli.options import (
    AXIS_SYNTAX,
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
    parse_values,
)
from ergmjax.cli.tables import encode_csv


def run_sweep(
    formula: Formula,
    grid: Annotated[list[str], Option(metavar="AXIS", help=f"{AXIS_SYNTAX}. Give one for each coefficient.")],
    n: Annotated[
        str | None, Option("-n", metavar="NODES", help="The number of nodes, or several as in 7,12,20.")
    ] = None,
    network: Annotated[Path | None, Option(help="Instead of -n: a file of ties, such as an edge list.")] = None,
    nodes: Annotated[Path | None, Option(help="The network's table of nodes and their attributes.")] = None,
    covariate: Covariates = None,
    read: ReadOptions = None,
    directed: Directed = None,
    free: Free = None,
    reference: Reference = "counting",
    norm: Annotated[str, Option(help=f"{NORM_HELP}; or several, with commas.")] = "unilateral",
    seed: Seed = 0,
    method: Annotated[
        str, Option(help="auto (the equilibrium), exact, annealing, or gibbs (unannealed chains).")
    ] = "auto",
    output: Annotated[Path | None, Option("--output", "-o", help="A NetCDF file. The same command resumes it.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace any file at --output or --plot.")] = False,
    plot: Annotated[Path | None, Option(help="A figure to draw: .png, .pdf or .svg.")] = None,
    variable: Annotated[str, Option(help="The variable that the figure shows.")] = "density",
    tolerance: Annotated[float | None, Option(help="Annealing: the largest standard error to accept (0.01).")] = None,
    effort: Annotated[int | None, Option(help="Annealing: how often a point's work may quadruple (6).")] = None,
    sweeps: Annotated[int | None, Option(help="Gibbs: each chain's length (200).")] = None,
    start: Annotated[str | None, Option(help="Gibbs: empty (the default), complete or random.")] = None,
    chains: Annotated[int | None, Option(help="Gibbs: chains at each point (1).")] = None,
    schedule: Annotated[str | None, Option(help="Gibbs: auto, sequential or checkerboard.")] = None,
    chunk_size: Annotated[int | None, Option(help="The number of points per chunk.")] = None,
    distributed: Annotated[bool, Option("--distributed", help="Run as one process of a cluster job.")] = False,
    quiet: Quiet = False,
) -> None:
    """Evaluate a model over a grid of coefficients. Without --output or --plot, print the result as CSV.

    Example: ergmjax sweep "edges + kstar(2)" -n 7 --grid edges=-5:5:201 --grid kstar2=-5:5:201 --plot two_star.png
    """
    import jax
    import numpy as np

    import ergmjax as ej

    if distributed:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise ValueError(f"--distributed needs a cluster job, such as one started by srun: {error}") from None
    if (n is None) == (network is None):
        raise ValueError("Give either the number of nodes, as in -n 7, or a file of ties with --network.")
    net = load_network(network, nodes, covariate or [], read or [], directed)
    axes = {"n": parse_values("n", n) if n is not None else net.n, "norm": parse_values("norm", norm)} | _parse_grid(
        grid
    )
    node_count = np.ravel(axes["n"])[0].item()
    model = ej.Model(formula, net or node_count, directed=directed, reference=reference, free=free)
    if plot:
        from ergmjax.plot.pages import check_sweep_figure, save_sweep_figure

        check_sweep_figure(
            plot, model, axes, variable, equilibrium=method != "gibbs", other_output=output, overwrite=overwrite
        )
    options: dict[str, Any] = {"tolerance": tolerance, "effort": effort, "sweeps": sweeps, "start": start}
    options |= {"chains": chains, "schedule": schedule, "chunk_size": chunk_size, "overwrite": overwrite}
    try:
        result = ej.sweep(model, axes, seed, method=method, path=output, progress=not quiet, **options)
    except KeyboardInterrupt:
        typer.echo("Stopped." + (" Run the same command to resume." if output else ""), err=True)
        raise
    process_index = jax.process_index()
    if distributed:
        # At exit, the other processes would time out while the first one draws or prints a large result.
        jax.distributed.shutdown()
    if process_index > 0:
        return
    if plot:
        save_sweep_figure(result, variable, plot, overwrite)
    if plot or output:
        typer.echo(f"Wrote {' and '.join(str(path) for path in (output, plot) if path)}.", err=True)
    else:
        table = (result if result.dims else result.expand_dims("point")).to_dataframe().reset_index()
        # Bytes bypass the encoding and the newline translation of the text stream.
        typer.echo(encode_csv(table[[*axes, *result.data_vars]]), nl=False)


def _parse_grid(grid: list[str]) -> dict[str, Any]:
    axes = parse_assignments("--grid", grid, AXIS_SYNTAX)
    for name in axes.keys() & {"n", "norm"}:
        raise ValueError(f"Give {name} with its own option, as in {'-n' if name == 'n' else '--norm'} {axes[name]}.")
    return {name: parse_values(name, values) for name, values in axes.items()}
