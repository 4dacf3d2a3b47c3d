"""Old resolved alerts in compact form, from which a revision restores their incidents."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from somstream.core.checkpoint import RESIZABLE, Checkpointable, CheckpointState, Stored
from somstream.water.incidents.records import AlertRecord, Incident
from somstream.water.transitions import AlertKey

# The fields of `AlertRecord` that a retraction or a change of the incident needs.
_ALERT_FIELDS = {
    "id": np.int64,
    "series_index": np.int32,
    "level": np.int8,
    "start_s": np.float64,
    "end_s": np.float64,
    "peak": np.float64,
    "peak_time_s": np.float64,
    "is_announced": np.bool_,
    "is_in_digest": np.bool_,
}
_ROW_DTYPE = np.dtype(
    [*_ALERT_FIELDS.items(), ("incident_id", np.int64), ("key_time_s", np.float64), ("subject_index", np.int32)]
)


class AlertArchive(Checkpointable):
    """A *subject* is the family and the group of an incident, followed by the fields of an `AlertKey`."""

    STATE = {"rows": Stored("_rows", RESIZABLE), "subjects": "_subjects"}

    def __init__(self) -> None:
        self._rows = np.zeros(0, _ROW_DTYPE)
        self._subjects: list[tuple] = []
        self._last_end_s = -math.inf

    def load_state(self, state: CheckpointState) -> None:
        super().load_state(state)
        self._subjects = list(map(tuple, self._subjects))
        self._last_end_s = self._rows["end_s"].max(initial=-math.inf)

    def add_alerts(self, alerts: Sequence[tuple[Incident, AlertRecord]]) -> None:
        indices = {subject: index for index, subject in enumerate(self._subjects)}
        rows = []
        for incident, alert in alerts:
            subject_index = indices.setdefault((incident.family, incident.group, *alert.key), len(indices))
            alert_values = [getattr(alert, name) for name in _ALERT_FIELDS]
            rows.append((*alert_values, incident.id, incident.key_time_s, subject_index))
            self._last_end_s = max(self._last_end_s, alert.end_s)
        self._subjects = list(indices)
        self._rows = np.append(self._rows, np.array(rows, _ROW_DTYPE))

    def find_incident_ids(self, alert_ids: Sequence[int]) -> list[int]:
        return np.unique(self._rows["incident_id"][np.isin(self._rows["id"], alert_ids)]).tolist()

    def find_overlapping_incident_ids(self, family: str, group: str, start_s: float, end_s: float) -> list[int]:
        """Return the incidents of a family and group that have an archived alert between `start_s` and `end_s`."""
        if start_s > self._last_end_s:
            return []
        rows = self._rows[(self._rows["start_s"] <= end_s) & (self._rows["end_s"] >= start_s)]
        items = rows[["incident_id", "subject_index"]].tolist()
        return sorted({incident_id for incident_id, index in items if self._subjects[index][:2] == (family, group)})

    def pop_alerts(self, incident_id: int) -> Iterator[tuple[Incident, AlertRecord]]:
        """Remove the alerts of an incident. Yield each, last archived first, with its incident as it was then."""
        is_member = self._rows["incident_id"] == incident_id
        rows = self._rows[is_member][::-1].tolist()
        if rows:
            self._rows = self._rows[~is_member]
        for *alert_values, _incident_id, key_time_s, subject_index in rows:
            family, group, *key_fields = self._subjects[subject_index]
            fields = dict(zip(_ALERT_FIELDS, alert_values, strict=True))
            yield (
                Incident(incident_id, family, group, key_time_s),
                AlertRecord(key=AlertKey(*key_fields), reason="", **fields),
            )
