"""Write test input to temporary files."""

import tempfile
from pathlib import Path

# Hypothesis tests cannot use pytest's per-test `tmp_path`. This directory is removed when the interpreter exits.
_ROOT_DIRECTORY = tempfile.TemporaryDirectory(prefix="somstream-input-")


def write_input_file(content: str | bytes, name: str = "table.csv") -> Path:
    """Write `content` to a file in a new directory, and return its path."""
    path = Path(tempfile.mkdtemp(dir=_ROOT_DIRECTORY.name)) / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
