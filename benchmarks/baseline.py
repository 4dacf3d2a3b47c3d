"""The comparison script that a user might write: paho, json, MiniSom and influxdb-client's batching writer.

It gives no delivery guarantee. Usage: python -m benchmarks.baseline MQTT_PORT INFLUXDB_URL DATABASE [JOURNAL]

With JOURNAL, each message is appended to that file and synced before paho acknowledges it.
"""

import json
import os
import sys

import numpy as np
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.service.write_service import WriteService
from minisom import MiniSom
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

VARIABLES = ["chl", "no3", "po4", "do", "sal", "temp"]
mqtt_port, influxdb_url, database, *journal_paths = sys.argv[1:]
journal_descriptor = os.open(journal_paths[0], os.O_WRONLY | os.O_CREAT | os.O_APPEND) if journal_paths else None


def post_write(self, org, bucket, body, **options):
    """Send the writer's request to /write, because InfluxDB 1.6 has no /api/v2."""
    query = [("db", bucket), ("precision", "s")]
    headers = {"Content-Type": "text/plain"}
    return self.api_client.call_api("/write", "POST", query_params=query, header_params=headers, body=body)


WriteService.post_write = post_write
writer = InfluxDBClient(influxdb_url, org="-").write_api()
som = MiniSom(10, 10, len(VARIABLES), random_seed=0)
training_step = 0


def handle_message(client, userdata, message):
    global training_step
    if journal_descriptor is not None:
        os.write(journal_descriptor, message.payload)
        os.fdatasync(journal_descriptor)
    readings = json.loads(message.payload)
    for reading in readings if isinstance(readings, list) else [readings]:
        sample = np.array([reading[name] for name in VARIABLES])
        winner = som.winner(sample)
        som.update(sample, winner, training_step, 10**7)
        training_step += 1
        point = Point("bay").tag("station", reading["station"]).time(reading["time"], WritePrecision.S)
        for name in VARIABLES:
            point.field(name, float(reading[name]))
        writer.write(database, record=point.field("neuron", int(winner[0] * 10 + winner[1])))


client = Client(CallbackAPIVersion.VERSION2)
client.on_connect = lambda *_: client.subscribe("somstream/bay/in/#", qos=1)
client.on_subscribe = lambda *_: print("subscribed", flush=True)
client.on_message = handle_message
client.connect("127.0.0.1", int(mqtt_port))
client.loop_forever()
