"""Test the entry point: its imports, error messages and exit statuses."""

import os
from pathlib import Path

import pytest

from tests.support.servers import build_embedded_broker_section, run_somstream
from tests.support.streams import build_water_section

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("arguments", [["--help"], ["check", REPOSITORY_ROOT / "configs/water.toml"]])
def test_help_and_check_do_not_import_numpy(arguments):
    import_log = run_somstream(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in import_log
    assert "numpy" not in import_log


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [
        (["check", "absent.toml"], 2, "somstream init"),
        (["run", "bay.toml", "--stream", "bya"], 2, 'Nearest: "bay"'),
        (["publish", "bay.toml", "bay.toml", "--speed", "fast"], 2, "--speed"),
        (["replay", "bay.toml", "absent.csv", "--out", "out"], 2, "absent.csv"),
        (["export", "bay.toml", "results"], 1, "nothing is stored"),
        (["model", "freeze", "bay.toml"], 1, "No broker"),
    ],
)
def test_user_error_gives_message_and_exit_status(tmp_path, arguments, expected_status, expected_message):
    (tmp_path / "bay.toml").write_text(build_embedded_broker_section() + build_water_section())
    process = run_somstream(*arguments, check=False, cwd=tmp_path)
    assert process.returncode == expected_status, process.stderr
    assert expected_message in process.stderr
