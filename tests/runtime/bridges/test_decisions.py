from itertools import groupby

import numpy as np
import pytest

from somstream import DecisionClient, SelectionAccumulator
from somstream.runtime.bridges.decisions import Decision
from somstream.runtime.mqtt.client import Publisher
from tests.meg.pipeline_harness import STREAM_SECTION, encode_recording, run_pipeline, simulate_samples
from tests.support.servers import Daemon, build_embedded_broker_section
from tests.support.streams import invoke_command


def test_decisions_arrive_in_order_and_combine_until_confident(tmp_path):
    config_path = tmp_path / "lab.toml"
    config_path.write_text(f'data_dir = "state"\n{build_embedded_broker_section()}{STREAM_SECTION}')
    training = encode_recording(simulate_samples(60))
    repetitions = encode_recording(simulate_samples(30, seed=1), recording="second")
    expected = run_pipeline(training + repetitions).results
    with Daemon(config_path) as daemon, DecisionClient(config_path) as client:
        with pytest.raises(TimeoutError, match=r"no decision in 0\.01 s\. The stream is"):
            client.wait_for_decision(timeout_s=0.01)
        with Publisher(daemon.config) as publisher:
            for message in training + repetitions:
                publisher.send_message(message)
        decisions = [client.wait_for_decision(timeout_s=30) for _ in range(60)]
        confident_decision = client.wait_for_decision(timeout_s=30, confidence=0.5)
        limited_decision = client.wait_for_decision(timeout_s=30, confidence=1 - 1e-15, max_trials=1)
        combined_decisions = [client.wait_for_decision(timeout_s=30, confidence=1 - 1e-15) for _ in range(6)]

    invoke_command("report", config_path, "-o", tmp_path / "report")
    assert "better than guessing" in (tmp_path / "report/report.html").read_text()

    assert [decision.predicted for decision in decisions] == expected["predicted"][:60].tolist()
    assert decisions[0].warming_up
    assert confident_decision.trial_count == 1
    assert limited_decision.trial_count == 1
    # A sum ends where the class changes, and the next one starts with that trial.
    valid_rows = [row for row in range(60, 90) if not expected["flag"][row]][2:]
    runs = [list(rows) for _, rows in groupby(valid_rows, expected["label"].__getitem__)][:6]
    assert max(map(len, runs)) > 1
    for combined, (first_row, *later_rows) in zip(combined_decisions, runs, strict=True):
        assert combined.trial_count == 1 + len(later_rows)
        later_evidence = (expected["evidence_left"] - expected["evidence_right"])[later_rows].sum()
        expected_odds = expected["p_left"][first_row] / expected["p_right"][first_row] * np.exp(later_evidence)
        odds = combined.probabilities["left"] / combined.probabilities["right"]
        assert odds == pytest.approx(expected_odds, rel=1e-3)


def create_decision(target_evidence, flag=""):
    return Decision({}, {"other": 0.0, "target": target_evidence}, "1", "", flag, False, "run", 0.0)


def test_selection_is_calibrated_when_errors_recur():
    """Each item has its own persistent error."""
    rng = np.random.default_rng(0)
    outcomes = []
    for _ in range(200):
        accumulator = SelectionAccumulator(range(6), "target")
        # A log likelihood ratio of variance 2 has the mean 1 for the attended item 0, and -1 for the others.
        means = np.where(np.arange(6) == 0, 1, -1) + rng.normal(size=6) * np.sqrt(0.2 * 2)
        for repetition in means + rng.normal(size=(15, 6)) * np.sqrt(0.8 * 2):
            for item, evidence in enumerate(repetition):
                accumulator.add_decision(create_decision(evidence), [item])
            item, probability = accumulator.get_best_item()
            if probability >= 0.95:
                outcomes.append(item == 0)
                break
    assert len(outcomes) > 100
    assert np.mean(outcomes) >= 0.95


def test_small_persistent_difference_never_becomes_certain():
    accumulator = SelectionAccumulator("AB", "target")
    for _ in range(100):
        accumulator.add_decision(create_decision(1.6), "A")
        accumulator.add_decision(create_decision(1.4), "B")
        accumulator.add_decision(create_decision(50, flag="artefact"), "B")
    assert accumulator.get_best_item() == ("A", pytest.approx(0.72, abs=0.01))


def test_invalid_selection_arguments_are_rejected():
    with pytest.raises(ValueError, match=r"target_class is 'p300'; expected one of \['other', 'target'\]"):
        SelectionAccumulator("AB", "p300").add_decision(create_decision(1), "A")
    with pytest.raises(ValueError, match=r"shown_items has \{'C'\}"):
        SelectionAccumulator("AB", "target").add_decision(create_decision(1), "AC")
    with pytest.raises(ValueError, match="error_correlation is 2"):
        SelectionAccumulator("AB", "target", error_correlation=2)
