"""The period of a report, in the stream's time zone, and access to the stored rows in it."""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple, Protocol

import numpy as np

from somstream.core.periods import convert_to_datetime
from somstream.core.table import Table


class TableSource(Protocol):
    """The part of a stream's store that reports read."""

    def iter_chunks(
        self, name: str, start: np.datetime64 | None = None, end: np.datetime64 | None = None
    ) -> Iterator[tuple[Table, float]]: ...

    def get_time_range(self, table_name: str) -> tuple[np.datetime64, np.datetime64] | None: ...


class ReportPeriod(NamedTuple):
    """Inclusive bounds in Unix seconds."""

    start_s: float
    end_s: float
    zone: tzinfo

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s

    def iter_results(self, source: TableSource) -> Iterator[tuple[Table, float]]:
        """Yield the chunks of results within the period, each with the fraction done."""
        return source.iter_chunks("results", convert_to_datetime(self.start_s), convert_to_datetime(self.end_s))

    def get_local_time(self, time_s: float) -> datetime:
        return datetime.fromtimestamp(time_s, self.zone)

    def format_time(self, time_s: float) -> str:
        return f"{self.get_local_time(time_s):%Y-%m-%d %H:%M}"

    def compute_day_starts_s(self) -> np.ndarray:
        """Return the start of each local calendar day that the period touches."""
        first_day = self.get_local_time(self.start_s).replace(hour=0, minute=0, second=0, microsecond=0)
        day_count = (self.get_local_time(self.end_s).date() - first_day.date()).days + 1
        return np.array([(first_day + timedelta(days=day)).timestamp() for day in range(day_count)])

    def shift_years(self, year_count: int) -> "ReportPeriod":
        """Return the same calendar period `year_count` years later. 29 February becomes the 28th."""
        bounds_s = []
        for time in map(self.get_local_time, (self.start_s, self.end_s)):
            day = 28 if (time.month, time.day) == (2, 29) else time.day
            bounds_s.append(time.replace(year=time.year + year_count, day=day).timestamp())
        return ReportPeriod(bounds_s[0], bounds_s[1], self.zone)
