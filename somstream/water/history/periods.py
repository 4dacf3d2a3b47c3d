"""The stored alerts and edits that overlap a period, each as one row with its start and end."""

import math

import numpy as np

from somstream.core.history_schemas import SeriesQuery
from somstream.core.table import TIME_DTYPE, Table, get_row_count, select_rows
from somstream.water.alerts.manager import AlertRow, build_alert_table, parse_alert_table
from somstream.water.batch import convert_to_datetimes, convert_to_unix_seconds
from somstream.water.transitions import AlertKey

_EDIT_TEXT_COLUMNS = ("station", "variable", "change", "by", "reason")


def build_alert_periods(alerts: Table, query: SeriesQuery) -> Table:
    """Return the firing rows of the stored `alerts` that overlap the query's period, with their `end_s`."""
    open_rows: dict[AlertKey, AlertRow] = {}
    periods: list[tuple[AlertRow, float]] = []
    for row in parse_alert_table(alerts):
        key = row.transition.key
        if row.transition.is_firing:
            open_rows.setdefault(key, row)
        elif firing_row := open_rows.pop(key, None):
            periods.append((firing_row, row.transition.time_s))
    periods += [(row, math.inf) for row in open_rows.values()]
    periods = [(row, end_s) for row, end_s in periods if row.transition.time_s <= query.end and end_s >= query.start]
    ends_s = np.array([end_s for _, end_s in periods], float)
    return build_alert_table([row for row, _ in periods]) | {"end_s": ends_s}


def build_edit_periods(edits: Table, query: SeriesQuery) -> Table:
    """Return the stored `edits` that are in force and overlap the query, with one row for each id and sensor."""
    if not get_row_count(edits):
        return {}
    is_undo = edits["action"] == "undo"
    undone_ids = [int(change.removeprefix("undo ")) for change in set(edits["change"][is_undo])]
    starts_s = _parse_times_s(edits["start"])
    ends_s = _parse_times_s(edits["end"])
    is_selected = (
        ~is_undo
        & ~np.isin(edits["id"], undone_ids)
        & np.isin(edits["station"], query.stations)
        & (starts_s <= query.end)
        & (ends_s >= query.start)
    )
    selected = select_rows(edits | {"start_s": starts_s, "end_s": ends_s}, is_selected)
    # An edit that supersedes values has a row for each value.
    rows_by_key: dict[tuple[int, str, str], list[int]] = {}
    for row, key in enumerate(zip(selected["id"], selected["station"], selected["variable"], strict=True)):
        rows_by_key.setdefault(key, []).append(row)
    groups = list(rows_by_key.values())
    first_rows = np.array([rows[0] for rows in groups], np.int64)
    return {
        "time": convert_to_datetimes(np.array([selected["start_s"][rows].min() for rows in groups], float)),
        "end_s": np.array([selected["end_s"][rows].max() for rows in groups], float),
        **{name: selected[name][first_rows] for name in ("id", *_EDIT_TEXT_COLUMNS)},
    }


def _parse_times_s(texts: np.ndarray) -> np.ndarray:
    return convert_to_unix_seconds(np.array([text.removesuffix("Z") for text in texts], TIME_DTYPE))
