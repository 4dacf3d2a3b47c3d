"""`replay` of a MEG stream, through the command line."""

import mne
import numpy as np

from somstream.meg.eye_control import find_eye_channels
from somstream.meg.messages import RecordingInfo
from tests.meg.pipeline_harness import (
    SFREQ,
    STREAM_SECTION,
    encode_recording,
    find_events,
    run_pipeline,
    simulate_samples,
    write_fif,
)
from tests.support.servers import build_embedded_broker_section, run_somstream


def test_replay_writes_report_and_model_and_warns_about_eye_channels(tmp_path):
    samples = simulate_samples(80)
    events = np.array([[onset, 0, code] for onset, code in find_events(samples)])
    recording_path = write_fif(tmp_path / "a_raw.fif", samples)
    raw = mne.io.read_raw(recording_path, preload=True, verbose="error")
    eye_signal = np.random.default_rng(0).normal(size=(1, len(samples)))
    for onset, _, code in events:
        eye_signal[0, onset + 10 : onset + 30] += 3 * (code - 1.5)
    eye_raw = mne.io.RawArray(eye_signal, mne.create_info(["EOG <1>"], SFREQ, "eog"), verbose="error")
    raw.add_channels([eye_raw], force_update_info=True).save(recording_path, overwrite=True, verbose="error")
    mne.write_events(tmp_path / "a-eve.fif", events)
    config_path = tmp_path / "lab.toml"
    config_path.write_text(build_embedded_broker_section() + STREAM_SECTION.replace("trigger =", "# trigger ="))

    process = run_somstream(
        "replay", config_path, recording_path, "--events", tmp_path / "a-eve.fif", "-o", tmp_path / "out"
    )

    assert process.stdout.startswith("lab: 80 trials, ")
    assert "better than guessing" in process.stdout
    assert "report.html and " in process.stdout
    assert "may come from eye movements" in process.stdout
    page = (tmp_path / "out/report.html").read_text()
    for text in (
        "Learning curve",
        "Confusion matrix",
        "Calibration",
        "Sensor patterns",
        "eye movements",
        "EOG &lt;1&gt;",
    ):
        assert text in page
    live_messages = encode_recording(simulate_samples(30, seed=1))
    assert (
        run_pipeline(live_messages, model={"file": tmp_path / "out/model.som"}, freeze_after=0).compute_accuracy(30)
        > 0.8
    )


def test_eye_channels_are_found_by_name():
    channels = ["Fp1.", "EEG AF7", "F3", "F7", "Fpz", "Cz", "vEOG", "TP9"]
    info = RecordingInfo(recording="a", start=0, sfreq=100, channels=channels, bad=["F7"])
    assert find_eye_channels(info) == ["Fp1.", "EEG AF7", "Fpz", "vEOG"]
