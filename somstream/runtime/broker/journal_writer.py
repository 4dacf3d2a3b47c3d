"""Group commit of the messages that the embedded broker receives for one stream.

One connection may feed several streams, and MQTT acknowledges in order. So that a stream whose store is unwritable or
under repair does not block the others, its messages go to a spool, and from there into the journal, in the same order.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from amqtt.mqtt.publish import PublishPacket

from somstream.core.errors import SomstreamError
from somstream.runtime.broker.amqtt_adapter import ClientConnection
from somstream.runtime.storage.backup import archive_database
from somstream.runtime.storage.database import Database, StorageError
from somstream.runtime.storage.journal import GAP, Journal, ReceivedMessages, format_write_error
from somstream.runtime.storage.repair_request import is_damage_error, request_repair_if_damaged
from somstream.runtime.storage.spool import Spool, SpooledGroup

log = logging.getLogger(__name__)

_RETRY_DELAY_S = 0.5
_WRITE_ERRORS = (StorageError, SomstreamError, OSError)

Result = TypeVar("Result")


class JournalWriter:
    """Commits on its own threads. Messages that arrive during one commit form the next group.

    After a group of several messages, the next starts no sooner than `group_interval_s`, which saves CPU time. A sender
    that awaits each acknowledgement forms groups of one, and is not slowed.
    """

    def __init__(self, store_path: Path, on_commit: Callable[[], None], group_interval_s: float = 0.0) -> None:
        self._group_interval_s = group_interval_s
        self._next_group_time = 0.0
        self.error_message = ""
        self._is_accepting = True
        self._store_path = store_path
        self._on_commit = on_commit
        self._journal: Journal | None = None
        self._journal_executor = ThreadPoolExecutor(1, "journal")
        self._pending_group: list[tuple[ClientConnection, str, bytes, PublishPacket]] = []
        self._commit_task: asyncio.Task[None] | None = None
        self._is_store_closed = False
        self._spool = Spool(store_path)
        self._spool_executor = ThreadPoolExecutor(1, "spool")
        # Held while a group is committed, and while the spool is found empty and removed.
        self._spool_lock = asyncio.Lock()
        # Not None while the spool may hold messages.
        self._drain_task: asyncio.Task[None] | None = None
        if self._spool.path.exists():
            self._drain_task = asyncio.create_task(self._drain_spool())

    def enqueue_message(
        self, connection: ClientConnection, topic: str, payload: bytes, packet: PublishPacket
    ) -> asyncio.Task[None]:
        """Add a message to the next group, and return that group's commit. A failed commit aborts `connection`."""
        if not self._pending_group or not self._commit_task:
            self._commit_task = asyncio.create_task(self._commit_group())
        self._pending_group.append((connection, topic, payload, packet))
        return self._commit_task

    async def close_database(self, while_closed: Callable[[], object] = lambda: None) -> None:
        """Close the store between two commits, and call `while_closed` before the next commit reopens it."""

        def close_and_call() -> None:
            self._close_journal()
            while_closed()

        self._is_store_closed = True
        try:
            await _run_on(self._journal_executor, close_and_call)
        finally:
            self._is_store_closed = False

    async def close(self) -> None:
        if self._drain_task:
            self._drain_task.cancel()
        await self.close_database()
        await _run_on(self._spool_executor, self._spool.close)

    async def _commit_group(self) -> None:
        async with self._spool_lock:
            if (delay_s := self._next_group_time - time.monotonic()) > 0:
                await asyncio.sleep(delay_s)
            group = self._pending_group
            self._pending_group = []
            self._next_group_time = time.monotonic() + (self._group_interval_s if len(group) > 1 else 0)
            messages = ReceivedMessages()
            for connection, topic, payload, packet in group:
                # After a failed commit, a client's later messages must not overtake those that it will resend.
                if not connection.is_aborted:
                    messages.add_message(topic, payload, packet.packet_id or 0, is_redelivered=packet.dup_flag)
            can_use_store = not (self._drain_task or self._is_store_closed)
            if not messages.topics or (can_use_store and await self._try_journal(self._append_messages, messages)):
                return
            if not await self._try_spool(messages):
                for connection, *_ in group:
                    connection.abort_connection()

    async def _try_journal(self, append: Callable[[Any], None], argument: Any) -> bool:
        try:
            await _run_on(self._journal_executor, append, argument)
        except _WRITE_ERRORS as error:
            request_repair_if_damaged(self._store_path, error)
            await _run_on(self._journal_executor, self._close_journal)
            if self._is_accepting:
                self._set_error(f"cannot write {self._store_path}: {error}. New input waits in {self._spool.path}")
            return False
        self._set_error("")
        self._on_commit()
        return True

    async def _try_spool(self, messages: ReceivedMessages) -> bool:
        self._drain_task = self._drain_task or asyncio.create_task(self._drain_spool())
        try:
            await _run_on(self._spool_executor, self._spool.append_messages, messages)
        except _WRITE_ERRORS as error:
            self._set_error(format_write_error(self._store_path, error), is_accepting=False)
            return False
        self._is_accepting = True
        return True

    async def _drain_spool(self) -> None:
        while True:
            try:
                async with self._spool_lock:
                    group = await _run_on(self._spool_executor, self._read_spooled_group)
                    if group is None:
                        await _run_on(self._spool_executor, self._spool.remove_file)
                        self._drain_task = None
                        return
                if await self._try_journal(self._append_spooled_group, group):
                    await _run_on(self._spool_executor, self._spool.delete_group, group)
                    continue
            except _WRITE_ERRORS as error:
                log.debug("%s: %s", self._spool.path, error)
            await asyncio.sleep(_RETRY_DELAY_S)

    def _read_spooled_group(self) -> SpooledGroup | None:
        """Return the oldest group. A damaged spool is replaced with one that holds a report of the loss."""
        try:
            return self._spool.read_oldest_group()
        except _WRITE_ERRORS as error:
            if not is_damage_error(error):
                raise
            self._spool.close()
            kept_path = archive_database(self._spool.path, "damaged-spool")
            description = f"Input that waited for the store was lost: {error}. The file is kept as {kept_path}."
            log.error("%s", description)
            self._spool.append_messages(ReceivedMessages([GAP], [description.encode()], [0]))
            return self._spool.read_oldest_group()

    def _set_error(self, error_message: str, *, is_accepting: bool = True) -> None:
        if error_message and error_message != self.error_message:
            log.error("%s", error_message)
        elif self.error_message and not error_message:
            log.info("%s is writable again", self._store_path)
        self.error_message = error_message
        self._is_accepting = is_accepting

    def _open_journal(self) -> Journal:
        self._journal = self._journal or Journal(Database(self._store_path), keeps_end_marker=True)
        return self._journal

    def _close_journal(self) -> None:
        if self._journal:
            self._journal.database.close()
        self._journal = None

    def _append_messages(self, messages: ReceivedMessages) -> None:
        self._open_journal().append_messages(messages)

    def _append_spooled_group(self, group: SpooledGroup) -> None:
        journal = self._open_journal()
        # A kill between this commit and the deletion from the spool would otherwise journal the group twice.
        if not journal.has_recent_group(group.arrival_time):
            journal.append_messages(group.messages, group.arrival_time)


async def _run_on(executor: ThreadPoolExecutor, function: Callable[..., Result], *arguments: Any) -> Result:
    return await asyncio.get_running_loop().run_in_executor(executor, function, *arguments)
