"""Convert flat JSON records to `Readings`.

Pydantic validates each column in one call. Only a column that fails this validation is parsed cell by cell.
"""

from contextlib import suppress
from functools import lru_cache
from itertools import islice, repeat
from math import isnan, nan
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import ConfigDict, FailFast, TypeAdapter, ValidationError

from somstream.core.errors import InputError
from somstream.core.table import TIME_DTYPE
from somstream.files.tables.cell_parsing import (
    ParsedNumbers,
    clean_name,
    clean_names,
    normalize_name,
    parse_degrees,
    parse_number,
    quote_cell,
)
from somstream.files.tables.timestamps import ParsedTimestamps, parse_timestamps, parse_unix_seconds
from somstream.water import units
from somstream.water.batch import Readings
from somstream.water.config.input import WaterInputConfig
from somstream.water.input.validation import MAX_NAME_LENGTH, ReadingValidator
from somstream.water.payload_formats.json_paths import get_by_path
from somstream.water.payload_formats.records import ValueWithUnit

_STRICT = ConfigDict(strict=True)
_NUMBER_COLUMN: TypeAdapter[list[float | None]] = TypeAdapter(Annotated[list[float | None], FailFast()], config=_STRICT)
_TEXT_COLUMN: TypeAdapter[list[str]] = TypeAdapter(Annotated[list[str], FailFast()], config=_STRICT)

_NATIVE_KEYS = ("time", "station", "replicate", "depth", "lat", "lon", "date_only", "delivery", "correction")
_KEY_ALIASES = {"time": ("timestamp",), "lat": ("latitude",), "lon": ("longitude", "lng")}
_PROVIDER_FLAG_CELLS = (3, 4, "3", "4")  # QARTOD's suspect and fail. Other flags do not change a result.
_MAX_SPELLINGS_PER_KEY = 8
_MAX_KEYS_IN_MESSAGE = 12


class ParsedRecords(NamedTuple):
    """One reading per record. Each dict is by row index."""

    readings: Readings
    ambiguous_shifts_us: dict[int, int]  # As in `ParsedTimestamps`.
    errors: dict[int, str]  # The reason for which a record is rejected.
    value_errors: dict[int, str]  # The first invalid value of a record, which is missing in its reading.


