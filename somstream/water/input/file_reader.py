"""Read files as time-ordered `Readings`, and account for each of their rows and columns.

An invalid row is rejected individually. A config that does not match the files raises `ConfigError`, before any
reading is returned. Readings and rejected rows wait in temporary files, so memory does not grow with the input.
"""

import hashlib
import logging
import re
import tempfile
import zipfile
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import fields
from math import inf
from pathlib import Path

import numpy as np
import orjson

from somstream.core.errors import InputError
from somstream.core.pipeline import INPUT_SUMMARY_LOGGER, ProgressCallback, RejectedInput
from somstream.core.table import TIME_DTYPE
from somstream.files.station_positions import is_station_table
from somstream.files.tables.cell_parsing import clean_name
from somstream.files.tables.reader import TableReader, open_table, pause_garbage_collection
from somstream.files.tables.sources import InputPath, NotATableError, expand_archives
from somstream.files.tables.timestamps import resolve_ambiguous_times
from somstream.water.batch import Readings
from somstream.water.config.input import WaterInputConfig
from somstream.water.input.column_mapping import ColumnMapper
from somstream.water.input.config_checks import check_configured_columns, check_configured_variables
from somstream.water.input.external_sort import Columns, ExternalSorter
from somstream.water.input.long_results import merge_long_results
from somstream.water.input.preamble import find_preamble_station
from somstream.water.input.section_columns import SectionColumns
from somstream.water.input.summary import InputSummary
from somstream.water.input.time_format import detect_time_format
from somstream.water.input.validation import get_default_station

logger = logging.getLogger(__name__)

_DELIVERY_HASH_LENGTH = 12


