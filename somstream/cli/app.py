"""The entry point of the `somstream` command.

Subcommands import their implementation when called, so that `--help` and `check` start without importing NumPy.
"""

import gc
import io
import logging
import os
import sqlite3
import sys

import typer

from somstream.cli import bridge, commands, config, console, daemon, data, demo, export, files, offline
from somstream.core.errors import SomstreamError

app = typer.Typer(
    help="Classify sensor streams with self-organizing maps that keep learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for subcommand_module in (demo, config, daemon, console, commands, data, bridge, files, export, offline):
    app.add_typer(subcommand_module.app)


def main() -> None:
    """Run the command line, and report expected errors on standard error without a traceback."""
    # Multiple BLAS threads on busy cores make small calls up to 200 times slower.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and compilation allocate millions of objects, which the default threshold would scan again and again.
    gc.set_threshold(50_000)
    _print_compilation_notices()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # In an ASCII locale, a character such as µ would raise.
    try:
        app(prog_name="somstream")
    except SomstreamError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    except sqlite3.Error as error:
        print(f"Cannot use the store: {error}. `somstream verify` checks it for damage.", file=sys.stderr)
        sys.exit(1)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}." if error.filename else error, file=sys.stderr)
        sys.exit(1)
    finally:
        # The interpreter's last garbage collections would take a fifth of a short command's time.
        gc.freeze()


def _print_compilation_notices() -> None:
    logger = logging.getLogger("somstream.core.jit")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False
