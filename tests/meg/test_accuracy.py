"""Accuracy on real EEG. Each threshold is the AUC of the best standard pipeline, which `benchmarks` measures."""

import numpy as np
import pytest

from tests.support.meg_tasks import load_real_task, run_task
from tests.support.requirements import require_real_data


@pytest.mark.parametrize(("dataset_name", "best_peer_auc"), [("eeg_eeglab", 0.942), ("muse_p300_s1", 0.753)])
def test_auc_exceeds_standard_pipelines(dataset_name, best_peer_auc):
    require_real_data(f"meg/{dataset_name}")
    result = run_task(load_real_task(dataset_name))
    assert result.auc > best_peer_auc
    assert not result.status["at_chance"]


def test_random_labels_are_at_chance():
    require_real_data("meg/eeg_eeglab")
    random_labels = np.random.default_rng(0).integers(2, size=200)
    assert run_task(load_real_task("eeg_eeglab"), random_labels).status["at_chance"]


def test_session_without_response_is_at_chance():
    require_real_data("meg/muse_p300_s3")
    task = load_real_task("muse_p300_s3")
    first_messages = task.messages[: len(task.messages) // 3]
    assert run_task(task._replace(messages=first_messages)).status["verdict"].endswith("at chance.")
