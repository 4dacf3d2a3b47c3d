"""The identity of an alert and the change of its state, which every rule produces."""

from typing import NamedTuple


class AlertKey(NamedTuple):
    """The identity of an alert. `station` is "" for an alert on the whole bay."""

    station: str
    depth: float | None
    rule: str
    variable: str
    layer: str = ""


class AlertTransition(NamedTuple):
    """An alert fires or resolves at `time_s`, in Unix seconds.

    `fault_evidence` is the evidence that the alert's sensor is faulty, or empty.
    """

    time_s: float
    key: AlertKey
    is_firing: bool
    value: float
    reason: str
    fault_evidence: str = ""
