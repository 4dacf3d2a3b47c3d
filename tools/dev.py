"""Sets up `.venv` from the lock file, with nothing but Python and pip, and runs something in it.

python3 tools/dev.py demo [water|meg] [OPTIONS]
python3 tools/dev.py test [PYTEST OPTIONS]
python3 tools/dev.py test-versions minimum|newest [PYTEST OPTIONS]   with other versions of the dependencies
python3 tools/dev.py lint
python3 tools/dev.py docs      generates the reference pages, and builds the manual into site/
python3 tools/dev.py install   only sets up
python3 tools/dev.py lock      after changing dependencies in pyproject.toml
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
UV_RESOLUTIONS = {"minimum": "lowest-direct", "newest": "highest"}


def run_command(*command):
    if code := subprocess.call([str(part) for part in command], cwd=ROOT):
        sys.exit(code)


def install_environment():
    requirements = b"".join((ROOT / name).read_bytes() for name in ("requirements.lock", "pyproject.toml"))
    fingerprint = hashlib.sha256(requirements + bytes(ROOT)).hexdigest()
    stamp = VENV / "installed"
    if stamp.exists() and stamp.read_text() == fingerprint:
        return
    print("Installing into .venv. The first time takes a few minutes.", flush=True)
    run_command(sys.executable, "-m", "venv", "--clear", VENV)
    pip = [BIN / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
    pip.append("--no-compile")
    run_command(*pip, "--requirement", "requirements.lock")
    run_command(*pip, "--editable", ".")
    # pip would compile on one core, and the libraries' tests too. A file that does not compile is never imported.
    subprocess.call([BIN / "python", "-m", "compileall", "-qq", "-j0", "-x", r"[/\\]tests[/\\]", VENV])
    stamp.write_text(fingerprint)


def install_dependency_versions(versions):
    """Install the "minimum" or the "newest" versions that pyproject.toml allows. Return the scripts' directory."""
    environment = ROOT / f".venv-{versions}"
    requirements = environment / "requirements.txt"
    uv = [BIN / "uv", "--quiet"]
    run_command(*uv, "venv", "--allow-existing", "--seed", "--python", BIN / "python", environment)
    # The development tools declare no minimum, so they are resolved in a second step.
    run_command(*uv, "pip", "compile", "pyproject.toml", "--extra=all", "--upgrade",
                "--resolution", UV_RESOLUTIONS[versions], "--output-file", requirements)  # fmt: skip
    run_command(*uv, "pip", "install", "--python", environment, "--requirement", requirements,
                "--group=dev", "--editable", ".")  # fmt: skip
    return environment / BIN.name


def main():
    task, *options = sys.argv[1:] or [""]
    versions = options.pop(0) if task == "test-versions" and options else None
    if versions in UV_RESOLUTIONS:
        task = "test"
    tasks = {
        "demo": [["somstream", "demo", *options]],
        "test": [["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", *options]],
        "lint": [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], ["lint-imports"],
                 ["python", "-m", "tools.manual", "--check"], ["mkdocs", "build"]],
        "docs": [["python", "-m", "tools.manual"], ["mkdocs", "build"]],
        "lock": [["uv", "pip", "compile", "--quiet", "pyproject.toml", "--extra=all", "--group=dev", "--universal",
                  "--python-version=3.11", "--no-header", "--no-annotate", "--output-file=requirements.lock"]],
    }  # fmt: skip
    if task not in [*tasks, "install"]:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"somstream needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    install_environment()
    run_command(BIN / "python", "-m", "compileall", "-q", "somstream")
    if task == "install":
        return
    scripts_directory = install_dependency_versions(versions) if versions else BIN
    os.environ["PATH"] = f"{scripts_directory}{os.pathsep}{os.environ.get('PATH', '')}"
    *first_commands, last_command = tasks[task]
    for command in first_commands:
        run_command(scripts_directory / command[0], *command[1:])
    if os.name == "nt":  # Windows cannot replace a process
        run_command(scripts_directory / last_command[0], *last_command[1:])
        return
    # Replace this process, so that Ctrl-C and SIGTERM reach it.
    os.chdir(ROOT)
    os.execvp(last_command[0], last_command)


if __name__ == "__main__":
    main()
