"""Find the InfluxDB points that revised rows make obsolete, and build the requests that delete them.

InfluxDB merges a point with an older one under the same tags and time, so a field that the new row lacks would stay.
The sink therefore deletes the period around such rows, and writes it again from the store.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from somstream.core.table import (
    REPLACEMENT_COLUMN,
    TOMBSTONE_COLUMN,
    Table,
    get_row_count,
    select_latest_by_key,
    select_rows,
)
from somstream.files.tables.serializers import get_stored_tag_value

_MAX_GAP = np.timedelta64(1, "D")


class ObsoletePeriod(NamedTuple):
    """The points of one station from `start` to `end`, inclusive. An empty `station` means all."""

    station: str
    start: np.datetime64
    end: np.datetime64

    def select_station_rows(self, table: Table) -> Table:
        return select_rows(table, table["station"] == self.station) if table and self.station else table

    def format_influxql_statement(self, measurement: str) -> str:
        """Return the statement for InfluxDB 1.x."""
        start_ns, end_ns = (int(time.astype(np.int64)) * 1000 for time in (self.start, self.end))
        statement = f"DELETE FROM {quote_text(measurement)} WHERE time >= {start_ns} AND time <= {end_ns}"
        tag_value = quote_text(get_stored_tag_value(self.station), quote="'")
        return f"{statement} AND station = {tag_value}" if self.station else statement

    def format_delete_body(self, measurement: str) -> dict[str, str]:
        """Return the JSON body of a request to `/api/v2/delete`."""
        predicate = f"_measurement={quote_text(measurement)}"
        if self.station:
            predicate += f" AND station={quote_text(get_stored_tag_value(self.station))}"
        return {"start": f"{self.start}Z", "stop": f"{self.end}Z", "predicate": predicate}


def quote_text(text: str, quote: str = '"') -> str:
    return quote + text.replace("\\", "\\\\").replace(quote, f"\\{quote}") + quote


def iter_obsolete_periods(table: Table) -> Iterator[ObsoletePeriod]:
    """Yield periods that cover the rows which `table` deletes, or replaces after they were delivered."""
    obsolete_tables = []
    if TOMBSTONE_COLUMN in table:
        obsolete_tables.append(select_rows(table, table[TOMBSTONE_COLUMN]))
    if REPLACEMENT_COLUMN in table:
        # If the first version of a row is in this table too, it never reaches InfluxDB.
        first_versions = select_latest_by_key(select_rows(table, slice(None, None, -1)))
        obsolete_tables.append(select_rows(first_versions, first_versions[REPLACEMENT_COLUMN]))
    for rows in obsolete_tables:
        stations = rows.get("station", np.full(get_row_count(rows), "", object))
        for station in dict.fromkeys(stations):
            times = np.unique(rows["time"][stations == station])
            for run in np.split(times, np.flatnonzero(np.diff(times) > _MAX_GAP) + 1):
                yield ObsoletePeriod(station, run[0], run[-1])
