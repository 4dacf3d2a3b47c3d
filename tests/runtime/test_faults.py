"""Fault injection: every acknowledged message is stored, learned and alerted exactly once.

SOMSTREAM_FAULTS=full runs the long form, with 200,000 readings and 50 kills. It takes several minutes per broker.
SOMSTREAM_BROKERS=nats,rabbitmq adds those brokers, and SOMSTREAM_FAULTS_SEED selects another order of faults.
"""

import itertools
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pytest

from somstream.config import load_config
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.storage.database import Database, get_store_path, open_existing_database
from somstream.simulate import scanner
from tests.runtime.helpers import BROKER_CLASSES, OPTIONAL_BROKERS, process_messages
from tests.support.requirements import report_missing_dependency, wait_until
from tests.support.servers import Daemon, InfluxDB, Mosquitto, build_embedded_broker_section
from tests.support.streams import export_table, generate_messages, invoke_command, send_messages, write_config

IS_FULL_RUN = os.environ.get("SOMSTREAM_FAULTS") == "full"
SEED = int(os.environ.get("SOMSTREAM_FAULTS_SEED", "0"))
READING_COUNT = 200_000 if IS_FULL_RUN else 8000
BLOCK_COUNT = 10_000 if IS_FULL_RUN else 1500
KILL_COUNT = 50 if IS_FULL_RUN else 4
OUTAGE_COUNT = 5 if IS_FULL_RUN else 1
WRITE_ERROR_TEXT = "Acknowledging nothing"

pytestmark = pytest.mark.timeout(3600 if IS_FULL_RUN or OPTIONAL_BROKERS else 300)


