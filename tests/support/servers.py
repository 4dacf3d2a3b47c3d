"""Real servers on free loopback ports, and the daemon as users start it."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path

from somstream.config import load_config
from somstream.core.errors import SomstreamError
from somstream.runtime.mqtt.status import fetch_status
from tests.support.requirements import require_program, wait_until

# Below the ports that the system gives to outgoing connections, one of which could take a port before its server does.
_FIRST_PORT = 16_000
_PORTS_PER_WORKER = 1000
_MAX_WORKER_COUNT = 16
_port_counter = itertools.count(os.getpid())


def find_free_port():
    """Return the next unused port of this pytest-xdist worker's own range."""
    worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % _MAX_WORKER_COUNT
    for offset in itertools.islice(_port_counter, _PORTS_PER_WORKER):
        port = _FIRST_PORT + worker_index * _PORTS_PER_WORKER + offset % _PORTS_PER_WORKER
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError(f"all {_PORTS_PER_WORKER} ports of worker {worker_index} are in use")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run_somstream(*arguments, check=True, **options):
    completed = subprocess.run(
        [sys.executable, "-m", "somstream", *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in completed.stderr, completed.stderr
    assert not check or completed.returncode == 0, completed.stderr
    return completed


class Server:
    """A server process, used as a context manager. It can be stopped and restarted."""

    command: list
    log_path: Path
    environment = None
    process = None
    restart_signal = signal.SIGTERM

    def start_process(self):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | (self.environment or {}),
            )
        return self

    def start(self):
        return self.start_process().wait_until_ready()

    def wait_until_ready(self):
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_ready(), 180, f"{self.command} to start")
            assert self.process.poll() is None, self.log
        except BaseException:
            self.kill_process()
            raise
        return self

    def is_ready(self):
        return is_listening(self.port)

    def restart(self):
        self.stop(self.restart_signal)
        self.start()

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(60)

    def kill_process(self):
        self.stop(signal.SIGKILL)

    @property
    def log(self):
        return self.log_path.read_text()

    def __enter__(self):
        return self if self.process else self.start()

    def __exit__(self, *_):
        self.stop()


class Mosquitto(Server):
    """With Mosquitto's own defaults, unless `settings` says otherwise."""

    def __init__(self, directory, settings="allow_anonymous true"):
        self.port = find_free_port()
        self.log_path = directory / "mosquitto.log"
        path = directory / "mosquitto.conf"
        user = "user root" if os.geteuid() == 0 else ""
        path.write_text(
            f"{user}\npersistence true\npersistence_location {directory}/\nlistener {self.port} 127.0.0.1\n{settings}\n"
        )
        self.command = [require_program("mosquitto", "mosquitto"), "-c", str(path)]
        self.config_section = f'[mqtt]\nurl = "mqtt://127.0.0.1:{self.port}"\n'


class Nats(Server):
    """A NATS server with its MQTT listener, which needs JetStream. The default `mqtt_settings` are the manual's."""

    # Lame duck mode. On SIGTERM, NATS 2.9.10 drops acknowledged messages from its own store.
    restart_signal = signal.SIGUSR2

    def __init__(self, directory, mqtt_settings='ack_wait: "2s"'):
        self.port = find_free_port()
        self.log_path = directory / "nats.log"
        path = directory / "nats.conf"
        path.write_text(f"""
            server_name: test
            listen: "127.0.0.1:{find_free_port()}"
            max_payload: 16MB
            jetstream {{ store_dir: "{directory}/nats" }}
            mqtt {{ listen: "127.0.0.1:{self.port}", {mqtt_settings} }}
        """)
        self.command = [require_program("nats-server", "nats-server"), "-c", str(path)]
        self.config_section = f'[mqtt]\nurl = "mqtt://127.0.0.1:{self.port}"\n'


class Epmd(Server):
    """Erlang's port mapper. RabbitMQ would otherwise start one that outlives it."""

    def __init__(self, directory):
        self.port = find_free_port()
        self.log_path = directory / "epmd.log"
        self.command = [require_program("epmd", "erlang-base"), "-address", "127.0.0.1", "-port", str(self.port)]


