"""Publish one MQTT message for each alert."""

import orjson

from somstream.core.table import Table
from somstream.core.topics import build_topic
from somstream.files.tables.serializers import serialize_json
from somstream.runtime.mqtt.client import MqttConnection
from somstream.runtime.storage.database import Database

_CONNECT_TIMEOUT_S = 5


class MqttAlertSink:
    """Publishes each alert as JSON on the stream's `alerts` topic."""

    label = "the alerts topic"
    destination = "alerts on MQTT"
    table_name: str | None = "alert_log"
    batch_delay_s = 0.0

    def __init__(self, connection: MqttConnection, stream_name: str) -> None:
        self._connection = connection
        self._topic = build_topic(stream_name, "alerts")

    def deliver_tables(self, tables: dict[str, Table], database: Database) -> None:
        # Messages of an earlier attempt are flushed first, so that retries do not accumulate in the client.
        self._connection.wait_until_connected(_CONNECT_TIMEOUT_S)
        self._connection.wait_until_acknowledged()
        for alert in orjson.loads(serialize_json(tables["alert_log"])):
            self._connection.publish(self._topic, orjson.dumps(alert))
        self._connection.wait_until_acknowledged()
