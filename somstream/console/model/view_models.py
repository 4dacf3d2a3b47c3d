"""Values derived from the schemas of `core.view_schemas`, and the schemas of the console's other messages."""

from functools import lru_cache
from typing import Any, Literal

import numpy as np
from pydantic import AwareDatetime, BaseModel

from somstream.console.model.palette import get_class_colors
from somstream.core.table import Table
from somstream.core.time_units import MICROSECONDS_PER_SECOND
from somstream.core.view_schemas import (
    MAX_MAGNITUDE,
    BayView,
    QuantizedRasterView,
    ScaleView,
    Text,
    TrialsView,
    UnixSeconds,
    ViewSchema,
    get_view_schema,
    parse_view,
)
from somstream.fields import wire


class StatusMessage(BaseModel):
    """The keys of a stream's retained status that the console reads."""

    state: Literal["online", "offline", "starting"]
    time: UnixSeconds | None = None
    committed: int | None = None
    revising: int = 0
    backlog: int = 0
    last_input: UnixSeconds | None = None
    newest_reading: AwareDatetime | None = None
    problems: list[Text] = []


class StoredPeriod(BaseModel):
    """The time range of all stored results, which the reply to a query states."""

    first: UnixSeconds | None = None
    last: UnixSeconds | None = None


def parse_retained_view(view_key: str, view: Any) -> ViewSchema:
    """Validate the view published under `view_key`. Raise `ValueError` if it cannot be drawn."""
    return parse_view(get_view_schema(view_key), view)


def get_times_s(table: Table) -> np.ndarray:
    """Return the `time` column as Unix seconds."""
    return table["time"].view(np.int64) / MICROSECONDS_PER_SECOND


def get_numeric_column(table: Table, column_name: str) -> np.ndarray:
    """Return a numeric column, or all NaN if `table` has no numeric column of that name."""
    column = table.get(column_name)
    if column is None or column.dtype.kind not in "fi":
        return np.full(len(table["time"]), np.nan)
    return np.where(np.abs(column) < MAX_MAGNITUDE, column, np.nan)


def get_bay_colors(scale: ScaleView) -> tuple[str, ...]:
    """Return the color of each class of a trophic scale."""
    return get_class_colors(len(scale.classes), scale.alert_from)


def get_station_colors(bay: BayView, unknown_color: str) -> list[str]:
    """Return the color of each station's class, on the scale of its group."""
    pairs = zip(bay.station_scales, bay.class_indices.tolist(), strict=True)
    return [get_bay_colors(scale)[class_index] if class_index >= 0 else unknown_color for scale, class_index in pairs]


def get_trial_colors(trials: TrialsView) -> tuple[str, ...]:
    """Return the color of each trial class."""
    return get_class_colors(len(trials.classes))


def get_sorted_variables(bay: BayView) -> list[str]:
    """Return the variables, with those of the trophic scale first."""
    return sorted(bay.variables, key=lambda variable: variable not in bay.bounds)


def get_byte_values(raster: QuantizedRasterView) -> np.ndarray:
    """Return the value of each possible cell byte, so that a frame colors 256 values instead of every cell."""
    return _decode_all_bytes(raster.log, raster.low, raster.high)


@lru_cache(maxsize=8)
def _decode_all_bytes(is_logarithmic: bool, low: float, high: float) -> np.ndarray:
    all_bytes = np.arange(256, dtype=np.uint8)
    return wire.field_image({"cells": all_bytes, "log": is_logarithmic, "low": low, "high": high})
