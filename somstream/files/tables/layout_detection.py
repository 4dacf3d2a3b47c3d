"""Detect a table's delimiter, header and unit rows from its first lines. There are no vendor-specific parsers."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import inf
from typing import NamedTuple

from somstream.files.tables.cell_parsing import is_missing, normalize_name
from somstream.files.tables.column_names import ColumnName, parse_column_name
from somstream.files.tables.column_roles import ColumnRole, has_role
from somstream.files.tables.column_vocabulary import translate_column_name
from somstream.files.tables.record_splitting import RecordSplitter, TextRecord, strip_quotes
from somstream.files.tables.unit_parsing import normalize_unit

MAX_PREAMBLE_LINES = 1000
MAX_UNIT_ROWS = 3
_LOOKAHEAD_ROW_COUNT = 30
_MAX_DUPLICATES = 10

_DATA_CELL_PATTERN = re.compile(
    r"[<>]? *[-+−]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?"  # a number
    r"|\d{1,4}[-/.: ](\d\d?|[a-z]{3,9})[-/.: ,].*|\d\d?:\d\d.*|[a-z]{3,9} \d\d?, .*",  # a date or a time
    re.IGNORECASE,
)
_UNIT_PATTERN = re.compile(
    r".*[/%°(\[µμ].*|\d+[sdn]|deg.*|units?|utc|ts|smp|avg|[cfmv]|cm|ft|mv|psu|pp[tmb]|[nf][nt]u|rfu|yyyy.*",
    re.IGNORECASE,
)
_LIST_PATTERN = re.compile(r"[/!#%] ?(?P<key>fields|units) ?[=:](?P<items>.*,.*)", re.IGNORECASE)
_TIME_NAME_PATTERN = re.compile(r"(?i)\W*(time|date)")
_NAME_WITH_UNIT_PATTERN = re.compile(r"(?P<name>.{1,256}?) ?[(\[](?P<unit>[^()\[\]]*)[)\]].*")


@dataclass
class TableHeader:
    """The header row of a table, and the row of units below it if there is one.

    `constants` are further columns with one value each, which the file states above the header.
    """

    raw_names: list[str]
    unit_row: list[str] = field(default_factory=list)
    constants: dict[str, str] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        """Unique column names. Duplicates are numbered (`Temp #1`, `Temp #2`), and an empty name is `column 3`."""
        cleaned_names = [" ".join(strip_quotes(cell.lstrip("#\ufeff")).split()) for cell in self.raw_names]
        total_counts = Counter(cleaned_names)
        running_counts: Counter[str] = Counter()
        unique_names = []
        for column_number, name in enumerate(cleaned_names, 1):
            running_counts[name] += 1
            if not name:
                unique_names.append(f"column {column_number}")
            elif total_counts[name] == 1:
                unique_names.append(name)
            else:
                unique_names.append(f"{name} #{running_counts[name]}")
        return [*unique_names, *self.constants]

    def find_column(self, name: str, *, ignore_unit: bool = True) -> str | None:
        """Return the column that matches `name` in any case and spacing, or None unless exactly one does.

        With `ignore_unit`, `depth` also matches `Depth (m)` if no column matches in full.
        """
        if name in self.names:
            return name
        key = normalize_name(name)
        matches = self._names_by_key.get(key, [])
        if not matches and ignore_unit:
            matches = self._names_by_key_without_unit.get(key, [])
        return matches[0] if len(matches) == 1 else None

    def get_unit(self, name: str) -> str:
        """Return a column's cell in the unit row, or else the bracketed text in its name. Neither is validated."""
        if unit := self.get_unit_cell(name):
            return unit
        match = _NAME_WITH_UNIT_PATTERN.fullmatch(name)
        return match["unit"] if match else ""

    def get_unit_cell(self, name: str) -> str:
        """Return a column's cell in the unit row, or "" if it holds none or a field width, such as `14n`."""
        index = self.names.index(name)
        unit = self.unit_row[index].strip(" #") if index < min(len(self.unit_row), len(self.raw_names)) else ""
        if unit.startswith(("(", "[")):
            unit = unit.strip(" ()[]")
        return unit if unit.strip("-–—:") and not re.fullmatch(r"\d+[sdn]", unit) else ""

    def parse_name(self, name: str) -> ColumnName:
        """Return the parts of a column's name, with the unit of the unit row."""
        return parse_column_name(name, self.get_unit_cell(name))

    def find_variable_columns(self, name: str) -> list[str]:
        """Return the column `name`, or its numbered duplicates: a sonde's sensor count can change between sections."""
        if column := self.find_column(name):
            return [column]
        if name.endswith(" #1") and (column := self.find_column(name.removesuffix(" #1"))):
            return [column]
        return list(filter(None, (self.find_column(f"{name} #{number}") for number in range(1, _MAX_DUPLICATES))))

    def is_continued_by(self, cells: Sequence[str]) -> bool:
        """Return whether the row `cells` is the header of another section of this table."""
        names = {cell.strip() for cell in self.raw_names} - {""}
        other_cells = [cell for cell in cells if cell.strip("\ufeff ") not in names]
        if any(map(is_data_cell, other_cells)):
            return False
        if len(cells) - len(other_cells) > len(names) / 2:
            return True
        # With mostly new names, both rows must name a time column, and no name may be missing or repeated.
        filled_cells = {cell for cell in cells if not is_missing(cell)}
        is_list_of_names = len(filled_cells) >= max(2, len(cells) - 1)
        is_list_of_units = sum(map(bool, map(normalize_unit, filled_cells))) >= len(filled_cells) / 2
        return is_list_of_names and not is_list_of_units and _has_time_column(filled_cells) and _has_time_column(names)

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        return self._group_names(map(normalize_name, self.names))

    @cached_property
    def _names_by_key_without_unit(self) -> dict[str, list[str]]:
        return self._group_names(normalize_name(strip_unit(name)) for name in self.names)

    def _group_names(self, keys: Iterable[str]) -> dict[str, list[str]]:
        names_by_key: dict[str, list[str]] = {}
        for key, name in zip(keys, self.names, strict=True):
            names_by_key.setdefault(key, []).append(name)
        return names_by_key


