"""The operator commands of a water stream."""

from dataclasses import dataclass

import numpy as np

from somstream.core.commands import Command
from somstream.core.errors import InputError, format_suggestions
from somstream.core.table import Table
from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR
from somstream.files.tables.cell_parsing import clean_name
from somstream.water.alerts.manager import AlertManager, AlertRow, build_alert_table
from somstream.water.classification.classifier import ReadingClassifier
from somstream.water.config.stream import WaterConfig
from somstream.water.incidents.stage import IncidentStage
from somstream.water.quality.sonde_checks import SondeChecker
from somstream.water.series import SeriesRegistry
from somstream.water.stream_clock import StreamClock
from somstream.water.transitions import AlertKey, AlertTransition

MAX_LABEL_LENGTH = 64
_MAX_LISTED_INCIDENTS = 10
_SONDE_RULE_NAMES = ("moved_sonde", "out_of_water")


@dataclass(frozen=True)
class CommandHandler:
    """Applies commands to the stages of a pipeline."""

    config: WaterConfig
    series_registry: SeriesRegistry
    stream_clock: StreamClock
    sonde_checker: SondeChecker
    classifier: ReadingClassifier
    alert_manager: AlertManager
    incident_stage: IncidentStage

    def execute_command(self, command: Command, wall_time_s: float) -> str:
        """Return a sentence that describes the outcome, or raise InputError with nothing changed."""
        match command.action:
            case "ack":
                return self._acknowledge_alerts(command)
            case "trust":
                return self._trust_sonde(command)
            case "silence":
                return self._silence_alerts(command, wall_time_s)
            case "freeze":
                return self._freeze_map()
            case "resume":
                return self._resume_learning()
            case "rollback":
                return self._restore_snapshot(command)
            case "label":
                return self._label_neurons(command)
        raise InputError(f'a water stream has no command "{command.action}".')

    def _acknowledge_alerts(self, command: Command) -> str:
        station, rule = self._validate_target(command)
        target = _format_target(station, rule)
        alerts = self.alert_manager.find_active_alerts(station, rule)
        if command.incident is not None:
            target += f" in incident {command.incident}"
            incident = self.incident_stage.registry.incidents.get(command.incident)
            alerts = [alert for alert in alerts if incident and alert.alert_id in incident.alerts]
        if not alerts:
            incidents = self.incident_stage.registry.incidents.values()
            open_incidents = [f"{incident.id} ({incident.family})" for incident in incidents if incident.firing]
            hint = f" Open incidents: {', '.join(open_incidents[-_MAX_LISTED_INCIDENTS:])}." if open_incidents else ""
            raise InputError(f"nothing is firing{target}.{hint}")
        for alert in alerts:
            alert.is_acknowledged = True
        self.incident_stage.acknowledge_alerts([alert.alert_id for alert in alerts], command.by, command.comment)
        return f"Acknowledged {_format_count(len(alerts), 'alert')}{target}."

    def _trust_sonde(self, command: Command) -> str:
        station, _rule = self._validate_target(command)
        if not station:
            raise InputError("trust needs a station.")
        if not any(self.alert_manager.find_active_alerts(station, rule) for rule in _SONDE_RULE_NAMES):
            raise InputError(f"neither {' nor '.join(_SONDE_RULE_NAMES)} is firing at {station}.")
        self.sonde_checker.accept_placement(station)
        return f"The sonde is trusted again at {station}."

    def _silence_alerts(self, command: Command, wall_time_s: float) -> str:
        station, rule = self._validate_target(command)
        target = _format_target(station, rule)
        if not command.hours:
            removed_count = self.alert_manager.remove_silences(station, rule)
            return f"Lifted {_format_count(removed_count, 'silence')}{target}."
        self.alert_manager.add_silence(station, rule, wall_time_s + command.hours * SECONDS_PER_HOUR)
        return f"Silenced alerts{target} for {command.hours:g} h. They are still recorded."

    def _freeze_map(self) -> str:
        if not self.classifier.is_trained:
            raise InputError("the map has learned nothing yet, so there is nothing to freeze.")
        self.classifier.is_frozen = True
        return "The map is frozen: it classifies, and learns nothing."

    def _resume_learning(self) -> str:
        self.classifier.is_frozen = False
        return "The map is learning."

    def _restore_snapshot(self, command: Command) -> str:
        newest_time_s = self.stream_clock.newest_time_s
        snapshot_time_s = self.classifier.restore_snapshot(newest_time_s, command.days)
        date = np.datetime64(int(snapshot_time_s), "s").astype("datetime64[D]")
        age_days = (newest_time_s - snapshot_time_s) / SECONDS_PER_DAY
        return f"The map is as it was on {date}, {age_days:.1f} days before the newest reading."

    def _label_neurons(self, command: Command) -> str:
        label = (command.label or "").strip()
        neuron_count = self.classifier.map.lattice.size
        if not command.neurons or max(command.neurons) >= neuron_count:
            raise InputError(f"neurons must list at least one neuron, with indices from 0 to {neuron_count - 1}.")
        if len(label) > MAX_LABEL_LENGTH or not label.isprintable():
            raise InputError(f"label must be one line of at most {MAX_LABEL_LENGTH} printable characters.")
        if not self.classifier.is_trained:
            raise InputError("the map has learned nothing yet, so its neurons cannot be labeled.")
        self.classifier.labeler.pin_labels(self.classifier.weights, dict.fromkeys(command.neurons, label))
        neurons = _format_count(len(set(command.neurons)), "neuron")
        return f'Pinned "{label}" on the water of {neurons}.' if label else f"Unpinned {neurons}."

    def _validate_target(self, command: Command) -> tuple[str | None, str | None]:
        """Return the command's station and rule. Unknown names raise, since a misspelling would have no effect."""
        station = command.station and resolve_station(self.config, self.series_registry, command.station)
        rule_names = self.config.rule_names
        if command.rule is not None and command.rule not in rule_names:
            raise InputError(f'there is no rule "{command.rule}".{format_suggestions(command.rule, rule_names)}')
        return station, command.rule


def resolve_station(config: WaterConfig, series_registry: SeriesRegistry, name: str) -> str:
    """Return the station that has reported under `name`, or else the only one with this display name."""
    name = clean_name(name)
    known_stations = series_registry.series_by_station
    if name in known_stations:
        return name
    matches = [station for station in known_stations if config.get_station_name(station) == name]
    if len(matches) > 1:
        raise InputError(f'"{name}" is the name of the stations {", ".join(matches)}. Give one of these.')
    if not matches:
        raise InputError(f'no station "{name}" has reported.{format_suggestions(name, known_stations)}')
    return matches[0]


def build_test_alert_table(station: str | None, wall_time_s: float, alert_id: int) -> Table:
    """Return the rows of the `test` command: a firing that is notified, and a resolution that is not."""
    key = AlertKey(station=station or "", depth=None, rule="test", variable="")
    firing = AlertTransition(wall_time_s, key, True, np.nan, "This is a test of the alerts. Nothing is wrong.")
    resolution = firing._replace(is_firing=False, reason="The test is over.")
    return build_alert_table([AlertRow(firing, True, alert_id), AlertRow(resolution, False, alert_id)])


def _format_target(station: str | None, rule: str | None) -> str:
    return (f" of the rule {rule}" if rule else "") + (f" at {station}" if station else "")


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
