"""Arguments, output formatting and progress bars shared by the subcommands."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="The TOML config file.")]
StreamOption = Annotated[
    str | None, typer.Option("--stream", help="The stream name. Required if the config has several streams.")
]
StreamsOption = Annotated[list[str] | None, typer.Option("--stream", help="Only this stream. May be repeated.")]
VariableOption = Annotated[str | None, typer.Option(help="The field: a variable, NAME:uncertainty or trophic.")]

# Shown even at zero, because the absence of duplicates and rejections is informative.
_PRIMARY_COUNTERS = ("stored", "repeats", "rejected")
_TRIAL_COUNTERS = ("trials", "learned", "flagged")


class StreamTypeName(StrEnum):
    water = "water"
    meg = "meg"


def format_counts(counts: dict[str, int]) -> str:
    """Format the nonzero counters. Those of trials come first, or with `stored` the primary ones, even at zero."""
    displayed_counts = {name: counts[name] for name in _TRIAL_COUNTERS if counts.get(name)}
    if "stored" in counts:
        displayed_counts = {name: counts.get(name, 0) for name in _PRIMARY_COUNTERS}
    displayed_counts |= {name: count for name, count in counts.items() if count}
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in displayed_counts.items()) or "nothing yet"


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that text from a sender cannot control the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


@contextmanager
def print_input_summary() -> Iterator[None]:
    """On a normal exit, print what the stream reported about the rows and columns of its files."""
    from logging.handlers import BufferingHandler

    from somstream.core.pipeline import INPUT_SUMMARY_LOGGER

    logger = logging.getLogger(INPUT_SUMMARY_LOGGER)
    handler = BufferingHandler(capacity=sys.maxsize)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    for record in handler.buffer:
        print(escape_unprintable(record.getMessage()))


@contextmanager
def show_progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback for the fraction done, from 0 to 1. The bar is drawn on standard error, if it is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress_bar:
        task_id = progress_bar.add_task(description, total=1)
        yield lambda fraction_done: progress_bar.update(task_id, completed=fraction_done)