class HeaderScore(NamedTuple):
    """Evidence that a row is the header. Scores compare as tuples, so the fields are in order of priority."""

    expected_name_count: int
    has_rows_below: bool
    name_count: int
    matches_data_width: bool
    is_not_comment: bool


class TableLayout(NamedTuple):
    """Where a table is in a file, and how its lines split into cells."""

    delimiter: str
    header: TableHeader
    leading_records: list[TextRecord]  # The preamble, the header and the unit rows.
    header_index: int  # The header's index in `leading_records`.
    sample_rows: list[list[str]]  # The first data rows.
    score: tuple[int, ...]  # A `HeaderScore`, except for a table without a header.


def strip_unit(name: str) -> str:
    """Return a column name without its bracketed unit: `Depth (m)` becomes `Depth`."""
    match = _NAME_WITH_UNIT_PATTERN.fullmatch(name)
    return match["name"] if match else name


@lru_cache(maxsize=4096)
def is_data_cell(cell: str) -> bool:
    """Return whether `cell` looks like a number, a date or a time."""
    return _DATA_CELL_PATTERN.fullmatch(cell.strip()[:64]) is not None


def is_unit_row(cells: Sequence[str]) -> bool:
    """Return whether `cells` are only punctuation, or hold at least one unit and no data."""
    if not "".join(cells).strip(" -–—:()[]"):
        return True
    # In the CF conventions, the units of salinity and pH are numbers.
    texts = [cell.strip() for cell in cells if cell.strip() not in ("", "1", "1e-3", "0.001")]
    if any(map(is_data_cell, texts)):
        return False
    return any(_UNIT_PATTERN.fullmatch(text) and not is_missing(text) for text in texts)


def detect_layout(lines: Sequence[str], expected_names: Iterable[str]) -> TableLayout | None:
    """Return the most likely layout of a file's first `lines`, or None if they are blank.

    A header that contains `expected_names` outranks all other evidence.
    """
    if listed_layout := _detect_listed_layout(lines):
        return listed_layout
    expected_keys = {normalize_name(name) for name in expected_names}
    delimiters = [delimiter for delimiter in ",;\t|" if any(delimiter in line for line in lines)] or [","]
    layouts = [_detect_layout_for_delimiter(lines, delimiter, expected_keys) for delimiter in delimiters]
    best_layout = max(filter(None, layouts), key=lambda layout: layout.score, default=None)
    if best_layout is None:
        return None
    expected_name_count = best_layout.score[0]
    if len(best_layout.header.names) == 1 and not expected_name_count:
        space_layout = _detect_layout_for_delimiter(lines, " ", expected_keys)
        if space_layout and set(map(len, space_layout.sample_rows)) == {len(space_layout.header.names)}:
            return space_layout
    return best_layout


def create_fixed_layout(lines: Sequence[str]) -> TableLayout:
    """Return the layout of comma-separated `lines` that start with a header and a row of units."""
    header_record, unit_record, *records = RecordSplitter(iter(lines), ",")
    header = TableHeader(header_record[2], unit_record[2])
    return TableLayout(",", header, [header_record, unit_record], 0, [cells for _, _, cells in records], ())


