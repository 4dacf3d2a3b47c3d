"""The columns by which the console sorts, groups and plots alerts: severity, family, incident and variable."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from somstream.core.notifications import ALL_GROUPS
from somstream.core.service_config import SEVERITIES
from somstream.core.table import Table, get_row_count
from somstream.water.alerts.manager import AlertRow, parse_alert_table
from somstream.water.config.stream import WaterConfig
from somstream.water.incidents.catalog import RuleCatalog
from somstream.water.incidents.grouping import IncidentRegistry
from somstream.water.iso_times import format_iso_time
from somstream.water.latest_results import LatestResults

_COLUMN_DTYPES: dict[str, Any] = {
    "severity": object,
    "family": object,
    "group": object,
    "label": object,
    "watched_variable": object,
    "incident_id": np.int64,
    "current_value": float,
    "acknowledged_by": object,
    "comment": object,
}


class _IncidentDetails(NamedTuple):
    """What an alert's incident knows about it. `level` is None if its rule's default applies."""

    incident_id: int = -1
    level: int | None = None
    series_index: int = -1
    acknowledged_by: str = ""
    comment: str = ""


class AlertAnnotator:
    def __init__(self, config: WaterConfig) -> None:
        self._config = config
        self._catalog = RuleCatalog(config)

    def annotate_live_alerts(self, alerts: Table, registry: IncidentRegistry, latest_results: LatestResults) -> Table:
        """Return `alerts` with the further columns, from the incidents in the pipeline's state."""

        def find_details(row: AlertRow) -> _IncidentDetails:
            incident = registry.find_incident(row.alert_id)
            if incident is None:
                return _IncidentDetails()
            alert = incident.alerts[row.alert_id]
            return _IncidentDetails(incident.id, alert.level, alert.series_index, alert.acknowledged_by, alert.comment)

        return self._annotate_alerts(alerts, find_details, latest_results.values["value"])

    def annotate_stored_alerts(self, alerts: Table, incidents: Table) -> Table:
        """Return `alerts` with the further columns, from the stored table `incidents`."""

        def find_details(row: AlertRow) -> _IncidentDetails:
            if not get_row_count(incidents):
                return _IncidentDetails()
            key = row.transition.key
            # Times in ISO 8601 sort as text.
            start = format_iso_time(row.transition.time_s)
            is_match = (
                (incidents["family"] == self._catalog.get_traits(key).family)
                & np.isin(incidents["group"], [self._config.get_station_group(key.station), ALL_GROUPS])
                & (incidents["opened"] <= start)
                & ((incidents["closed"] >= start) | (incidents["closed"] == ""))
            )
            return _IncidentDetails(int(incidents["id"][is_match].max(initial=-1)))

        return self._annotate_alerts(alerts, find_details, np.empty((0, 0)))

    def _annotate_alerts(
        self, alerts: Table, find_details: Callable[[AlertRow], _IncidentDetails], latest_values: np.ndarray
    ) -> Table:
        variables = list(self._config.variables)
        records = []
        for row in parse_alert_table(alerts):
            key = row.transition.key
            traits = self._catalog.get_traits(key)
            details = find_details(row)
            variable = traits.watched.variable if traits.watched else key.variable
            if variable not in variables:
                scale_variables = self._config.get_station_config(key.station).scale_variables
                variable = scale_variables[0] if traits.family == "bloom" else ""
            has_value = variable and 0 <= details.series_index < len(latest_values)
            records.append(
                {
                    "severity": SEVERITIES[traits.level if details.level is None else details.level],
                    "family": traits.family,
                    "group": self._config.get_station_group(key.station),
                    "label": traits.label,
                    "watched_variable": variable,
                    "incident_id": details.incident_id,
                    "current_value": latest_values[details.series_index, variables.index(variable)]
                    if has_value
                    else math.nan,
                    "acknowledged_by": details.acknowledged_by,
                    "comment": details.comment,
                }
            )
        return alerts | {
            name: np.array([record[name] for record in records], dtype) for name, dtype in _COLUMN_DTYPES.items()
        }