class RecordParser:
    """Parse records like `{"time": ..., "station": ..., "chl": 3.1}` one column at a time."""

    def __init__(self, config: WaterInputConfig) -> None:
        self._config = config
        self._validator = ReadingValidator(config)
        self._flag_names = [f"{variable}_flag" for variable in config.variables]
        self._accepted_keys = _get_accepted_keys(config)
        self._match_keys_cached = lru_cache(maxsize=8)(self._match_keys)

    def parse_records(self, records: list[dict[str, Any]], default_stations: list[str]) -> ParsedRecords:
        """Parse `records`. An invalid value rejects its record only if the record has no other value.

        `default_stations` gives the station of each record that names none.
        """
        row_count = len(records)
        keys_by_column = self._match_keys_cached(frozenset().union(*records))
        cells_by_column = {name: _extract_column(records, keys) for name, keys in keys_by_column.items()}

        timestamps = self._parse_timestamps(cells_by_column.get("time") or [None] * row_count)
        errors = {row: f"time: {reason}" for row, reason in timestamps.errors.items()}
        if "date_only" in cells_by_column:
            timestamps.date_only |= np.array([cell is True for cell in cells_by_column["date_only"]])

        value_errors: dict[int, str] = {}
        values, is_below_limit = self._parse_values(cells_by_column, row_count, value_errors)
        provider_flags = np.zeros(values.shape, np.uint8)
        for index, flag_name in enumerate(self._flag_names):
            if flag_cells := cells_by_column.get(flag_name):
                provider_flags[:, index] = [int(cell) if cell in _PROVIDER_FLAG_CELLS else 0 for cell in flag_cells]

        columns = {"below": is_below_limit, "date_only": timestamps.date_only, "provider_flags": provider_flags}
        if "depth" in cells_by_column:
            columns["depth"] = self._parse_depths(cells_by_column["depth"], errors)
        for axis in ("lat", "lon"):
            if axis in cells_by_column:
                columns[axis] = self._parse_coordinates(cells_by_column[axis], axis)
        if "replicate" in cells_by_column:
            columns["replicate"] = _parse_names("replicate", cells_by_column["replicate"], [""] * row_count, errors)
        if "delivery" in cells_by_column:
            columns["delivery"] = _parse_deliveries(cells_by_column["delivery"])
        if "correction" in cells_by_column:
            columns["correction"] = _parse_corrections(cells_by_column["correction"], columns.get("delivery"))
        stations: list[str] | np.ndarray = default_stations
        if "station" in cells_by_column:
            stations = _parse_names("station", cells_by_column["station"], default_stations, errors)

        readings = Readings.from_columns(timestamps.times_us.view(TIME_DTYPE), stations, values, **columns)
        for row in self._validator.validate_readings(readings, errors):
            key_list = ", ".join(map(quote_cell, islice(records[row], _MAX_KEYS_IN_MESSAGE)))
            errors[row] = value_errors.get(row) or f"{errors[row]} among the keys {key_list or '(none)'}"
        for cells in filter(None, (cells_by_column.get("lat"), cells_by_column.get("lon"))):
            for row in np.flatnonzero(np.isnan(readings.lat)).tolist():
                readings.is_position_invalid[row] |= not self._is_missing_cell(cells[row])
        return ParsedRecords(readings, timestamps.ambiguous_shifts_us, errors, value_errors)

    def _match_keys(self, record_keys: frozenset[str]) -> dict[str, list[str]]:
        """Return, for each column, the keys and paths that may hold it, in order of priority.

        Exact matches precede those that differ in case or spacing.
        """
        spellings_by_key: dict[str, list[str]] = {}
        for key in sorted(record_keys):
            spellings_by_key.setdefault(normalize_name(key[:256]), []).append(key)
        keys_by_column = {}
        for name, accepted_keys in self._accepted_keys.items():
            matching_keys = [key for key in accepted_keys if key in record_keys or "." in key]
            for key in accepted_keys:
                matching_keys += spellings_by_key.get(normalize_name(key), [])[:_MAX_SPELLINGS_PER_KEY]
            if matching_keys:
                keys_by_column[name] = list(dict.fromkeys(matching_keys))
        return keys_by_column

    def _parse_values(
        self, cells_by_column: dict[str, list[Any]], row_count: int, errors: dict[int, str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, with shape (rows, variables), and whether each is a non-detect."""
        values = np.full((row_count, len(self._config.variables)), nan)
        is_below_limit = np.zeros(values.shape, bool)
        for index, variable in enumerate(self._config.variables):
            if not (cells := cells_by_column.get(variable)):
                continue
            try:
                values[:, index] = _NUMBER_COLUMN.validate_python(cells)
            except ValidationError:
                numbers = self._parse_mixed_cells(cells, variable)
                self._validator.apply_missing_values(variable, numbers, cells, errors)
                values[:, index] = numbers.values
                is_below_limit[:, index] = numbers.is_below_limit
        self._validator.remove_fill_values(values)
        return values, is_below_limit

    def _parse_timestamps(self, cells: list[Any]) -> ParsedTimestamps:
        cell_types = set(map(type, cells))
        if cell_types <= {int, float} and (timestamps := parse_unix_seconds(cells)):
            return timestamps
        texts = cells if cell_types == {str} else [cell if type(cell) is str else _format_cell(cell) for cell in cells]
        return parse_timestamps(texts, self._config.zone, self._config.effective_date_order)

    def _parse_depths(self, cells: list[Any], errors: dict[int, str]) -> np.ndarray:
        numbers = self._parse_numbers(cells)
        for row, error in numbers.errors.items():
            errors.setdefault(row, f"depth: {error}")
        for row, cell in enumerate(cells) if ValueWithUnit in map(type, cells) else ():
            unit = self._validator.resolve_unit_alias(cell.unit) if type(cell) is ValueWithUnit else ""
            if conversion := units.get_conversion("sonde_depth", unit, "m"):
                numbers.values[row] *= conversion.factor
            else:
                errors.setdefault(row, f"depth: the unit {quote_cell(unit)} cannot be converted to m")
        return numbers.values

    def _is_missing_cell(self, cell: Any) -> bool:
        try:
            return cell is None or isnan(self._parse_cell(cell, None)[0])
        except InputError:
            return False

    def _parse_coordinates(self, cells: list[Any], axis: str) -> np.ndarray:
        """Return decimal degrees. An invalid coordinate is NaN, and does not reject its reading."""
        numbers = self._parse_numbers(cells)
        for row in numbers.errors:
            if type(cells[row]) is str:
                numbers.values[row] = parse_degrees(cells[row], axis)
        return numbers.values

    def _parse_numbers(self, cells: list[Any]) -> ParsedNumbers:
        """Parse a numeric column, and ignore declared units."""
        try:
            values = np.array(_NUMBER_COLUMN.validate_python(cells), float)
            numbers = ParsedNumbers(values, np.zeros(len(cells), bool), {})
        except ValidationError:
            numbers = self._parse_mixed_cells(cells, None)
        numbers.values[np.isinf(numbers.values)] = nan
        return numbers

    def _parse_mixed_cells(self, cells: list[Any], variable: str | None) -> ParsedNumbers:
        values = np.full(len(cells), nan)
        is_below_limit = np.zeros(len(cells), bool)
        errors = {}
        for row, cell in enumerate(cells):
            if type(cell) is float:
                values[row] = cell
                continue
            try:
                values[row], is_below_limit[row] = self._parse_cell(cell, variable)
            except InputError as error:
                errors[row] = error.with_traceback(None)  # A stored traceback would form a reference cycle.
        return ParsedNumbers(values, is_below_limit, errors)

    def _parse_cell(self, cell: Any, variable: str | None) -> tuple[float, bool]:
        """Return the value of `cell` and whether it is a non-detect."""
        if type(cell) is ValueWithUnit:
            value, is_below_limit = self._parse_cell(cell.value, None)
            if variable is None or isnan(value) or value in self._validator.fill_values[variable]:
                return value, is_below_limit
            factor, offset = self._validator.require_conversion(variable, cell.unit)
            return value * factor + offset, is_below_limit
        if type(cell) is float:
            return cell, False
        if cell is None or self._validator.is_missing_marker(cell):
            return nan, False
        return parse_number(cell if type(cell) is str else _format_cell(cell))


def _get_accepted_keys(config: WaterInputConfig) -> dict[str, tuple[str, ...]]:
    """Return the record keys of each native column and each variable, in order of priority."""
    accepted_keys = {key: (key, *_KEY_ALIASES.get(key, ())) for key in _NATIVE_KEYS}
    if not config.has_nominal_depth:
        del accepted_keys["depth"]
    # No `from` or `field` may redefine a key that `publish` writes, so that published readings decode unchanged.
    reserved_keys = {normalize_name(key) for key in (*accepted_keys, *config.variables)}
    for name, variable in config.variables.items():
        aliases = (variable.field, *variable.sources) if variable.field else variable.sources
        accepted_keys[name] = (name, *(alias for alias in aliases if normalize_name(alias) not in reserved_keys))
        accepted_keys[f"{name}_flag"] = (f"{name}_flag",)
    return accepted_keys


def _extract_column(records: list[dict[str, Any]], keys: list[str]) -> list[Any]:
    """Return each record's value under the first of `keys` that has one, or None."""
    first_key, *fallback_keys = keys
    if "." in first_key:
        cells = [get_by_path(record, first_key) for record in records]
    else:
        cells = list(map(dict.get, records, repeat(first_key)))
    for key in fallback_keys:
        cells = [
            get_by_path(record, key) if cell is None else cell for cell, record in zip(cells, records, strict=True)
        ]
    return cells


def _parse_deliveries(cells: list[Any]) -> np.ndarray:
    texts = [cell if type(cell) is str else "" for cell in cells]
    names_by_text = {text: clean_name(text[-MAX_NAME_LENGTH:]) for text in set(texts)}
    return np.array(list(map(names_by_text.__getitem__, texts)), object)


def _parse_corrections(cells: list[Any], deliveries: np.ndarray | None) -> np.ndarray:
    """`true` corrects the first replicate. Only a row of a delivery may give the number of another one."""
    numbers = np.array([cell is True for cell in cells], np.int16)
    if deliveries is not None:
        for row in np.flatnonzero(numbers == 0).tolist():
            if deliveries[row] and type(cells[row]) is int and 0 < cells[row] <= np.iinfo(np.int16).max:
                numbers[row] = cells[row]
    return numbers


def _parse_names(key: str, cells: list[Any], default_names: list[str], errors: dict[int, str]) -> np.ndarray:
    with suppress(ValidationError):
        return clean_names(_TEXT_COLUMN.validate_python(cells))
    names = np.array(default_names, object)
    for row, cell in enumerate(cells):
        value = cell.value if type(cell) is ValueWithUnit else cell
        if type(value) in (str, int) or (type(value) is float and not isnan(value)):
            names[row] = clean_name(str(value)[: 8 * MAX_NAME_LENGTH])
        elif value is not None:
            errors.setdefault(row, f"{key}: {_format_cell(value)} is neither a string nor a number")
    return names


def _format_cell(cell: Any) -> str:
    """Return a JSON value as text. Containers are abbreviated, because they may be nested deeply."""
    if cell is None:
        return ""
    if isinstance(cell, list | tuple):
        return "[…]"
    if isinstance(cell, dict):
        return "{…}"
    return str(cell).lower()
