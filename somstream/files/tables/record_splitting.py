"""Split lines of delimited text into cells: one record at a time, or a block of regular rows at once."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

# One row of a file: its first line number, its raw text and its cells. A plain tuple is faster than a NamedTuple.
TextRecord = tuple[int, str, list[str]]

_MAX_LINES_PER_RECORD = 100


class RowBlock(NamedTuple):
    """Rows of equal width. `cells` has them in one list, in which a row starts at every multiple of `stride`."""

    texts: list[str]
    cells: list[str]
    stride: int

    def get_column(self, index: int) -> list[str]:
        return self.cells[index :: self.stride]


class RecordSplitter:
    """Consume `lines`. `line_number` is that of the next line."""

    def __init__(self, lines: Iterator[str], delimiter: str) -> None:
        self.line_number = 1
        self._lines = lines
        self._delimiter = delimiter
        self._lookahead: deque[str] = deque()

    def __iter__(self) -> Iterator[TextRecord]:
        """Yield records. A quoted cell may span lines, but an unmatched quote affects only its own line."""
        lookahead = self._lookahead
        delimiter = self._delimiter
        while text := lookahead.popleft() if lookahead else next(self._lines, ""):
            line_number = self.line_number
            self.line_number += 1
            if '"' not in text:
                yield line_number, text, text.split() if delimiter == " " else text.rstrip("\r\n").split(delimiter)
                continue
            cells = _parse_quoted_cells(text, delimiter)
            if cells is None and text.count('"') % 2:
                lookahead.extend(islice(self._lines, max(0, _MAX_LINES_PER_RECORD - len(lookahead))))
                next_lines = islice(lookahead, _MAX_LINES_PER_RECORD)
                line_count = next((count for count, line in enumerate(next_lines, 1) if line.count('"') % 2), 0)
                cells = _parse_quoted_cells(text + "".join(islice(lookahead, line_count)), delimiter)
                if cells:
                    self.line_number += line_count
                    text += "".join(lookahead.popleft() for _ in range(line_count))
            yield line_number, text, cells or [strip_quotes(cell) for cell in text.rstrip("\r\n").split(delimiter)]

    def read_block(self, row_count: int, column_count: int, is_accepted: Callable[[RowBlock], bool]) -> RowBlock | None:
        """Return up to `row_count` lines as a block, several times faster than as records.

        Consume nothing and return None unless each line has `column_count` cells and the block `is_accepted`.
        """
        texts = [*self._lookahead, *islice(self._lines, max(0, row_count - len(self._lookahead)))]
        self._lookahead.clear()
        block = _split_block(texts, self._delimiter, column_count) if texts and self._delimiter != " " else None
        if block is None or not is_accepted(block):
            self._lookahead.extend(texts)
            return None
        self.line_number += len(texts)
        return block


def strip_quotes(cell: str) -> str:
    match = re.fullmatch(r'\s*"(.*)"\s*', cell)
    return match[1] if match else cell


def _split_block(texts: list[str], delimiter: str, column_count: int) -> RowBlock | None:
    text = "".join(texts)
    text = text.replace("\r\n", "\n") if "\r" in text else text
    if '"' in text:
        if not _has_only_redundant_quotes(text, delimiter):
            return _split_quoted_block(texts, delimiter, column_count)
        text = text.replace('"', "")
    # Each line break becomes a cell, so a row of another width moves one out of its position.
    cells = text.replace("\n", f"{delimiter}\n{delimiter}").split(delimiter)
    stride = column_count + 1
    if cells.pop() or len(cells) != stride * len(texts) or cells[column_count::stride].count("\n") != len(texts):
        return None
    return RowBlock(texts, cells, stride)


def _has_only_redundant_quotes(text: str, delimiter: str) -> bool:
    """Return whether each pair of quotes encloses a whole cell that has no delimiter, quote or line break."""
    cell_text = f"\n{text}".replace(delimiter, "\n")
    parts = cell_text.split('"')
    pair_count, unpaired_count = divmod(len(parts) - 1, 2)
    if unpaired_count or "\n" in "".join(parts[1::2]) or "\n " in cell_text:
        return False
    return cell_text.count('\n"') == pair_count == cell_text.count('"\n')


def _split_quoted_block(texts: list[str], delimiter: str, column_count: int) -> RowBlock | None:
    try:
        rows = list(csv.reader([text.strip(" \r\n") for text in texts], _get_csv_dialect(delimiter)))
    except csv.Error:
        return None
    if len(rows) != len(texts) or set(map(len, rows)) != {column_count}:
        return None
    return RowBlock(texts, list(chain.from_iterable(rows)), column_count)


def _parse_quoted_cells(text: str, delimiter: str) -> list[str] | None:
    """Return the cells of one CSV record, or None if its quoting is invalid."""
    try:
        return next(csv.reader([text.strip(" \r\n")], _get_csv_dialect(delimiter)))
    except (csv.Error, StopIteration):
        return None


@lru_cache
def _get_csv_dialect(delimiter: str) -> Any:
    return csv.reader([], delimiter=delimiter, skipinitialspace=True, strict=True).dialect
