"""Map table rows to `Readings`, as the config's `columns` and `variables` define."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somstream.core.errors import ConfigError, format_suggestions
from somstream.core.table import TIME_DTYPE
from somstream.core.time_units import MICROSECONDS_PER_HOUR
from somstream.files.tables.cell_parsing import clean_name, normalize_name, quote_cell
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.fill_values import is_fill_value
from somstream.water import units
from somstream.water.batch import Readings
from somstream.water.config.input import WaterInputConfig
from somstream.water.input.cell_annotations import parse_annotated_numbers
from somstream.water.input.coordinates import read_coordinates
from somstream.water.input.section_columns import SectionColumns
from somstream.water.input.summary import InputSummary
from somstream.water.input.time_format import TimeFormat
from somstream.water.input.validation import ReadingValidator
from somstream.water.input.variable_values import VariableReader, VariableValues, get_column_unit
from somstream.water.quality.flags import FLAG_FAIL, FLAG_SUSPECT

# Quality-control samples that are not water from the station. A field replicate is.
_CONTROL_SAMPLE_PATTERN = re.compile(
    r"blank|blanc|spike|fortified|calibration|reference (material|sample)|control (standard|sample)"
    r"|^([eflmrt]b|blk|msd?|lcsd?|lf[bm]|[ic]c[bv]|[cs]rm)\d?$",  # The codes of laboratories' deliverables.
    re.IGNORECASE,
)
_DEPTH_FILL_VALUES = (-88, -99)
_PROFILE_KEYS = ("time", "station", "lat", "lon")


class MappedChunk(NamedTuple):
    """One reading for every row of a chunk, including the rows that must be rejected or skipped."""

    chunk: TableChunk  # Without a long table's rows of variables that are not configured.
    readings: Readings
    errors: dict[int, str]  # The rejection reason by row index.
    ambiguous_shifts_us: dict[int, int]  # As in `ParsedTimestamps`.
    is_retained: np.ndarray  # False for the rows that are rejected or skipped.
    is_converted: np.ndarray  # As in `VariableValues`.
    is_long_table: bool


class ColumnMapper:
    """Map the chunks of one or more files, and add what is used and skipped to `summary`.

    Attributes
    ----------
    key_path : str
        The stream's key in the config, for messages.
    found_column_keys : set
        The keys of `columns` whose columns occur in any chunk.
    """

    def __init__(self, stream_name: str, config: WaterInputConfig, summary: InputSummary) -> None:
        self.config = config
        self.summary = summary
        self.key_path = f"streams.{stream_name}"
        self.variable_reader = VariableReader(self.key_path, config, summary)
        self.found_column_keys: set[str] = set()
        self._validator = ReadingValidator(config)
        self._section: SectionColumns | None = None
        self._profile_cells: dict[str, str] = {}
        self._stations_by_key: dict[str, str] = {}

    @property
    def expected_names(self) -> list[str]:
        """The column names that identify the header row."""
        names = [source for sources in self.variable_reader.sources_by_variable.values() for source in sources]
        for layout in self.config.column_layouts:
            names += [*layout.time, *layout.station, *layout.variable, layout.value]
        return names

    def map_chunk(self, chunk: TableChunk, time_format: TimeFormat, default_station: str) -> MappedChunk:
        """Convert each row to a reading. Raise `ConfigError` if the config does not match the chunk's columns."""
        section = self._get_section(chunk)
        time_columns = section.require_columns(chunk, "time", self.key_path)
        depth_column = self._find_depth_column(section)
        if depth_column:
            chunk = self._fill_profile_cells(chunk, section, depth_column)
        if section.is_long_table:
            is_configured = self.variable_reader.find_configured_rows(chunk, section)
            self.summary.skipped_counts["of other variables"] += int((~is_configured).sum())
            chunk = chunk.select_rows(is_configured)
        zone, date_order, use_header_zone = time_format
        timestamps = chunk.parse_timestamps(time_columns, zone, date_order, use_header_zone=use_header_zone)
        errors = {row: f"time: {reason}" for row, reason in timestamps.errors.items()}
        variables = self.variable_reader.read_values(chunk, section)
        if len(chunk) and not section.is_long_table and not variables.has_variable.any():
            raise self.create_no_variables_error(chunk.source)

        columns = {
            "below": variables.is_below_limit,
            "provider_flags": variables.provider_flags,
            "date_only": timestamps.date_only,
        }
        if date_only_column := chunk.find_column("date_only"):  # As in somstream's own export.
            section.used_columns.add(date_only_column)
            timestamps.date_only |= np.isin(chunk.get_names(date_only_column), ["1", "true", "True"])
        if depth_column:
            columns["depth"] = self._read_depths_m(chunk, section, depth_column, errors)
        for axis in ("lat", "lon"):
            for axis_column in section.get_columns(axis):
                columns[axis] = self._read_coordinates(chunk, section, axis_column, axis)
        if replicate_columns := section.get_columns("replicate"):
            columns["replicate"] = chunk.get_names(*replicate_columns)
        stations = self._read_stations(chunk, section, default_station)
        readings = Readings.from_columns(timestamps.times_us.view(TIME_DTYPE), stations, variables.values, **columns)

        self._validate_rows(chunk, section, readings, variables, errors)
        is_retained = self._select_rows(chunk, section, variables.has_variable)
        gap_rows = [
            row
            for row in np.flatnonzero(variables.is_marked_missing & is_retained).tolist()
            if errors.get(row, "").startswith("no value")
        ]
        is_retained[gap_rows] = False
        self.summary.skipped_counts["marked as missing by the provider"] += len(gap_rows)
        errors = {row: reason for row, reason in errors.items() if is_retained[row]}
        is_retained[list(errors)] = False
        self._add_to_summary(chunk, section, readings, variables, is_retained)
        return MappedChunk(
            chunk,
            readings,
            errors,
            timestamps.ambiguous_shifts_us,
            is_retained,
            variables.is_converted,
            section.is_long_table,
        )

    def format_missing_variable(self, variable: str, location: str, context: str = "") -> str:
        """Return the message for a `variable` whose column is not in `location`."""
        source = self.variable_reader.sources_by_variable[variable][0]
        suggestions = format_suggestions(source, self.variable_reader.available_names)
        return f'{self.key_path}.variables.{variable}: {context}no column "{source}" in {location}.{suggestions}'

    def create_no_variables_error(self, location: str) -> ConfigError:
        first_variable = next(iter(self.config.variables))
        return ConfigError(self.format_missing_variable(first_variable, location, "none of the variables is present: "))

    def _get_section(self, chunk: TableChunk) -> SectionColumns:
        if self._section is None or self._section.header is not chunk.header:
            self._section = SectionColumns(chunk.header, self.config.column_layouts)
            self._profile_cells = {}
        return self._section

    def _fill_profile_cells(self, chunk: TableChunk, section: SectionColumns, depth_column: str) -> TableChunk:
        """Copy the time, station and position down to the rows of a profile that have a depth and none of those."""
        cells_by_column = {name: chunk.cells(name) for key in _PROFILE_KEYS for name in section.find_columns(key)}
        if not len(chunk):
            return chunk
        if any(map(all, cells_by_column.values())):
            self._profile_cells = {name: cells[-1] for name, cells in cells_by_column.items()}
            return chunk
        is_blank = ~np.array([list(map(bool, cells)) for cells in cells_by_column.values()]).any(axis=0)
        depth_cells = chunk.cells(depth_column)
        continuation_rows = [row for row in np.flatnonzero(is_blank).tolist() if depth_cells[row]]
        for name, cells in cells_by_column.items():
            for row in continuation_rows:
                cells[row] = cells[row - 1] if row else self._profile_cells.get(name, "")
            self._profile_cells[name] = cells[-1]
        return replace(chunk, cells=lambda name: cells_by_column.get(name) or chunk.cells(name))

    def _validate_rows(
        self,
        chunk: TableChunk,
        section: SectionColumns,
        readings: Readings,
        variables: VariableValues,
        errors: dict[int, str],
    ) -> None:
        """Add to `errors`. An invalid cell rejects its row only if the row has no other value."""
        for row in self._validator.validate_readings(readings, errors):
            cell_errors = (by_row[row] for by_row in variables.cell_errors.values() if row in by_row)
            errors[row] = next(cell_errors, "no value" if section.is_long_table else errors[row])
        for name, cell_errors_by_row in variables.cell_errors.items():
            if rows := [row for row in cell_errors_by_row if row not in errors]:
                self.summary.invalid_cell_counts[name] += len(rows)
                message = f"{chunk.format_location(rows[0])}: {cell_errors_by_row[rows[0]]}."
                self.summary.warnings.setdefault(("cell", name), f"{message} The row's other values are retained.")

    def _select_rows(self, chunk: TableChunk, section: SectionColumns, has_variable: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that are neither excluded nor control samples."""
        is_excluded = np.zeros(len(chunk), bool)
        for name, cells in self.config.exclude_rows.items():
            if column := chunk.find_column(name):
                section.used_columns.add(column)
                is_excluded |= np.isin(chunk.get_names(column), list(map(clean_name, cells)))
        self.summary.skipped_counts["in exclude_rows"] += int(is_excluded.sum())
        has_variable = has_variable & ~is_excluded
        if not section.find_columns("sample_type"):
            return has_variable
        sample_types = section.read_texts(chunk, "sample_type")
        control_types = [name for name in set(sample_types.tolist()) if _CONTROL_SAMPLE_PATTERN.search(name)]
        is_control = has_variable & np.isin(sample_types, control_types)
        self.summary.skipped_counts["of blanks and other control samples"] += int(is_control.sum())
        return has_variable & ~is_control

    def _add_to_summary(
        self,
        chunk: TableChunk,
        section: SectionColumns,
        readings: Readings,
        variables: VariableValues,
        is_retained: np.ndarray,
    ) -> None:
        summary = self.summary
        if section.is_long_table:
            section.get_columns("limit_unit")
        if section.layout is self.config.columns:
            self.found_column_keys.update(
                filter(section.find_columns, section.layout.model_fields_set - {"date_order"})
            )
        for name in chunk.column_names:
            summary.columns[name] = summary.columns.get(name, False) or name in section.used_columns
        flags = variables.provider_flags[is_retained]
        summary.provider_flag_counts.update(
            suspect=int((flags == FLAG_SUSPECT).sum()), failed=int((flags == FLAG_FAIL).sum())
        )
        if not section.is_long_table and "clock" not in summary.warnings:
            self._check_clock(chunk, readings, np.flatnonzero(is_retained))

    def _check_clock(self, chunk: TableChunk, readings: Readings, rows: np.ndarray) -> None:
        """Warn if increasing times step back once by under an hour, as when daylight saving ends in a fixed zone."""
        steps_us = np.diff(readings.time[rows].view(np.int64))
        backward_steps = np.flatnonzero(steps_us < 0)
        if len(backward_steps) != 1 or len(steps_us) < 3 or steps_us[backward_steps[0]] <= -MICROSECONDS_PER_HOUR:
            return
        previous_row, row = rows[backward_steps[0] : backward_steps[0] + 2]
        is_fixed_zone = self.config.zone.utcoffset(None) is not None
        if is_fixed_zone and readings.get_series_key(previous_row) == readings.get_series_key(row):
            self.summary.warnings["clock"] = (
                f"{chunk.format_location(row)}: the clock steps back under a fixed UTC offset. If it observes "
                f'daylight saving, set {self.key_path}.timezone to a name like "America/New_York".'
            )

    def _read_coordinates(self, chunk: TableChunk, section: SectionColumns, column: str, axis: str) -> np.ndarray:
        coordinates = read_coordinates(chunk, column, axis, self.config.hemispheres)
        section.used_columns.update(coordinates.columns)
        if coordinates.errors:
            row = min(coordinates.errors)
            message = f"{chunk.format_location(row)}: {axis}: {coordinates.errors[row]}"
            self.summary.warnings.setdefault("position", f"{message}. Such readings are retained without a position.")
        return coordinates.degrees

    def _read_stations(self, chunk: TableChunk, section: SectionColumns, default_station: str) -> np.ndarray:
        is_required = not (self.config.station or self.config.station_from_filename)
        if is_required and "station" in section.layout.model_fields_set:
            section.require_columns(chunk, "station", self.key_path)
        if not default_station and not section.find_columns("station"):
            raise ConfigError(
                f"{self.key_path}.station_from_filename: {quote_cell(self.config.station_from_filename)} does not "
                f"match the name of {chunk.source}, which has no station column. Change the pattern, or set station."
            )
        stations = section.read_texts(chunk, "station", default_station)
        if self.config.station and "station" not in section.layout.model_fields_set:
            stations[stations == ""] = default_station
        for station in set(stations.tolist()):
            if (first_spelling := self._stations_by_key.setdefault(normalize_name(station), station)) != station:
                self.summary.warnings.setdefault(
                    "station spelling",
                    f"{chunk.source}: {quote_cell(first_spelling)} and {quote_cell(station)} are read as two stations. "
                    "If they are one, correct the spelling in the file.",
                )
        return stations

    def _read_depths_m(
        self, chunk: TableChunk, section: SectionColumns, column: str, errors: dict[int, str]
    ) -> np.ndarray:
        numbers, _, cell_units = parse_annotated_numbers(chunk, column)
        for row, error in numbers.errors.items():
            errors.setdefault(row, f"depth: {error}")
        depths = np.where(
            is_fill_value(numbers.values) | np.isin(numbers.values, _DEPTH_FILL_VALUES), np.nan, numbers.values
        )
        depths = np.abs(depths)  # A sample is never above the surface, so a negative depth is positive upward.
        default_unit = get_column_unit(chunk, column) or section.configured_depth_unit
        row_units = section.read_texts(chunk, "depth_unit", default=default_unit)
        if not section.find_columns("depth_unit") and (unit_column := section.find_unit_column(column)):
            section.used_columns.add(unit_column)
            row_units = chunk.get_names(unit_column)
        row_units[list(cell_units)] = list(cell_units.values())
        for unit in set(row_units.tolist()):
            unit_mask = (row_units == unit) & ~np.isnan(depths)
            if conversion := units.get_conversion("sonde_depth", self._validator.resolve_unit_alias(unit), "m"):
                depths[unit_mask] *= conversion.factor
            else:
                for row in np.flatnonzero(unit_mask).tolist():
                    errors.setdefault(row, f"depth: the unit {quote_cell(unit)} cannot be converted to m")
        return depths

    def _find_depth_column(self, section: SectionColumns) -> str | None:
        """Return the column of the nominal depth.

        Unless `columns.depth` is set, this is neither a sonde's `Depth (m)` nor a column that has another use.
        """
        if "depth" in section.layout.model_fields_set:
            return next(iter(section.get_columns("depth")), None)
        column = section.header.find_column(section.layout.depth[0], ignore_unit=False)
        if column is None or not self.config.has_nominal_depth:
            return None
        if normalize_name(column) in map(normalize_name, [*self.expected_names, *section.layout.replicate]):
            return None
        section.used_columns.add(column)
        return column