class RabbitMQ(Server):
    """RabbitMQ with only its MQTT listener. Its start script must be on PATH."""

    def __init__(self, directory):
        self.port = find_free_port()
        self.log_path = directory / "rabbitmq.log"
        self.command = [require_program("rabbitmq-server", "rabbitmq-server")]
        self.config_section = f'[mqtt]\nurl = "mqtt://127.0.0.1:{self.port}"\n'
        self._epmd = Epmd(directory)
        (directory / "rabbitmq.conf").write_text(
            f"listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            "mqtt.max_session_expiry_interval_seconds = infinity\n"
        )
        (directory / "enabled_plugins").write_text("[rabbitmq_mqtt].")
        self.environment = {
            "HOME": str(directory),
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false +sbwt none",
            "ERL_EPMD_PORT": str(self._epmd.port),
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(find_free_port()),
            "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(directory / "rabbitmq"),
            "RABBITMQ_LOG_BASE": str(directory),
            "RABBITMQ_LOGS": "-",
        }

    def __enter__(self):
        self._epmd.start()
        try:
            return super().__enter__()
        except BaseException:
            self._epmd.stop()
            raise

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self._epmd.stop()


class InfluxDB(Server):
    def __init__(self, directory, http=""):
        self.port = find_free_port()
        self.log_path = directory / "influxd.log"
        path = directory / "influxdb.conf"
        path.write_text(f"""
            reporting-enabled = false
            bind-address = "127.0.0.1:{find_free_port()}"
            [meta]
            dir = "{directory}/influx/meta"
            [data]
            dir = "{directory}/influx/data"
            wal-dir = "{directory}/influx/wal"
            [monitor]
            store-enabled = false
            [http]
            bind-address = "127.0.0.1:{self.port}"
            log-enabled = false
            {http}
        """)
        self.command = [require_program("influxd", "influxdb"), "-config", str(path)]
        self.url = f"http://127.0.0.1:{self.port}"
        self.config_section = f'[influxdb]\nurl = "{self.url}"\ndatabase = "somstream"\n'

    def query_rows(self, text, database="somstream"):
        """Return the result rows as dicts."""
        body = urllib.parse.urlencode({"q": text, "db": database}).encode()
        with urllib.request.urlopen(f"{self.url}/query", body, timeout=60) as response:
            series = json.load(response)["results"][0].get("series", [])
        return [
            dict(zip(result_series["columns"], row, strict=True))
            for result_series in series
            for row in result_series.get("values", [])
        ]

    def count_points(self, measurement, field, database="somstream"):
        rows = self.query_rows(f'SELECT count("{field}") FROM "{measurement}"', database)
        return rows[0]["count"] if rows else 0


def build_embedded_broker_section():
    return f'[broker]\nlisten = "127.0.0.1:{find_free_port()}"\n'


class Daemon(Server):
    """`with Daemon(config_path) as daemon:` returns once every stream is online."""

    def __init__(self, config_path, *streams, environment=None):
        self.path = Path(config_path)
        self.environment = environment
        self.config = load_config(self.path)
        self.stream_names = self.config.get_stream_names(list(streams))
        self.log_path = self.path.with_suffix(f".{'.'.join(self.stream_names)}.log")
        self.command = [sys.executable, "-m", "somstream", "run", str(self.path)]
        self.command += [f"--stream={name}" for name in streams]

    def start_process(self):
        self._log_start = len(self.log) if self.log_path.exists() else 0
        return super().start_process()

    def is_ready(self):
        return all(
            f"{name} is online" in self.log[self._log_start :] and self.is_online(name) for name in self.stream_names
        )

    def get_status(self, name=None):
        try:
            return fetch_status(self.config, name or self.stream_names[0]) or {}
        except SomstreamError:
            return {}

    def is_online(self, name=None):
        return self.get_status(name).get("state") == "online"

    def get_counter(self, counter_name, name=None):
        return self.get_status(name).get("counts", {}).get(counter_name, 0)

    def get_worker_pids(self):
        """Return the worker process ids in start order."""
        import psutil

        return sorted(child.pid for child in psutil.Process(self.process.pid).children())
