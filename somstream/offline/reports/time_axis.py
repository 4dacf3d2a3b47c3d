"""A time axis with ticks at round local times."""

import numpy as np

from somstream.offline.reports.period import ReportPeriod
from somstream.offline.reports.svg import SvgAxis

_MAX_TICK_COUNT = 12
# For each NumPy time unit: the multiples of it that can separate ticks, and the format of their labels.
_TICK_STEPS = {
    "s": ((1, 5, 15, 30), "%H:%M:%S"),
    "m": ((1, 5, 15, 30), "%H:%M"),
    "h": ((1, 3, 6, 12), "%H:%M"),
    "D": ((1, 2, 4, 7, 14), "%b %d"),
    "M": ((1, 2, 3, 6), "%b"),
    "Y": ((1, 2, 5, 10, 20, 50, 100, 1000), "%Y"),
}


def create_time_axis(period: ReportPeriod) -> SvgAxis:
    """Return an axis in Unix seconds, with the shortest tick step that gives at most `_MAX_TICK_COUNT` ticks."""
    local_times = [period.get_local_time(time_s).replace(tzinfo=None) for time_s in (period.start_s, period.end_s)]
    unit, unit_counts = _select_ticks(np.array(local_times, "datetime64[s]"))
    ticks = {}
    for tick_time in unit_counts.astype(f"datetime64[{unit}]").astype("datetime64[s]").tolist():
        label_format = _TICK_STEPS[unit][1]
        if unit == "M" and tick_time.month == 1:
            label_format = "%Y"
        elif unit in ("m", "h") and tick_time.hour == tick_time.minute == 0:
            label_format = "%b %d"
        time_s = tick_time.replace(tzinfo=period.zone).timestamp()
        if period.start_s <= time_s <= period.end_s:
            ticks[time_s] = tick_time.strftime(label_format)
    return SvgAxis(period.start_s, period.end_s, list(ticks.items()))


def _select_ticks(bounds: np.ndarray) -> tuple[str, np.ndarray]:
    """Return a time unit, and the ticks as counts of that unit since 1970."""
    for unit, (steps, _) in _TICK_STEPS.items():
        first, last = bounds.astype(f"datetime64[{unit}]").astype(np.int64)
        origin = 1970 if unit == "Y" else 0
        for step in steps:
            if last - first < _MAX_TICK_COUNT * step:
                return unit, np.arange(first + -(first + origin) % step, last + 1, step)
    raise ValueError(f"bounds {bounds} span too many years")
