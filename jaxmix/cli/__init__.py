"""The command line. Results go to standard output; progress and notes go to standard error.

Commands import what they need when they run, so that `--help` is quick.
"""

import gc
import io
import sys
import warnings

import typer

from jaxmix import __version__
from jaxmix.cli.bins import bins
from jaxmix.cli.compare import compare
from jaxmix.cli.demo import demo
from jaxmix.cli.fit import fit, show
from jaxmix.cli.output import BAD_INPUT, note
from jaxmix.errors import ConvergenceWarning, InputError, PoorFitWarning, PriorWarning

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (fit, show, compare, bins, demo):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", help="Show the version."),
) -> None:
    """Bayesian mixture models for binned counts and for rows with covariates.

    Exit status: 0; 2 for bad input; 3 if a fit did not converge, with its results still written.
    """
    if version or context.invoked_subcommand is None:
        print(f"jaxmix {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not stop the output.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # The output itself says what these warnings would.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.simplefilter("ignore", PriorWarning)
            warnings.simplefilter("ignore", PoorFitWarning)
            return app(arguments, prog_name="jaxmix", standalone_mode=False) or 0
    except typer.TyperException as error:
        problem = error.format_message()
    except InputError as error:
        problem = str(error)
    except OSError as error:
        problem = f"{error.filename or 'cannot write'}: {error.strerror or error}"
    note(f"error: {' '.join(problem.split())}")
    return BAD_INPUT


def run() -> int:
    """The whole process. Imports and tracing make many objects and little garbage."""
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    return status