class FileInput:
    """The readings and rejected rows of a list of files. Use `open_files` to create one."""

    def __init__(self, stream_name: str, config: WaterInputConfig, line_limit: float = inf) -> None:
        """Each table is read up to the chunk that reaches line `line_limit`."""
        self.summary = InputSummary()
        self._line_limit = line_limit
        self._stream_name = stream_name
        self._config = config
        self._mapper = ColumnMapper(stream_name, config, self.summary)
        self._sorter = ExternalSorter()
        self._rejected_file = tempfile.TemporaryFile(prefix="somstream-")  # noqa: SIM115 - closed by `close`
        self._table_count = 0

    def close(self) -> None:
        self._sorter.close()
        self._rejected_file.close()

    def iter_rejected_rows(self) -> Iterator[RejectedInput]:
        self._rejected_file.seek(0)
        for source, reason, text in map(orjson.loads, self._rejected_file):
            yield RejectedInput(source, reason, text.encode())

    def iter_readings(self, progress: ProgressCallback) -> Iterator[Readings]:
        """Yield at least one chunk, in time order. Readings with equal times are in the order of their files."""
        self.summary.reading_count = 0
        row_count = 0
        for columns in self._sorter.iter_sorted():
            readings = _merge_rows(columns)
            self.summary.reading_count += len(readings)
            yield readings
            row_count += len(columns["time"])
            progress(row_count / self._sorter.row_count)
        if not row_count:
            yield Readings.from_columns(np.empty(0, TIME_DTYPE), [], np.empty((0, len(self._config.variables))))

    def read_files(self, paths: Sequence[Path], progress: ProgressCallback) -> None:
        """Call `read_tables`, and check that the files have everything that the config names."""
        self.read_tables(paths, progress)
        self._check_input(paths)

    def read_tables(self, paths: Sequence[Path], progress: ProgressCallback) -> None:
        input_paths = expand_archives(paths)
        for index, path in enumerate(input_paths):

            def report_progress(fraction_done: float, completed_count: int = index) -> None:
                progress((completed_count + fraction_done) / len(input_paths))

            for reader in self._open_tables(path, is_only_file=len(input_paths) == 1):
                self._read_table(path, reader, report_progress)

    def _check_input(self, paths: Sequence[Path]) -> None:
        location = str(paths[0]) if len(paths) == 1 else f"any of the {len(paths)} files"
        if not self._table_count:
            raise InputError(
                f"there is no table of readings in {location}. {'; '.join(self.summary.skipped_files[:3])}"
            )
        check_configured_columns(self._mapper, location)
        check_configured_variables(self._mapper, location)
        if not self.summary.used_count and not self.summary.rejected_count:
            raise InputError(f"there are no readings below the header in {location}.")
        for message in self.summary.warnings.values():
            logger.warning("%s", message)

    def _open_tables(self, path: InputPath, is_only_file: bool) -> Iterator[TableReader]:
        """Yield the tables of readings in a file. A table of stations or an archive's documentation is skipped."""
        config = self._config
        is_archive_member = isinstance(path, zipfile.Path)
        for sheet in config.sheet or [None]:
            try:
                reader = open_table(
                    path, self._mapper.expected_names, sheet=sheet, decimal=config.decimal, encoding=config.encoding
                )
            except NotATableError as error:
                if not is_archive_member:
                    raise
                self.summary.skipped_files.append(str(error).partition(". ")[0].rstrip("."))
                return
            header = reader.layout.header
            has_time = SectionColumns(header, config.column_layouts).find_columns("time")
            if not has_time and not is_only_file and (is_archive_member or is_station_table(header)):
                reason = "is a table of stations" if is_station_table(header) else "has no column of columns.time"
                self.summary.skipped_files.append(f"{path} {reason}")
                return
            yield reader
            if sheet in (None, *config.sheet[:1]):
                self.summary.skipped_sheets += [name for name in reader.other_sheets if name not in config.sheet]
            if not reader.source.sheet:  # A text file is read once, however many sheets are configured.
                return

    @pause_garbage_collection()
    def _read_table(self, path: InputPath, reader: TableReader, progress: ProgressCallback) -> None:
        summary = self.summary
        time_format = detect_time_format(reader, self._config, self._mapper.key_path, summary.warnings)
        default_station = self._select_default_station(path, reader)
        delivery = _create_delivery_id(path)
        ambiguous_rows = _AmbiguousRows()
        is_long_table = False
        has_any_variable = False
        for whole_chunk in reader.iter_chunks(progress):
            mapped = self._mapper.map_chunk(whole_chunk, time_format, default_station)
            chunk = mapped.chunk
            is_long_table = mapped.is_long_table
            has_any_variable = has_any_variable or bool(mapped.is_retained.any() or mapped.errors)
            rejected_rows = [(source, reason, raw.decode()) for source, reason, raw in chunk.rejected_rows]
            for row, reason in sorted(mapped.errors.items()):
                rejected_rows.append((chunk.format_location(row), reason, chunk.row_texts[row].rstrip("\r\n")))
            self._rejected_file.writelines(orjson.dumps(row) + b"\n" for row in rejected_rows)
            summary.rejected_count += len(rejected_rows)
            summary.used_count += int(mapped.is_retained.sum())

            columns = vars(mapped.readings) | {
                "delivery": np.full(len(chunk), delivery, object),
                "row_number": (self._table_count << 32) + chunk.line_numbers.astype(np.int64),
                "table_index": np.full(len(chunk), self._table_count, np.int32),
                "is_long_table": np.full(len(chunk), is_long_table),
                "is_converted": mapped.is_converted,
            }
            self._sorter.add_rows(
                ambiguous_rows.remove_ambiguous_rows(columns, mapped.is_retained, mapped.ambiguous_shifts_us)
            )
            if reader.record_count >= self._line_limit:
                break

        if is_long_table and not has_any_variable and reader.layout.sample_rows and self._line_limit == inf:
            raise self._mapper.create_no_variables_error(reader.name)
        if resolved_columns := ambiguous_rows.resolve_times():
            self._sorter.add_rows(resolved_columns)
        summary.row_count += reader.record_count
        summary.non_data_count += reader.non_data_count
        self._table_count += 1

    def _select_default_station(self, path: InputPath, reader: TableReader) -> str:
        """Return the station of rows that name none, or "" if `station_from_filename` must match and does not."""
        config = self._config
        if config.station_from_filename:
            for name in (path.name, f"{path.name}#{reader.source.sheet}"):
                if (match := re.search(config.station_from_filename, name)) and match[1]:
                    return clean_name(match[1])
            return clean_name(config.station or find_preamble_station(reader.preamble) or "")
        preamble_station = None if config.station else find_preamble_station(reader.preamble)
        return preamble_station or get_default_station(self._stream_name, config)


