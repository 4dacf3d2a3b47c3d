"""Write a file atomically: write a temporary file, then rename it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def open_atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary file that replaces `path` only if the block succeeds. A device or a pipe is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    with create_atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        yield file


@contextmanager
def create_atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, for a library that opens files itself. It replaces `path` only if the block succeeds."""
    target_path = path.resolve()
    target_path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target_path.with_name(f".{target_path.name}.partial")
    try:
        yield temporary_path
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)
