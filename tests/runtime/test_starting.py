"""What clients are told while a stream is loading, as during the compilation of a first start."""

import os
import subprocess
import sys

from tests.support.requirements import wait_until
from tests.support.servers import Daemon, build_embedded_broker_section, run_somstream
from tests.support.streams import write_config

# Holds the worker's loading thread at its first import of the water pipeline, while the file "hold" exists.
HOLDING_SITECUSTOMIZE = """
import os, sys, time

def hold_import(event, arguments):
    if event == "import" and arguments[0] == "somstream.water.pipeline":
        while os.path.exists(os.path.join(os.path.dirname(__file__), "hold")):
            time.sleep(0.02)

sys.addaudithook(hold_import)
"""


def test_loading_stream_is_reported_as_starting(tmp_path):
    config_path = write_config(tmp_path, build_embedded_broker_section())
    (tmp_path / "sitecustomize.py").write_text(HOLDING_SITECUSTOMIZE)
    (tmp_path / "hold").touch()
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with Daemon(config_path, environment={"PYTHONPATH": python_path}).start_process() as daemon:
        wait_until(lambda: daemon.get_status().get("state") == "starting")
        assert "bay: starting" in run_somstream("status", config_path).stdout
        assert "bay is starting" in run_somstream("model", "freeze", config_path, check=False).stderr
        readings_path = tmp_path / "readings.csv"
        readings_path.write_text("station,time,lat,lon,chl\nA,2024-06-01T00:00Z,27.7,-82.6,5\n")
        command = [sys.executable, "-m", "somstream", "publish", config_path, readings_path]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as publisher:
            is_waiting = any("bay is starting. Waiting for it" in line for line in publisher.stderr)
            publisher.kill()
        (tmp_path / "hold").unlink()
        assert is_waiting
