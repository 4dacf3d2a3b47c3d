"""Simulated recordings from a small scanner, and a MEG pipeline that tests drive in memory."""

from collections import Counter
from functools import cache

import numpy as np

from somstream.core.packing import pack, unpack
from somstream.core.pipeline import MessageBatch
from somstream.core.table import concatenate_tables
from somstream.meg import stream
from somstream.meg.config import MegConfig
from somstream.meg.messages import MessageEncoder
from somstream.meg.triggers import TriggerDetector
from somstream.simulate.scanner import TRIGGER_CHANNEL, Scanner
from tests.support.in_memory_history import InMemoryHistory

SFREQ = 200
CHANNEL_COUNT = 12
INFO = Scanner(CHANNEL_COUNT, SFREQ).info()
STREAM_SECTION = f"""
[streams.lab]
kind = "meg"
trigger = "{TRIGGER_CHANNEL}"
classes = {{ left = 1, right = 2 }}
window_s = [0, 0.2]
band_hz = [1, 30]
"""


def make_config(**overrides):
    """Return the config of `STREAM_SECTION`, with `overrides`."""
    defaults = {
        "trigger": TRIGGER_CHANNEL,
        "classes": {"left": 1, "right": 2},
        "window_s": (0, 0.2),
        "band_hz": (1, 30),
    }
    return MegConfig(**defaults | overrides)


@cache
def _simulate_cached_samples(stimulus_count, seed, codes, response):
    scanner = Scanner(CHANNEL_COUNT, SFREQ, codes=codes, interval_s=0.7, response=response, seed=seed)
    return scanner.record(stimulus_count)


def simulate_samples(stimulus_count=30, seed=0, codes=(1, 2), response=3.0):
    """Return a new array of shape (sample_count, CHANNEL_COUNT + 1), whose last column is the trigger."""
    return _simulate_cached_samples(stimulus_count, seed, codes, response).copy()


def find_events(samples):
    """Return (onset, code) for each event on the trigger channel."""
    detector = TriggerDetector(mask=255, settle_samples=1)
    return [(event.sample, event.code) for event in detector.detect_events(samples[:, -1], first_sample=0)]


def encode_recording(samples, block_size=50, markers=(), **info_overrides):
    """Return an info message and blocks. Each marker directly precedes the block that contains its sample."""
    encoder = MessageEncoder("lab", INFO.model_copy(update=info_overrides))
    messages = [encoder.encode_info()]
    for start in range(0, len(samples), block_size):
        stop = start + block_size
        messages += [encoder.encode_marker(sample, code) for sample, code in markers if start <= sample < stop]
        messages.append(encoder.encode_block(start, samples[start:stop], is_last=stop >= len(samples)))
    return messages


def read_file_messages(config, *paths, paced=False):
    return list(stream.read_messages("lab", config, paths, lambda fraction_done: None, paced=paced))


class MegPipelineHarness(InMemoryHistory):
    """A pipeline with the history of its output. Methods that change it return the harness, for chaining."""

    def __init__(self, config=None, **config_overrides):
        super().__init__()
        self.config = config or make_config(**config_overrides)
        self.pipeline = stream.open_pipeline("lab", self.config)
        self.counters = Counter()

    def add_output(self, output):
        super().add_output(output)
        self.counters.update(output.counts)

    def process_messages(self, messages, received_time=0.0):
        topics = [message.topic for message in messages]
        payloads = [message.payload for message in messages]
        batch = MessageBatch(topics, payloads, [received_time] * len(messages))
        self.add_output(self.pipeline.process_messages(batch, self))
        return self

    def restart_pipeline(self, config=None):
        state = unpack(pack(self.pipeline.get_state()))
        self.pipeline = stream.open_pipeline("lab", config or self.config)
        self.pipeline.load_state(state)
        return self

    @property
    def results(self):
        return concatenate_tables(self.tables["results"])

    @property
    def status(self):
        return self.pipeline.get_status()

    @property
    def rejection_reasons(self):
        return [rejected.reason for rejected in self.rejected]

    def get_views(self):
        return self.pipeline.get_changed_views(include_unchanged=True)

    def find_flagged_rows(self, flag):
        return np.flatnonzero(self.results["flag"] == flag).tolist()

    def compute_accuracy(self, trial_count):
        """Return the accuracy over the last `trial_count` trials."""
        return np.mean(self.results["label"][-trial_count:] == self.results["predicted"][-trial_count:])


def run_pipeline(messages, config=None, **config_overrides):
    """Return a new harness that has processed `messages`."""
    return MegPipelineHarness(config, **config_overrides).process_messages(messages)


def replay_files(config, *paths):
    return run_pipeline(read_file_messages(config, *paths), config)


def assert_tables_equal(actual, expected):
    assert list(actual) == list(expected)
    for name in actual:
        np.testing.assert_array_equal(actual[name], expected[name], name, strict=True)


def write_fif(path, samples, annotations=None, first_samp=0):
    import mne

    raw = mne.io.RawArray(samples.T, mne.create_info(INFO.channels, SFREQ, INFO.types), first_samp, verbose="error")
    raw.set_meas_date(INFO.start)
    raw.set_annotations(annotations)
    raw.save(path, verbose="error")
    return path


def write_csv(path, samples, times=None, channels=INFO.channels):
    table = samples if times is None else np.c_[times, samples]
    header = ",".join(channels if times is None else ["time", *channels])
    np.savetxt(path, table, "%.17g", ",", header=header, comments="")
    return path
