"""Route the rows of the `notifications` table to one Apprise URL, and deliver them.

Delivery is recorded for each message, so a failure repeats only the message that failed and delays no other. Nothing
expires: after an outage of the service, the newest state of each incident is sent. A message that the service keeps
refusing is deferred: it is stored apart, so that the sink's offset can pass it, and retried with each later delivery.
"""

import hashlib
import json
import logging
import shlex
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from somstream.config import Config
from somstream.core.notifications import (
    ALL_GROUPS,
    NOTIFICATIONS_TABLE,
    Notification,
    PlotSpec,
    parse_notification_table,
)
from somstream.core.service_config import NotifyConfig, Severity
from somstream.core.table import Table
from somstream.runtime.sinks.notification_format import Message, drop_superseded, pack_messages
from somstream.runtime.sinks.outbox import RetryableError
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.store import ResultStore

if TYPE_CHECKING:
    from apprise import NotifyBase

log = logging.getLogger(__name__)

# Apprise waits 4 s by default. A service that answers later has received the message, and a retry would repeat it.
_RESPONSE_TIMEOUT_S = 60.0
_MAX_PLOTS_PER_MESSAGE = 3
# A refusal is a failure while the service accepts other messages. These are the limits on refusals.
_MAX_REFUSALS_WITH_BODY = 2
_MAX_REFUSALS_WITH_TITLE = 3
_MAX_REFUSALS = 5
_FALLBACK_BODY = "The service refused the full message. Run: somstream alert list"
# After this many failures the service is assumed to be down, and the other retries wait for the next round.
_MAX_CONSECUTIVE_FAILURES = 3
_PROBLEM_RETRY_DELAYS_S = (5, 30, 300, 1800, 0)
# Prefix of the metadata key of a sink's delivered notifications. It is stored.
_DELIVERED_KEY_PREFIX = "delivered to "
_DEFERRED_KEY_PREFIX = "deferred by "


@dataclass
class _FailureRecord:
    attempt_count: int = 0
    refusal_count: int = 0


class AppriseService:
    """One Apprise URL, with its size limits."""

    def __init__(self, url: str) -> None:
        from apprise import Apprise, NotifyFormat, URLBase

        self._plugin = cast("NotifyBase", Apprise.instantiate(url, suppress_exceptions=False))
        if self._plugin.socket_read_timeout == URLBase.socket_read_timeout:
            self._plugin.socket_read_timeout = _RESPONSE_TIMEOUT_S
        self._apprise = Apprise(self._plugin)
        self._text_format = NotifyFormat.TEXT
        self.takes_attachments = bool(self._plugin.attachment_support)

    def fits_message(self, title: str, body: str) -> bool:
        """Return whether the text fits once it is escaped for the service, which may count bytes and the title."""
        from apprise.conversion import convert_between

        text = convert_between(self._text_format, self._plugin.notify_format, f"{title}\r\n\r\n{body}")
        return len(text.encode()) <= self._plugin.body_maxlen

    def send_message(self, message: Message, images: list[bytes]) -> bool:
        from apprise import NotifyType
        from apprise.attachment.memory import AttachMemory

        first = message.notifications[0]
        types = {"info": NotifyType.INFO, "warning": NotifyType.WARNING, "critical": NotifyType.FAILURE}
        notify_type = NotifyType.SUCCESS if first.kind in ("closed", "retracted") else types[first.severity]
        attachments = [
            AttachMemory(content=image, name=f"plot-{number}.png", mimetype="image/png")
            for number, image in enumerate(images, 1)
        ]
        max_title_length = self._plugin.title_maxlen if self._plugin.title_maxlen > 0 else None
        title = message.title[:max_title_length]
        return bool(
            self._apprise.notify(message.body, title, notify_type, self._text_format, attach=attachments or None)
        )


