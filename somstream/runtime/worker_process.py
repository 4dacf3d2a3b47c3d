"""The daemon's handle on one worker process: spawn it, read its status, and restart it when it exits."""

import asyncio
import json
import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from somstream.core.errors import ConfigError, SomstreamError

log = logging.getLogger(__name__)

STALL_TIMEOUT_S = 120

# Multithreaded BLAS on busy cores makes small calls up to 200 times slower. The cores are used by streams instead.
_SINGLE_THREAD_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "2",
}
_MIN_RESTART_DELAY_S = 0.2
_MAX_RESTART_DELAY_S = 30.0
# A worker that ran for longer than this resets the restart delay.
_STABLE_UPTIME_S = 10
_CRASH_LOOP_FAILURE_COUNT = 4
_STOP_TIMEOUT_S = 20
_MAX_STATUS_LINE_BYTES = 2**24


@dataclass
class WorkerJob:
    """A worker's arguments. With `dry_run` the worker only validates the config against the stored state."""

    config_text: str
    config_path: str
    stream_name: str
    log_level: str
    log_json: bool
    dry_run: bool = False


class WorkerProcess:
    """Supervises one worker. `on_change` is called whenever `status` changes.

    The cause of the last failure is written to `error_path`, for `somstream status`.
    """

    def __init__(self, job: WorkerJob, error_path: Path, on_change: Callable[[], None]) -> None:
        self.job = job
        self.status: dict[str, Any] = {"state": "offline"}
        self.restart_count = 0
        self.failure_count = 0
        self._consecutive_failure_count = 0
        self.has_loaded_pipeline = False
        self.last_error: SomstreamError | None = None
        self._last_exit_status = 0
        self._error_path = error_path
        self._on_change = on_change
        self._last_heartbeat_time = time.monotonic()
        self._process: asyncio.subprocess.Process | None = None
        self._supervisor_task: asyncio.Task[None] | None = None

    @property
    def is_stalled(self) -> bool:
        is_supervised = self._supervisor_task is not None and not self._supervisor_task.done()
        return is_supervised and time.monotonic() - self._last_heartbeat_time > STALL_TIMEOUT_S

    @property
    def is_crash_looping(self) -> bool:
        return self._consecutive_failure_count >= _CRASH_LOOP_FAILURE_COUNT

    @property
    def startup_error(self) -> SomstreamError | None:
        """The error of a worker that has never loaded. A kill by a signal is none, since a restart may succeed."""
        return None if self.has_loaded_pipeline or self._last_exit_status < 0 else self.last_error

    def start_process(self) -> None:
        """Start the worker, and restart it whenever it exits."""
        self.last_error = None
        self._supervisor_task = asyncio.create_task(self._run_with_restarts())

    async def stop_process(self) -> None:
        """Terminate the worker without a restart, and kill it after `_STOP_TIMEOUT_S`."""
        with suppress(OSError):
            self._error_path.unlink()
        if self._supervisor_task:
            self._supervisor_task.cancel()
            await asyncio.wait([self._supervisor_task])
        if self._process:
            with suppress(ProcessLookupError):
                self._process.terminate()
            try:
                await asyncio.wait_for(self._process.wait(), _STOP_TIMEOUT_S)
            except TimeoutError:
                self.kill_process()
                await self._process.wait()
        self.status = {"state": "offline"}

    def kill_process(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()

    def notify_new_messages(self) -> None:
        """Wake the worker because its journal has grown."""
        pipe = self._process and self._process.stdin
        if pipe and not pipe.is_closing() and not pipe.transport.get_write_buffer_size():
            pipe.write(b"\n")

    async def run_until_exit(self) -> SomstreamError | None:
        """Run the worker once. Return its error, or None if its exit status is 0."""
        start_time = time.monotonic()
        self._last_heartbeat_time = start_time
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "somstream.runtime.worker"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | _SINGLE_THREAD_ENVIRONMENT,
            limit=_MAX_STATUS_LINE_BYTES,
        )
        self._process = process
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(asdict(self.job)).encode() + b"\n")
        error_message = None
        async for line in process.stdout:
            with suppress(ValueError):
                self.status = json.loads(line)
                self._last_heartbeat_time = time.monotonic()
                self.has_loaded_pipeline |= "counts" in self.status
                error_message = self.status.get("error")
                is_current = self.status.get("backlog") == 0
                if is_current and time.monotonic() - start_time > _STABLE_UPTIME_S:
                    self._consecutive_failure_count = 0
                self._on_change()
        exit_status = await process.wait()
        self._last_exit_status = exit_status
        if not exit_status:
            return None
        error_class = ConfigError if exit_status == ConfigError.exit_status else SomstreamError
        return error_class(error_message or f"{self.job.stream_name} exited with status {exit_status}")

    async def _run_with_restarts(self) -> None:
        restart_delay_s = _MIN_RESTART_DELAY_S
        while True:
            start_time = time.monotonic()
            self.last_error = await self.run_until_exit()
            self.failure_count += 1
            self._consecutive_failure_count += 1
            self.status = {"state": "offline", "problems": [str(self.last_error or "stopped")]}
            with suppress(OSError):
                self._error_path.write_text(self.status["problems"][0], encoding="utf-8")
            self._on_change()
            if time.monotonic() - start_time > _STABLE_UPTIME_S:
                restart_delay_s = _MIN_RESTART_DELAY_S
            else:
                restart_delay_s = min(restart_delay_s * 1.5, _MAX_RESTART_DELAY_S)
            await asyncio.sleep(0.1)  # if the daemon is exiting too, it cancels this task before a restart is logged
            reason = str(self.last_error or f"{self.job.stream_name} stopped")
            log.error("%s. Restarting the worker", reason.rstrip("."))
            await asyncio.sleep(restart_delay_s)
            self.restart_count += 1
