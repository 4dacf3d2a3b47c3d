"""Turn pending notifications into messages that fit one service."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from somstream.core.notifications import Notification
from somstream.core.service_config import SEVERITIES

_OMISSION_NOTE = "[…] More: somstream alert list"


class Message(NamedTuple):
    title: str
    body: str
    notifications: list[Notification]


# Returns whether a title and a body fit in one message of a service.
SizeCheck = Callable[[str, str], bool]


def drop_superseded(notifications: Sequence[Notification]) -> list[Notification]:
    """Drop each notification whose alerts are all in a later one on its incident, as after a notifier's outage."""
    kept = []
    later_alert_ids: dict[str, set[str]] = {}
    # A reminder repeats an earlier message, so it is dropped if there is any, and never replaces one.
    updated_incident_ids = {item.incident_id for item in notifications if item.kind != "reminder"}
    for item in reversed(notifications):
        if item.incident_id:
            if item.kind == "reminder" and item.incident_id in updated_incident_ids:
                continue
            covered_ids = later_alert_ids.setdefault(item.incident_id, set())
            alert_ids = set(item.alert_ids.split())
            if alert_ids <= covered_ids and item.kind != "retracted":
                continue
            covered_ids |= alert_ids
        kept.append(item)
    return kept[::-1]


def pack_messages(stream_name: str, notifications: Sequence[Notification], fits: SizeCheck) -> list[Message]:
    """Combine `notifications` into few messages, most severe first. One that does not fit alone is truncated."""
    messages: list[Message] = []
    for notification in _sort_by_severity(notifications):
        if messages:
            combined = _build_message(stream_name, [*messages[-1].notifications, notification])
            if fits(combined.title, combined.body):
                messages[-1] = combined
                continue
        messages.append(_truncate_message(_build_message(stream_name, [notification]), fits))
    return messages


def _sort_by_severity(notifications: Sequence[Notification]) -> list[Notification]:
    """Sort incidents by their highest severity. The notifications of one incident keep their order."""
    by_incident = groupby(sorted(notifications, key=lambda item: item.incident_id), key=lambda item: item.incident_id)
    sequences = [list(items) for _, items in by_incident]
    sequences.sort(key=lambda items: (-max(SEVERITIES.index(item.severity) for item in items), items[0].time_s))
    return [item for items in sequences for item in items]


def _build_message(stream_name: str, notifications: list[Notification]) -> Message:
    title = f"somstream {stream_name}: {notifications[0].title}"
    body = notifications[0].body
    if len(notifications) > 1:
        title += f", and {len(notifications) - 1} more"
        body = "\n\n".join(f"{item.title}\n{item.body}" for item in notifications)
    return Message(_escape_mentions(" ".join(title.split())), _escape_mentions(body), notifications)


def _escape_mentions(text: str) -> str:
    """Insert zero-width spaces, so that a chat service takes no station name for a mention such as `<!channel>`."""
    return text.replace("@", "@\u200b").replace("<!", "<\u200b!")


def _truncate_message(message: Message, fits: SizeCheck) -> Message:
    """Keep the longest start of the body that fits, and its last line too if there is room for both."""
    if fits(message.title, message.body):
        return message
    start, _, last_line = message.body.rpartition("\n")
    suffix = f" {_OMISSION_NOTE}\n{last_line}"
    if not start or not fits(message.title, start[: len(suffix)] + suffix):
        start = message.body
        suffix = "…"
    low = 0
    high = len(start)
    while low < high:
        middle = (low + high + 1) // 2
        if fits(message.title, start[:middle] + suffix):
            low = middle
        else:
            high = middle - 1
    return message._replace(body=start[:low] + suffix)
