"""Validation that readings from files and from payloads share.

An impossible value or position becomes missing, and the rest of the reading is retained.

Each `errors` parameter maps a row index to its rejection reason. The first error of a row takes precedence.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

import numpy as np

from somstream.core.errors import InputError
from somstream.files.tables.cell_parsing import (
    NotANumberError,
    ParsedNumbers,
    clean_name,
    normalize_name,
    parse_number,
    quote_cell,
)
from somstream.files.tables.fill_values import FILL_VALUES, SEABIRD_BAD_FLAG
from somstream.files.tables.unit_parsing import fold_unit, normalize_unit
from somstream.water import units
from somstream.water.batch import Readings
from somstream.water.config.input import WaterInputConfig
from somstream.water.variables import KNOWN_VARIABLES

MAX_NAME_LENGTH = 128
MAX_MAGNITUDE = 1e30

_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MAX_VARIABLES_IN_MESSAGE = 3


class ReadingValidator:
    """Apply the configured missing values, detection limits and units, and check names and positions."""

    def __init__(self, config: WaterInputConfig) -> None:
        self._config = config
        self._missing_markers = {normalize_name(marker) for marker in config.missing}
        self._units_by_alias = {fold_unit(alias): unit for alias, unit in config.unit_aliases.items()}
        self.fill_values = {name: _get_fill_values(config, name) for name in config.variables}
        self._fill_value_rows = list(map(np.array, zip_longest(*self.fill_values.values(), fillvalue=np.nan)))
        if len(config.variables) <= _MAX_VARIABLES_IN_MESSAGE:
            self._no_value_error = f"no value for {' or '.join(config.variables)}"
        else:
            self._no_value_error = "no value for any variable"

    def apply_missing_values(
        self, variable: str, numbers: ParsedNumbers, cells: Sequence[object], errors: dict[int, str]
    ) -> None:
        """Replace fill values with NaN in place, and add each invalid cell that is not in `missing` to `errors`."""
        for fill_value in self.fill_values[variable]:
            numbers.values[numbers.values == fill_value] = np.nan
        for row, error in numbers.errors.items():
            if not self.is_missing_marker(cells[row]) and cells[row] not in self._config.variables[variable].missing:
                hint = '. If it means "no value", add it to missing' if isinstance(error, NotANumberError) else ""
                errors.setdefault(row, f"{variable}: {error}{hint}")

    def remove_fill_values(self, values: np.ndarray) -> None:
        """Replace the fill values in `values`, which has shape (rows, variables), with NaN."""
        for fill_values in self._fill_value_rows:
            values[values == fill_values] = np.nan

    def is_missing_marker(self, cell: object) -> bool:
        """Return whether the config key `missing` lists `cell`."""
        return isinstance(cell, str) and normalize_name(cell[:256]) in self._missing_markers

    def resolve_unit_alias(self, unit: str) -> str:
        return self._units_by_alias.get(fold_unit(unit), unit) if self._units_by_alias else unit

    def get_conversion(self, variable: str, declared_unit: str) -> units.UnitConversion | None:
        """Return the conversion from `declared_unit` to the configured unit of `variable`, if there is one."""
        canonical_name = self._config.get_canonical_name(variable)
        configured_unit = self.resolve_unit_alias(self._config.variables[variable].unit)
        return units.get_conversion(canonical_name, self.resolve_unit_alias(declared_unit), configured_unit)

    def require_conversion(self, variable: str, declared_unit: str) -> units.UnitConversion:
        """Return the result of `get_conversion`, or raise `InputError`."""
        conversion = self.get_conversion(variable, declared_unit)
        if conversion is None:
            configured_unit = self._config.variables[variable].unit
            hint = ". Define it in unit_aliases" if normalize_unit(declared_unit) is None else ""
            raise InputError(
                f"the unit {quote_cell(declared_unit)} cannot be converted to the configured unit "
                f'"{configured_unit}"{hint}'
            )
        return conversion

    def validate_readings(self, readings: Readings, errors: dict[int, str]) -> list[int]:
        """Remove invalid values and positions in place, and add the readings that must be rejected to `errors`.

        Return the rows that are rejected because they have no value.
        """
        values = readings.values
        values[np.abs(values) > MAX_MAGNITUDE] = np.nan
        if readings.below.any():
            self._apply_detection_limits(readings, errors)
        empty_rows = []
        is_missing = np.isnan(values)
        if is_missing.any():
            readings.provider_flags[is_missing] = 0
            empty_rows = [row for row in np.flatnonzero(is_missing.all(axis=1)).tolist() if row not in errors]
            errors.update(dict.fromkeys(empty_rows, self._no_value_error))

        _check_names("station", readings.station.tolist(), errors)
        _check_names("replicate", readings.replicate.tolist(), errors)

        # A longitude may be in -180 to 180 or in 0 to 360.
        is_invalid_position = ~((np.abs(readings.lat) <= 90) & (np.abs(readings.lon - 90) <= 270))
        readings.lat[is_invalid_position] = np.nan
        readings.lon[is_invalid_position] = np.nan
        readings.lon[readings.lon > 180] -= 360
        return empty_rows

    def _apply_detection_limits(self, readings: Readings, errors: dict[int, str]) -> None:
        """Substitute the configured `detection_limit` for each non-detect that has no limit of its own."""
        limits = np.array([variable.detection_limit for variable in self._config.variables.values()], float)
        np.copyto(readings.values, limits, where=readings.below & np.isnan(readings.values))
        is_missing = np.isnan(readings.values)
        for row in np.flatnonzero(is_missing.all(axis=1) & readings.below.any(axis=1)).tolist():
            errors.setdefault(row, "the reading has only non-detects with no limit. Set detection_limit")
        readings.below &= ~is_missing


def get_default_station(stream_name: str, config: WaterInputConfig) -> str:
    """Return the station of input that names no station."""
    return clean_name(config.station or stream_name)


def _get_fill_values(config: WaterInputConfig, variable: str) -> list[float]:
    """Return the numbers that mean "missing" for `variable`."""
    fill_values = []
    for marker in (*config.missing, *config.variables[variable].missing):
        with suppress(InputError):
            value, _ = parse_number(marker, ".")
            fill_values.append(value)
    # Where quality control has a range, it flags the default fill values and retains them. Elsewhere no check would.
    has_qc_range = config.get_canonical_name(variable) in KNOWN_VARIABLES and config.get_canonical_conversion(variable)
    return [*fill_values, *([SEABIRD_BAD_FLAG] if has_qc_range else FILL_VALUES)]


def _check_names(key: str, names: list[str], errors: dict[int, str]) -> None:
    errors_by_name: dict[str, str] = {}
    for name in set(names):
        if not name and key == "station":
            errors_by_name[name] = "station: the value is missing"
        elif len(name) > MAX_NAME_LENGTH or _CONTROL_CHARACTER_PATTERN.search(name):
            errors_by_name[name] = (
                f"{key}: {quote_cell(name)} is not a name of up to {MAX_NAME_LENGTH} printable characters"
            )
    if errors_by_name:
        for row, name in enumerate(names):
            if name in errors_by_name:
                errors.setdefault(row, errors_by_name[name])
