"""The interface between the main window and the origin of its data: a running stream or a model file."""

from typing import Protocol

from somstream.console.model.connection_status import BannerStatus
from somstream.console.model.state import ConsoleState
from somstream.core.commands import Command


class DataSource(Protocol):
    state: ConsoleState

    def update_state(self) -> None:
        """Apply everything that has arrived to `state`. Called once per frame."""

    def get_banner_status(self) -> BannerStatus: ...

    def send_command(self, command: Command) -> None: ...

    def is_loading_finished(self) -> bool:
        """Return whether the current state has arrived, or is known to be unavailable."""
