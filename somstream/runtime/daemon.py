"""`somstream run`: supervise one worker per stream, and run the embedded broker, signal handlers and HTTP endpoints.

This process must not import Numba or a pipeline, so that it starts quickly and stays small.
"""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from filelock import BaseFileLock

from somstream.config import Config, load_config
from somstream.core.errors import ConfigError, SomstreamError
from somstream.runtime.health import StatusByStream, notify_systemd, start_health_server
from somstream.runtime.logging_setup import configure_logging
from somstream.runtime.mqtt.signing import load_operator_key
from somstream.runtime.storage.backup import get_staged_backup_path, install_staged_backup
from somstream.runtime.storage.database import Database, get_error_path, get_store_path, lock_stream
from somstream.runtime.storage.end_marker import get_end_marker_path
from somstream.runtime.store_monitor import StoreMonitor
from somstream.runtime.worker_process import STALL_TIMEOUT_S, WorkerJob, WorkerProcess

if TYPE_CHECKING:
    from somstream.runtime.broker.server import EmbeddedBroker

log = logging.getLogger(__name__)

# A daemon that was just killed may not have released its locks yet.
_LOCK_TIMEOUT_S = 1.5
_SUPERVISION_INTERVAL_S = 1


class Daemon:
    """Runs the streams of `selected_streams`, or all streams of `config` if that is None."""

    def __init__(self, config: Config, selected_streams: list[str] | None, log_level: str, log_json: bool) -> None:
        self._config = config
        self._selected_streams = selected_streams
        self._log_level = log_level
        self._log_json = log_json
        self._workers: dict[str, WorkerProcess] = {}
        self._lock_files: dict[str, BaseFileLock] = {}
        self._store_monitors: dict[str, StoreMonitor] = {}
        self._broker: EmbeddedBroker | None = None
        self._wakeup_event = asyncio.Event()
        self._is_stop_requested = False
        self._is_reload_requested = False
        self._is_startup_complete = False

    async def run(self, *, until_input_ends: bool = False) -> None:
        """Run until SIGTERM or SIGINT or, with `until_input_ends`, until standard input is closed."""
        config = self._config
        configure_logging(self._log_level, self._log_json, config.iter_secrets())
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(signal_number, self._handle_signal, signal_number)
        if until_input_ends:
            loop.add_reader(0, self._handle_end_of_input)
        stream_names = config.get_stream_names(self._selected_streams)
        self._acquire_stream_locks(config, stream_names)
        async with AsyncExitStack() as exit_stack:
            exit_stack.push_async_callback(self._stop_services)
            for stream_name in stream_names:
                self._start_worker(config, stream_name)
            if config.http:
                health_server = start_health_server(config.http.listen, self.get_status_by_stream)
                exit_stack.callback(health_server.server_close)
            if not config.mqtt:
                await self._start_broker()
            await self._supervise_workers()

    def get_status_by_stream(self) -> StatusByStream:
        """Return each worker's latest status, extended with its restart count and the broker's write errors."""
        status_by_stream = {}
        # A copy, because the HTTP thread calls this while a reload may change the workers.
        for stream_name, worker in list(self._workers.items()):
            status: dict[str, Any] = worker.status | {
                "restarts": worker.restart_count,
                "stalled": worker.is_stalled,
                "crash_looping": worker.is_crash_looping,
            }
            if self._broker and (journal_writer := self._broker.journal_writers[stream_name]).error_message:
                status["problems"] = [*worker.status.get("problems", []), journal_writer.error_message]
                status["accepting"] = False
            status_by_stream[stream_name] = status
        return status_by_stream

    def _handle_signal(self, signal_number: int) -> None:
        if signal_number == signal.SIGHUP:
            self._is_reload_requested = True
        else:
            self._is_stop_requested = True
        self._wakeup_event.set()

    def _handle_end_of_input(self) -> None:
        asyncio.get_running_loop().remove_reader(0)
        self._handle_signal(signal.SIGTERM)

    def _acquire_stream_locks(self, config: Config, stream_names: list[str]) -> None:
        """Lock each new stream, and create its store and the operator key if they are missing."""
        for stream_name in set(stream_names) - self._lock_files.keys():
            self._lock_files[stream_name] = lock_stream(config, stream_name, _LOCK_TIMEOUT_S).lock
            store_path = get_store_path(config, stream_name)
            if not store_path.exists():
                get_end_marker_path(store_path).unlink(missing_ok=True)
            # A corrupt store must not stop the other streams. Its own worker reports the error.
            with suppress(SomstreamError):
                Database(store_path).close()
        load_operator_key(config, create=True)

    def _create_worker(self, config: Config, stream_name: str, *, dry_run: bool = False) -> WorkerProcess:
        job = WorkerJob(config.text, str(config.path), stream_name, self._log_level, self._log_json, dry_run)
        return WorkerProcess(job, get_error_path(config, stream_name), self._wakeup_event.set)

    def _start_worker(self, config: Config, stream_name: str) -> None:
        self._workers[stream_name] = self._create_worker(config, stream_name)
        self._workers[stream_name].start_process()
        self._store_monitors[stream_name] = StoreMonitor(
            config, stream_name, partial(self._run_exclusively, stream_name)
        )

    async def _start_broker(self) -> None:
        await asyncio.sleep(0.01)  # lets the workers spawn, so that they load while amqtt is imported
        from somstream.runtime.broker.server import EmbeddedBroker

        broker = EmbeddedBroker(self._config, self._notify_worker)
        await broker.start_listener()
        self._broker = broker
        log.info("the broker listens on %s", self._config.broker.listen)

    def _notify_worker(self, stream_name: str) -> None:
        if stream_name in self._workers:
            self._workers[stream_name].notify_new_messages()

    async def _supervise_workers(self) -> None:
        while not self._is_stop_requested:
            self._wakeup_event.clear()
            for stream_name, worker in self._workers.items():
                self._store_monitors[stream_name].check_worker(self._config, worker)
            if not self._is_startup_complete and not self._is_repairing():
                self._raise_on_startup_failure()
            if self._is_reload_requested and not self._is_repairing():
                self._is_reload_requested = False
                await self._reload_config()
            for stream_name, worker in self._workers.items():
                if worker.is_stalled:
                    log.error("%s has sent no status for %d s. Killing the worker", stream_name, STALL_TIMEOUT_S)
                    worker.kill_process()
                if get_staged_backup_path(self._config, stream_name).exists() and not self._is_repairing():
                    await self._run_exclusively(stream_name, partial(install_staged_backup, self._config, stream_name))
                    log.info("%s was restored from a backup", stream_name)
            self._report_to_systemd()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wakeup_event.wait(), _SUPERVISION_INTERVAL_S)

    def _is_repairing(self) -> bool:
        return any(monitor.is_busy for monitor in self._store_monitors.values())

    def _report_to_systemd(self) -> None:
        workers = self._workers.values()
        has_started = all(worker.has_loaded_pipeline or worker.last_error for worker in workers)
        if not self._is_startup_complete and has_started and not self._is_repairing():
            self._is_startup_complete = True
            notify_systemd("READY=1")
        if self._is_startup_complete and not all(worker.is_stalled for worker in workers):
            notify_systemd("WATCHDOG=1")

    def _raise_on_startup_failure(self) -> None:
        """Raise a worker's `ConfigError`. Raise any other error only if every worker has failed."""
        workers = self._workers.values()
        errors = [worker.startup_error for worker in workers if worker.startup_error]
        for error in errors:
            if isinstance(error, ConfigError) or len(errors) == len(workers):
                raise error

    async def _reload_config(self) -> None:
        """Load the config file again. It is validated against the stored state before any worker is stopped."""
        try:
            new_config = load_config(self._config.path)
            stream_names = new_config.get_stream_names(self._selected_streams)
            _check_reloadable(self._config, new_config)
            changed_streams = [name for name in stream_names if self._is_worker_outdated(new_config, name)]
            for stream_name in changed_streams:
                if worker_error := await self._create_worker(new_config, stream_name, dry_run=True).run_until_exit():
                    raise worker_error
            self._acquire_stream_locks(new_config, stream_names)
        except (SomstreamError, OSError) as error:
            log.error("keeping the old config: %s", error)
            return
        self._config = new_config
        configure_logging(self._log_level, self._log_json, new_config.iter_secrets())
        if self._broker:
            self._broker.apply_config(new_config)
        for stream_name in list(self._workers):
            if stream_name in changed_streams or stream_name not in stream_names:
                await self._workers.pop(stream_name).stop_process()
        for stream_name in self._lock_files.keys() - set(stream_names):
            self._lock_files.pop(stream_name).release()
        for worker in self._workers.values():
            worker.job.config_text = new_config.text
        for stream_name in changed_streams:
            self._start_worker(new_config, stream_name)
        log.info("reloaded %s; restarted: %s", new_config.path, ", ".join(changed_streams) or "no stream")

    def _is_worker_outdated(self, new_config: Config, stream_name: str) -> bool:
        if stream_name not in self._workers:
            return True
        return _get_worker_settings(new_config, stream_name) != _get_worker_settings(self._config, stream_name)

    async def _run_exclusively(self, stream_name: str, replace_store: Callable[[], object]) -> None:
        """Call `replace_store` on another thread, while no connection writes to the stream's store."""
        await self._workers[stream_name].stop_process()
        try:
            if self._broker:
                await self._broker.journal_writers[stream_name].close_database(while_closed=replace_store)
            else:
                await asyncio.to_thread(replace_store)
        finally:
            self._workers[stream_name].start_process()

    async def _stop_services(self) -> None:
        notify_systemd("STOPPING=1")
        await asyncio.gather(*(monitor.wait_until_idle() for monitor in self._store_monitors.values()))
        await asyncio.gather(*(worker.stop_process() for worker in self._workers.values()))
        if self._broker:
            await self._broker.close()


def _check_reloadable(old_config: Config, new_config: Config) -> None:
    """Raise `ConfigError` if the configs differ in a setting that is read only at startup."""
    old_settings = _get_startup_settings(old_config)
    for key, value in _get_startup_settings(new_config).items():
        if value != old_settings[key]:
            raise ConfigError(f"{old_config.path}: a change of {key} needs a restart")


def _get_startup_settings(config: Config) -> dict[str, Any]:
    return {
        "data_dir": config.data_dir,
        "http": config.http,
        "broker": None if config.mqtt else config.broker.model_dump(exclude={"users"}),
    }


def _get_worker_settings(config: Config, stream_name: str) -> list[Any]:
    """Return the config sections whose change requires a restart of the stream's worker."""
    return [config.streams.get(stream_name), config.mqtt, config.influxdb, config.notify, config.retention]
