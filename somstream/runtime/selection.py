"""Select rows of a stored table by period and station, for every export format and for `read_results`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from somstream.core.errors import ConfigError, format_suggestions
from somstream.core.periods import format_utc_time
from somstream.core.pipeline import ProgressCallback
from somstream.core.table import (
    TIME_DTYPE,
    Table,
    create_missing_column,
    find_distinct_values,
    get_row_count,
)
from somstream.runtime.storage.store import ResultStore

# These tables can be selected even if they have no rows.
STANDARD_TABLES = ("results", "alerts", "rejected")

_TEXT_DTYPE = np.dtype(object)
_REJECTED_DTYPES = {"source": _TEXT_DTYPE, "reason": _TEXT_DTYPE, "raw": _TEXT_DTYPE, "received": _TEXT_DTYPE}
_EMPTY_ALERTS_DTYPES = {
    "time": TIME_DTYPE,
    "station": _TEXT_DTYPE,
    "rule": _TEXT_DTYPE,
    "status": _TEXT_DTYPE,
    "value": np.dtype(float),
}
_REJECTIONS_PER_CHUNK = 500


@dataclass(frozen=True)
class TableSelection:
    """The rows of a table from `start` to `end` inclusive, at `stations` or at all. `rejected` is always whole."""

    store: ResultStore
    table_name: str
    start: np.datetime64 | None = None
    end: np.datetime64 | None = None
    stations: Sequence[str] = ()

    def get_dtypes(self) -> dict[str, np.dtype]:
        """Return the dtype of every column that the table has ever had."""
        if self.table_name == "rejected":
            return _REJECTED_DTYPES
        dtypes = {name: np.dtype(dtype) for name, dtype in self.store.get_columns(self.table_name).items()}
        return dtypes or (_EMPTY_ALERTS_DTYPES if self.table_name == "alerts" else {"time": TIME_DTYPE})

    def iter_chunks(self, progress: ProgressCallback) -> Iterator[Table]:
        """Yield non-empty chunks of bounded size in time order, each with all columns of `get_dtypes`."""
        if self.table_name == "rejected":
            yield from self._iter_rejections()
            return
        dtypes = self.get_dtypes()
        chunks = self.store.iter_chunks(self.table_name, self.start, self.end, stations=self.stations)
        for chunk, fraction_done in chunks:
            if row_count := get_row_count(chunk):
                yield {
                    name: chunk[name] if name in chunk else create_missing_column(row_count, dtype)
                    for name, dtype in dtypes.items()
                }
            progress(fraction_done)

    def validate_stations(self, stream_name: str) -> None:
        """Raise `ConfigError` if the table has no stations, or if a selected station has never had a result."""
        if not self.stations:
            return
        if "station" not in self.get_dtypes():
            raise ConfigError(f'{stream_name}: the table "{self.table_name}" has no station column to select by.')
        known_stations: set[str] = set()
        for chunk, _ in self.store.iter_chunks("results", reverse=True):
            known_stations |= find_distinct_values(chunk["station"].tolist())
            if known_stations.issuperset(self.stations):
                return
        station = next(station for station in self.stations if station not in known_stations)
        suggestions = format_suggestions(station, sorted(known_stations))
        raise ConfigError(f'{stream_name} has no station "{station}".{suggestions}')

    def describe_empty_result(self, stream_name: str) -> str:
        """Return a message that names the selection, and the period for which the table has rows."""
        message = f"{stream_name} has no {self.table_name}"
        if self.stations:
            message += f" of station {', '.join(self.stations)}"
        if self.start is not None:
            message += f" from {format_utc_time(self.start)}"
        if self.end is not None:
            message += f" until {format_utc_time(self.end)}"
        if time_range := self.store.get_time_range(self.table_name):
            first_time, last_time = map(format_utc_time, time_range)
            return f"{message}. The stored {self.table_name} run from {first_time} to {last_time}."
        return f"{message}."

    def _iter_rejections(self) -> Iterator[Table]:
        rejections = self.store.iter_rejections()
        while batch := list(islice(rejections, _REJECTIONS_PER_CHUNK)):
            rows = [
                (source, reason, raw.decode(errors="backslashreplace"), _format_arrival_time(arrival_time))
                for arrival_time, (source, reason, raw) in batch
            ]
            yield dict(zip(_REJECTED_DTYPES, np.array(rows, object).T, strict=True))


def _format_arrival_time(arrival_time: float | None) -> str:
    return "" if arrival_time is None else f"{np.datetime64(int(arrival_time), 's')}Z"
