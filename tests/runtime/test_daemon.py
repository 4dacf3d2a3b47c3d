"""End-to-end tests of the daemon through the command line and MQTT."""

import json
import os
import random
import shlex
import signal
import socket
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import psutil
import pytest

from somstream.config import load_config
from somstream.core.errors import SomstreamError
from somstream.core.packing import unpack
from somstream.core.pipeline import OutgoingMessage
from somstream.runtime.mqtt import file_publisher, status
from somstream.runtime.mqtt.client import Publisher, StreamClient
from tests.runtime.helpers import open_broker
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, Mosquitto, build_embedded_broker_section, find_free_port, run_somstream
from tests.support.streams import (
    export_table,
    generate_messages,
    invoke_command,
    open_subscription,
    send_messages,
    serve_scripted_http,
    write_config,
)


@contextmanager
def open_query_client(config):
    """Yield a connected client, and a dict that fills with reply payloads by topic suffix."""
    replies = {}
    client = StreamClient(config, "bay")
    client.start(replies.__setitem__, suffixes=["reply/+"])
    try:
        client.connection.wait_until_connected(10)
        yield client, replies
    finally:
        client.stop()


def assert_command_fails(*arguments, exit_status=1, message=""):
    completed = run_somstream(*arguments, check=False)
    assert completed.returncode == exit_status
    assert message in completed.stderr


def test_readings_produce_results_alerts_views_and_rejections(tmp_path, broker_section):
    config_path = write_config(tmp_path, broker_section)
    messages = generate_messages(1500)
    malformed = OutgoingMessage(0, "somstream/bay/in/s0", b"\xff{not json")
    with (
        Daemon(config_path) as daemon,
        open_subscription(daemon.config, "somstream/bay/results", "somstream/bay/alerts") as received,
    ):
        send_messages(config_path, [*messages[:700], malformed, *messages[700:], messages[3]])
        results = export_table(config_path, "results")
        alerts = export_table(config_path, "alerts")
        wait_until(lambda: sum(topic.endswith("alerts") for topic, _ in received) == len(alerts))
        with open_subscription(daemon.config, "somstream/bay/map", "somstream/bay/field/chl") as retained_views:
            wait_until(lambda: len(retained_views) >= 2)
        assert "bay: online\n  1500 stored, 1 repeats, 1 rejected" in invoke_command("status", config_path)
    published_rows = [row for topic, payload in received if topic.endswith("results") for row in json.loads(payload)]
    assert [row["chl"] for row in published_rows] == [float(row["chl"]) for row in results]
    assert {(row["rule"], row["status"]) for row in alerts} >= {("eutrophic", "firing")}
    rejections = export_table(config_path, "rejected")
    assert [(row["source"], row["raw"]) for row in rejections] == [(malformed.topic, r"\xff{not json")]
    assert "bay: offline\n  1500 stored" in invoke_command("status", config_path)
    assert daemon.process.returncode == 0
    assert "Traceback" not in daemon.log


@pytest.fixture(scope="module")
def hourly_daemon(tmp_path_factory):
    """A running daemon that has stored 72 hourly readings."""
    with Daemon(write_config(tmp_path_factory.mktemp("hourly"), build_embedded_broker_section())) as daemon:
        send_messages(daemon.path, generate_messages(72, stations=1, step_s=3600))
        yield daemon


def test_alert_test_reports_missing_notifier(hourly_daemon):
    assert "nobody is paged" in invoke_command("alert", "test", hourly_daemon.path)


def test_export_date_range_includes_end_date(hourly_daemon):
    assert len(export_table(hourly_daemon.path, "results", "--start", "2020-09-14", "--end", "2020-09-14")) == 24


def test_export_rejects_xlsx_output_path(hourly_daemon, tmp_path):
    assert_command_fails("export", hourly_daemon.path, "results", "-o", tmp_path / "a.xlsx", exit_status=2)


def test_oversize_input_is_rejected_within_memory_limit(tmp_path, broker_section):
    oversize_payloads = [
        bytes(200 * 2**20),
        b"[" * 10**7,
        b"[%b{}]" % (b"{}," * 200_000),
        b'{"time": 1, "station": "%b"}' % (b"x" * 10**7),
    ]
    oversize_messages = [OutgoingMessage(0, "somstream/bay/in/s0", payload) for payload in oversize_payloads]
    with Daemon(write_config(tmp_path, broker_section)) as daemon:
        send_messages(daemon.path, generate_messages(2))
        for process in map(psutil.Process, [daemon.process.pid, *daemon.get_worker_pids()]):
            limit_bytes = process.memory_info().vms + 190 * 2**20
            process.rlimit(psutil.RLIMIT_AS, (limit_bytes, limit_bytes))
        send_messages(daemon.path, [*oversize_messages, *generate_messages(3)])
        assert daemon.get_counter("stored") == 3
        assert daemon.get_counter("rejected") == 4
    assert daemon.log.count("is online") == 1


