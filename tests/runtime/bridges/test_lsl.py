import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np

from somstream.runtime.bridges.lsl import SampleClock, _MarkerReader
from tests.meg.pipeline_harness import (
    encode_recording,
    run_pipeline,
    simulate_samples,
)
from tests.support.requirements import report_missing_dependency, require_program


def test_sample_clock_ignores_backward_jump_and_treats_forward_jump_as_gap():
    clock = SampleClock(sfreq=100)
    timestamps = 50 + np.arange(600) / 100
    timestamps[100:110] -= 0.05
    timestamps[305:] += 2
    runs = [
        (first_sample, rows.stop - rows.start)
        for chunk in timestamps.reshape(-1, 10)
        for first_sample, rows in clock.assign_sample_numbers(chunk)
    ]
    assert runs[:32] == [*((first_sample, 10) for first_sample in range(0, 300, 10)), (300, 5), (505, 5)]
    assert clock.get_sample_at(timestamps[400]) == 600


def test_each_marker_uses_current_clock_offset():
    """The clocks of two computers drift apart, which one machine cannot reproduce, so the inlet is a stub."""
    offsets_s = iter([100.0, 100.25])
    inlet = SimpleNamespace(
        pull_chunk=lambda timeout_s: ([[b"cue"]], [5.0]), time_correction=lambda timeout_s: next(offsets_s)
    )
    marker_stream = SimpleNamespace(name=lambda: "cues", type=lambda: "Markers")
    pylsl = SimpleNamespace(StreamInlet=lambda stream, recover, as_numpy: inlet)
    reader = _MarkerReader(pylsl, SimpleNamespace(results=lambda: [marker_stream]), None, lambda message: None)
    reader.try_connect()
    assert reader.read_markers() + reader.read_markers() == [(105.0, "cue"), (105.25, "cue")]


def run_in_network_namespace(module_name, root_directory, *arguments):
    """Run a module where loopback is the only interface, and return the JSON that it prints."""
    unshare_command = [require_program("unshare", "util-linux"), "--map-root-user", "--net"]
    if subprocess.run([*unshare_command, "true"]).returncode:
        report_missing_dependency("network namespaces are not permitted here, and liblsl must not reach a real network")
    ip_program = require_program("ip", "iproute2")
    script = f'{ip_program} link set lo up multicast on && exec "$0" -m tests.runtime.bridges.{module_name} "$@"'
    command = [*unshare_command, "sh", "-c", script, sys.executable, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, cwd=root_directory)
    assert process.stdout, process.stderr
    return json.loads(process.stdout)


def test_bridge_results_equal_direct_results(pytestconfig):
    expected = run_pipeline(encode_recording(simulate_samples())).results
    for name, column in run_in_network_namespace("lsl_session", pytestconfig.rootpath).items():
        np.testing.assert_array_equal(column, expected[name])


def test_outlet_publishes_every_decision(pytestconfig, tmp_path):
    received = run_in_network_namespace("lsl_outlet_session", pytestconfig.rootpath, tmp_path)
    expected = run_pipeline(encode_recording(simulate_samples())).results
    assert list(received) == ["p_left", "p_right", "predicted", "valid"]
    np.testing.assert_allclose(received["p_left"], expected["p_left"], atol=1e-4)
    np.testing.assert_array_equal(received["predicted"], expected["predicted"] == "right")
    np.testing.assert_array_equal(received["valid"], (expected["flag"] == "") & (expected["warming_up"] == 0))
