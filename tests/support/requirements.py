"""Programs and data that tests require. If one is missing, the test skips, or fails under CI=true."""

import os
import shutil
import time
from pathlib import Path

import pytest

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"


def report_missing_dependency(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(name, package):
    search_path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    return shutil.which(name, path=search_path) or report_missing_dependency(
        f"{name} is not installed (Debian: apt-get install {package})"
    )


def require_real_data(relative_path):
    path = DATA_DIRECTORY / relative_path
    return (
        path
        if path.exists()
        else report_missing_dependency(f"the public data set {relative_path} is not in ../shared/data")
    )


def wait_until(condition, timeout_s=60, description=None):
    """Poll `condition` and return its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {description or condition}"
        time.sleep(0.02)
    return value
