"""Schemas of the `series` query and its reply, shared by the stream that answers it and the console that draws it."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from somstream.core.commands import ShortText
from somstream.core.config_base import ConfigSection
from somstream.core.table import Table
from somstream.core.view_schemas import Number, Text, UnixSeconds, ViewSchema, create_table_validator

MAX_QUERY_STATIONS = 8
MAX_QUERY_VARIABLES = 6
# The float columns of a series, besides `time` and `flag`. `raw` is the received value where an edit changed it.
SERIES_VALUE_COLUMNS = ("value", "raw", "estimate", "estimate_low", "estimate_high", "hypoxia_probability")

SeriesTable = Annotated[Table, create_table_validator(flag="i", **dict.fromkeys(SERIES_VALUE_COLUMNS, "f"))]
AlertPeriodTable = Annotated[
    Table,
    create_table_validator(
        end_s="f", station="O", rule="O", reason="O", label="O", family="O", severity="O", incident_id="i"
    ),
]
EditPeriodTable = Annotated[
    Table, create_table_validator(end_s="f", id="i", station="O", variable="O", change="O", by="O", reason="O")
]


class SeriesQuery(ConfigSection):
    """The readings of `stations` from `start` to `end`. A long series is reduced to its extremes in `bins` bins."""

    stations: Annotated[list[ShortText], Field(min_length=1, max_length=MAX_QUERY_STATIONS)]
    variables: Annotated[list[ShortText], Field(min_length=1, max_length=MAX_QUERY_VARIABLES)]
    start: UnixSeconds
    end: UnixSeconds
    bins: Annotated[int, Field(ge=1, le=5000)] = 1000

    @model_validator(mode="after")
    def _validate_period(self) -> Self:
        if self.end <= self.start:
            raise ValueError(f"end is {self.end}; expected a time after start, {self.start}")
        return self


@dataclass(kw_only=True, eq=False)
class SeriesView(ViewSchema):
    """One variable of one station at one depth or layer, in time order.

    Attributes
    ----------
    row_count
        The number of stored readings in the period. `table` has fewer if `bin_s` is not 0.
    bin_s
        The width of the bins whose extremes are in `table`, or 0 if it has every reading.
    interval_s
        The typical time between two readings, or 0 if there is only one.
    """

    station: Text
    layer: Text
    variable: Text
    table: SeriesTable
    row_count: int
    bin_s: Number
    interval_s: Number


@dataclass(kw_only=True, eq=False)
class HistoryView(ViewSchema):
    """The reply to a `SeriesQuery`: the series, and the alerts and the edits in force that overlap its period.

    In `alerts` and `edits`, `time` is the start. `end_s` is infinite for an alert that is firing.
    """

    series: list[SeriesView]
    alerts: AlertPeriodTable
    edits: EditPeriodTable
