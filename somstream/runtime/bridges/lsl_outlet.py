"""Publish a MEG stream's decisions as a Lab Streaming Layer (LSL) stream."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from somstream.runtime.bridges.decisions import DecisionClient
from somstream.runtime.bridges.lsl import import_pylsl

# Not "Markers": the bridge would read its own outlet as the stimulus program's.
STREAM_TYPE = "Decisions"
_STOP_POLL_INTERVAL_S = 0.2


@contextmanager
def publish_decisions(client: DecisionClient, outlet_name: str) -> Iterator[None]:
    """Push one sample for each decision until exit, from another thread.

    The channels are `p_CLASS` for each class; `predicted`, the index of the most probable class; and `valid`, which is
    0 for a flagged trial or during the warm-up.
    """
    pylsl = import_pylsl()
    channels = [*(f"p_{name}" for name in client.classes), "predicted", "valid"]
    source_id = f"somstream {socket.gethostname()} {outlet_name}"
    stream_info = pylsl.StreamInfo(outlet_name, STREAM_TYPE, len(channels), pylsl.IRREGULAR_RATE, "float32", source_id)
    stream_info.set_channel_labels(channels)
    outlet = pylsl.StreamOutlet(stream_info)
    is_stopping = Event()

    def push_decisions() -> None:
        while not is_stopping.is_set():
            with suppress(TimeoutError):
                decision = client.wait_for_decision(_STOP_POLL_INTERVAL_S)
                is_valid = not (decision.flag or decision.warming_up)
                class_index = client.classes.index(decision.predicted)
                outlet.push_sample([*decision.probabilities.values(), class_index, is_valid])

    thread = Thread(target=push_decisions, name="lsl-outlet")
    thread.start()
    try:
        yield
    finally:
        is_stopping.set()
        thread.join()