@contextmanager
def mount_tmpfs(directory):
    directory.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", directory], capture_output=True).returncode:
        report_missing_dependency("filling a disk requires permission to mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def resize_tmpfs(directory, size):
    subprocess.run(["mount", "-o", f"remount,size={size}", directory], check=True)


def read_stored_output(config_path):
    """Return each stream's tables, map view and `stored` counter."""
    config = load_config(config_path)
    output = {}
    for stream_name in config.streams:
        runner = PipelineRunner(config, stream_name, open_existing_database(config, stream_name))
        output[stream_name] = {name: runner.store.get_rows_between(name) for name in runner.store.get_table_names()}
        output[stream_name]["map"] = runner.pipeline.get_changed_views(include_unchanged=True)["map"]
        output[stream_name]["stored"] = runner.store.get_counters().get("stored")
    # No-data alerts and the time of an announcement depend on the wall clock.
    del output["bay"]["alert_log"]["announced"]
    alerts = export_table(config_path, "alerts", "--stream=bay")
    output["bay"]["alerts"] = [row for row in alerts if row["rule"] != "silence"]
    return output


class ThrottledSource:
    """Yields a stream's messages, and blocks once `allowed_fraction` of them has been sent."""

    def __init__(self, stream_name, messages):
        self.stream_name = stream_name
        self.messages = messages
        self.allowed_fraction = 0.0
        self.sent_fraction = 0.0

    def allow_fraction(self, fraction):
        self.allowed_fraction = max(self.allowed_fraction, fraction)

    def __iter__(self):
        for index, message in enumerate(self.messages):
            wait_until(lambda index=index: index < self.allowed_fraction * len(self.messages), 600)
            self.sent_fraction = (index + 1) / len(self.messages)
            yield message


@pytest.fixture(scope="module")
def messages_by_stream():
    return {
        "bay": generate_messages(READING_COUNT, stations=20),
        "lab": list(itertools.islice(scanner.generate_demo_messages("lab"), BLOCK_COUNT)),
    }


@pytest.fixture(scope="module")
def expected_output(tmp_path_factory, messages_by_stream):
    """The stored output of a run without faults, and without a broker."""
    directory = tmp_path_factory.mktemp("fault_free")
    config = load_config(write_config(directory, scanner.build_demo_config(directory)))
    config.data_dir.mkdir()
    for stream_name, messages in messages_by_stream.items():
        runner = PipelineRunner(config, stream_name, Database(get_store_path(config, stream_name), durable=False))
        for start in range(0, len(messages), 500):
            process_messages(runner, messages[start : start + 500])
    output = read_stored_output(config.path)
    assert output["bay"]["stored"] == READING_COUNT
    assert output["bay"]["alerts"]
    assert len(output["lab"]["results"]["time"]) > 10
    return output


@pytest.mark.parametrize("broker", ["mosquitto", "embedded", *OPTIONAL_BROKERS])
def test_run_with_faults_equals_run_without_faults(tmp_path, messages_by_stream, expected_output, broker):
    rng = random.Random(SEED)
    data_directory = tmp_path / "state"
    sources = [ThrottledSource(stream_name, messages) for stream_name, messages in messages_by_stream.items()]

    def kill_worker_or_daemon():
        if rng.random() < 0.25:
            os.kill(rng.choice(daemon.get_worker_pids()), signal.SIGKILL)
        else:
            daemon.kill_process()
            daemon.start_process()
            wait_until(daemon.get_worker_pids)

    def restart_broker():
        server.restart()

    def toggle_influxdb():
        if influx.process.poll() is None:
            influx.stop()
        else:
            influx.start()

    def fill_disk():
        wait_until(daemon.is_ready, 120)
        filler_path = data_directory / "filler"
        with suppress(OSError), filler_path.open("wb", buffering=0) as filler_file:
            usage = os.statvfs(data_directory)
            used_bytes = usage.f_bsize * (usage.f_blocks - usage.f_bfree)
            resize_tmpfs(data_directory, used_bytes + 2**23)
            while True:
                filler_file.write(bytes(2**16))
        initial_error_count = daemon.log.count(WRITE_ERROR_TEXT)
        while daemon.log.count(WRITE_ERROR_TEXT) == initial_error_count and sources[1].allowed_fraction < 1:
            for source in sources:
                source.allow_fraction(source.sent_fraction + 0.01)
            time.sleep(0.05)
        filler_path.unlink()
        resize_tmpfs(data_directory, "1g")

    def wait_for_progress(source, fraction):
        wait_until(lambda: source.sent_fraction >= fraction or any(future.done() for future in send_futures), 200)

    faults = [kill_worker_or_daemon] * KILL_COUNT + [toggle_influxdb] * 2 * OUTAGE_COUNT
    if broker != "embedded":
        faults += [restart_broker] * OUTAGE_COUNT
    rng.shuffle(faults)
    faults.insert(len(faults) // 3 if IS_FULL_RUN else 0, fill_disk)

    with ExitStack() as exit_stack:
        exit_stack.enter_context(mount_tmpfs(data_directory))
        influx = exit_stack.enter_context(InfluxDB(tmp_path))
        server_class = BROKER_CLASSES.get(broker)
        server = exit_stack.enter_context(server_class(tmp_path)) if server_class else None
        broker_section = server.config_section if server else build_embedded_broker_section()
        config_path = write_config(tmp_path, broker_section, influx.config_section, scanner.build_demo_config(tmp_path))
        daemon = exit_stack.enter_context(Daemon(config_path))
        executor = exit_stack.enter_context(ThreadPoolExecutor())
        send_futures = [executor.submit(send_messages, config_path, source, source.stream_name) for source in sources]
        try:
            # Each fault is injected at a random point of its own segment of the messages, while more are in flight.
            segment_count = len(faults) + 1
            for fault_index, inject_fault in enumerate(faults):
                trigger_fraction = (fault_index + rng.random()) / segment_count
                for source in sources:
                    source.allow_fraction((fault_index + 1) / segment_count)
                wait_for_progress(rng.choice(sources), trigger_fraction)
                inject_fault()
        finally:
            for source in sources:
                source.allow_fraction(1)
        for future in send_futures:
            future.result()
        trial_count = len(expected_output["lab"]["results"]["time"])
        wait_until(lambda: influx.count_points("bay", "chl_flag") == READING_COUNT, 120)
        wait_until(lambda: influx.count_points("lab", "predicted") == trial_count, 120)
        daemon.stop()
        assert WRITE_ERROR_TEXT in daemon.log
        np.testing.assert_equal(read_stored_output(config_path), expected_output)


def test_stream_moves_between_daemons_under_load(tmp_path):
    stream_names = ["a", "b", "c"]
    sources = [ThrottledSource(name, generate_messages(3000, name)) for name in stream_names]
    moved_source = sources[1]
    with Mosquitto(tmp_path) as mosquitto, ThreadPoolExecutor() as executor:
        east_path = write_config(tmp_path / "east", mosquitto.config_section, streams=stream_names)
        west_path = write_config(tmp_path / "west", mosquitto.config_section, streams=stream_names)
        with Daemon(east_path, "a", "b") as east_daemon, Daemon(west_path, "c") as west_daemon:
            send_futures = [executor.submit(send_messages, east_path, source, source.stream_name) for source in sources]
            for source in sources:
                source.allow_fraction(1)
            wait_until(lambda: moved_source.sent_fraction > 0.2)
            east_daemon.stop()
            assert moved_source.sent_fraction < 1
            invoke_command("backup", east_path, tmp_path / "backup", "--stream=b")
            invoke_command("restore", west_path, tmp_path / "backup", "--stream=b")
            west_daemon.stop()
            with Daemon(east_path, "a"), Daemon(west_path, "b", "c"):
                for future in send_futures:
                    future.result()
    results = [
        export_table(east_path if name == "a" else west_path, "results", f"--stream={name}") for name in stream_names
    ]
    assert len(results[0]) == 3000
    assert results == [results[0]] * 3
