"""Let the caller of a long computation do its urgent work meanwhile. This changes no result."""

from collections.abc import Callable
from contextvars import ContextVar

# It applies to the thread that sets it. It must neither read nor change the state of the computation.
heartbeat_handler: ContextVar[Callable[[], None]] = ContextVar("heartbeat_handler", default=lambda: None)


def send_heartbeat() -> None:
    """Call this in each pass of a loop that a small input can make run for minutes."""
    heartbeat_handler.get()()
