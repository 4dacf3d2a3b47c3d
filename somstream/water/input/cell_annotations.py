"""Read numbers that carry a qualifier or a unit in their own cell, such as `U<0.01`, `27.7 J` and `1 Meters`."""

import re
from contextlib import suppress
from typing import NamedTuple

from somstream.core.errors import InputError
from somstream.files.tables.cell_parsing import NotANumberError, ParsedNumbers, parse_number
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water.flag_schemes import FlagMeaning, parse_qualifier

_ANNOTATED_NUMBER_PATTERN = re.compile(
    r"([A-Za-z*]{1,3})? ?([<>]? ?[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?) ?([^\d\s.,].{0,30})?"
)


class AnnotatedNumbers(NamedTuple):
    """A parsed column, with the meaning of each qualifier and each unit in a cell, by row index."""

    numbers: ParsedNumbers
    meanings: dict[int, FlagMeaning]
    units: dict[int, str]


def parse_annotated_numbers(chunk: TableChunk, column: str) -> AnnotatedNumbers:
    """Parse a numeric column. A cell with an unknown annotation remains an error."""
    result = AnnotatedNumbers(chunk.parse_numbers(column), {}, {})
    values, is_below_limit, errors = result.numbers
    cells = chunk.get_cells(column) if errors else []
    text_cells = {cells[row] for row, error in errors.items() if isinstance(error, NotANumberError)}
    parsed_cells = {cell: _parse_annotated_cell(cell, chunk.decimal) for cell in text_cells}
    for row in list(errors):
        if parsed_cell := parsed_cells.get(cells[row]):
            values[row], is_below_limit[row], result.meanings[row], unit = parsed_cell
            if unit:
                result.units[row] = unit
            del errors[row]
    return result


def _parse_annotated_cell(cell: str, decimal: str | None) -> tuple[float, bool, FlagMeaning, str] | None:
    """Return the value, whether it is a non-detect, the qualifier's meaning and the unit, or None."""
    match = _ANNOTATED_NUMBER_PATTERN.fullmatch(" ".join(cell.split()))
    if not match:
        return None
    prefix, number, suffix = match.groups("")
    # A single capital letter is a qualifier if it can be one: `V` is not volts, but `C` is Celsius.
    is_unit = normalize_unit(suffix) and not (len(suffix) == 1 and parse_qualifier(suffix))
    unit = suffix if is_unit else ""
    codes = (prefix if is_unit else f"{prefix} {suffix}").strip(" *()[]")
    meaning = parse_qualifier(codes) if codes else "good"
    if meaning:
        with suppress(InputError):
            return *parse_number(number, decimal), meaning, unit
    return None
