"""Read tables from text, gzip and workbook files, with any delimiter, preamble, unit rows and repeated headers.

`read_table` returns a whole table. `open_table` returns a reader that yields it in chunks, in constant memory.
"""

import gc
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from math import inf
from operator import itemgetter
from pathlib import Path

import numpy as np

from somstream.core.errors import ConfigError, InputError, format_suggestions
from somstream.core.pipeline import ProgressCallback, RejectedInput
from somstream.files.tables.cell_parsing import infer_decimal_separator, normalize_name
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.layout_detection import (
    MAX_PREAMBLE_LINES,
    MAX_UNIT_ROWS,
    TableHeader,
    TableLayout,
    create_fixed_layout,
    detect_layout,
    is_data_cell,
    is_unit_row,
)
from somstream.files.tables.line_source import LineSource
from somstream.files.tables.preamble_metadata import add_preamble_metadata
from somstream.files.tables.record_splitting import RecordSplitter, RowBlock, TextRecord
from somstream.files.tables.sources import InputPath, NotATableError, open_sources

_CELLS_PER_CHUNK = 24_000
_MIN_ROWS_PER_CHUNK = 100
_LAYOUT_SAMPLE_LINES = MAX_PREAMBLE_LINES + 100
_PROGRESS_SAMPLE_STEP = 50
_SUMMARY_LABELS = frozenset({"total", "totals", "grandtotal", "sum", "average", "mean"})
_PACKED_CELL_SEPARATOR = "\x1f"
_NON_DATA_FIRST_CHARACTERS = "#`\ufeff \t"
_NO_LINE = -10  # A line number that is too far before line 1 to affect any row.


