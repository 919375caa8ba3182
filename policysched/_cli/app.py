"""The `policysched` command: its subcommands, and how each kind of failure ends it."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from policysched import __version__
from policysched._cli.commands.cleanup import cleanup
from policysched._cli.commands.configmap import configmap
from policysched._cli.commands.diff import diff
from policysched._cli.commands.explain import explain
from policysched._cli.commands.fmt import fmt
from policysched._cli.commands.import_config import import_
from policysched._cli.commands.lsp import lsp
from policysched._cli.commands.queues import queues
from policysched._cli.commands.record import record
from policysched._cli.commands.replay import replay
from policysched._cli.commands.rollback import rollback
from policysched._cli.commands.run import RunCommand, run
from policysched._cli.commands.simulate import simulate
from policysched._cli.commands.snapshot import snapshot
from policysched._cli.commands.status import status
from policysched._cli.commands.test import run_tests
from policysched._cli.commands.validate import validate
from policysched._cli.options.files import (
    DiffCommand,
    ExplainCommand,
    FilesCommand,
    ValidateCommand,
)
from policysched._cli.program import IS_PLUGIN, PROGRAM
from policysched._cli.render.terminal import report
from policysched._files import InputError

FINDINGS = 1
COULD_NOT_RUN = 2
INTERRUPTED = 130
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000

app = typer.Typer(
    help="A Kubernetes scheduler whose placement rules are a few lines of a small typed language.",
    no_args_is_help=True,
    add_completion=not IS_PLUGIN,  # a shell completes only a command of one word
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# Every command is listed here, in the order in which --help shows them.
app.command(cls=ValidateCommand)(validate)
app.command("test")(run_tests)
app.command()(configmap)
app.command(cls=RunCommand)(run)
app.command()(status)
app.command()(rollback)
app.command()(cleanup)
app.command(cls=ExplainCommand)(queues)
app.command()(simulate)
app.command(cls=ExplainCommand)(explain)
app.command(cls=DiffCommand)(diff)
app.command(cls=FilesCommand)(replay)
app.command()(snapshot)
app.command()(record)
app.command()(fmt)
app.command(cls=FilesCommand)(lsp)
app.command("import")(import_)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"policysched {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    # Our objects are many, long-lived and almost free of cycles: the default pace wastes CPU.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name=PROGRAM)
        finally:
            sys.stdout.flush()
    except InputError as error:
        report("error", str(error))
        sys.exit(COULD_NOT_RUN)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            report("error", str(error))
        # Python flushes again as it exits, which would print the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(COULD_NOT_RUN)
    except Exception as error:
        _exit_if_bundle_is_invalid(error)
        raise


def _exit_if_bundle_is_invalid(error: Exception) -> None:
    # Imported late because the compiler loads NumPy, which `validate` does without.
    from policysched._cli.render.diagnostics import print_diagnostics
    from policysched._compiler import InvalidBundleError

    if isinstance(error, InvalidBundleError):
        print_diagnostics(error.diagnostics, error.sources)
        sys.exit(FINDINGS)
