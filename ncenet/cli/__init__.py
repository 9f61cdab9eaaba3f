"""The `ncenet` command."""

import gc
import os
import sys
from typing import Annotated

import typer

from ncenet.cli import benchmarks, comparisons, machine, own_images
from ncenet.errors import NcenetError, brief
from ncenet.runtime import launcher
from ncenet.version import __version__

app = typer.Typer(
    help="Continual generalized category discovery: find new image categories and keep the old ones.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(own_images.app)
app.add_typer(benchmarks.app)
app.add_typer(comparisons.app)
app.add_typer(machine.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ncenet {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(*command: str) -> None:
    """Run the command line. The scripts in train/ and data_prep/ put their `command` before its arguments."""
    # Full collections go through all that torch and timm define, which slows their import.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    launcher.restore_threads()
    launcher.end_with_launcher()
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # Its retries would bury our one message about a download.
    try:
        app([*command, *sys.argv[1:]], prog_name="ncenet")
    except (NcenetError, OSError) as error:
        message = str(error) if isinstance(error, NcenetError) else brief(error)
        if launcher.processes() > 1:
            launcher.leave(message)
        sys.exit(f"Error: {message}")
