"""Read a latitude or a longitude from a table, with its minutes, seconds and hemisphere wherever they are stated."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somstream.core.errors import InputError
from somstream.files.tables.cell_parsing import quote_cell
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_vocabulary import translate_column_name

_LETTERS_BY_AXIS = {"lat": "NS", "lon": "EW"}
_DIRECTION_PATTERN = r"(?i)(°|deg(?:rees?)?+s?+|coordinates?+|(lat|lon)[a-z]*[ _(\[]|positive)[ _(\[]*({})\b(?!/)"
_NEGATIVE_HEADER_PATTERN = re.compile(_DIRECTION_PATTERN.format("w|west|s|south"))
_POSITIVE_HEADER_PATTERN = re.compile(_DIRECTION_PATTERN.format("e|east|n|north"))
_PACKED_MINUTES_PATTERN = re.compile(r"^ ?(-?\d{1,3})([0-5]\d(?:[.,]\d+)?)$")  # NMEA's ddmm.mm
_PACKED_HEADER_PATTERN = re.compile(r"(?i)ddmm|ggmm|\bdm\b")
_MAX_PLAIN_DEGREES = 360


class Coordinates(NamedTuple):
    degrees: np.ndarray  # NaN where a cell is missing or invalid.
    errors: dict[int, InputError]
    columns: list[str]  # The column, and any that hold its other parts.


def read_coordinates(chunk: TableChunk, column: str, axis: str, hemispheres: str | None) -> Coordinates:
    """Parse the coordinates that start in `column`. `axis` is "lat" or "lon", and `hemispheres` is the config key.

    Agencies in the Americas omit the `W` of a longitude in degrees and minutes, so one with no sign is an error
    unless the header or `hemispheres` gives its hemisphere.
    """
    columns = [column, *_find_part_columns(chunk, column, axis)]
    header_text = f"{column} {chunk.header.get_unit_cell(column)}"
    cells = chunk.get_cells(column)
    if _PACKED_HEADER_PATTERN.search(header_text) or (len(columns) > 1 and _has_packed_minutes(chunk, column)):
        cells = [_PACKED_MINUTES_PATTERN.sub(r"\1 \2", cell) for cell in cells]
    if len(columns) > 1:
        cells = [" ".join(parts).strip() for parts in zip(cells, *map(chunk.get_cells, columns[1:]), strict=True)]
    joined_chunk = replace(chunk, cells=lambda _: cells)
    degrees, _, errors = joined_chunk.parse_degrees(column, axis)

    if _NEGATIVE_HEADER_PATTERN.search(header_text):
        return Coordinates(-np.abs(degrees), errors, columns)
    if hemispheres and _LETTERS_BY_AXIS[axis][1] in hemispheres:
        has_letter = np.array([_LETTERS_BY_AXIS[axis][0] in cell.upper() for cell in cells], bool)
        return Coordinates(np.where(has_letter, degrees, -np.abs(degrees)), errors, columns)
    if axis == "lon" and not hemispheres and not _POSITIVE_HEADER_PATTERN.search(header_text):
        for row in joined_chunk.parse_numbers(column).errors:
            if degrees[row] > 0 and not re.search(r"[Ee+]", cells[row]):
                degrees[row] = np.nan
                errors[row] = InputError(
                    f'{quote_cell(cells[row])} may be east or west. Set hemispheres to "NW", "NE", "SW" or "SE"'
                )
    return Coordinates(degrees, errors, columns)


def _find_part_columns(chunk: TableChunk, column: str, axis: str) -> list[str]:
    """Return the columns of minutes, seconds and hemisphere letters that directly follow `column`."""
    part_columns: list[str] = []
    for name in chunk.column_names[chunk.column_names.index(column) + 1 :]:
        words = translate_column_name(name)
        if re.search(rf"(^|{axis}\w*? ?)(min(ute)?|sec(ond)?)s?( {axis}\w*| \d)?$", words):
            part_columns.append(name)
            continue
        letters = set(chunk.get_cells(name)) - {""}
        return [*part_columns, name] if letters and letters <= set(_LETTERS_BY_AXIS[axis]) else part_columns
    return part_columns


def _has_packed_minutes(chunk: TableChunk, column: str) -> bool:
    return bool((np.abs(chunk.parse_numbers(column).values) > _MAX_PLAIN_DEGREES).any())
