"""The `ncenet` command."""

import gc
import os
import sys
import threading
from typing import Annotated

import typer

from ncenet.cli import benchmarks, comparisons, machine, own_images
from ncenet.errors import NcenetError, brief
from ncenet.runtime import launcher
from ncenet.runtime.allocator import reuse_freed_memory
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


def _report_thread_error(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer passes a full disk on to the main thread, which prints one message for it."""
    if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard.")):
        threading.__excepthook__(failure)


def main(*command: str) -> None:
    """Run the command line. The scripts in train/ and data_prep/ put their `command` before its arguments."""
    # Full garbage collections would visit all that torch and timm define, which slows their import.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    reuse_freed_memory()
    threading.excepthook = _report_thread_error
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
