"""One stream of a daemon fails at every start, while a gateway feeds both it and a healthy stream."""

import itertools
import json
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing

import pytest

from somstream.config import load_config
from somstream.runtime.mqtt.client import Publisher
from somstream.runtime.mqtt.status import get_stream_status
from somstream.runtime.storage.database import Database, get_store_path
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, build_embedded_broker_section, find_free_port
from tests.support.streams import generate_messages, serve_scripted_http, write_config


def add_to_schema_version(store_path, increment):
    with closing(sqlite3.connect(store_path)) as connection:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        connection.execute(f"PRAGMA user_version = {version + increment}")


def test_crash_loop_is_reported_and_loses_no_input_of_either_stream(tmp_path):
    notifications = []
    http_address = f"127.0.0.1:{find_free_port()}"
    with serve_scripted_http(lambda path, headers, body: notifications.append(json.loads(body)) or 200) as address:
        sections = [f'[[notify]]\nurl = "json://{address}"', f'[http]\nlisten = "{http_address}"']
        config_path = write_config(tmp_path, build_embedded_broker_section(), *sections, streams=["bad", "good"])
        config = load_config(config_path)
        config.data_dir.mkdir()
        store_path = get_store_path(config, "bad")
        Database(store_path).close()
        add_to_schema_version(store_path, 100)
        with Daemon(config_path).start_process() as daemon:
            wait_until(lambda: daemon.is_online("good"), 180)
            with Publisher(config) as gateway:
                for message in itertools.chain(
                    *zip(*(generate_messages(60, name) for name in config.streams), strict=True)
                ):
                    gateway.send_message(message)
            wait_until(lambda: daemon.get_counter("stored", "good") == 60)

            wait_until(lambda: notifications)
            assert notifications[0]["title"].endswith("bad fails repeatedly")
            assert "Upgrade somstream" in notifications[0]["message"]
            assert any("the stream failed" in problem for problem in get_stream_status(config, "bad")["problems"])
            with pytest.raises(urllib.error.HTTPError, match="503") as response:
                urllib.request.urlopen(f"http://{http_address}/-/healthy")
            assert response.value.read() == b"not healthy: bad\n"

            add_to_schema_version(store_path, -100)
            wait_until(lambda: daemon.get_counter("stored", "bad") == 60, 120)
    assert len(notifications) == 1
