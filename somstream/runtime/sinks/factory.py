"""Build a stream's sinks from the config. A new kind of sink is added here."""

from somstream.config import Config
from somstream.runtime.mqtt.client import MqttConnection
from somstream.runtime.sinks.influxdb import InfluxSink
from somstream.runtime.sinks.mqtt_alerts import MqttAlertSink
from somstream.runtime.sinks.notifications import AppriseSink
from somstream.runtime.sinks.outbox import Sink


def create_sinks(config: Config, stream_name: str, connection: MqttConnection) -> list[Sink]:
    sinks: list[Sink] = [MqttAlertSink(connection, stream_name)]
    if config.influxdb:
        sinks.append(InfluxSink(config.influxdb, stream_name))
    for notifier_number, notify_config in enumerate(config.notify, 1):
        if notify_config.serves_stream(stream_name):
            sinks.append(AppriseSink(config, notify_config, stream_name, notifier_number))
    return sinks
