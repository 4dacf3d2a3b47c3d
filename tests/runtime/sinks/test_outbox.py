import time

from somstream.core.pipeline import PipelineOutput
from somstream.runtime.sinks.outbox import SinkWorker, register_sinks
from somstream.runtime.storage.sink_offsets import get_sink_offsets
from tests.runtime.helpers import build_results, create_influx_v2_sink
from tests.runtime.sinks.test_notifications import create_sink
from tests.support.requirements import wait_until
from tests.support.streams import serve_scripted_http


def register_notifiers(store, *url_paths):
    """Register one notifier for each URL path, without starting it, and return their offsets."""
    sinks = [create_sink(f"json://127.0.0.1/{path}") for path in url_paths]
    workers = [SinkWorker(store.database.path, sink) for sink in sinks]
    register_sinks(store.database, workers)
    return [get_sink_offsets(store.database)[worker.sink_key] for worker in workers]


def test_delivery_is_retried_and_honors_retry_after(store):
    responses = [(429, "", {"Retry-After": "1"}), 401, 204]
    request_times = []
    written_lines = []

    def handle_request(path, headers, body):
        request_times.append(time.monotonic())
        if responses[0] == 204:
            written_lines.extend(body.splitlines())
        return responses.pop(0)

    store.add_output(PipelineOutput({"results": build_results()}))
    store.commit(1, b"")
    with serve_scripted_http(handle_request) as address:
        worker = SinkWorker(store.database.path, create_influx_v2_sink(address))
        register_sinks(store.database, [worker])
        worker.start()
        wait_until(lambda: "HTTP status 401" in worker.error_message)
        wait_until(lambda: not worker.has_backlog and not worker.error_message)
        worker.request_stop()
    assert len(written_lines) == 100
    assert request_times[1] - request_times[0] >= 1


def test_corrected_notifier_inherits_offset_and_added_notifier_starts_at_end(store):
    assert register_notifiers(store, "wrong") == [0]
    store.add_output(PipelineOutput({"alert_log": build_results(1)}))
    store.commit(1, b"")
    assert register_notifiers(store, "corrected") == [0]
    assert register_notifiers(store, "corrected", "added") == [0, 1]
