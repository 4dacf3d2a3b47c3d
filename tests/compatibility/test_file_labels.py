"""A store of 0.1.0 with `map.labels = "file"` resumes with the classes that `classify` gives.

0.1.0 trained survey.som, froze the stream, processed 45 readings and left 45 more in the journal.
"""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from somstream.files.models import load_frozen, load_model
from somstream.offline.sample_classifier import create_model_classifier
from somstream.runtime.export import open_current_store, write_table
from tests.compatibility.test_resume import install_store

RELEASE_DIRECTORY = Path(__file__).parent / "0.1.0" / "file_labels"


def test_frozen_stream_resumes_with_classes_of_model_file(tmp_path):
    model_path = shutil.copy(RELEASE_DIRECTORY / "survey.som", tmp_path)
    config = install_store(RELEASE_DIRECTORY, "bay", tmp_path)
    exported = io.BytesIO()
    write_table(open_current_store(config, "bay"), "results", exported, lambda fraction_done: None)
    resumed_rows = pd.read_csv(io.BytesIO(exported.getvalue()))[45:]

    classifier = create_model_classifier(load_model(model_path))
    expected = classifier.classify_values(resumed_rows[["chl", "sal"]].to_numpy())
    assert len(resumed_rows) == 45
    assert resumed_rows["neuron"].tolist() == expected.neurons.tolist()
    assert resumed_rows["map_class"].tolist() == [classifier.class_names[index] for index in expected.classes]


@pytest.mark.parametrize("estimator_name", ["SOM", "KMER", "GHSOM"])
def test_frozen_map_finds_winners_of_estimator(estimator_name):
    path = RELEASE_DIRECTORY.parent / f"{estimator_name}.som"
    model_file = load_model(path)
    rows = 1.1 * model_file.model.weights_
    frozen_file = load_frozen(path)
    np.testing.assert_equal(frozen_file.model.find_winners(rows), model_file.model.find_winners(rows))
    np.testing.assert_equal(frozen_file.labels, model_file.labels)
