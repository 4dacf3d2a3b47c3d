"""Order the firing alerts, their incidents and the stations by urgency."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somstream.core.service_config import SEVERITIES
from somstream.core.time_units import MICROSECONDS_PER_SECOND
from somstream.core.view_schemas import BayView

INFO, WARNING, CRITICAL = range(len(SEVERITIES))
HYPOXIA_RULE = "hypoxia"
# The rules whose alerts `trust` resolves.
SONDE_RULES = ("moved_sonde", "out_of_water")
_TITLE_BY_FAMILY = {"sensor": "Sensor fault", "telemetry": "No data", "novelty": "Unusual water"}


class AlertRow(NamedTuple):
    """A firing alert. `level` is an index into `SEVERITIES`, and `variable` is the one to plot, or empty."""

    alert_id: int
    incident_id: int
    station: str
    rule: str
    label: str
    family: str
    group: str
    level: int
    variable: str
    current_value: float
    start_time_s: float
    reason: str
    is_acknowledged: bool
    is_silenced: bool
    acknowledged_by: str
    comment: str

    @property
    def key(self) -> tuple[int, str, str]:
        """Identifies the alert across updates. An alert that an earlier release stored has the id -1."""
        return self.alert_id, self.station, self.rule

    @property
    def short_label(self) -> str:
        return shorten_label(self.label)

    @property
    def is_open(self) -> bool:
        return not (self.is_acknowledged or self.is_silenced)

    @property
    def is_hypoxia(self) -> bool:
        return self.rule == HYPOXIA_RULE

    @property
    def urgency(self) -> tuple[int, bool]:
        """Hypoxia is the most urgent alert of its severity, because it kills within hours."""
        return self.level, self.is_hypoxia


class IncidentGroup(NamedTuple):
    """The firing alerts of one incident, with the most urgent first."""

    key: tuple[int, str, str]
    alerts: list[AlertRow]

    @property
    def title(self) -> str:
        alert = self.alerts[0]
        family = alert.label if alert.family == HYPOXIA_RULE else _TITLE_BY_FAMILY.get(alert.family, alert.family)
        return family[:1].upper() + family[1:] + (f" in {alert.group}" if alert.group else "")

    @property
    def stations(self) -> list[str]:
        return list(dict.fromkeys(alert.station for alert in self.alerts if alert.station))


def shorten_label(label: str) -> str:
    """Return the `label` of an alert, or only the name of the class for an alert on a class."""
    return label.removeprefix("class ").strip('"')


def get_severity_level(severity: str) -> int:
    return SEVERITIES.index(severity) if severity in SEVERITIES else WARNING


@lru_cache(maxsize=8)
def get_alert_rows(bay: BayView) -> list[AlertRow]:
    """Return the alerts from the most urgent to the least. Those of equal urgency are ordered by their values."""
    table = bay.alerts
    columns = {
        **{name: table[name] for name in AlertRow._fields if name in table},
        "level": np.array([get_severity_level(severity) for severity in table["severity"]], int),
        "variable": table["watched_variable"],
        "start_time_s": table["time"].view(np.int64) / MICROSECONDS_PER_SECOND,
        "is_acknowledged": table["acknowledged"] > 0,
        "is_silenced": table["silenced"] > 0,
    }
    alerts = map(AlertRow._make, zip(*(columns[name].tolist() for name in AlertRow._fields), strict=True))
    excess_by_station = dict(zip(bay.stations["station"].tolist(), _get_excess(bay).tolist(), strict=True))

    def get_sort_key(alert: AlertRow) -> tuple[object, ...]:
        if alert.family == HYPOXIA_RULE:
            magnitude = -alert.current_value if math.isfinite(alert.current_value) else -math.inf
        else:
            magnitude = excess_by_station.get(alert.station, math.inf)
        return *alert.urgency, alert.family == HYPOXIA_RULE, magnitude, alert.start_time_s

    return sorted(alerts, key=get_sort_key, reverse=True)


def group_by_incident(alerts: Iterable[AlertRow]) -> list[IncidentGroup]:
    """Return the incidents of the ordered `alerts`, in the order of their most urgent alerts."""
    alerts_by_key: dict[tuple[int, str, str], list[AlertRow]] = {}
    for alert in alerts:
        key = (alert.incident_id, alert.family, "" if alert.incident_id > 0 else alert.group)
        alerts_by_key.setdefault(key, []).append(alert)
    return [IncidentGroup(*item) for item in alerts_by_key.items()]


@lru_cache(maxsize=8)
def get_worst_alerts(bay: BayView) -> dict[str, AlertRow]:
    """Return the most urgent alert of each station that has one."""
    return {alert.station: alert for alert in reversed(get_alert_rows(bay)) if alert.station}


@lru_cache(maxsize=8)
def rank_stations(bay: BayView) -> list[str]:
    """Return the stations, worst first: by their critical alerts, then by how far they exceed their scale.

    Among those that do not exceed it, the stations with an alert come first.
    """
    stations = bay.stations["station"].tolist()
    critical_stations = [
        alert.station for alert in get_alert_rows(bay) if alert.level == CRITICAL and alert.station in bay.station_rows
    ]
    excess = np.where(bay.stations["silent"] > 0, -math.inf, _get_excess(bay))
    worst_alerts = get_worst_alerts(bay)
    levels = np.array([worst_alerts[station].level if station in worst_alerts else -1 for station in stations], int)
    order = np.lexsort((-excess, -levels, -excess.clip(min=0)))
    return list(dict.fromkeys([*critical_stations, *(stations[row] for row in order.tolist())]))


def format_station_name(bay: BayView, station: str) -> str:
    """Return the identifier of `station` and its full name, if it has one."""
    row = bay.station_rows.get(station)
    name = station if row is None else bay.stations["name"][row]
    return (station if name == station else f"{station} {name}") or "Whole bay"


def matches_search(search_text: str, *texts: str) -> bool:
    """Return whether each word of `search_text` is in one of `texts`, in any case."""
    combined_text = " ".join(texts).casefold()
    return all(word in combined_text for word in search_text.casefold().split())


def _get_excess(bay: BayView) -> np.ndarray:
    return np.nan_to_num(bay.stations["excess"], nan=-math.inf)
