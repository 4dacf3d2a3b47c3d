"""Decide which values of a correction replace stored ones, and record each as an edit.

Only a deliberate act supersedes: a file, or a payload with `"correction": true`. A value that a reading has ever had
never supersedes, so that a redelivered message or file cannot bring an old value back.
"""

import math
from dataclasses import dataclass

import numpy as np

from somstream.water.batch import Readings
from somstream.water.revisions.edit_log import (
    EditLog,
    SupersedingValue,
    format_superseding_values,
    parse_superseding_values,
)


@dataclass(frozen=True)
class ValueSuperseder:
    variables: list[str]
    edit_log: EditLog

    def supersede_values(self, readings: Readings, row: int, source: Readings, source_row: int) -> tuple[str, int]:
        """Compare the correction at `row` with the reading at `source_row`.

        Return the new `superseding_values` of that reading, and the number of values that were added to them.
        """
        text = source.superseding_values[source_row]
        items = parse_superseding_values(text)
        current_values = {item.variable: item.value for item in self.edit_log.get_values_in_force(text)}
        edit_id = None
        superseded_count = 0
        for column, variable in enumerate(self.variables):
            new_cell = _get_cell(readings, row, column)
            received_cell = _get_cell(source, source_row, column)
            known_cells = [received_cell, *(item[2:] for item in items if item.variable == variable)]
            if math.isnan(new_cell[0]) or math.isnan(received_cell[0]) or new_cell in known_cells:
                continue
            edit_id = edit_id or self.edit_log.allocate_id(readings.delivery[row])
            items.append(SupersedingValue(variable, edit_id, *new_cell))
            superseded_count += 1
            self._record_edit(readings, row, items[-1], current_values.get(variable, received_cell[0]))
        return format_superseding_values(items), superseded_count

    def _record_edit(self, readings: Readings, row: int, item: SupersedingValue, old_value: float) -> None:
        time_us = int(readings.time.view(np.int64)[row])
        delivery = readings.delivery[row]
        self.edit_log.add_row(
            float(np.nan_to_num(readings.arrival_s[row], nan=time_us / 1e6)),
            time_us,
            time_us,
            id=item.edit_id,
            by=delivery or readings.station[row],
            reason="Superseded by a later file" if delivery else "Superseded by a correction",
            action="supersede",
            station=readings.station[row],
            variable=item.variable,
            change="provider flag or detection limit" if item.value == old_value else "value",
            value_count=1,
            old_value=old_value,
            new_value=item.value,
        )


def _get_cell(readings: Readings, row: int, column: int) -> tuple[float, bool, int]:
    cell = (row, column)
    return float(readings.values[cell]), bool(readings.below[cell]), int(readings.provider_flags[cell])
