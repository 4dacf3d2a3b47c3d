"""Derive the banner, which says whether the displayed data is current, from the connection and the stream status."""

from typing import Literal, NamedTuple

from somstream.console.model.formatting import format_age
from somstream.console.model.view_models import StatusMessage

CONNECT_TIMEOUT_S = 3
MIN_DISPLAYED_IDLE_S = 10
STATUS_TIMEOUT_S = 30
STARTING_MESSAGE = "The daemon is starting. Its first start compiles its kernels, which takes about a minute."


class BannerStatus(NamedTuple):
    """`level` names a color of the theme. The banner is visible only while there is a `message`."""

    level: Literal["good", "muted", "accent", "warning", "danger"]
    label: str
    message: str = ""


class ConnectionInfo(NamedTuple):
    """`state_duration_s` is the time since `is_connected` changed, and `status_age_s` since a status arrived."""

    address: str
    is_connected: bool
    error_message: str
    state_duration_s: float
    status_age_s: float


def get_banner_status(
    connection: ConnectionInfo, status: StatusMessage | None, stale_timeout_s: float, config_path: str
) -> BannerStatus:
    """Return the most severe condition. No duration is a difference between the clocks of two machines."""
    hint = f"Start it with: somstream run {config_path}"
    if status is None and connection.state_duration_s < CONNECT_TIMEOUT_S and not connection.error_message:
        return BannerStatus("muted", "Connecting")
    if not connection.is_connected:
        reason = f"No connection to {connection.address}: {connection.error_message or 'no answer'}."
        if status is None:
            return BannerStatus("danger", "No connection", f"{reason} Is the daemon running? {hint}")
        message = f"{reason} Retrying for {format_age(connection.state_duration_s)}; this is old data."
        return BannerStatus("danger", "No connection", message)
    if status is None:
        return BannerStatus("danger", "No daemon", f"No daemon answers for this stream at {connection.address}. {hint}")
    if status.state == "starting":
        return BannerStatus("warning", "Starting", STARTING_MESSAGE)
    if status.state == "offline":
        return BannerStatus("danger", "Offline", f"The daemon is offline, and this is its last state. {hint}")
    if connection.status_age_s > STATUS_TIMEOUT_S:
        message = f"The daemon has sent no status for {format_age(connection.status_age_s)}."
        return BannerStatus("danger", "Not responding", message)
    return _get_online_status(status, stale_timeout_s)


def _get_online_status(status: StatusMessage, stale_timeout_s: float) -> BannerStatus:
    idle_duration_s = status.time - status.last_input if status.time and status.last_input else 0
    if idle_duration_s > stale_timeout_s:
        message = f"No data has arrived for {format_age(idle_duration_s)}. Check the instruments and their link."
        return BannerStatus("warning", "Stale data", message)
    level: Literal["good", "accent", "warning"] = "good"
    reading_age_s = status.time - status.newest_reading.timestamp() if status.time and status.newest_reading else 0
    if not status.last_input:
        label = "Live, no data yet"
    elif reading_age_s > stale_timeout_s and idle_duration_s < MIN_DISPLAYED_IDLE_S:
        level = "accent"
        label = f"Receiving readings {format_age(reading_age_s)} old"
    elif reading_age_s > stale_timeout_s:
        # An archive was loaded. The link works, but the data does not describe the present.
        level = "warning"
        label = f"Readings are {format_age(reading_age_s)} old"
    elif idle_duration_s < MIN_DISPLAYED_IDLE_S:
        label = "Live"
    else:
        label = f"Live, last data {format_age(idle_duration_s)} ago"
    return BannerStatus("warning" if status.problems else level, label, " · ".join(status.problems[:3]))
