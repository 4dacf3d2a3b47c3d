"""Every command but `run` and `demo` works on a simulated Windows, against a daemon on Linux."""

import json
import math
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from somstream.cli.app import app
from tests.runtime.storage.test_repair import flip_bit_in_first_results_chunk
from tests.support.servers import Daemon, find_free_port

SIMULATOR_PATH = Path(__file__).with_name("simulated_windows.py")
PERIOD = "--station Pāpio0 --start 2026-07-01T02:00Z --end 2026-07-01T03:00Z"


def write_readings(path):
    lines = ["time,station,lat,lon,Chlorophyll (µg/L),Temperature (°C)"]
    for hour in range(48):
        for index in range(5):
            chl = 12 * math.exp(math.sin(hour / 9 + index))
            position = f"{27.5 + index / 50},{-82.5 + index % 3 / 30:.3f}"
            time = f"2026-07-{1 + hour // 24:02}T{hour % 24:02}:00Z"
            lines.append(f"{time},Pāpio{index},{position},{chl:.2f},{24 + math.sin(hour / 5):.2f}")
    path.write_text("\r\n".join(lines), encoding="utf-8-sig")


@pytest.mark.timeout(900)
def test_commands_work_on_simulated_windows(tmp_path):
    tested_commands = set()
    log_path = tmp_path / "errors.log"
    output_path = tmp_path / "output.txt"

    def run_command(command_line, expected_status=0):
        arguments = shlex.split(command_line)
        tested_commands.add(arguments[0])
        print(json.dumps([str(output_path), *arguments]), file=windows.stdin, flush=True)
        assert windows.stdout.readline().strip() == str(expected_status), (command_line, log_path.read_text())
        return output_path.read_bytes()

    write_readings(tmp_path / "sonde.csv")
    config_path = tmp_path / "bay.toml"
    command = [sys.executable, "-X", "warn_default_encoding", "-W", "ignore::EncodingWarning", SIMULATOR_PATH]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with log_path.open("w") as log, subprocess.Popen(command, cwd=tmp_path, stderr=log, **pipes) as windows:
        config_text = run_command("init water --from sonde.csv").decode().replace(":1883", f":{find_free_port()}")
        config_path.write_text(config_text, encoding="utf-16", newline="")  # as PowerShell's `>` does
        run_command("check bay.toml")
        run_command("replay bay.toml sonde.csv --out trial")
        with Daemon(config_path) as daemon:
            [stream_name] = daemon.stream_names
            run_command("publish bay.toml sonde.csv")
            assert b"240 stored" in run_command("status bay.toml")
            run_command("alert list bay.toml")
            run_command("model freeze bay.toml")
            run_command(f"data flag bay.toml {PERIOD} --variable chl --flag fail --reason fouling")
            run_command("console bay.toml --screenshot now.png")
            run_command("backup bay.toml backups")
        assert "Pāpio0".encode() in run_command("export bay.toml results")
        run_command("export bay.toml field -o chl.tif")
        run_command("report bay.toml -o report")
        run_command("reprocess bay.toml")
        run_command("restore bay.toml backups")
        flip_bit_in_first_results_chunk(daemon.config.data_dir / f"{stream_name}.sqlite")
        assert b"repaired" in run_command("verify bay.toml --repair --backup backups")
        run_command("model reset bay.toml")
        run_command("train sonde.csv")
        run_command("classify sonde.som sonde.csv")
        run_command("interpolate sonde.csv --value 'Chlorophyll (µg/L)' -o grid.tif")
        # A bridge runs until it is stopped, so this only imports it and lets it refuse a water stream.
        run_command("bridge fieldtrip bay.toml", expected_status=2)
        for name in ("run bay.toml", "demo"):
            run_command(name, expected_status=1)
        assert log_path.read_text().count("needs Linux or macOS") == 2
    assert tested_commands == set(typer.main.get_command(app).commands)
