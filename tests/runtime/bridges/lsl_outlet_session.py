"""Run the daemon and `bridge lsl --outlet` between an LSL amplifier and an LSL inlet, and print the decisions as JSON.

liblsl binds every interface, so run this only in a network namespace that has loopback alone.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil

from tests.meg.pipeline_harness import INFO, SFREQ, STREAM_SECTION, simulate_samples
from tests.support.servers import Daemon, build_embedded_broker_section


def main():
    assert [name for name, interface in psutil.net_if_stats().items() if interface.isup] == ["lo"]
    import pylsl

    config_path = Path(sys.argv[1], "lab.toml")
    config_path.write_text(f'data_dir = "state"\n{build_embedded_broker_section()}{STREAM_SECTION}')
    signal_info = pylsl.StreamInfo("amplifier", "MEG", len(INFO.channels), SFREQ, "float32", "a")
    signal_info.set_channel_labels(INFO.channels)
    signal_outlet = pylsl.StreamOutlet(signal_info)
    command = [sys.executable, "-m", "somstream", "bridge", "lsl", config_path, "--outlet", "decisions"]
    with Daemon(config_path), subprocess.Popen(command) as bridge:
        try:
            inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", "decisions", timeout=60)[0])
            inlet.open_stream(30)
            assert signal_outlet.wait_for_consumers(60)
            signal_outlet.push_chunk(simulate_samples())
            samples = np.array([inlet.pull_sample(30)[0] for _ in range(30)])
            channels = inlet.info().get_channel_labels()
        finally:
            bridge.terminate()
    print(json.dumps(dict(zip(channels, samples.T.tolist(), strict=True))))


if __name__ == "__main__":
    main()
