"""Answer a `SeriesQuery` from the store. It needs no pipeline, so it is quick at any number of stations."""

from collections.abc import Collection, Iterator
from typing import Protocol

import numpy as np

from somstream.core.history_schemas import HistoryView, SeriesQuery
from somstream.core.pipeline import View
from somstream.core.table import Table, concatenate_tables
from somstream.core.view_schemas import build_view, nest_view
from somstream.water.batch import convert_to_datetimes
from somstream.water.config.stream import WaterConfig
from somstream.water.history.alert_columns import AlertAnnotator
from somstream.water.history.periods import build_alert_periods, build_edit_periods
from somstream.water.history.series import read_series


class StationHistoryReader(Protocol):
    """The part of the store that a query reads."""

    def iter_chunks(
        self,
        name: str,
        start: np.datetime64 | None = None,
        end: np.datetime64 | None = None,
        *,
        stations: Collection[str] = (),
    ) -> Iterator[tuple[Table, float]]: ...


def answer_series_query(config: WaterConfig, history: StationHistoryReader, query: SeriesQuery) -> View:
    def read_table(table_name: str, stations: Collection[str] = ()) -> Table:
        return concatenate_tables([chunk for chunk, _ in history.iter_chunks(table_name, stations=stations)])

    start, end = convert_to_datetimes(np.array([query.start, query.end]))
    results = (chunk for chunk, _ in history.iter_chunks("results", start, end, stations=query.stations))
    alerts = build_alert_periods(read_table("alerts", query.stations), query)
    return build_view(
        HistoryView,
        series=[nest_view(view) for view in read_series(results, query)],
        alerts=AlertAnnotator(config).annotate_stored_alerts(alerts, read_table("incidents")),
        edits=build_edit_periods(read_table("edits"), query),
    )
