"""Describe one alert in plain text: where, since when, the present value and peak, its flag, and the neighbors."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

import numpy as np

from somstream.core.time_units import format_duration
from somstream.water.alerts.no_data_rule import NO_DATA_RULE_NAME
from somstream.water.config.stream import WaterConfig
from somstream.water.incidents.catalog import RuleCatalog, WatchedLimit, is_outage
from somstream.water.incidents.grouping import IncidentRegistry
from somstream.water.incidents.records import AlertRecord
from somstream.water.incidents.series_monitor import SeriesMonitor
from somstream.water.quality.flags import FLAG_FAIL, FLAG_GOOD, FLAG_SUSPECT, QualityTest
from somstream.water.series import SeriesRegistry
from somstream.water.transitions import AlertKey

_NEIGHBOR_COUNT = 3
_FLAG_NAMES = {FLAG_GOOD: "good", FLAG_SUSPECT: "suspect", FLAG_FAIL: "failed"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class AlertDescriber:
    """`positions` holds the configured (lon, lat) of stations. Other stations are located by their readings."""

    def __init__(
        self,
        config: WaterConfig,
        catalog: RuleCatalog,
        registry: IncidentRegistry,
        monitor: SeriesMonitor,
        series_registry: SeriesRegistry,
        positions: Mapping[str, tuple[float, float]],
    ) -> None:
        self._config = config
        self._zone = config.zone
        self._catalog = catalog
        self._registry = registry
        self._monitor = monitor
        self._series_registry = series_registry
        self._positions = positions

    def format_time(self, time_s: float) -> str:
        local_time = (_EPOCH + timedelta(seconds=time_s)).astimezone(self._zone)
        zone_name = local_time.tzname() or ""
        return f"{local_time:%Y-%m-%d %H:%M} {'UTC' if zone_name.startswith(('+', '-')) else ''}{zone_name}"

    def format_station(self, station: str) -> str:
        """Return the name and the identifier on one line, such as "Road 22 (RD22)"."""
        name = self._config.get_station_name(station)
        label = station if name == station else f"{name} ({station})"
        return " ".join(label.split()) or "The whole stream"

    def describe_alert(self, alert: AlertRecord, now_s: float, *, with_evidence: bool = False) -> str:
        traits = self._catalog.get_traits(alert.key)
        start = self.format_time(alert.onset_s)
        period = f"since {start}" if alert.is_firing else f"from {start}, ended {self.format_time(alert.end_s)}"
        sentences = [f"{self._format_location(alert.key)}: {traits.label} {period}."]
        if traits.watched and alert.series_index >= 0:
            sentences += self._describe_values(alert, traits.watched)
            if with_evidence and alert.is_firing:
                sentences.append(self._describe_neighbors(alert, traits.watched, now_s))
                sentences += self._describe_sensor_faults(alert.series_index, traits.watched.variable)
        elif is_outage(alert.key) and alert.is_firing:
            last_time_s = self._monitor.series[alert.series_index]["time_s"]
            sentences.append(f"The last reading is {format_duration(max(now_s - last_time_s, 0))} old.")
        elif alert.key.rule != NO_DATA_RULE_NAME:
            sentences.append(_format_firing_reason(alert))
        return " ".join(" ".join(sentences).split())

    def _format_location(self, key: AlertKey) -> str:
        depth = "" if key.depth is None else f"{key.depth:g} m"
        return ", ".join(filter(None, (self.format_station(key.station), key.layer, depth)))

    def _describe_values(self, alert: AlertRecord, watched: WatchedLimit) -> list[str]:
        sensor = self._monitor.sensors[alert.series_index, watched.column]
        peak = alert.peak
        if alert.is_firing:
            extreme, _time_s = self._monitor.get_extreme(alert.series_index, watched.column, watched.sign)
            peak = watched.sign * float(np.fmax(watched.sign * peak, watched.sign * extreme))
        flag = _FLAG_NAMES.get(sensor["flag"], "not evaluated")
        if sensor["test"]:
            flag += f" ({QualityTest(sensor['test']).name.lower().replace('_', ' ')})"
        if math.isnan(sensor["value"]):
            # A stream that was upgraded or revised may not know the last usable value.
            return [_format_firing_reason(alert), f"Latest flag: {flag}."]
        quantity = f"{_format_number(sensor['value'])} {self._config.variables[watched.variable].unit}".rstrip()
        measurement = f"{watched.variable} is {quantity} at {self.format_time(sensor['time_s'])}"
        # The limit of a derived alert does not apply to single values.
        comparisons = [] if watched.is_derived else [f"limit {_format_number(watched.limit)}"]
        if math.isfinite(peak):
            peak_name = "peak" if watched.sign > 0 else "lowest"
            comparisons.append(f"{peak_name}{' reading' if watched.is_derived else ''} {_format_number(peak)}")
        sentences = [f"{measurement} ({', '.join(comparisons)})." if comparisons else f"{measurement}."]
        if watched.is_derived:
            sentences.insert(0, _format_firing_reason(alert))
        elif alert.is_firing and not _is_past_limit(sensor["value"], watched):
            sentences.append("That is within the limit again; the alert resolves once it stays clear.")
        return [*sentences, f"Latest flag: {flag}."]

    def _describe_sensor_faults(self, series_index: int, variable: str) -> list[str]:
        return [
            f"The sensor may be faulty: {alert.reason}"
            for alert in self._registry.get_firing_alerts(series_index)
            if (alert.key.rule, alert.key.variable) == ("sensor_fault", variable)
        ]

    def _describe_neighbors(self, alert: AlertRecord, watched: WatchedLimit, now_s: float) -> str:
        """Compare the nearest other stations that have a current value. Without positions, use all in the group."""
        stations = self._series_registry.stations
        series_index = alert.series_index
        station = stations[series_index]
        series = self._monitor.series
        sensors = self._monitor.sensors[:, watched.column]
        order = np.argsort(watched.sign * sensors["value"], kind="stable")
        is_current = (now_s - sensors["time_s"] <= series["max_age_s"]) & ~np.isnan(sensors["value"])
        # The series with the worst value of each other station.
        worst_series = {stations[index]: index for index in order[is_current[order]].tolist()}
        worst_series = {
            name: index for name, index in worst_series.items() if name != station and self._config.is_active(name)
        }
        indices = [series_index, *worst_series.values()]
        reported = zip(series["lon"][indices].tolist(), series["lat"][indices].tolist(), strict=True)
        lons, lats = np.array(list(map(self._positions.get, [station, *worst_series], reported))).T
        east_deg = (lons[1:] - lons[0] + 180) % 360 - 180
        distances = np.hypot(east_deg * math.cos(math.radians(lats[0])), lats[1:] - lats[0])
        nearest = np.argsort(distances, kind="stable")[:_NEIGHBOR_COUNT]
        neighbors = [indices[1 + index] for index in nearest[np.isfinite(distances[nearest])].tolist()]
        if not neighbors:
            group = self._config.get_station_group(station)
            neighbors = [index for name, index in worst_series.items() if self._config.get_station_group(name) == group]
        if not neighbors:
            return f"No neighbor has a current {watched.variable}."
        descriptions = []
        agreeing_count = 0
        for index in neighbors:
            # A neighbor in another group may have another limit.
            limit = self._catalog.get_traits(alert.key._replace(station=stations[index])).watched
            is_past = _is_past_limit(
                sensors["value"][index], limit if limit and limit.column == watched.column else watched
            )
            agreeing_count += is_past
            value = _format_number(sensors["value"][index])
            descriptions.append(f"{self._config.get_station_name(stations[index])} {value}")
        summary = f"Neighbors past their limit: {agreeing_count} of {len(neighbors)}."
        return summary if len(neighbors) > _NEIGHBOR_COUNT else f"{summary} They read: {', '.join(descriptions)}."


def _is_past_limit(value: float, watched: WatchedLimit) -> bool:
    return bool(watched.sign * (value - watched.limit) > 0)


def _format_firing_reason(alert: AlertRecord) -> str:
    # An archived alert has lost its reason.
    return alert.reason and f"When it fired: {alert.reason}"


def _format_number(value: float) -> str:
    """Return three significant digits, or all digits before the decimal point."""
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