def test_publish_fails_when_broker_loses_queued_messages(tmp_path, monkeypatch):
    monkeypatch.setattr(file_publisher, "_REDELIVERY_TIMEOUT_S", 0.1)

    def iter_messages_with_crash(messages):
        yield from messages[:10]
        daemon.kill_process()
        yield from messages[10:40]
        wait_until(lambda: len(received) == 40)
        mosquitto.kill_process()
        mosquitto.start()
        daemon.start()
        yield from messages[40:]

    with (
        Mosquitto(tmp_path) as mosquitto,
        Daemon(write_config(tmp_path, mosquitto.config_section)) as daemon,
        open_subscription(daemon.config, "somstream/bay/in/#") as received,
        pytest.raises(SomstreamError, match="Publish again"),
    ):
        send_messages(daemon.path, iter_messages_with_crash(generate_messages(300)))


@pytest.fixture(scope="module")
def restarted_daemon(tmp_path_factory):
    """A daemon on Mosquitto that has run twice with retained input, and what was observed during each run."""
    directory = tmp_path_factory.mktemp("restarted")
    retained_messages = [
        generate_messages(1)[0]._replace(retain=True),
        OutgoingMessage(0, "somstream/bay/in/s1", b"?", retain=True),
    ]
    runs = []
    with Mosquitto(directory) as mosquitto:
        second_config_path = write_config(directory / "second", mosquitto.config_section)
        for messages in (retained_messages, []):
            with Daemon(write_config(directory, mosquitto.config_section)) as daemon:
                send_messages(daemon.path, messages)
                counts = daemon.get_status()["counts"]
                runs.append((counts, run_somstream("run", second_config_path, check=False)))
        yield daemon, runs


def test_publish_to_offline_stream_reports_unreadable_rows(restarted_daemon, tmp_path):
    table_path = tmp_path / "a.csv"
    table_path.write_text("time,station,chl,temp\n2020-01-01T00:00Z,a,3,20\n2020-13-45T01:00Z,a,4,20\n")
    output = invoke_command("publish", restarted_daemon[0].path, table_path)
    assert "they wait at the broker" in output
    assert "Some input was rejected" in output


def test_retained_input_is_counted_once_across_restarts(restarted_daemon):
    for counts, _ in restarted_daemon[1]:
        assert [counts.get(name, 0) for name in ("stored", "repeats", "rejected")] == [1, 0, 1]


def test_second_daemon_on_same_broker_is_rejected(restarted_daemon):
    for _, second_daemon in restarted_daemon[1]:
        assert second_daemon.returncode == 1
        assert "already running on this broker" in second_daemon.stderr


def test_stale_retained_status_is_reported_as_offline(tmp_path, monkeypatch):
    monkeypatch.setattr(status, "_HEARTBEAT_TIMEOUT_S", 0.1)
    stale_status = json.dumps({"state": "online", "time": time.time() - 600}).encode()
    with Mosquitto(tmp_path) as mosquitto:
        config_path = write_config(tmp_path, mosquitto.config_section)
        with Publisher(load_config(config_path)) as publisher:
            publisher.send_message(OutgoingMessage(0, "somstream/bay/status", stale_status, retain=True))
        assert "bay: offline" in invoke_command("status", config_path)


@pytest.fixture(scope="module", params=["mosquitto", "embedded"])
def loaded_daemon(request, tmp_path_factory):
    """A running daemon on each kind of broker that has stored 300 readings."""
    directory = tmp_path_factory.mktemp("loaded")
    with open_broker(request.param, directory) as section, Daemon(write_config(directory, section)) as daemon:
        send_messages(daemon.path, generate_messages(300))
        yield daemon


def test_commands_are_executed_and_recorded(loaded_daemon):
    invoke_command("model", "freeze", loaded_daemon.path)
    assert_command_fails("model", "label", loaded_daemon.path, 9999, "--as", "high", message="0 to 99")
    assert [row["action"] for row in export_table(loaded_daemon.path, "actions")] == ["freeze", "label"]


