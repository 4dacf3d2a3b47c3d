"""Read the sheets of `.xlsx`, `.xls` and `.ods` workbooks as lines of CSV."""

from collections.abc import Callable, Iterator
from datetime import date, datetime
from functools import cache, partial
from typing import IO, Any

from python_calamine import CalamineSheet, CalamineWorkbook

from somstream.files.tables.line_source import ESTIMATED_CHARACTERS_PER_CELL, LineSource, format_csv_line


def open_sheets(file: IO[bytes], suffix: str) -> list[LineSource]:
    """Return one source per non-empty sheet. `suffix` is that of the file's name."""
    workbook = CalamineWorkbook.from_filelike(file)
    supports_merged_cells = suffix.lower() != ".ods"
    sources = []
    for sheet_name in workbook.sheet_names:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=supports_merged_cells)
        if sheet.height:
            character_count = sheet.height * sheet.width * ESTIMATED_CHARACTERS_PER_CELL
            iter_lines = partial(_iter_sheet_lines, sheet, cache(partial(_find_datetime_columns, sheet)))
            sources.append(LineSource(sheet.name, iter_lines, character_count))
    return sources


def _find_datetime_columns(sheet: CalamineSheet) -> set[int]:
    """Calamine returns a datetime at midnight as a date, which would be read as a date-only sample."""
    row_types = {tuple(map(type, row)) for row in sheet.iter_rows()}
    return {index for types in row_types for index, cell_type in enumerate(types) if cell_type is datetime}


def _iter_sheet_lines(sheet: CalamineSheet, get_datetime_columns: Callable[[], set[int]]) -> Iterator[str]:
    datetime_columns = get_datetime_columns()
    merged_columns_by_row = _find_merged_cells(sheet)
    previous_row: list[Any] = []
    for row_index, row in enumerate(sheet.iter_rows()):
        # A station or date in a vertically merged cell applies to each of its rows.
        for column_index in merged_columns_by_row.get(row_index, ()):
            if 0 <= column_index < min(len(row), len(previous_row)):
                row[column_index] = previous_row[column_index]
        previous_row = row
        texts = [
            cell if type(cell) is str else _format_cell(cell, index in datetime_columns)
            for index, cell in enumerate(row)
        ]
        yield format_csv_line(texts)


def _find_merged_cells(sheet: CalamineSheet) -> dict[int, list[int]]:
    """Return, by row index, the indices of the columns whose cell is merged with the cell above."""
    first_column = sheet.start[1] if sheet.start else 0
    merged_columns_by_row: dict[int, list[int]] = {}
    for (top_row, column), (bottom_row, _) in sheet.merged_cell_ranges or ():
        for row_index in range(top_row + 1, min(bottom_row, sheet.total_height) + 1):
            merged_columns_by_row.setdefault(row_index, []).append(column - first_column)
    return merged_columns_by_row


def _format_cell(cell: object, is_datetime_column: bool) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if is_datetime_column and type(cell) is date:
        return f"{cell} 00:00:00"
    return str(cell)