class SeveralSheetsError(ConfigError):
    """Several `sheets` of a workbook have the same header, and the config selects none."""

    def __init__(self, path: InputPath, sheets: list[str]) -> None:
        super().__init__(f"{path} has the table on several sheets. Set sheet = {sheets}, or save one sheet as CSV.")
        self.sheets = sheets


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector. Rows hold no reference cycles, and scanning them takes 40% of the read time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass
class TableReader:
    """A table whose layout has been detected. `name` is the file and sheet, for messages."""

    name: str
    source: LineSource
    layout: TableLayout
    decimal: str | None
    max_integer_times: dict[str, int] = field(default_factory=dict)  # See `TableChunk`.
    record_count: int = 0  # The rows of any type that the last `iter_chunks` has consumed.
    non_data_count: int = 0  # Of those, the headers, unit rows, blank lines and notes.
    notes: list[str] = field(default_factory=list)  # The first notes and comments below the header.
    other_sheets: list[str] = field(default_factory=list)  # The non-empty sheets that were not selected.

    @property
    def preamble(self) -> str:
        """The text above the header."""
        return "".join(text for _, text, _ in self.layout.leading_records[: self.layout.header_index])

    def iter_chunks(self, progress: ProgressCallback | None = None) -> Iterator[TableChunk]:
        """Yield at least one chunk. A new header starts a new chunk, because concatenated exports may differ."""
        splitter = RecordSplitter(self.source.iter_lines(), self.layout.delimiter)
        leading_count = len(list(islice(splitter, len(self.layout.leading_records))))
        row_filter = _RowFilter(self.name, self.layout)
        self.notes = row_filter.notes
        character_count = 0
        has_more = True
        while has_more:
            header = row_filter.header
            max_row_count = max(_MIN_ROWS_PER_CHUNK, _CELLS_PER_CHUNK // len(header.raw_names))
            block, line_numbers, rejected_rows, has_more = row_filter.read_rows(splitter, max_row_count)
            self.record_count = leading_count + row_filter.record_count
            self.non_data_count = leading_count + row_filter.non_data_count
            yield self._create_chunk(header, block, line_numbers, rejected_rows)
            if progress:
                character_count += _PROGRESS_SAMPLE_STEP * sum(map(len, block.texts[::_PROGRESS_SAMPLE_STEP]))
                progress(min(1.0, character_count / max(1, self.source.character_count)))

    def _create_chunk(
        self, header: TableHeader, block: RowBlock, line_numbers: np.ndarray, rejected_rows: list[RejectedInput]
    ) -> TableChunk:
        def get_cells(name: str) -> list[str]:
            if name in header.constants:
                return [header.constants[name]] * len(block.texts)
            return block.get_column(header.names.index(name))

        return TableChunk(
            source=self.name,
            header=header,
            line_numbers=line_numbers,
            row_texts=block.texts,
            cells=get_cells,
            decimal=self.decimal,
            has_semicolons=self.layout.delimiter == ";",
            rejected_rows=rejected_rows,
            max_integer_times=self.max_integer_times,
        )


class _RowFilter:
    """Separate data rows from blank lines, comments, repeated headers, unit rows and notes."""

    def __init__(self, table_name: str, layout: TableLayout) -> None:
        self.header = layout.header
        self.record_count = 0
        self.non_data_count = 0
        self.notes: list[str] = []
        self._table_name = table_name
        self._leading_rows = {tuple(cells) for _, _, cells in layout.leading_records}
        # A row that starts with one of these cells may not be data, so it skips the fast path.
        self._non_data_first_cells = {"", *self.header.raw_names, *(cells[0] for cells in self._leading_rows if cells)}
        self._numeric_column = _find_numeric_column(layout)
        self._last_header_line = _NO_LINE
        self._last_blank_line = _NO_LINE

    def read_rows(
        self, splitter: RecordSplitter, max_row_count: int
    ) -> tuple[RowBlock, np.ndarray, list[RejectedInput], bool]:
        """Return the next data rows, their line numbers, the rejected rows, and whether more rows may follow."""
        column_count = len(self.header.raw_names)
        first_line = splitter.line_number
        may_have_units = first_line <= self._last_header_line + MAX_UNIT_ROWS
        if not may_have_units and (block := splitter.read_block(max_row_count, column_count, self._has_only_data)):
            self.record_count += len(block.texts)
            return (
                block,
                np.arange(first_line, splitter.line_number, dtype=np.int32),
                [],
                len(block.texts) >= max_row_count,
            )
        records, rejected_rows, has_more = self._read_records(iter(splitter), max_row_count)
        cells = list(chain.from_iterable(cells[:column_count] for _, _, cells in records))
        block = RowBlock([text for _, text, _ in records], cells, column_count)
        return block, np.array([record[0] for record in records], np.int32), rejected_rows, has_more

    def _has_only_data(self, block: RowBlock) -> bool:
        """Return whether every row of `block` would take the fast path of `_read_records`."""
        column_count = len(self.header.raw_names)
        first_cells = set(block.get_column(0))
        return (
            first_cells.isdisjoint(self._non_data_first_cells)
            and set(map(itemgetter(0), block.texts)).isdisjoint(_NON_DATA_FIRST_CHARACTERS)
            and (set(self.header.raw_names) - {""}).isdisjoint(block.get_column(column_count // 2))
            and (
                self._numeric_column not in range(column_count)
                or max(block.get_column(self._numeric_column or 0)) < "A"
            )
        )

    def _read_records(
        self, records: Iterator[TextRecord], max_record_count: int
    ) -> tuple[list[TextRecord], list[RejectedInput], bool]:
        """Consume up to `max_record_count` records, stopping after a new header.

        Return the data rows, the rejected rows, and whether more records may follow.
        """
        data_records: list[TextRecord] = []
        rejected_rows: list[RejectedInput] = []
        column_count = len(self.header.raw_names)
        middle_column = column_count // 2
        header_names = set(self.header.raw_names) - {""}
        last_unit_line = self._last_header_line + MAX_UNIT_ROWS
        non_data_first_cells = self._non_data_first_cells
        numeric_column = self._numeric_column if self._numeric_column in range(column_count) else None
        record_count = 0
        for record_count, record in enumerate(islice(records, max_record_count), 1):
            line_number, text, cells = record
            if (
                len(cells) == column_count
                and cells[0] not in non_data_first_cells
                and text[0] not in _NON_DATA_FIRST_CHARACTERS
                and line_number > last_unit_line
                and cells[middle_column] not in header_names
                and (numeric_column is None or cells[numeric_column] < "A")  # It does not start with a letter.
            ):
                data_records.append(record)  # The fast path.
            elif self.header.is_continued_by(cells):
                self.record_count += record_count
                self.non_data_count += 1
                self.header = TableHeader(cells, constants=self.header.constants)
                self._last_header_line = line_number
                non_data_first_cells.update(cells)
                return data_records, rejected_rows, True
            elif self._consume_non_data_row(record):
                self.non_data_count += 1
                self.notes += [text] if len(self.notes) < MAX_PREAMBLE_LINES and text.strip() else []
            elif reason := self._get_width_error(text, cells):
                location = f"{self._table_name}, line {line_number}"
                rejected_rows.append(RejectedInput(location, reason, text.rstrip("\r\n").encode()))
            else:
                data_records.append((line_number, text, cells + [""] * (column_count - len(cells))))
        self.record_count += record_count
        return data_records, rejected_rows, record_count == max_record_count

    def _consume_non_data_row(self, record: TextRecord) -> bool:
        """Return True for a blank line, note, unit row, comment or repeated preamble, and update the filter's state."""
        line_number, text, cells = record
        column_count = len(self.header.raw_names)
        is_blank = not any(cell.strip(" \t\0\x1a\xa0\ufeff") for cell in cells)
        follows_blank_line = line_number == self._last_blank_line + 1
        is_note = len(cells) == 1 < column_count and follows_blank_line and re.search("[a-z]{2}", text)
        # Between sections, a sonde's export has rows like `,,,MEAN VALUE:,6.1`.
        is_labeled_summary = cells[:1] == [""] and next(filter(None, cells), "").rstrip().endswith(":")
        if is_blank or is_note or is_labeled_summary:
            self._last_blank_line = line_number
            return True
        if line_number <= self._last_header_line + MAX_UNIT_ROWS and is_unit_row(cells):
            self.header.unit_row = self.header.unit_row or cells
            return True
        is_comment = text.startswith(("# ", "//", "```")) or (text[0] == "#" and len(cells) != column_count)
        return is_comment or tuple(cells) in self._leading_rows

    def _get_width_error(self, text: str, cells: list[str]) -> str | None:
        column_count = len(self.header.raw_names)
        if "".join(cells[column_count:]).strip():
            return f"the row has {len(cells)} cells; expected {column_count}. Quote any cell that holds the delimiter"
        if len(cells) == 1 < column_count:
            return f"the row has 1 cell; expected {column_count}"
        if len(cells) < column_count and text[-1] != "\n":
            return f"the last row is truncated after {len(cells)} of {column_count} cells. Copy the file again"
        return None


def open_table(
    path: InputPath,
    expected: Sequence[str] = (),
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> TableReader:
    """Detect the table in a file, and return its reader.

    `expected` lists column names that help to find the header and the sheet. They need not be present.
    `sheet`, `decimal` and `encoding` are detected where they are None.
    """
    sources = open_sources(path, encoding)
    sheet_names = [source.sheet for source in sources if source.sheet]
    if sheet and sheet_names:
        if sheet not in sheet_names:
            raise ConfigError(f'{path} has no sheet "{sheet}".{format_suggestions(sheet, sheet_names)}')
        sources = [sources[sheet_names.index(sheet)]]
    source, layout = _select_source(path, sources, expected)
    if source.has_fixed_layout:
        decimal = "."
    decimal = decimal or infer_decimal_separator(cell for row in layout.sample_rows for cell in row)
    table_name = f"{path}, sheet {source.sheet}" if len(sheet_names) > 1 else str(path)
    other_sheets = [name for name in sheet_names if name != source.sheet]
    reader = TableReader(table_name, source, layout, decimal, other_sheets=other_sheets)
    reader.layout = layout._replace(header=add_preamble_metadata(layout.header, reader.preamble))
    return reader


def read_table(path: Path, expected: Sequence[str] = (), progress: ProgressCallback | None = None) -> TableChunk:
    """Return a file's whole table as one chunk. `expected` is as in `open_table`."""
    return read_all_rows(open_table(path, expected), progress)


@pause_garbage_collection()
def read_all_rows(reader: TableReader, progress: ProgressCallback | None = None, line_limit: float = inf) -> TableChunk:
    """Return all rows as one chunk. Reading stops after the chunk that reaches line `line_limit`."""
    # Each chunk's column is packed into one string, which takes a tenth of the memory of separate cells.
    packed_chunks: list[tuple[int, dict[str, str]]] = []
    units: dict[str, str] = {}
    line_number_chunks = []
    rejected_rows = []
    for chunk in reader.iter_chunks(progress):
        rejected_rows += chunk.rejected_rows
        if _has_summary_row(chunk):
            reason = "the row is a summary of other rows"
            rejected_rows.append(RejectedInput(chunk.format_location(-1), reason, chunk.row_texts[-1].strip().encode()))
            chunk = chunk.select_rows(np.arange(len(chunk)) < len(chunk) - 1)
        row_count = len(chunk)
        packed_columns = {name: _PACKED_CELL_SEPARATOR.join(chunk.cells(name)) for name in chunk.column_names}
        if any(column.count(_PACKED_CELL_SEPARATOR) > max(0, row_count - 1) for column in packed_columns.values()):
            raise InputError(f"{reader.name} holds control characters, so it is not a text table. Save it as CSV.")
        packed_chunks.append((row_count, packed_columns))
        line_number_chunks.append(chunk.line_numbers)
        units |= {name: chunk.header.get_unit_cell(name) for name in chunk.column_names if name not in units}
        if row_count and chunk.line_numbers[row_count - 1] >= line_limit:
            break
    line_numbers = np.concatenate(line_number_chunks)
    if not len(line_numbers):
        detail = f" {rejected_rows[0].source}: {rejected_rows[0].reason}." if rejected_rows else ""
        raise InputError(f"{reader.name} has a header and no rows.{detail}")

    def unpack_column(name: str) -> list[str]:
        cells: list[str] = []
        for cell_count, columns in packed_chunks:
            if cell_count and name in columns:
                cells += columns[name].split(_PACKED_CELL_SEPARATOR)
            else:
                cells += [""] * cell_count
        return cells

    # A trailing delimiter on each line creates a column with no name and no values, which is dropped.
    placeholder_names = {f"column {number}" for number in range(1, len(units) + 1)}
    names = [name for name in units if name not in placeholder_names or any(unpack_column(name))]
    header = TableHeader(names, [units[name] for name in names])
    return replace(
        chunk, header=header, line_numbers=line_numbers, row_texts=[], cells=unpack_column, rejected_rows=rejected_rows
    )


def _select_source(
    path: InputPath, sources: list[LineSource], expected_names: Sequence[str]
) -> tuple[LineSource, TableLayout]:
    """Return the source that most likely holds the table, and its layout."""
    candidates = []
    for source in sources:
        lines = list(islice(source.iter_lines(), _LAYOUT_SAMPLE_LINES))
        if source.has_fixed_layout:
            return source, create_fixed_layout(lines)
        if layout := detect_layout(lines, expected_names):
            candidates.append((source, layout))
    if not candidates:
        raise NotATableError(f"{path} is empty.")
    best_source, best_layout = max(candidates, key=lambda candidate: _score_sheet(candidate[1]))
    matching_sheets = [
        source.sheet for source, layout in candidates if layout.header == best_layout.header and layout.sample_rows
    ]
    if len(matching_sheets) > 1:
        raise SeveralSheetsError(path, list(filter(None, matching_sheets)))
    return best_source, best_layout


def _score_sheet(layout: TableLayout) -> tuple[int, int]:
    """Rank a sheet by its expected names, and then by how many numbers and dates it has, unlike notes and events."""
    return layout.score[0], sum(is_data_cell(cell) for row in layout.sample_rows for cell in row)


def _find_numeric_column(layout: TableLayout) -> int | None:
    """Return a column whose first cell is a number or a date. Text in it may be the name in a new header."""
    first_row = layout.sample_rows[0] if layout.sample_rows else []
    return next((index for index, cell in enumerate(first_row) if cell[:1].isdigit()), None)


def _has_summary_row(chunk: TableChunk) -> bool:
    """Return whether the last row starts with a label like `Total` that no other row has."""
    if len(chunk) < 2:
        return False
    *other_cells, label = next((cells for cells in map(chunk.cells, chunk.column_names) if cells[-1]), [""])
    return normalize_name(label).rstrip(":") in _SUMMARY_LABELS and label not in other_cells