def test_history_queries_return_rows_and_views(loaded_daemon):
    with open_query_client(loaded_daemon.config) as (client, replies):
        rows_query_id = client.send_query({"station": "s1", "limit": 7})
        views_query_id = client.send_query({"at": 1_600_010_000})
        wait_until(lambda: len(replies) == 2)
    assert unpack(replies[f"reply/{rows_query_id}"])["table"]["station"].tolist() == ["s1"] * 7
    assert "field/chl" in unpack(replies[f"reply/{views_query_id}"])["views"]


def test_edge_case_queries_are_answered_without_error(loaded_daemon):
    times = [None, -1e11, -1, 0, 1e-300, 1_600_010_000, 1e12]
    values_by_key = {
        "start": times,
        "end": times,
        "at": [None] * 7 + times,
        "limit": [1, 2, 100_000],
        "table": ["results", "alerts", "areas", "health", "", "x'--"],
        "station": [None, "", "s1", "\0"],
    }
    rng = random.Random(0)
    with open_query_client(loaded_daemon.config) as (client, replies):
        for malformed in (b"", b"\xff", b"[" * 100_000, b'{"id": "a/#"}', b'{"id": "a", "at": NaN}'):
            client.connection.publish("somstream/bay/query", malformed)
        for query_count in range(25, 301, 25):
            for _ in range(25):
                client.send_query({key: rng.choice(values) for key, values in values_by_key.items()})
            wait_until(lambda expected=query_count: len(replies) > expected)
    assert "finite number" in unpack(replies.pop("reply/a"))["error"]
    assert [reply["error"] for reply in map(unpack, replies.values()) if "error" in reply] == []
    assert "Traceback" not in loaded_daemon.log


def test_daemon_starts_before_broker_and_survives_broker_restart(tmp_path):
    mosquitto = Mosquitto(tmp_path)
    config_path = write_config(tmp_path, mosquitto.config_section)
    messages = generate_messages(200)
    with Daemon(config_path).start_process() as daemon:
        wait_until(lambda: "no connection to the broker" in daemon.log)
        with mosquitto:
            daemon.wait_until_ready()
            send_messages(config_path, messages[:100])
            mosquitto.kill_process()
            mosquitto.start()
            wait_until(daemon.is_online)
            send_messages(config_path, messages[100:])
            daemon.kill_process()
            wait_until(lambda: daemon.get_status() == {"state": "offline"})
    assert len(export_table(config_path, "results")) == 200


def test_second_daemon_on_same_store_is_rejected(hourly_daemon):
    assert_command_fails("run", hourly_daemon.path, message="already running bay")


def test_second_daemon_on_same_port_is_rejected(hourly_daemon, tmp_path):
    config_path = write_config(tmp_path, hourly_daemon.path.read_text(), streams=[])
    assert_command_fails("run", config_path, message="Cannot listen on")


def test_worker_survives_crash_of_other_worker_and_exits_with_daemon(tmp_path, broker_section):
    config_path = write_config(tmp_path, broker_section, streams=["north", "south"])
    with Daemon(config_path).start_process() as daemon:
        # A kill of every worker before its pipeline has loaded must not end the daemon.
        wait_until(lambda: len(daemon.get_worker_pids()) == 2)
        for pid in daemon.get_worker_pids():
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: daemon.log.count("Restarting the worker") == 2)
        daemon.wait_until_ready()
        online_count = daemon.log.count("is online")
        killed_pid, surviving_pid = daemon.get_worker_pids()
        os.kill(killed_pid, signal.SIGKILL)
        wait_until(lambda: daemon.log.count("is online") > online_count)
        for stream_name in ("north", "south"):
            wait_until(lambda name=stream_name: daemon.is_online(name))
            send_messages(config_path, generate_messages(50, stream_name), stream_name)
        wait_until(lambda: daemon.get_counter("stored", "north") == daemon.get_counter("stored", "south") == 50)
        assert surviving_pid in daemon.get_worker_pids()
        worker = psutil.Process(surviving_pid)
        daemon.kill_process()
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE)


def test_reload_applies_only_valid_config(tmp_path):
    config_path = write_config(tmp_path, build_embedded_broker_section())
    valid_text = config_path.read_text()
    messages = generate_messages(100)

    def reload_config(added_setting, expected_log_text):
        config_path.write_text(valid_text + added_setting)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: expected_log_text in daemon.log)

    with Daemon(config_path) as daemon:
        send_messages(config_path, messages[:50])
        worker_pids = daemon.get_worker_pids()
        reload_config("timzone = 'UTC'", 'unknown key "timzone"')
        reload_config("model.kind = 'kmer'", "model reset")
        assert daemon.get_worker_pids() == worker_pids
        reload_config("variables.do = { unit = 'mg/L' }", "restarted: bay")
        send_messages(config_path, messages[50:])
    rows = export_table(config_path, "results")
    assert len(rows) == 100
    assert rows[0]["do"] == ""
    config_path.write_text(valid_text + "model.kind = 'kmer'")
    assert_command_fails("run", config_path, exit_status=2, message="model")


