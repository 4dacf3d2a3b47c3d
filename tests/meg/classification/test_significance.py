import numpy as np
import pytest

from somstream.meg.classification.significance import is_better_than_chance, is_blocked_design
from tests.support.meg_tasks import LABEL_ORDERS, iter_summaries


@pytest.mark.parametrize("order", LABEL_ORDERS)
def test_white_noise_is_never_better_than_chance(order):
    rng = np.random.default_rng(0)
    summaries = list(iter_summaries(rng.normal(size=(200, 16, 8)), LABEL_ORDERS[order](rng, 200)))
    assert all(summary["at_chance"] for summary in summaries)
    assert summaries[-1]["auc"] == pytest.approx(0.5, abs=0.11)
    assert summaries[-1]["confounded"] == (order == "blocked")


def test_drift_in_blocked_design_is_named_as_confounded():
    rng = np.random.default_rng(0)
    trials = rng.normal(size=(100, 16, 8)) + 0.1 * rng.normal(size=(100, 16, 8)).cumsum(axis=0)
    *_, summary = iter_summaries(trials, LABEL_ORDERS["blocked"](rng, 100))
    assert summary["auc"] > 0.7
    assert summary["at_chance"]
    assert "Class is confounded with time: the trials come in 2 blocks" in summary["verdict"]


def test_false_positive_rate_allows_for_reading_after_every_trial():
    rng = np.random.default_rng(0)
    false_positive_count = 0
    for _ in range(100):
        evidence = 0.3 * rng.normal(size=(300, 2))
        labels = rng.integers(2, size=300)
        false_positive_count += any(is_better_than_chance(evidence[:stop], labels[:stop]) for stop in range(0, 300, 5))
    assert false_positive_count <= 2


@pytest.mark.parametrize("block_length", [1, 10])
def test_response_is_detected_in_interleaved_blocks(block_length):
    labels = np.arange(300) // block_length % 2
    evidence = np.random.default_rng(0).normal(size=(300, 2)) + 2 * np.eye(2)[labels]
    assert is_better_than_chance(evidence, labels)


def test_rare_class_is_not_a_blocked_design():
    assert not is_blocked_design((np.random.default_rng(0).random(500) < 0.05).astype(int))
