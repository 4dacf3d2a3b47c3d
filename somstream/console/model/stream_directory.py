"""All streams of a config: the worst state of each, and a full connection to the one that is displayed."""

from contextlib import ExitStack
from typing import Literal, NamedTuple, Self

from somstream.config import Config
from somstream.console.model.formatting import format_count
from somstream.console.model.mqtt_source import MqttDataSource
from somstream.console.model.triage import CRITICAL, WARNING, get_alert_rows
from somstream.core.service_config import SEVERITIES

_SUMMARY_TOPIC_SUFFIXES = ("status", "bay")
_LEVELS_BY_URGENCY = ("good", "accent", "muted", "warning", "danger")


class StreamSummary(NamedTuple):
    """`level` names a color of the theme."""

    stream_name: str
    level: Literal["good", "muted", "accent", "warning", "danger"]
    text: str

    @property
    def urgency(self) -> int:
        return _LEVELS_BY_URGENCY.index(self.level)


class StreamDirectory:
    """Connected while it is used as a context manager. `data_source` is that of the displayed stream."""

    def __init__(self, config: Config, stream_name: str) -> None:
        self._config = config
        self.data_source = MqttDataSource(config, stream_name)
        self.stream_names = list(config.streams)
        monitored_names = self.stream_names if len(self.stream_names) > 1 else []
        self._monitors = [MqttDataSource(config, name, _SUMMARY_TOPIC_SUFFIXES) for name in monitored_names]
        self._monitor_connections = ExitStack()
        self._source_connection = ExitStack()

    def __enter__(self) -> Self:
        self._source_connection.enter_context(self.data_source)
        for monitor in self._monitors:
            self._monitor_connections.enter_context(monitor)
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._source_connection.close()
        self._monitor_connections.close()

    def open_stream(self, stream_name: str) -> MqttDataSource:
        """Disconnect from the displayed stream, and return a new data source for `stream_name`."""
        self._source_connection.close()
        self.data_source = self._source_connection.enter_context(MqttDataSource(self._config, stream_name))
        return self.data_source

    def get_summaries(self) -> list[StreamSummary]:
        """Return the state of each stream, or nothing if there is only one."""
        for monitor in self._monitors:
            monitor.apply_messages()
        return [_summarize_stream(monitor) for monitor in self._monitors]


def _summarize_stream(monitor: MqttDataSource) -> StreamSummary:
    """Return the worse of the connection's status and the most severe firing alerts."""
    stream_name = monitor.state.source_name
    status = monitor.get_banner_status()
    has_problem = status.level == "warning" and monitor.state.status and monitor.state.status.problems
    summaries = [StreamSummary(stream_name, status.level, "Reports a problem" if has_problem else status.label)]
    alerts = get_alert_rows(monitor.state.live_bay) if monitor.state.live_bay else []
    if alerts and alerts[0].level >= WARNING:
        level = alerts[0].level
        text = format_count(sum(alert.level == level for alert in alerts), f"{SEVERITIES[level]} alert")
        summary = StreamSummary(stream_name, "danger" if level == CRITICAL else "warning", text)
        # The alerts of a stream that is down may be outdated.
        summaries.insert(1 if status.level == "danger" else 0, summary)
    return max(summaries, key=lambda summary: summary.urgency)