def _detect_listed_layout(lines: Sequence[str]) -> TableLayout | None:
    """Return the layout of a table whose names and units are listed above it, as in `/fields=date,time,chl`."""
    matches = {
        match["key"].lower(): (index, match) for index, line in enumerate(lines) if (match := _LIST_PATTERN.match(line))
    }
    if "fields" not in matches:
        return None
    header_index, match = matches["fields"]
    names = match["items"].strip().split(",")
    units = matches["units"][1]["items"].strip().split(",") if "units" in matches else []
    first_row = next((index for index in range(header_index, len(lines)) if lines[index][0] not in "/!#%"), len(lines))
    for delimiter in ",\t ":
        records = list(RecordSplitter(iter(lines), delimiter))
        rows = [cells for line_number, _, cells in records if line_number > first_row]
        if rows and len(rows[0]) == len(names) and any(map(is_data_cell, rows[0])):
            header_end = len(records) - len(rows)
            return TableLayout(delimiter, TableHeader(names, units), records[:header_end], header_end, rows, (0,))
    return None


def _detect_layout_for_delimiter(lines: Sequence[str], delimiter: str, expected_keys: set[str]) -> TableLayout | None:
    records = list(RecordSplitter(iter(lines), delimiter))
    record_indices = [index for index, (_, _, cells) in enumerate(records) if "".join(cells).strip()]
    rows = [records[index][2] for index in record_indices]
    if not rows:
        return None
    detector = _HeaderDetector(rows, expected_keys)
    header_row = detector.find_header_row()
    if header_row is None:
        first_data_row = detector.find_first_data_row()
        column_count = len(rows[first_data_row])
        return TableLayout(
            delimiter,
            TableHeader([""] * column_count),
            leading_records=records[: record_indices[first_data_row]],
            header_index=record_indices[first_data_row],
            sample_rows=rows[first_data_row:],
            score=(0, True, 0, column_count),
        )
    unit_row_count = detector.count_unit_rows(header_row)
    last_leading_row = header_row + unit_row_count
    return TableLayout(
        delimiter,
        TableHeader(rows[header_row], rows[header_row + 1] if unit_row_count else []),
        leading_records=records[: record_indices[last_leading_row] + 1],
        header_index=record_indices[header_row],
        sample_rows=rows[last_leading_row + 1 :],
        score=detector.score_row(header_row),
    )


