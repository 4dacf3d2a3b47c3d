"""Test the package as users install it: outside the checkout, and without extras."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.requirements import require_program

REPOSITORY_ROOT = Path(__file__).parents[2]
GIT_OPTIONS = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]


def run_command(directory, *command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def build_wheel(uv, directory):
    run_command(directory, uv, "build", "--wheel", "--python", sys.executable, "--out-dir", directory, REPOSITORY_ROOT)
    (wheel_path,) = directory.glob("*.whl")
    return wheel_path


def create_git_repository(directory):
    """Commit a copy of the working tree under `directory`, and return its pip URL."""
    repository = directory / "repository"
    ignore = shutil.ignore_patterns(".venv*", ".git", "__pycache__", ".*_cache")
    shutil.copytree(REPOSITORY_ROOT, repository, ignore=ignore)
    for arguments in (["init"], ["add", "."], ["commit", "--message=Test"]):
        run_command(repository, "git", *GIT_OPTIONS, *arguments)
    return f"git+{repository.as_uri()}"


def copy_compiled_kernels(site_packages):
    """Reuse the checkout's Numba cache, which saves a minute. Its entries apply only to identical source files."""
    for path in REPOSITORY_ROOT.glob("somstream/**/__pycache__/*.nb[ic]"):
        target_directory = site_packages / path.parent.relative_to(REPOSITORY_ROOT)
        if target_directory.parent.exists():
            target_directory.mkdir(exist_ok=True)
            shutil.copy(path, target_directory)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install_without_extras_runs_demo(tmp_path, source):
    uv = require_program(str(Path(sys.executable).with_name("uv")), "uv")
    run_command(tmp_path, uv, "venv", "--python", sys.executable, "env")
    package = build_wheel(uv, tmp_path) if source == "wheel" else create_git_repository(tmp_path)
    lock_path = REPOSITORY_ROOT / "requirements.lock"
    run_command(tmp_path, uv, "pip", "install", "--python", "env/bin/python", "--constraint", lock_path, package)
    copy_compiled_kernels(next(tmp_path.glob("env/lib/*/site-packages")))

    output = run_command(tmp_path, "env/bin/somstream", "demo", "--seconds", "10")
    assert "somstream[console]" in output
    assert "ALERT eutrophic firing" in output
    if source == "wheel":
        check_replay_and_missing_extras(tmp_path)


def check_replay_and_missing_extras(directory):
    (directory / "bay.csv").write_text("time,station,chl\n2026-07-01T00:00Z,a,5\n2026-07-02T00:00Z,a,6\n")
    stream_section = '[streams.bay]\nkind = "water"\nscale = "estuary"\nvariables = { chl = "ug/L" }\n'
    (directory / "bay.toml").write_text(stream_section)
    run_command(directory, "env/bin/somstream", "replay", "bay.toml", "bay.csv", "--out", "output")
    assert "chl over time" in (directory / "output/report.html").read_text()

    (directory / "notify.toml").write_text(stream_section + '[[notify]]\nurl = "json://127.0.0.1"')
    for arguments, extra_name in [(["check", "notify.toml"], "notify"), (["train", "bay.csv"], "analysis")]:
        with pytest.raises(AssertionError, match=f'requires the "{extra_name}" extra'):
            run_command(directory, "env/bin/somstream", *arguments)
