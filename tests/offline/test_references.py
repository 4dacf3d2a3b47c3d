"""Each reference vector is classified as its own class."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.core.errors import InputError
from somstream.offline.references import read_references
from somstream.offline.sample_classifier import create_model_classifier
from somstream.offline.samples import SampleTable
from somstream.offline.train import train_map
from somstream.offline.training_options import TrainingOptions

SAMPLES = SampleTable("survey", ["chl", "no3"], ["", ""], np.random.default_rng(0).lognormal(0, 0.5, (60, 2)))
CONCENTRATIONS = st.integers(-8, 12).map(lambda exponent: 1.7**exponent)


def classify_with_references(vectors, class_names, values, **options):
    with TemporaryDirectory() as directory:
        path = Path(directory, "references.csv")
        pd.DataFrame(vectors, columns=SAMPLES.features).assign(label=class_names).to_csv(path, index=False)
        model_file = train_map(SAMPLES, TrainingOptions(references=path, **options)).model_file
    classes = create_model_classifier(model_file).classify_values(np.array(values, float)).classes
    return [model_file.classes[index] for index in classes]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.dictionaries(st.tuples(CONCENTRATIONS, CONCENTRATIONS), st.sampled_from("abc"), min_size=2, max_size=6),
    st.sampled_from(
        [{"shape": (2, 3)}, {"shape": (5, 6)}, {"model_type": "ghsom"}, {"model_type": "kmer", "shape": (3, 3)}]
    ),
    st.sampled_from(["standardise", "log", "none"]),
)
def test_each_reference_gets_its_own_class(class_by_vector, options, preparation):
    vectors = list(class_by_vector)
    class_names = list(class_by_vector.values())
    assert classify_with_references(vectors, class_names, vectors, preparation=preparation, **options) == class_names


def test_values_beyond_distant_reference_get_its_class():
    vectors = [(0.5, 0.5), (2, 2), (60, np.nan)]
    values = [(0.5, 0.5), (2, 2), (100, 2)]
    assert classify_with_references(vectors, ["low", "mid", "bloom"], values) == ["low", "mid", "bloom"]


def test_reference_columns_match_synonyms_and_convert_units(tmp_path):
    path = tmp_path / "references.csv"
    path.write_text("class,chl (mg/L),Nitrate\nlow,0.002,1\nhigh,0.03,5\n")
    samples = SampleTable("scene", ["chlor_a", "no3"], ["mg m^-3", ""], SAMPLES.values)
    np.testing.assert_allclose(read_references(path, samples).vectors, [[2, 1], [30, 5]])


@pytest.mark.parametrize(
    ("vectors", "expected_message"),
    [([(1, 1), (1, 1), (5, 5)], "cannot distinguish"), ([(1, 1), (3, 3), (5, 5)], "too few")],
)
def test_unsatisfiable_references_are_rejected(vectors, expected_message):
    shape = (1, 2) if expected_message == "too few" else (3, 3)
    with pytest.raises(InputError, match=f"line .*{expected_message}"):
        classify_with_references(vectors, ["a", "b", "c"], vectors, shape=shape)
