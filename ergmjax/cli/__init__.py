"""The `ergmjax` command. JAX is imported only when a subcommand runs, so that `--help` is fast."""

import io
import sys
import warnings

import typer

from ergmjax.cli.cache import enable_compilation_cache
from ergmjax.cli.fit import run_fit
from ergmjax.cli.messages import format_option
from ergmjax.cli.sweep import run_sweep
from ergmjax.runtime.argument_format import use_argument_format

app = typer.Typer(
    help="Phase diagrams and fits of exponential random graph models.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("sweep", no_args_is_help=True)(run_sweep)
app.command("fit", no_args_is_help=True)(run_fit)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The encoding of a pipe or a console may lack characters of the user's labels.
        sys.stdout.reconfigure(errors="backslashreplace")
    enable_compilation_cache()
    try:
        with use_argument_format(format_option):
            app()
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, ValueError) else 1)