class _HeaderDetector:
    """Find the header and the unit rows among a file's first non-blank `rows`."""

    def __init__(self, rows: list[list[str]], expected_keys: set[str]) -> None:
        self._rows = rows
        self._expected_keys = expected_keys
        self._names = [{cell for cell in cells if not is_data_cell(cell) and not is_missing(cell)} for cells in rows]
        # Comments and text-only rows may all be preamble, so they have a data width of 0.
        self._data_widths = [
            len(cells) if not _is_comment_row(cells) and any(map(is_data_cell, cells)) else 0 for cells in rows
        ]

    def find_header_row(self) -> int | None:
        """Return the index of the header row, or None if the table has no header."""
        # The first line of a Campbell TOA5 file describes the logger.
        candidates = [
            index
            for index in range(self._find_search_end())
            if self._names[index] and not self._rows[index][0].startswith("TOA5")
        ]
        scores = {index: self.score_row(index) for index in candidates}
        best_score = max(scores.values(), default=None)
        best_rows = [index for index, score in scores.items() if score == best_score] or [0]
        # A sentence above the header may have as many commas as the header.
        comment_rows = [index for index in best_rows if _is_comment_row(self._rows[index])]
        index = next((index for index in comment_rows if _TIME_NAME_PATTERN.match(self._rows[index][0])), best_rows[0])
        if not self._names[index]:
            return 0 if self._is_numeric_header() else None
        index = self._find_first_section(index)
        may_be_data = self._data_widths[index] and not self.score_row(index).expected_name_count
        return None if may_be_data and self._is_like_next_row(index) else index

    def find_first_data_row(self) -> int:
        return next((index for index, width in enumerate(self._data_widths) if width), 0)

    def count_unit_rows(self, header_row: int) -> int:
        header = TableHeader(self._rows[header_row])
        index = header_row + 1
        while index <= header_row + MAX_UNIT_ROWS and any(self._data_widths[index:]):
            if not self._has_units(index) or header.is_continued_by(self._rows[index]):
                break
            index += 1
        return index - header_row - 1

    def score_row(self, index: int) -> HeaderScore:
        cells = self._rows[index]
        lookahead = slice(index + 1, index + 1 + _LOOKAHEAD_ROW_COUNT)
        if any(self._data_widths):
            widths = [width for width in self._data_widths[lookahead] if width]
        else:
            widths = [len(row) for row in self._rows[lookahead]]
        # The table's width is that of the majority of the rows below, or else the maximum.
        table_width = max(widths, key=lambda width: (widths.count(width) > len(widths) / 2, width), default=len(cells))
        return HeaderScore(
            expected_name_count=self._count_expected_names(index),
            has_rows_below=bool(widths),
            name_count=min(len(self._names[index]), table_width),
            matches_data_width=widths.count(len(cells)) > len(widths) / 2,
            is_not_comment=not _is_comment_row(cells),
        )

    def _find_first_section(self, header_row: int) -> int:
        """Return the header of the table's first section, which may have fewer columns than `header_row`."""
        header = TableHeader(self._rows[header_row])
        for index, cells in enumerate(self._rows[:header_row]):
            widths_below = self._data_widths[index + 1 : min(header_row, index + 2 + MAX_UNIT_ROWS)]
            if len(cells) > 1 and len(cells) in widths_below and header.is_continued_by(cells):
                return index
        return header_row

    def _is_numeric_header(self) -> bool:
        """Return whether the first row is increasing integers, like wavelengths, above rows that are not."""
        first_row, *rows_below = self._rows[:_LOOKAHEAD_ROW_COUNT]
        cells = [cell.strip() for cell in first_row[1 if first_row[0] == "" else 0 :]]
        if len(cells) < 2 or not rows_below or not all(re.fullmatch(r"\d{1,6}(\.\d)?", cell) for cell in cells):
            return False
        numbers = list(map(float, cells))
        if numbers != sorted(set(numbers)):
            return False
        cells_below = [cell for row in rows_below for cell in row[-len(cells) :]]
        numbers_below = [float(cell) for cell in cells_below if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", cell)]
        is_column_index = cells == list(map(str, range(len(cells))))
        has_fractions = sum("." in cell for cell in cells_below) > len(cells_below) / 2
        is_far_above_data = numbers[0] > 2 * max(numbers_below, default=inf)
        is_wavelength_list = len(cells) > 3 and all(map(str.isdigit, cells)) and 300 <= numbers[0] < numbers[-1] < 2600
        if is_wavelength_list:  # Integer reflectances may be as large as the wavelengths, but do not always increase.
            rows_are_sorted = all(row == sorted(row, key=lambda cell: (len(cell), cell)) for row in rows_below)
            return has_fractions or is_far_above_data or not rows_are_sorted
        return is_far_above_data or (is_column_index and (has_fractions or len(cells) > 3))

    def _count_expected_names(self, index: int) -> int:
        if not self._expected_keys:
            return 0
        names = self._names[index] | {strip_unit(name.lstrip("#")) for name in self._names[index]}
        return len(self._expected_keys.intersection(map(normalize_name, names)))

    def _find_search_end(self) -> int:
        """Return the end of the header search: the header is not below the start of a long run of data rows.

        The rows of that run must be as wide as the last row.
        """
        widths = self._data_widths
        if widths[-1]:
            data_run = [widths[-1]] * _LOOKAHEAD_ROW_COUNT
            for index in range(len(widths)):
                if widths[index : index + _LOOKAHEAD_ROW_COUNT] == data_run:
                    return index + 1
        return len(widths)

    def _has_units(self, index: int) -> bool:
        """Return whether a row looks like units, or has only text cells that are all above numeric columns."""
        cells = self._rows[index]
        if is_unit_row(cells):
            return True
        filled_columns = {column for column, cell in enumerate(cells) if not is_missing(cell)}
        rows_below = self._rows[index + 1 : index + 1 + _LOOKAHEAD_ROW_COUNT]
        numeric_columns = {column for row in rows_below for column, cell in enumerate(row) if is_data_cell(cell)}
        return bool(filled_columns) and filled_columns <= numeric_columns and not any(map(is_data_cell, cells))

    def _is_like_next_row(self, index: int) -> bool:
        """Return whether a row looks like the first row of a headerless table, unlike `site, 2019, 2020`."""
        cells = self._rows[index]
        rows_below = self._rows[index + 1 :]
        if not rows_below or list(map(is_data_cell, cells)) != list(map(is_data_cell, rows_below[0])):
            return False
        has_non_integer_data = any(is_data_cell(cell) and not cell.strip().isdigit() for cell in cells)
        has_recurring_text = any(cell in row for cell in cells if not is_data_cell(cell) for row in rows_below)
        return has_non_integer_data or has_recurring_text


def _has_time_column(names: Iterable[str]) -> bool:
    """A unit row's `UTC` has the role of a time too, but names no column."""
    return any(
        has_role(name, ColumnRole.TIME) and re.search("time|date|year", translate_column_name(name)) for name in names
    )


def _is_comment_row(cells: list[str]) -> bool:
    return cells[0].startswith(("#", "//", "sep=", "```"))