class _AmbiguousRows:
    """The rows of one table whose local time occurs twice. Their order in the file tells which time is meant."""

    def __init__(self) -> None:
        self._parts: list[Columns] = []
        self._shifts_us: list[int] = []
        self._time_direction = 0

    def remove_ambiguous_rows(self, columns: Columns, is_retained: np.ndarray, shifts_us: dict[int, int]) -> Columns:
        """Return the retained rows whose time is not ambiguous."""
        self._time_direction += np.sign(np.diff(columns["time"][is_retained].view(np.int64))).sum()
        if rows := [row for row in shifts_us if is_retained[row]]:
            self._parts.append({name: column[rows] for name, column in columns.items()})
            self._shifts_us += [shifts_us[row] for row in rows]
            is_retained = is_retained.copy()
            is_retained[rows] = False
        return columns if is_retained.all() else {name: column[is_retained] for name, column in columns.items()}

    def resolve_times(self) -> Columns:
        if not self._parts:
            return {}
        columns = {name: np.concatenate([part[name] for part in self._parts]) for name in self._parts[0]}
        readings = _create_readings(columns)

        def get_series_key(row: int) -> Hashable:
            # A long table repeats each time for every variable, so each variable is a separate series.
            variable_index = np.nanargmax(readings.values[row]) if columns["is_long_table"][row] else None
            return (*readings.get_series_key(row), variable_index)

        shifts_us = list(enumerate(self._shifts_us))
        is_newest_first = self._time_direction < 0
        resolve_ambiguous_times(
            columns["time"].view(np.int64), dict(reversed(shifts_us) if is_newest_first else shifts_us), get_series_key
        )
        return columns


@contextmanager
def open_files(
    stream_name: str, config: WaterInputConfig, paths: Sequence[Path], progress: ProgressCallback
) -> Iterator[FileInput]:
    """Read all `paths`. On a normal exit, log the summary of their rows and columns."""
    with closing(FileInput(stream_name, config)) as file_input:
        file_input.read_files(paths, progress)
        yield file_input
        for line in file_input.summary.format_lines():
            logging.getLogger(INPUT_SUMMARY_LOGGER).info("%s", line)


def read_readings(
    stream_name: str, config: WaterInputConfig, paths: Sequence[Path], progress: ProgressCallback
) -> tuple[Readings, list[RejectedInput]]:
    """Return all readings and rejected rows of `paths` in memory."""
    with open_files(stream_name, config, paths, progress) as file_input:
        chunks = list(file_input.iter_readings(lambda fraction_done: None))
        return Readings.concatenate_parts(chunks), list(file_input.iter_rejected_rows())


def _create_delivery_id(path: InputPath) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    printable_name = "".join(filter(str.isprintable, path.name))[-100:]
    return f"{printable_name}@{digest[:_DELIVERY_HASH_LENGTH]}"


def _create_readings(columns: Columns) -> Readings:
    return Readings(**{field.name: columns[field.name] for field in fields(Readings)})


def _merge_rows(columns: Columns) -> Readings:
    """Return the readings of time-ordered rows, among which those of long tables have one value each."""
    readings = _create_readings(columns)
    long_rows = np.flatnonzero(columns["is_long_table"])
    if not len(long_rows):
        return readings
    table_indices = columns["table_index"]
    merged, first_rows = merge_long_results(
        readings.select_rows(long_rows), table_indices[long_rows], columns["is_converted"][long_rows]
    )
    wide_rows = np.flatnonzero(~columns["is_long_table"])
    readings = Readings.concatenate_parts([readings.select_rows(wide_rows), merged])
    return readings.select_rows(np.lexsort((table_indices[np.r_[wide_rows, long_rows[first_rows]]], readings.time)))
