"""The daemon's response to a failing worker: repair its store if that is damaged, and report a crash loop."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from somstream.config import Config
from somstream.core.errors import SomstreamError
from somstream.runtime.storage.database import get_store_path
from somstream.runtime.storage.repair_request import get_repair_request_path
from somstream.runtime.storage.verification import verify_store
from somstream.runtime.worker_process import WorkerProcess

log = logging.getLogger(__name__)

# The delay after a verification that found no damage, or a repair that failed.
_RETRY_DELAY_S = 60

# Stops the stream's writers, calls the function on another thread, and starts them again.
ExclusiveRunner = Callable[[Callable[[], object]], Awaitable[None]]


class StoreMonitor:
    """Handles one stream's repair requests in the background, so that the other streams are not delayed."""

    def __init__(self, config: Config, stream_name: str, run_exclusively: ExclusiveRunner) -> None:
        self._config = config
        self._stream_name = stream_name
        self._store_path = get_store_path(config, stream_name)
        self._request_path = get_repair_request_path(self._store_path)
        self._run_exclusively = run_exclusively
        self._task: asyncio.Task[None] | None = None
        self._next_check_time = 0.0
        self._checked_failure_count = 0
        self._has_reported_crash_loop = False

    @property
    def is_busy(self) -> bool:
        return self._task is not None and not self._task.done()

    async def wait_until_idle(self) -> None:
        if self._task:
            await self._task

    def check_worker(self, config: Config, worker: WorkerProcess) -> None:
        """Start a verification if the worker has failed or one was requested. Notify once of each crash loop."""
        if self.is_busy:
            return
        self._config = config
        is_requested = self._request_path.exists()
        has_failed = worker.failure_count > self._checked_failure_count
        has_backup = is_requested and self._request_path.stat().st_size > 0
        if has_backup or ((is_requested or has_failed) and time.monotonic() >= self._next_check_time):
            self._task = asyncio.create_task(self._verify_and_repair(worker, has_backup))
            return
        if worker.is_crash_looping and not self._has_reported_crash_loop:
            from somstream.runtime.sinks.notifications import send_problem

            body = f"{worker.last_error}\nNo alert is raised until the stream runs again."
            send_problem(config, self._stream_name, f"{self._stream_name} fails repeatedly", body, severity="critical")
        self._has_reported_crash_loop = worker.is_crash_looping

    async def _verify_and_repair(self, worker: WorkerProcess, has_backup: bool) -> None:
        try:
            if has_backup or (await asyncio.to_thread(verify_store, self._store_path)).problems:
                await self._run_exclusively(self._repair_store)
            else:
                self._request_path.unlink(missing_ok=True)
                self._next_check_time = time.monotonic() + _RETRY_DELAY_S
        except (SomstreamError, OSError) as error:
            log.error("%s", error)
            self._next_check_time = time.monotonic() + _RETRY_DELAY_S
        self._checked_failure_count = worker.failure_count

    def _repair_store(self) -> None:
        from somstream.runtime.storage.repair import execute_repair_request  # imports NumPy

        report = execute_repair_request(self._config, self._stream_name)
        if report.problems:
            log.error("%s was damaged and is repaired: %s", self._store_path, report.format_summary())
