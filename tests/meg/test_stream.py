"""Recordings on disk, read as messages and run through the pipeline."""

import shutil
import subprocess
import sys

import mne
import numpy as np
import pytest

from somstream.core.errors import ConfigError
from somstream.meg import stream
from somstream.meg.config import MegConfig
from tests.meg.pipeline_harness import (
    INFO,
    SFREQ,
    assert_tables_equal,
    find_events,
    make_config,
    read_file_messages,
    replay_files,
    run_pipeline,
    simulate_samples,
    write_csv,
    write_fif,
)
from tests.support.requirements import require_real_data

CTF_MARKER_FILE = """\
NUMBER OF MARKERS:
1
NAME:
touch
NUMBER OF SAMPLES:
1
LIST OF SAMPLES:
TRIAL NUMBER\tTIME
+0\t+0
"""

BASE_INSTALL_SCRIPT = """
import itertools, pathlib, sys, tomllib
sys.modules["mne"] = sys.modules["pylsl"] = None
from somstream.core.errors import SomstreamError
from somstream.files.recordings import open_recording
from somstream.meg.config import MegConfig
from somstream.runtime.bridges.lsl import iter_lsl_messages
from somstream.simulate.scanner import build_demo_config, generate_demo_messages
from tests.meg.pipeline_harness import run_pipeline

config = MegConfig(**tomllib.loads(build_demo_config(pathlib.Path()))["streams"]["lab"])
harness = run_pipeline(list(itertools.islice(generate_demo_messages("lab"), 1000)), config)
harness.get_views()
print(harness.status["verdict"], {"scipy.signal", "scipy.stats", "pandas", "sklearn"} & set(sys.modules))
for use_extra in (lambda: open_recording(pathlib.Path(sys.executable)), iter_lsl_messages(*[None] * 5).__next__):
    try:
        use_extra()
    except SomstreamError as error:
        print(error)
"""


def test_ctf_marker_times_are_relative_to_trigger(tmp_path):
    directory = shutil.copytree(require_real_data("formats/neuro/somMDYO-18av.ds"), tmp_path / "somMDYO-18av.ds")
    directory.chmod(0o755)
    (directory / "MarkerFile.mrk").write_text(CTF_MARKER_FILE)
    by_marker = replay_files(MegConfig(classes={"touch": "touch", "rest": "baseline"}), directory)
    by_channel = replay_files(MegConfig(classes={"touch": 196608, "rest": "baseline"}, trigger="STIM"), directory)
    assert by_marker.results["onset_s"].tolist() == by_channel.results["onset_s"].tolist() == [0.0496]


def test_annotation_onsets_are_relative_to_first_sample(tmp_path):
    samples = simulate_samples()
    onsets, codes = np.array(find_events(samples)).T
    annotations = mne.Annotations(onsets / SFREQ, 0, [f"Stimulus/S  {code}" for code in codes])
    path = write_fif(tmp_path / "a_raw.fif", samples, annotations, first_samp=12_345)
    by_annotation = replay_files(make_config(trigger=None), path).results
    by_channel = replay_files(make_config(), path).results
    assert_tables_equal(by_annotation, by_channel)
    expected_time_s = INFO.start + (12_345 + onsets[0]) / SFREQ
    assert by_channel["time"][0] == np.datetime64(round(expected_time_s * 1e6), "us")


@pytest.mark.parametrize("irregularity", ["jitter", "pause", "milliseconds", "absent"])
def test_table_results_are_independent_of_timestamps(irregularity, tmp_path):
    samples = simulate_samples()
    times_s = INFO.start + np.arange(len(samples)) / SFREQ
    expected = replay_files(make_config(), write_csv(tmp_path / "regular.csv", samples, times_s)).results
    irregular_times = {
        "jitter": times_s + np.r_[0, np.random.default_rng(0).uniform(-0.01, 0.01, len(times_s) - 1)],
        "pause": times_s + 30 * (times_s > times_s[1000]),
        "milliseconds": times_s * 1000,
        "absent": None,
    }[irregularity]
    config = make_config(sfreq_hz=SFREQ) if irregularity == "absent" else make_config()
    results = replay_files(config, write_csv(tmp_path / "irregular.csv", samples, irregular_times)).results
    np.testing.assert_array_equal(results["p_left"], expected["p_left"])
    np.testing.assert_allclose(results["onset_s"] * SFREQ, [onset for onset, _ in find_events(samples)])


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"trigger": "UPPT002"}, 'no channel "UPPT002" in a_raw. Nearest: "UPPT001"'),
        ({"trigger": None}, 'no annotation "1"'),
        ({"picks": ["grad"]}, 'no channel or type "grad"'),
        ({"band_hz": (1, 100)}, "sampled at 200 Hz"),
    ],
)
def test_incompatible_file_raises_before_first_message(overrides, expected_message, tmp_path):
    path = write_fif(tmp_path / "a_raw.fif", simulate_samples(3))
    with pytest.raises(ConfigError, match=f"a_raw.fif: .*{expected_message}"):
        next(stream.read_messages("lab", make_config(**overrides), [path], lambda fraction_done: None, paced=True))


def test_split_file_is_learned_once(tmp_path):
    unsplit_path = write_fif(tmp_path / "unsplit_raw.fif", simulate_samples(400))
    mne.io.read_raw(unsplit_path, verbose="error").save(tmp_path / "a_raw.fif", split_size="2MB", verbose="error")
    split_paths = sorted(tmp_path.glob("a_raw*.fif"))
    assert len(split_paths) > 1
    assert replay_files(make_config(), *split_paths).counters["trials"] == 400


def test_renamed_copy_is_rejected(tmp_path):
    original_path = write_fif(tmp_path / "original_raw.fif", simulate_samples())
    copy_path = shutil.copy(original_path, tmp_path / "copy_raw.fif")
    rejected, *messages = read_file_messages(make_config(), original_path, copy_path, original_path)
    assert rejected.source == str(copy_path)
    assert rejected.reason == f"the file is a copy of {original_path}, which is used instead"
    assert run_pipeline(messages).counters["trials"] == 30


def test_recording_without_trials_is_reported_when_another_follows(tmp_path):
    unmatched_path = write_fif(tmp_path / "unmatched_raw.fif", simulate_samples(4, codes=(5,)))
    valid_path = write_fif(tmp_path / "valid_raw.fif", simulate_samples())
    harness = replay_files(make_config(), unmatched_path, valid_path)
    assert harness.counters["trials"] == 30
    assert harness.rejection_reasons == [
        "unmatched_raw produced no trial. Received event codes: 5. Check classes, trigger and trigger_mask."
    ]


@pytest.fixture(scope="module")
def base_install_process(pytestconfig):
    command = [sys.executable, "-c", BASE_INSTALL_SCRIPT]
    return subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)


def test_demo_runs_without_extras_or_slow_imports(base_install_process):
    assert "better than guessing. set()" in base_install_process.stdout, base_install_process.stderr


def test_missing_dependency_errors_name_meg_extra(base_install_process):
    assert base_install_process.stdout.count("pip install 'somstream[meg]'") == 2
