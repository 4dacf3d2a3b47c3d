"""The form in which every file format reaches the table reader: lines of delimited text."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

ESTIMATED_CHARACTERS_PER_CELL = 4


class LineSource(NamedTuple):
    """A text file, or a sheet or a binary table as CSV.

    Each call of `iter_lines` starts at the first line. `character_count` is an estimate, for progress reports.
    With `has_fixed_layout`, the first line is the header and the second holds the units, so nothing is detected.
    """

    sheet: str | None
    iter_lines: Callable[[], Iterator[str]]
    character_count: int
    has_fixed_layout: bool = False


def format_csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()
