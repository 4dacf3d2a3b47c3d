"""End-to-end tests through the daemon, a real broker and the command line."""

import re
import subprocess
import sys

import numpy as np
import pytest

from somstream.runtime.mqtt.client import Publisher
from somstream.runtime.mqtt.endpoint import get_endpoint
from tests.meg.pipeline_harness import (
    INFO,
    SFREQ,
    STREAM_SECTION,
    encode_recording,
    simulate_samples,
    write_csv,
    write_fif,
)
from tests.runtime.bridges.mock_fieldtrip_buffer import MockFieldTripBuffer
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, Mosquitto, build_embedded_broker_section, run_somstream
from tests.support.streams import invoke_command, send_messages


@pytest.fixture
def config_path(tmp_path):
    """A config with the embedded broker. The stream's section is last."""
    path = tmp_path / "lab.toml"
    path.write_text(f'data_dir = "state"\n{build_embedded_broker_section()}{STREAM_SECTION}')
    return path


def test_publishing_twice_across_kill_equals_replay(tmp_path):
    config_path = tmp_path / "lab.toml"
    recording_path = write_fif(tmp_path / "a_raw.fif", simulate_samples())
    invalid_info = encode_recording(simulate_samples())[0]._replace(payload=b"{")
    with Mosquitto(tmp_path) as broker:
        config_path.write_text(f'data_dir = "state"\n{broker.config_section}{STREAM_SECTION}')
        with Daemon(config_path) as daemon:
            with Publisher(daemon.config) as publisher:
                publisher.send_message(invalid_info)
            assert "30 trials" in invoke_command("publish", config_path, recording_path)
            daemon.kill_process()
            daemon.start()
            assert "model reset" in invoke_command("publish", config_path, recording_path)
            assert daemon.get_counter("trials") == 30
            assert "AUC" in daemon.get_status()["verdict"]
    invoke_command("export", config_path, "results", "-o", tmp_path / "live.csv")
    invoke_command("replay", config_path, recording_path, "--out", tmp_path / "out")
    assert (tmp_path / "live.csv").read_text() == (tmp_path / "out/results.csv").read_text()


def test_publish_fails_with_reason_if_stream_rejects_recording(config_path, tmp_path):
    config_path.write_text(f"{config_path.read_text()}sfreq_hz = {SFREQ}")
    other_channels = ["Cz", "Pz", INFO.channels[-1]]
    incompatible_path = write_csv(tmp_path / "other.csv", simulate_samples(3)[:, -3:], channels=other_channels)
    with Daemon(config_path):
        send_messages(config_path, encode_recording(simulate_samples(6)), "lab")
        invoke_command("model", "freeze", config_path)
        process = run_somstream("publish", config_path, incompatible_path, check=False)
        assert "learning is frozen" in invoke_command("status", config_path)
    assert process.returncode == 1
    assert "other lacks 12 of the model's 12 channels" in process.stdout


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    config_path = tmp_path_factory.mktemp("lab") / "lab.toml"
    config_path.write_text(f'data_dir = "state"\n{build_embedded_broker_section()}{STREAM_SECTION}')
    with Daemon(config_path) as daemon:
        yield daemon


def test_documented_publisher_delivers_trials(daemon, pytestconfig):
    manual_text = (pytestconfig.rootpath / "docs/how-to/meg-input.md").read_text()
    namespace = {}
    exec(re.search(r"```py\n(.*?)```", manual_text, re.DOTALL)[1], namespace)
    initial_count = daemon.get_counter("trials")
    blocks = np.array_split(simulate_samples(), 50)
    namespace["publish"](blocks, INFO.channels, SFREQ, get_endpoint(daemon.config).port)
    wait_until(lambda: daemon.get_counter("trials") == initial_count + 30)
    assert daemon.get_counter("rejected") == 0


def test_fieldtrip_bridge_publishes_to_embedded_broker(daemon):
    initial_count = daemon.get_counter("trials")
    with MockFieldTripBuffer() as buffer:
        buffer.put_header(INFO.channels, SFREQ)
        port = buffer.server_address[1]
        command = [sys.executable, "-m", "somstream", "bridge", "fieldtrip", daemon.path, f"--port={port}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as bridge_process:
            try:
                assert bridge_process.stderr.readline().startswith("Sending 13 channels")
                buffer.put_data(simulate_samples())
                wait_until(lambda: daemon.get_counter("trials") == initial_count + 30)
            finally:
                bridge_process.terminate()
