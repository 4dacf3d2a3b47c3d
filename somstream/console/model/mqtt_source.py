"""Update the console state from a running stream over MQTT.

Only the newest message of each topic is buffered, so a slow window drops frames and never falls behind.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self

from somstream.config import Config
from somstream.console.model.connection_status import (
    CONNECT_TIMEOUT_S,
    BannerStatus,
    ConnectionInfo,
    get_banner_status,
)
from somstream.console.model.history import LoadedHistory
from somstream.console.model.local_time import localize_times
from somstream.console.model.state import ConsoleState, Notification
from somstream.console.model.view_models import StatusMessage, StoredPeriod, parse_retained_view
from somstream.core.commands import EDIT_ACTIONS, Command, get_operator_name
from somstream.core.history_schemas import HistoryView, SeriesQuery
from somstream.core.packing import unpack
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.core.topics import REPLY
from somstream.core.view_schemas import BayView, TrophicView, parse_view
from somstream.runtime.mqtt.client import StreamClient

TOPIC_SUFFIXES = ("status", "map", "bay", "grid", "field/+", "signal", "trials", f"{REPLY}/+")
REPLY_TIMEOUT_S = 15
MIN_REFRESH_INTERVAL_S = 1
STALE_SIGNAL_TIMEOUT_S = 5
_RETRY_DELAY_S = 60
_MAX_PENDING_COMMANDS = 16

logger = logging.getLogger(__name__)

_RequestType = Literal["command", "historical_views", "series"]
_ReplyHandler = Callable[[dict[str, Any]], None]
_ErrorHandler = Callable[[str], None]


class _PendingRequest(NamedTuple):
    request_type: _RequestType
    sent_time_s: float
    on_reply: _ReplyHandler
    on_error: _ErrorHandler


class _ConnectionState(NamedTuple):
    is_connected: bool
    changed_time_s: float


class MqttDataSource:
    """A `DataSource` for one stream. It is connected while it is used as a context manager."""

    def __init__(self, config: Config, stream_name: str, topic_suffixes: Sequence[str] = TOPIC_SUFFIXES) -> None:
        self._topic_suffixes = topic_suffixes
        self._stream_config = config.get_stream(stream_name)[1]
        self.state = ConsoleState(stream_name, self._stream_config.kind)
        self.rejected_count = 0
        self._client = StreamClient(config, stream_name)
        # The client's thread writes these two. Setting or popping a key and replacing a tuple are atomic, so no lock
        # is needed.
        self._pending_messages: dict[str, bytes] = {}
        self._connection_state = _ConnectionState(False, time.monotonic())
        self._last_status_time_s = time.monotonic()
        self._pending_requests: dict[str, _PendingRequest] = {}
        self._last_query_keys: dict[_RequestType, tuple[Any, ...]] = {}
        self._next_refresh_time_s = 0.0
        self._edit_count = 0
        self._queued_commands: deque[Command] = deque()
        self._command_outcomes: list[Notification] = []
        self._initial_newest_reading_s: float | None = None

    def __enter__(self) -> Self:
        self._client.start(self.receive_message, self._on_connection_change, self._topic_suffixes)
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._client.stop()

    def receive_message(self, topic_suffix: str, payload: bytes) -> None:
        self._pending_messages[topic_suffix] = payload

    def update_state(self) -> None:
        self.apply_messages()
        self._expire_pending_requests()
        self._send_queued_commands()
        self._request_series()
        if self.state.live_bay and self._is_online():
            self._request_historical_views()

    def apply_messages(self) -> None:
        """Apply the messages that have arrived, without sending any request."""
        for topic_suffix in list(self._pending_messages):
            try:
                self._process_message(topic_suffix, self._pending_messages.pop(topic_suffix))
            except ValueError as error:
                self.rejected_count += 1
                logger.debug("rejected a message on %r: %s", topic_suffix, error)
                self.state.show_notification(f"Rejected a malformed message on “{topic_suffix[:60]}”.", is_error=True)

    def get_banner_status(self) -> BannerStatus:
        is_connected, changed_time_s = self._connection_state
        now_s = time.monotonic()
        connection_info = ConnectionInfo(
            address=str(self._client.connection.endpoint),
            is_connected=is_connected,
            error_message=self._client.connection.problem,
            state_duration_s=now_s - changed_time_s,
            status_age_s=now_s - self._last_status_time_s,
        )
        config_path = str(self._client.config.path)
        banner_status = get_banner_status(connection_info, self.state.status, self._get_stale_timeout_s(), config_path)
        if not self.state.is_live and not banner_status.message and banner_status.level != "muted":
            return BannerStatus("accent", "Looking back")
        return banner_status

    def send_command(self, command: Command) -> None:
        self.state.history.is_updating |= command.action in EDIT_ACTIONS
        self._edit_count += command.action in EDIT_ACTIONS
        self._queued_commands.append(command)
        self._send_queued_commands()

    def is_loading_finished(self) -> bool:
        if self._client.connection.problem:
            return True
        state = self.state
        is_connected, changed_time_s = self._connection_state
        if not is_connected:
            return False
        if self._is_online() and (self._pending_requests or self._is_outdated(state.bay)):
            return False
        has_current_fields = state.trophic is not None and not self._is_outdated(state.trophic)
        has_all_views = state.status and state.map and (state.signal or has_current_fields)
        # A stream may have no fields, so the wait for them has a timeout.
        timeout_s = 0.5 if has_all_views else CONNECT_TIMEOUT_S
        return time.monotonic() - changed_time_s > timeout_s

    def _is_outdated(self, view: BayView | TrophicView | None) -> bool:
        """Return whether `view` predates the newest reading of the first status, as it may after a burst of input."""
        if self._initial_newest_reading_s is None:
            return False
        return view is None or view.time is None or view.time < self._initial_newest_reading_s - 1

    def _get_stale_timeout_s(self) -> float:
        """Return the time without input after which the data is stale.

        A scanner sends continuously. A station may report every minute or every month, so its interval is used.
        """
        if self._stream_config.kind == "meg":
            return STALE_SIGNAL_TIMEOUT_S
        bay = self.state.live_bay
        interval_s = self.state.history.get_interval_s(bay) if bay else 0
        return max(self._stream_config.alerts.silence.at_least_h * SECONDS_PER_HOUR, 2 * interval_s)

    def _is_online(self) -> bool:
        status = self.state.status
        return self._connection_state.is_connected and status is not None and status.state == "online"

    def _on_connection_change(self, is_connected: bool) -> None:
        if is_connected != self._connection_state.is_connected:
            self._connection_state = _ConnectionState(is_connected, time.monotonic())

    # Incoming messages

    def _process_message(self, topic_suffix: str, payload: bytes) -> None:
        if topic_suffix == "status":
            self._process_status(payload)
        elif topic_suffix.startswith(f"{REPLY}/"):
            self._process_reply(topic_suffix.partition("/")[2], payload)
        elif payload:
            self.state.set_view(topic_suffix, parse_retained_view(topic_suffix, unpack(payload)))
        else:
            # In MQTT, an empty payload deletes the retained message.
            self.state.set_view(topic_suffix, None)

    def _process_status(self, payload: bytes) -> None:
        status = StatusMessage.model_validate_json(payload)
        if self.state.status is None and status.newest_reading:
            self._initial_newest_reading_s = status.newest_reading.timestamp()
        self.state.status = status
        self._last_status_time_s = time.monotonic()

    def _process_reply(self, request_id: str, payload: bytes) -> None:
        request = self._pending_requests.pop(request_id, None)
        if request is None:
            return
        try:
            reply = unpack(payload)
            if "error" in reply:
                request.on_error(str(reply["error"]))
            else:
                request.on_reply(reply)
        except ValueError:
            request.on_error("The daemon's reply is malformed. Are the daemon and the console of the same version?")
            raise

    # Requests and their replies

    def _expire_pending_requests(self) -> None:
        for request_id, request in list(self._pending_requests.items()):
            if time.monotonic() - request.sent_time_s > REPLY_TIMEOUT_S:
                del self._pending_requests[request_id]
                self._last_query_keys.pop(request.request_type, None)
                request.on_error(f"The daemon has not answered within {REPLY_TIMEOUT_S} s.")

    def _count_pending_requests(self, request_type: _RequestType) -> int:
        return sum(request.request_type == request_type for request in self._pending_requests.values())

    def _send_queued_commands(self) -> None:
        # A command that waited for a connection would take effect at an unknown later time.
        if self._queued_commands and not self._is_online():
            self._queued_commands.clear()
            is_partial = self._command_outcomes or self._count_pending_requests("command")
            prefix = "Some actions were not sent" if is_partial else "Nothing was sent"
            self._on_command_outcome(f"{prefix}: the daemon cannot be reached.", is_error=True)
        while self._queued_commands and self._count_pending_requests("command") < _MAX_PENDING_COMMANDS:
            command = self._queued_commands.popleft()
            self._client.send_command(command.model_copy(update={"by": get_operator_name()}))
            self._pending_requests[command.id] = _PendingRequest(
                "command",
                time.monotonic(),
                lambda reply: self._on_command_outcome(str(reply.get("done", "Done.")), is_error=False),
                partial(self._on_command_outcome, is_error=True),
            )

    def _on_command_outcome(self, text: str, *, is_error: bool) -> None:
        """Show the outcome of a command, or one summary once the last of several has ended."""
        self._command_outcomes.append(Notification(text, is_error))
        if self._queued_commands or self._count_pending_requests("command"):
            return
        outcomes = self._command_outcomes
        self._command_outcomes = []
        errors = [outcome.text for outcome in outcomes if outcome.is_error]
        if len(outcomes) > 1:
            text = f"{len(outcomes) - len(errors)} of {len(outcomes)} actions are done. {errors[0] if errors else ''}"
        self.state.show_notification(localize_times(text.strip(), self.state.zone), is_error=bool(errors))

    def _send_query(
        self,
        request_type: _RequestType,
        query_key: tuple[Any, ...],
        query: dict[str, Any],
        on_reply: _ReplyHandler,
        on_error: _ErrorHandler,
    ) -> None:
        """Send `query` unless one of `request_type` is pending, or the previous one had the same `query_key`.

        Dragging the time slider therefore queues no queries.
        """
        if self._count_pending_requests(request_type) or self._last_query_keys.get(request_type) == query_key:
            return
        self._last_query_keys[request_type] = query_key
        request_id = self._client.send_query(query)
        self._pending_requests[request_id] = _PendingRequest(request_type, time.monotonic(), on_reply, on_error)

    def _request_historical_views(self) -> None:
        time_s = self.state.history_time_s
        if time_s is None:
            self._last_query_keys.pop("historical_views", None)
        else:
            # An edit changes the plotted alerts and edits, and with them the past views.
            loaded = self.state.history.loaded
            query_key = (time_s, loaded and (loaded.view.edits["id"].tolist(), len(loaded.view.alerts["rule"])))
            on_reply = partial(self._on_historical_views, time_s)
            self._send_query("historical_views", query_key, {"at": time_s}, on_reply, self._on_historical_views_error)

    def _on_historical_views_error(self, error_message: str) -> None:
        # The views of another time must not pass for those of the requested one.
        self.state.set_history_time(None)
        self.state.show_notification(f"Cannot look back: {error_message}", is_error=True)

    def _on_historical_views(self, time_s: float, reply: dict[str, Any]) -> None:
        views = reply.get("views")
        if not isinstance(views, dict):
            raise ValueError(f'"views" in the reply has type {type(views).__name__}; expected a mapping')
        self.state.set_historical_views(time_s, {key: parse_retained_view(key, view) for key, view in views.items()})

    def _request_series(self) -> None:
        """Query what the History panel should show, and repeat the query after the daemon has committed more rows."""
        state = self.state
        query = state.build_series_query()
        if query is None:
            return
        if not self._is_online():
            if not state.history.loaded or state.history.loaded.query != query:
                self._on_series_error("The daemon cannot be reached.")
            self._last_query_keys.pop("series", None)
            return
        history = state.history
        selection = (query.stations, query.variables, history.fixed_period, history.preset, state.history_time_s)
        is_refresh = self._last_query_keys.get("series", (None,))[0] == selection
        if is_refresh and time.monotonic() < self._next_refresh_time_s:
            return
        revised_edit_count = self._edit_count if self._has_finished_revisions() else None
        query_key = (
            selection,
            query,
            state.status and state.status.committed,
            history.is_updating and revised_edit_count,
        )
        if self._last_query_keys.get("series", (None,))[1:] == query_key[1:]:
            return
        on_reply = partial(self._on_series, query, time.monotonic(), revised_edit_count)
        self._send_query("series", query_key, {"series": query.model_dump()}, on_reply, self._on_series_error)

    def _has_finished_revisions(self) -> bool:
        status = self.state.status
        has_commands = self._queued_commands or self._count_pending_requests("command")
        return status is not None and not (has_commands or status.revising or status.backlog)

    def _on_series(
        self, query: SeriesQuery, sent_time_s: float, revised_edit_count: int | None, reply: dict[str, Any]
    ) -> None:
        """`revised_edit_count` is the number of this window's edits, if all were revised when `query` was sent."""
        state = self.state
        state.history.is_updating &= revised_edit_count != self._edit_count
        state.history.loaded = LoadedHistory(query, parse_view(HistoryView, reply))
        state.history.error_message = ""
        stored_period = StoredPeriod.model_validate(reply)
        if stored_period.first is not None and stored_period.last is not None:
            state.stored_time_range_s = (stored_period.first, stored_period.last)
        state.increment_revision("series")
        # A daemon that replies slowly is queried less often.
        latency_s = time.monotonic() - sent_time_s
        self._next_refresh_time_s = time.monotonic() + max(MIN_REFRESH_INTERVAL_S, 5 * latency_s)

    def _on_series_error(self, error_message: str) -> None:
        self._next_refresh_time_s = time.monotonic() + _RETRY_DELAY_S
        if self.state.history.error_message != error_message:
            self.state.history.loaded = None
            self.state.history.error_message = error_message
            self.state.increment_revision("series")
