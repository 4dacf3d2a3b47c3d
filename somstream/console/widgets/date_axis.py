"""A date axis in the zone of the stream, whose labels always name the day, month and year."""

from datetime import UTC, datetime, tzinfo
from typing import Any

import pyqtgraph as pg
from pyqtgraph.graphicsItems.DateAxisItem import (
    MONTH_SPACING,
    YEAR_SPACING,
    TickSpec,
    makeMStepper,
    makeSStepper,
    makeYStepper,
)

from somstream.console.model.local_time import convert_to_local
from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_MINUTE

_LABEL_WITH_MARGIN = "May 00 0000"
_FIXED_SPACINGS_S = [
    *(minutes * SECONDS_PER_MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * SECONDS_PER_HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * SECONDS_PER_DAY for days in (1, 2, 4, 7, 14)),
]
_TICK_SPECS = [
    *(TickSpec(spacing_s, makeSStepper(spacing_s), "") for spacing_s in _FIXED_SPACINGS_S),
    *(TickSpec(months * MONTH_SPACING, makeMStepper(months), "") for months in (1, 2, 3, 6)),
    *(TickSpec(years * YEAR_SPACING, makeYStepper(years), "") for years in (1, 2, 5, 10, 50, 500)),
]


class LocalDateAxis(pg.DateAxisItem):
    """pyqtgraph's axis has one fixed offset, so the ticks are chosen in local time and converted one by one.

    A label has a second line with the larger units, wherever they differ from those of the previous label.
    """

    def __init__(self) -> None:
        super().__init__(utcOffset=0)
        self.zone: tzinfo = UTC

    def tickValues(self, minVal: float, maxVal: float, size: float) -> list[tuple[float, list[float]]]:
        """Return one level of evenly spaced ticks."""
        start, end = (convert_to_local(time_s, self.zone).replace(tzinfo=UTC) for time_s in (minVal, maxVal))
        min_spacing_s = (maxVal - minVal) / max(size, 1) * self.fontMetrics.horizontalAdvance(_LABEL_WITH_MARGIN)
        tick_spec = next((spec for spec in _TICK_SPECS if spec.spacing >= min_spacing_s), _TICK_SPECS[-1])
        if tick_spec.spacing >= MONTH_SPACING:
            # Counting from a January keeps the same months labeled during a pan.
            start = datetime(start.year - 1, 1, 1, tzinfo=UTC)
        local_times_s, _ = tick_spec.makeTicks(start.timestamp(), end.timestamp(), 0)
        times_s = {convert_to_local(time_s, UTC).replace(tzinfo=self.zone).timestamp() for time_s in local_times_s}
        # pyqtgraph hides a label that crosses the end of the axis, and the first label is the one that names the year.
        return [(tick_spec.spacing, sorted(time_s for time_s in times_s if time_s >= minVal + min_spacing_s / 3))]

    def tickStrings(self, values: list[float], scale: Any, spacing: float) -> list[str]:
        labels = []
        previous_context = ""
        for time_s in values:
            text, context = _format_tick(convert_to_local(time_s, self.zone), spacing)
            labels.append(f"{text}\n{'' if context == previous_context else context}")
            previous_context = context
        return labels


def _format_tick(time: datetime, spacing_s: float) -> tuple[str, str]:
    if spacing_s >= YEAR_SPACING:
        return str(time.year), ""
    if spacing_s >= MONTH_SPACING:
        return f"{time:%b}", str(time.year)
    if spacing_s >= SECONDS_PER_DAY:
        return f"{time:%b} {time.day}", str(time.year)
    return f"{time:%H:%M}", f"{time:%b} {time.day}"