def test_backup_and_restore_work_while_daemon_runs(tmp_path, broker_section):
    config_path = write_config(tmp_path, broker_section)
    backup_directory = tmp_path / "backup"
    messages = generate_messages(200)
    with Daemon(config_path) as daemon:
        send_messages(config_path, messages[:100])
        invoke_command("backup", config_path, backup_directory)
        send_messages(config_path, messages[100:])
        expected_rows = export_table(config_path, "results")
        invoke_command("restore", config_path, backup_directory)
        wait_until(lambda: daemon.get_counter("stored") == 100)
        send_messages(config_path, messages[100:])
        assert export_table(config_path, "results") == expected_rows

        (backup_directory / "bay.sqlite").write_bytes(b"not a database" * 100)
        assert_command_fails("restore", config_path, backup_directory)
        assert export_table(config_path, "results") == expected_rows


def test_daemon_reports_to_http_probes_json_log_and_systemd(tmp_path):
    def fetch_url(path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""

    port = find_free_port()
    socket_name = f"somstream-test-{os.getpid()}"
    environment = {"NOTIFY_SOCKET": f"@{socket_name}", "SOMSTREAM_LOG_FORMAT": "json"}
    with Mosquitto(tmp_path) as mosquitto, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{socket_name}")
        notify_socket.settimeout(30)
        config_path = write_config(tmp_path, mosquitto.config_section, f'[http]\nlisten = "127.0.0.1:{port}"')
        with Daemon(config_path, environment=environment) as daemon:
            wait_until(lambda: notify_socket.recv(100) == b"READY=1")
            assert notify_socket.recv(100) == b"WATCHDOG=1"
            send_messages(config_path, generate_messages(10))
            wait_until(lambda: 'somstream_events_total{event="stored",stream="bay"} 10.0' in fetch_url("/metrics")[1])
            assert fetch_url("/-/ready")[0] == 200
            mosquitto.stop()
            wait_until(lambda: fetch_url("/-/ready")[0] == 503)
            assert fetch_url("/-/healthy")[0] == 200
    assert "bay is online" in [json.loads(line)["message"] for line in daemon.log.splitlines()]


def generate_bloom_messages(start_time, station_suffix=""):
    """Return four hours of eutrophic readings from three stations, one of which is named like a chat mention."""
    return [
        OutgoingMessage(
            0,
            f"somstream/bay/in/{station}{station_suffix}",
            json.dumps({"time": start_time + 600 * step, "chl": 30 + step}).encode(),
        )
        for step in range(24)
        for station in ("a", "b", "@everyone")
    ]


def test_notifications_are_grouped_retried_and_skipped_for_old_alerts(tmp_path):
    notifications = []
    # The first attempt is repeated at once without its plot.
    error_statuses = [500, 500]

    def handle_request(path, headers, body):
        if error_statuses:
            return error_statuses.pop()
        notifications.append(json.loads(body))
        return 200

    with serve_scripted_http(handle_request) as address:
        notify_section = f'[[notify]]\nurl = "json://{address}/hunter2"\nrules = ["eutrophic"]\ngroup_s = 1'
        config_path = write_config(tmp_path, build_embedded_broker_section(), notify_section)
        with Daemon(config_path) as daemon:
            send_messages(config_path, generate_bloom_messages(1_600_000_000, "-old"))
            send_messages(config_path, generate_bloom_messages(int(time.time()) - 14_000))
            wait_until(lambda: notifications)
            invoke_command("alert", "test", config_path)
            wait_until(lambda: notifications[-1]["title"] == "somstream bay: test")
            ack_arguments = shlex.split(notifications[0]["message"].rpartition("To acknowledge: somstream ")[2])
            invoke_command(*ack_arguments, "--comment", "Boat sent")
    alerts = json.loads(invoke_command("alert", "list", config_path, "--json"))
    assert {alert["station"] for alert in alerts if alert["comment"] == "Boat sent"} >= {"a", "b", "@everyone"}
    assert len(notifications) == 2
    assert notifications[0]["title"] == "somstream bay: bloom at 3 stations: opened (warning)"
    assert "@everyone" not in notifications[0]["message"]
    assert "-old" not in notifications[0]["message"]
    assert "did not accept the notification" in daemon.log
    assert "hunter2" not in daemon.log
