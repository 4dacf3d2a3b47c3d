"""Keep the peak of each alert true: the worst usable value of its variable, from its firing to its resolution."""

import math
from dataclasses import dataclass

import numpy as np

from somstream.water.batch import ReadingBatch
from somstream.water.incidents.catalog import RuleCatalog, WatchedLimit
from somstream.water.incidents.grouping import IncidentRegistry
from somstream.water.incidents.records import AlertRecord
from somstream.water.incidents.series_monitor import SeriesMonitor


@dataclass(frozen=True)
class PeakTracker:
    catalog: RuleCatalog
    registry: IncidentRegistry
    monitor: SeriesMonitor

    def collect_extremes(self, series_index: int) -> None:
        """Move the extremes of a series into its firing alerts, so that a new alert starts without them."""
        for alert in self.registry.get_firing_alerts(series_index):
            if watched := self.catalog.get_traits(alert.key).watched:
                _extend_peak(alert, watched, *self.monitor.get_extreme(series_index, watched.column, watched.sign))
        self.monitor.reset_extremes(series_index)

    def revise_peak(self, alert: AlertRecord, batches: list[ReadingBatch]) -> bool:
        """Apply the readings that a revision has rerun. Return whether they have removed the peak."""
        watched = self.catalog.get_traits(alert.key).watched
        if watched is None:
            return False
        time_parts = [np.empty(0)]
        value_parts = [np.empty(0)]
        for batch in batches:
            is_covered = (batch.times_s >= alert.start_s) & (batch.times_s <= alert.end_s)
            rows = np.flatnonzero(is_covered & (batch.series_indices == alert.series_index))
            time_parts.append(batch.times_s[rows])
            value_parts.append(batch.quality.usable_values[rows, watched.column])
        times_s = np.concatenate(time_parts)
        values = np.concatenate(value_parts)
        values_at_peak = values[times_s == alert.peak_time_s]
        is_outside = not alert.start_s <= alert.peak_time_s <= alert.end_s
        is_changed = len(values_at_peak) > 0 and alert.peak not in values_at_peak
        is_removed = not math.isnan(alert.peak) and (is_outside or is_changed)
        if is_removed:
            alert.peak = math.nan
        if not np.isnan(values).all():
            row = np.nanargmax(watched.sign * values)
            _extend_peak(alert, watched, float(values[row]), float(times_s[row]))
        return is_removed

    def copy_peaks(self, source: "PeakTracker") -> None:
        """Take the peak of each alert that `source` has too, such as the tracker of a reprocessed stream."""
        for series_index in range(len(source.monitor.series)):
            source.collect_extremes(series_index)
        source_alerts = {(alert.key, alert.start_s): alert for alert in source.registry.iter_alerts()}
        for series_index in range(len(self.monitor.series)):
            self.collect_extremes(series_index)
        for alert in self.registry.iter_alerts():
            if source_alert := source_alerts.get((alert.key, alert.start_s)):
                alert.peak = source_alert.peak
                alert.peak_time_s = source_alert.peak_time_s


def _extend_peak(alert: AlertRecord, watched: WatchedLimit, value: float, time_s: float) -> None:
    if math.isfinite(value) and not watched.sign * value <= watched.sign * alert.peak:
        alert.peak = value
        alert.peak_time_s = time_s