class AppriseSink:
    table_name: str | None = NOTIFICATIONS_TABLE

    def __init__(self, config: Config, notify_config: NotifyConfig, stream_name: str, notifier_number: int) -> None:
        url = notify_config.url.get_secret_value()
        self._notify_config = notify_config
        self._stream_name = stream_name
        self._config_argument = shlex.quote(str(config.path.absolute()))
        self._service = AppriseService(url)
        self._failures: dict[str, _FailureRecord] = {}
        self.label = f"notifier {notifier_number} ({url.partition(':')[0]})"
        routing = [notify_config.groups, notify_config.min_severity]
        self.destination = f"{url} {notify_config.rules}" + ("" if routing == [None, "info"] else f" {routing}")
        self.batch_delay_s = notify_config.group_s
        self._metadata_key = _DELIVERED_KEY_PREFIX + _compute_hash(self.destination)
        self._deferred_key = _DEFERRED_KEY_PREFIX + _compute_hash(self.destination)
        if self._service.takes_attachments:
            # Importing matplotlib takes up to a second, which must not delay the first message.
            threading.Thread(target=_import_plot_renderer, name="import", daemon=True).start()

    def deliver_tables(self, tables: dict[str, Table], database: Database) -> None:
        deferred = [Notification(*fields) for fields in database.get_metadata(self._deferred_key, [])]
        for notification in deferred:
            self._failures.setdefault(_get_identity(notification), _FailureRecord(_MAX_REFUSALS, _MAX_REFUSALS))
        stored = filter(self._is_routed, parse_notification_table(tables[NOTIFICATIONS_TABLE]))
        routed = list(dict.fromkeys([*deferred, *stored]))
        delivered_ids = set(database.get_metadata(self._metadata_key, [])) & set(map(_get_identity, routed))
        pending = [item for item in drop_superseded(routed) if _get_identity(item) not in delivered_ids]
        # Notifications that have failed are retried one by one, so that a refused one holds back no other.
        retries = [item for item in pending if _get_identity(item) in self._failures]
        retries.sort(key=lambda item: self._failures[_get_identity(item)].attempt_count)
        new_messages = self._pack_messages([item for item in pending if _get_identity(item) not in self._failures])
        failed: list[_FailureRecord] = []

        def attempt_delivery(message: Message) -> None:
            identities = list(map(_get_identity, message.notifications))
            if not self._send_message(message, database):
                for identity in identities:
                    failed.append(self._failures.setdefault(identity, _FailureRecord()))
                    failed[-1].attempt_count += 1
                return
            delivered_ids.update(identities)
            self._store_delivered_ids(database, delivered_ids)
            # Apprise reports a refusal and an outage alike. A success after a failure shows that the service is up.
            while failed:
                failed.pop().refusal_count += 1

        for notification in retries:
            if len(failed) < _MAX_CONSECUTIVE_FAILURES:
                refusal_count = self._failures[_get_identity(notification)].refusal_count
                [message] = self._pack_messages([_simplify_notification(notification, refusal_count)])
                attempt_delivery(message._replace(notifications=[notification]))
        for message in new_messages:
            attempt_delivery(message)
        undelivered = [item for item in pending if _get_identity(item) not in delivered_ids]
        if any(self._failures[_get_identity(item)].refusal_count < _MAX_REFUSALS for item in undelivered):
            raise RetryableError("the service did not accept the notification. `apprise -vv -b test URL` shows why")
        if undelivered != deferred:
            self._defer_notifications(database, undelivered, deferred)
        self._failures.clear()

    def _defer_notifications(
        self, database: Database, notifications: list[Notification], already_deferred: list[Notification]
    ) -> None:
        newly_deferred = [item for item in notifications if item not in already_deferred]
        for notification in newly_deferred:
            log.error('%s keeps refusing "%s"; it is retried with each later message', self.label, notification.title)
        with database.begin_transaction():
            database.set_metadata(self._deferred_key, list(map(list, notifications)))
            database.increment_counters({"notifications_refused": len(newly_deferred)})

    def _is_routed(self, notification: Notification) -> bool:
        config = self._notify_config
        if notification.kind == "test":
            return True
        is_rule_selected = (
            config.rules is None
            or not notification.rules
            or not set(config.rules).isdisjoint(notification.rules.split())
        )
        group = None if notification.group == ALL_GROUPS else notification.group
        return is_rule_selected and config.accepts_message(group, notification.severity)

    def _pack_messages(self, notifications: list[Notification]) -> list[Message]:
        with_paths = list(map(self._insert_config_path, notifications))
        return pack_messages(self._stream_name, with_paths, self._service.fits_message)

    def _insert_config_path(self, notification: Notification) -> Notification:
        start, newline, last_line = notification.body.rpartition("\n")
        last_line = last_line.replace("alert ack CONFIG", f"alert ack {self._config_argument}")
        return notification._replace(body=start + newline + last_line)

    def _send_message(self, message: Message, database: Database) -> bool:
        """Send `message` with its plots, and without them if the service refuses that."""
        images = self._render_plots(message, database) if self._service.takes_attachments else []
        return self._service.send_message(message, images) or (bool(images) and self._service.send_message(message, []))

    def _render_plots(self, message: Message, database: Database) -> list[bytes]:
        specs = [PlotSpec(**json.loads(item.plot)) for item in message.notifications if item.plot]
        try:
            images = [_import_plot_renderer()(spec, ResultStore(database)) for spec in specs[:_MAX_PLOTS_PER_MESSAGE]]
        except Exception:
            log.exception("%s: cannot draw a plot; the message is sent without it", self.label)
            return []
        return [image for image in images if image]

    def _store_delivered_ids(self, database: Database, delivered_ids: set[str]) -> None:
        with database.begin_transaction():
            database.set_metadata(self._metadata_key, sorted(delivered_ids))


def send_problem(config: Config, stream_name: str, title: str, body: str, severity: Severity = "critical") -> None:
    """Notify of a problem without using the stream's store, as when it crashes repeatedly. Return immediately.

    Each notifier gets a thread that retries for about half an hour. Where the store works, prefer
    `core.notifications.build_problem_table`, whose rows survive a restart.
    """
    notification = Notification(time.time(), "", "problem", severity, title, body)

    def deliver_problem(notify_config: NotifyConfig) -> None:
        service = AppriseService(notify_config.url.get_secret_value())
        [message] = pack_messages(stream_name, [notification], service.fits_message)
        for retry_delay_s in _PROBLEM_RETRY_DELAYS_S:
            if service.send_message(message, []):
                return
            time.sleep(retry_delay_s)
        log.error('%s: a notifier did not accept "%s"', stream_name, title)

    for notify_config in config.notify:
        if notify_config.serves_stream(stream_name) and notify_config.accepts_message(None, severity):
            threading.Thread(target=deliver_problem, args=[notify_config], name="problem", daemon=True).start()


def _simplify_notification(notification: Notification, refusal_count: int) -> Notification:
    """Remove more of the content after more refusals, until no text of the stream remains that could be the cause."""
    if refusal_count >= _MAX_REFUSALS_WITH_BODY:
        notification = notification._replace(body=_FALLBACK_BODY)
    if refusal_count >= _MAX_REFUSALS_WITH_TITLE:
        notification = notification._replace(title=f"{notification.kind} ({notification.severity})")
    return notification


def _import_plot_renderer() -> Any:
    from somstream.runtime.sinks.notification_plot import render_plot

    return render_plot


def _get_identity(notification: Notification) -> str:
    """Return a key that is unique among the notifications of one stream."""
    return _compute_hash(repr((notification[:5], notification.group, notification.alert_ids)))


def _compute_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
