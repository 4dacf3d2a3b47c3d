"""The edits layer: operator flags, corrections and superseded values, applied to readings before quality control.

An edit of a period applies to every reading in it, whenever that reading arrives. Superseding values come first, then
corrections in the order in which they were made. Of several flags the last one counts.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import orjson

from somstream.core.checkpoint import Checkpointable, Stored, create_list_codec
from somstream.core.table import TIME_DTYPE, Table
from somstream.water.batch import ReadingBatch, Readings
from somstream.water.config.stream import WaterConfig
from somstream.water.quality.flags import QC_MAINTENANCE, QualityTest, build_qc_code

_MAX_REMEMBERED_DELIVERIES = 256
_COLUMN_DTYPES: dict[str, Any] = {
    "time": TIME_DTYPE,
    "id": np.int64,
    "by": object,
    "reason": object,
    "action": object,
    "station": object,
    "variable": object,
    "start": object,
    "end": object,
    "change": object,
    "value_count": np.int64,
    "old_value": float,
    "new_value": float,
}


@dataclass(frozen=True)
class PeriodEdit:
    """A change to the values from `start_us` to `end_us`, inclusive. An empty `station` or `variable` means all.

    `kind` is "flag", "offset", "gain", "drift" or "maintenance". `amount` is the flag, or the size of the correction.
    """

    kind: str
    station: str
    variable: str
    start_us: int
    end_us: int
    amount: float = 0.0
    id: int = 0


PERIOD_EDITS_CODEC = create_list_codec(PeriodEdit, {item.name: item.name for item in fields(PeriodEdit)})


class SupersedingValue(NamedTuple):
    """One item of `Readings.superseding_values`, which holds a JSON list of them for each row, oldest first."""

    variable: str
    edit_id: int
    value: float
    is_below_limit: bool
    provider_flag: int


def parse_superseding_values(text: str) -> list[SupersedingValue]:
    return [SupersedingValue(*item) for item in orjson.loads(text)] if text else []


def format_superseding_values(items: list[SupersedingValue]) -> str:
    return orjson.dumps(list(map(tuple, items))).decode() if items else ""


class EditLog(Checkpointable):
    """`period_edits` are the edits in force. The config's maintenance windows act like edits, without an id."""

    STATE = {
        "period_edits": Stored("period_edits", PERIOD_EDITS_CODEC),
        "maintenance_windows": Stored("_applied_windows", PERIOD_EDITS_CODEC),
        "undone_ids": "undone_ids",
        "last_id": "last_id",
        "last_time_us": "_last_time_us",
        "ids_by_delivery": "_ids_by_delivery",
    }

    def __init__(self, config: WaterConfig) -> None:
        self._maintenance_windows = list(_iter_maintenance_windows(config))
        # The windows that the stored results reflect.
        self._applied_windows = self._maintenance_windows
        # The sonde checks apply the windows that cover all variables.
        self._maintenance_edits = [window for window in self._maintenance_windows if window.variable]
        self.period_edits: list[PeriodEdit] = []
        self.undone_ids: list[int] = []
        self.last_id = 0
        self._variables = list(config.variables)
        self._last_time_us = 0
        self._ids_by_delivery: dict[str, int] = {}
        self._new_rows: list[dict[str, Any]] = []

    def apply_edits(self, batch: ReadingBatch) -> None:
        """Set `batch.received_readings` and `batch.edit_qc_codes`, and replace `batch.readings` by the edited ones."""
        readings = batch.received_readings = batch.readings
        batch.edit_qc_codes = np.zeros(readings.values.shape, np.int32)
        edits = self._find_edits(readings)
        superseded_rows = np.flatnonzero(readings.superseding_values).tolist()
        if not edits and not superseded_rows:
            return
        readings = batch.readings = readings.select_rows(np.arange(len(readings)))
        for row in superseded_rows:
            for item in self.get_values_in_force(readings.superseding_values[row]):
                column = self._variables.index(item.variable)
                readings.values[row, column] = item.value
                readings.below[row, column] = item.is_below_limit
                readings.provider_flags[row, column] = item.provider_flag
        for edit in edits:
            self._apply_period_edit(edit, readings, batch.edit_qc_codes)

    def get_values_in_force(self, superseding_values: str) -> list[SupersedingValue]:
        return [
            item
            for item in parse_superseding_values(superseding_values)
            if item.edit_id not in self.undone_ids and item.variable in self._variables
        ]

    def allocate_id(self, delivery: str = "") -> int:
        """Return a new edit id. All values that one delivery supersedes share an id, so that one undo reverts them."""
        edit_id = self._ids_by_delivery.get(delivery)
        if edit_id is None or edit_id in self.undone_ids:
            edit_id = self.last_id = self.last_id + 1
            if delivery:
                recent_ids = list(self._ids_by_delivery.items())[1 - _MAX_REMEMBERED_DELIVERIES :]
                self._ids_by_delivery = dict(recent_ids) | {delivery: edit_id}
        return edit_id

    def add_row(self, time_s: float, start_us: int, end_us: int, **cells: Any) -> None:
        """Queue a row of `edits`. Its time is made unique, because InfluxDB merges points with one time."""
        self._last_time_us = max(self._last_time_us + 1, round(time_s * 1e6))
        period = {"start": format_time(start_us), "end": format_time(end_us)}
        self._new_rows.append({"time": self._last_time_us, "old_value": np.nan, "new_value": np.nan} | period | cells)

    def pop_new_rows(self) -> dict[str, Table]:
        """Return the queued rows as pipeline output."""
        rows = self._new_rows
        if not rows:
            return {}
        self._new_rows = []
        return {"edits": {name: np.array([row[name] for row in rows], dtype) for name, dtype in _COLUMN_DTYPES.items()}}

    def pop_changed_maintenance(self) -> list[PeriodEdit]:
        """Return the windows that have been added to the config, or removed from it, since the loaded checkpoint."""
        changed_windows = set(self._applied_windows) ^ set(self._maintenance_windows)
        self._applied_windows = self._maintenance_windows
        return sorted(changed_windows, key=astuple)

    def add_period_edit(self, edit: PeriodEdit) -> PeriodEdit:
        self.period_edits.append(replace(edit, id=self.allocate_id()))
        return self.period_edits[-1]

    def undo_edit(self, edit_id: int) -> None:
        self.period_edits = [edit for edit in self.period_edits if edit.id != edit_id]
        self.undone_ids.append(edit_id)

    def _find_edits(self, readings: Readings) -> list[PeriodEdit]:
        if not len(readings) or not (self.period_edits or self._maintenance_edits):
            return []
        times_us = readings.time.view(np.int64)
        start_us = int(times_us.min())
        end_us = int(times_us.max())
        return [
            edit
            for edit in (*self._maintenance_edits, *self.period_edits)
            if edit.start_us <= end_us and start_us <= edit.end_us and edit.variable in ("", *self._variables)
        ]

    def _apply_period_edit(self, edit: PeriodEdit, readings: Readings, qc_codes: np.ndarray) -> None:
        times_us = readings.time.view(np.int64)
        rows = np.flatnonzero((times_us >= edit.start_us) & (times_us <= edit.end_us))
        if edit.station:
            rows = rows[readings.station[rows] == edit.station]
        cells = (rows, self._variables.index(edit.variable) if edit.variable else slice(None))
        match edit.kind:
            case "maintenance":
                qc_codes[cells] = QC_MAINTENANCE
            case "flag":
                qc_codes[cells] = build_qc_code(int(edit.amount), QualityTest.OPERATOR)
            case "offset":
                readings.values[cells] += edit.amount
            case "gain":
                readings.values[cells] *= edit.amount
            case "drift":
                readings.values[cells] += edit.amount * (times_us[rows] - edit.start_us) / (edit.end_us - edit.start_us)


def _iter_maintenance_windows(config: WaterConfig) -> Iterator[PeriodEdit]:
    for window in config.maintenance:
        start_s, end_s = window.get_time_range_s(config.zone)
        for station, variable in product(window.stations or [""], window.variables or [""]):
            yield PeriodEdit("maintenance", station, variable, round(start_s * 1e6), round(end_s * 1e6) - 1)


def format_time(time_us: int) -> str:
    return f"{np.datetime64(time_us, 'us').astype('datetime64[s]')}Z"
