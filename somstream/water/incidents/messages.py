"""Compose notifications. Each is complete in itself, so a notifier that missed an earlier one loses nothing."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter

from somstream.core.notifications import ALL_GROUPS, Notification, PlotSpec
from somstream.core.service_config import SEVERITIES
from somstream.core.time_units import SECONDS_PER_DAY, format_duration
from somstream.water.config.stream import WaterConfig
from somstream.water.incidents.catalog import RuleCatalog, get_routed_rules
from somstream.water.incidents.descriptions import AlertDescriber
from somstream.water.incidents.records import CRITICAL, INFO, AlertRecord, Incident, count_stations

# Beyond its new alerts, a message describes at most this many. The others are only named.
_MAX_CONTEXT_ALERTS = 8
_MAX_ALERTS_WITH_EVIDENCE = 3
# Services do not escape a title, so it names a station only if the name cannot be markup.
_PLAIN_NAME_PATTERN = re.compile(r"[\w .,'#-]{1,48}")
_MAX_PLOTTED_STATIONS = 5
_PLOT_DURATION_S = 4 * SECONDS_PER_DAY
_SURVEY_PLOT_DURATION_S = 365 * SECONDS_PER_DAY


class MessageComposer:
    def __init__(self, stream_name: str, config: WaterConfig, catalog: RuleCatalog, describer: AlertDescriber) -> None:
        self._stream_name = stream_name
        self._config = config
        self._catalog = catalog
        self._describer = describer

    def compose_incident_message(
        self,
        incident: Incident,
        kind: str,
        new_alerts: list[AlertRecord],
        firing_alerts: list[AlertRecord],
        now_s: float,
    ) -> Notification:
        """`new_alerts` are those that nobody has been told of. `firing_alerts` may include them."""
        is_closed = kind == "closed"
        context_alerts = (
            [alert for alert in incident.alerts.values() if alert.is_announced] if is_closed else firing_alerts
        )
        if kind == "reminder":
            context_alerts = [alert for alert in context_alerts if alert.needs_acknowledgement]
        alerts = list(dict.fromkeys([*_sort_by_urgency(new_alerts), *_sort_by_urgency(context_alerts)]))
        # A revision can move all announced alerts to another incident.
        alerts = alerts or _sort_by_urgency(incident.alerts.values())
        described_alerts = self._omit_implied_alerts(alerts[: len(new_alerts) + _MAX_CONTEXT_ALERTS])
        lines = []
        if is_closed:
            duration = format_duration(incident.last_end_s - min(alert.onset_s for alert in alerts))
            lines.append(f"Ended {self._describer.format_time(incident.last_end_s)}, after {duration}.")
        stations = list(dict.fromkeys(alert.key.station for alert in alerts if alert.key.station))
        if len(stations) > _MAX_ALERTS_WITH_EVIDENCE:
            lines.append(f"{len(stations)} stations: {', '.join(map(self._describer.format_station, stations))}.")
        lines += [
            self._describer.describe_alert(alert, now_s, with_evidence=index < _MAX_ALERTS_WITH_EVIDENCE)
            for index, alert in enumerate(described_alerts)
        ]
        if not is_closed:
            options = f"--stream {self._stream_name} --incident {incident.id}"
            lines.append(f"To acknowledge: somstream alert ack CONFIG {options}")
        subject = self._format_subject(incident, alerts)
        level = incident.announced_level if is_closed else max(alert.level for alert in alerts)
        title = f"{subject}: {kind} ({SEVERITIES[level]})"
        notification = self._create_notification(kind, level, title, lines, incident.group, alerts, now_s)
        return notification._replace(incident_id=str(incident.id), plot=self._build_plot(alerts, now_s))

    def compose_retraction(self, incident: Incident, alerts: list[AlertRecord], now_s: float) -> Notification:
        lines = ["After late, corrected or flagged data, these alerts no longer stand:"]
        for alert in alerts:
            station = self._describer.format_station(alert.key.station)
            label = self._catalog.get_traits(alert.key).label
            lines.append(f"{station}: {label} from {self._describer.format_time(alert.start_s)} is retracted.")
        if incident.firing:
            lines.append(f"The incident stays open, with {count_stations(incident.firing.values())} station(s) firing.")
        title = f"{self._format_subject(incident, alerts)}: retracted"
        # Whoever was told of the incident may have been told of these alerts.
        level = max(incident.announced_level, *(alert.level for alert in alerts))
        notification = self._create_notification("retracted", level, title, lines, incident.group, alerts, now_s)
        return notification._replace(incident_id=str(incident.id))

    def compose_digest(
        self, group: str, alerts: list[AlertRecord], inactive_stations: list[str], now_s: float
    ) -> Notification:
        """`inactive_stations` have sent readings although the config says that they are not active."""
        lines = [self._describer.describe_alert(alert, now_s) for alert in _sort_by_urgency(alerts)]
        lines += [
            f"{self._describer.format_station(station)} is not active but is sending readings. "
            "Its alerts are reported only in the digest."
            for station in inactive_stations
        ]
        family_counts = Counter(self._catalog.get_traits(alert.key).family for alert in alerts)
        summary = ", ".join(f"{count} {family}" for family, count in family_counts.items()) or "inactive stations"
        title = f"daily digest{_format_group(group)}: {summary}"
        return self._create_notification("digest", INFO, title, lines, group, alerts, now_s)

    def _omit_implied_alerts(self, alerts: list[AlertRecord]) -> list[AlertRecord]:
        """Omit each firing alert whose series has a more severe one firing on the same variable."""

        def get_subject(alert: AlertRecord) -> tuple[int, str] | None:
            watched = self._catalog.get_traits(alert.key).watched
            return (alert.series_index, watched.variable) if watched and alert.is_firing else None

        max_levels = {get_subject(alert): alert.level for alert in sorted(alerts, key=attrgetter("level"))}
        return [alert for alert in alerts if not get_subject(alert) or alert.level == max_levels[get_subject(alert)]]

    def _format_subject(self, incident: Incident, alerts: list[AlertRecord]) -> str:
        """Return a text such as "hypoxia at Road 22", for the critical ones of `alerts` if there are any."""
        alerts = [alert for alert in alerts if alert.level == CRITICAL] or alerts
        labels = {self._catalog.get_traits(alert.key).label for alert in alerts}
        subject = incident.family if len(labels) > 1 or incident.family == "bloom" else labels.pop()
        stations = {alert.key.station for alert in alerts} - {""}
        if len(stations) > 1:
            subject += f" at {len(stations)} stations"
        elif stations and _PLAIN_NAME_PATTERN.fullmatch(name := self._config.get_station_name(stations.pop())):
            subject += f" at {name}"
        return subject + _format_group(incident.group)

    def _create_notification(
        self,
        kind: str,
        level: int,
        title: str,
        lines: Sequence[str],
        group: str,
        alerts: list[AlertRecord],
        now_s: float,
    ) -> Notification:
        return Notification(
            time_s=now_s,
            incident_id="",
            kind=kind,
            severity=SEVERITIES[level],
            title=" ".join(title.split()),
            body="\n".join(lines),
            group=group if all(alert.key.station for alert in alerts) else ALL_GROUPS,
            rules=" ".join(sorted({rule for alert in alerts for rule in get_routed_rules(alert.key)})),
            alert_ids=" ".join(str(alert.id) for alert in alerts),
        )

    def _build_plot(self, alerts: list[AlertRecord], now_s: float) -> str:
        """Return the plot of the variable of the most urgent alert that watches one, or ""."""
        limits = [(alert.key.station, self._catalog.get_traits(alert.key).watched) for alert in alerts]
        watched = next((limit for _station, limit in limits if limit), None)
        if watched is None:
            return ""
        stations = dict.fromkeys(station for station, limit in limits if limit and limit.variable == watched.variable)
        unit = self._config.variables[watched.variable].unit
        duration_s = _SURVEY_PLOT_DURATION_S if self._config.sampling == "survey" else _PLOT_DURATION_S
        spec = PlotSpec(
            column=watched.variable,
            axis_label=f"{watched.variable} ({unit})" if unit else watched.variable,
            labels={
                station: self._config.get_station_name(station) for station in list(stations)[:_MAX_PLOTTED_STATIONS]
            },
            limit=watched.limit,
            start_s=now_s - duration_s,
            end_s=now_s,
            timezone=self._config.timezone,
        )
        return json.dumps(spec._asdict())


def _sort_by_urgency(alerts: Iterable[AlertRecord]) -> list[AlertRecord]:
    return sorted(alerts, key=lambda alert: (-alert.level, not alert.is_firing, -alert.start_s))


def _format_group(group: str) -> str:
    return "" if group in ("", ALL_GROUPS) else f" in {group}"
