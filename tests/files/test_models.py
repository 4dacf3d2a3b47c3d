"""Saving and loading model files."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream import GHSOM, KMER, SOM, RBFNetwork
from somstream.core.errors import InputError
from somstream.core.packing import pack, unpack
from somstream.files.models import ModelFile, load_model, load_plain, save_model
from somstream.models.map_arrays import MapArrays

X = np.random.default_rng(0).lognormal(size=(600, 3)) * [1, 1e-9, 1e4]
MODELS = [
    SOM((3, 5), lattice="hexagonal", preparation="log", feature_weights=np.array([1, 2, 0.5]), random_state=0),
    SOM((4, 4), distance="manhattan", neighbourhood="bubble", preparation="max", sigma=(2, 1), random_state=0),
    KMER(preparation="standardise", random_state=0),
    GHSOM(preparation="log", random_state=0),
]
CORRUPT_NUMBERS = [np.nan, np.inf, -1, 0, 1e30, -1e30]
CORRUPT_VALUES = [None, -1, 10**9, "x", [], {}, [[1]], np.zeros(3), np.zeros((2, 2))]


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "bay.som"


@pytest.mark.parametrize("model", MODELS)
def test_round_trip_preserves_metadata_and_results(model, model_path):
    table = pd.DataFrame(X, columns=["chl", "no3", "µ"])
    model.fit(table)
    labels = np.arange(len(model.weights_)) % 3 - 1
    save_model(model_path, ModelFile(model, classes=["low", "high"], labels=labels, extra={"rows": 600}))

    loaded = load_model(model_path)
    assert loaded.features == ["chl", "no3", "µ"]
    assert loaded.classes == ["low", "high"]
    assert loaded.extra == {"rows": 600}
    assert np.array_equal(loaded.labels, labels)
    assert np.array_equal(loaded.model.transform(table), model.transform(table))
    assert loaded.model.topographic_error(table) == model.topographic_error(table)

    view = load_plain(model_path).build_view()
    assert len(view["labels"]) == len(view["scaled"]) == np.prod(view["shape"])
    assert view["hits"].sum() == len(X)
    assert list(model_path.parent.iterdir()) == [model_path]


def test_stored_keys_match_format_version_1(model_path):
    save_model(model_path, ModelFile(KMER(random_state=0).partial_fit(X[:10])))
    content = unpack(model_path.read_bytes())
    state = content["estimator"]["state"]
    assert set(content) == {
        "format",
        "version",
        "model",
        "features",
        "units",
        "classes",
        "labels",
        "extra",
        "estimator",
    }
    assert set(content["model"]) == {
        *("kind", "shape", "lattice", "weights", "hits", "radii", "rho"),
        *("centre", "spread", "log_floor", "curve"),
    }
    assert set(content["estimator"]) == {"class", "state", "labels"}
    assert set(state) == {"parameters", "names", "hits", "frame", "codebook", "early"}
    assert set(state["frame"]) == {"table", "unit"}


@pytest.mark.parametrize("estimator_class", [SOM, KMER])
@pytest.mark.parametrize("preparation", ["none", "standardise"])
def test_loaded_model_resumes_learning_exactly(estimator_class, preparation, model_path):
    model = estimator_class(preparation=preparation, random_state=0).partial_fit(X[:100])
    save_model(model_path, ModelFile(model))
    loaded = load_model(model_path).model
    assert [loaded.learn_one(x) for x in X[100:]] == [model.learn_one(x) for x in X[100:]]
    assert np.array_equal(loaded.weights_, model.weights_)


def test_map_arrays_preserve_scaling(model_path):
    model = KMER(preparation="log", random_state=0).fit(X)
    arrays, _ = model.to_arrays()
    save_model(model_path, ModelFile(arrays))
    loaded = load_model(model_path).model
    assert np.array_equal(loaded.predict(X), model.predict(X))
    assert (loaded.activations(X) == model.activations(X)).mean() > 0.999
    assert np.allclose(load_plain(model_path).build_view()["scaled"], model.scaled_weights_)


def test_load_plain_does_not_import_large_libraries(model_path):
    save_model(model_path, ModelFile(SOM((2, 2)).fit(X)))
    script = "import sys; from somstream.files.models import load_plain; load_plain(sys.argv[1]); print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script, model_path], text=True).split()
    assert not {"sklearn", "numba", "pandas"} & set(imported_modules)


def test_missing_file_error_names_path(model_path):
    with pytest.raises(InputError, match=r"bay\.som.*No such file"):
        load_model(model_path)


@pytest.mark.parametrize(
    ("modify_content", "message"),
    [
        pytest.param(lambda data: b"time,chl\n", "not a model file", id="csv"),
        pytest.param(lambda data: pack({"format": "checkpoint"}), "not a model file", id="other format"),
        pytest.param(lambda data: data[:-20], "(damaged|corrupt)", id="truncated"),
        pytest.param(lambda data: pack(unpack(data) | {"version": 2}), "version 2.*Upgrade", id="newer version"),
        pytest.param(lambda data: pack(unpack(data) | {"labels": np.array([0, 5])}), "corrupt", id="invalid labels"),
    ],
)
def test_invalid_file_error_names_path_and_cause(model_path, modify_content, message):
    save_model(model_path, ModelFile(MapArrays("som", (1, 2), "chain", np.eye(2))))
    model_path.write_bytes(modify_content(model_path.read_bytes()))
    with pytest.raises(InputError, match=rf"bay\.som.*{message}"):
        load_model(model_path)


@pytest.fixture(scope="module")
def valid_model_paths(tmp_path_factory):
    paths = []
    for model in (KMER(), GHSOM(max_neurons=30)):
        path = tmp_path_factory.mktemp("models") / "valid.som"
        save_model(path, ModelFile(model.fit(X)))
        paths.append(path)
    return paths


def iter_entries(container):
    """Yield (container, key) for every entry of nested dicts and lists."""
    entries = container.items() if isinstance(container, dict) else enumerate(container)
    for key, value in entries:
        yield container, key
        if isinstance(value, dict | list):
            yield from iter_entries(value)


@settings(max_examples=300)
@given(st.data())
@pytest.mark.filterwarnings("ignore")
def test_corrupt_file_is_rejected_or_usable(valid_model_paths, data):
    valid_path = data.draw(st.sampled_from(valid_model_paths))
    content = unpack(valid_path.read_bytes())
    entries = list(iter_entries(content))
    container, key = entries[data.draw(st.integers(0, len(entries) - 1))]
    value = container[key]
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and data.draw(st.booleans()):
        index = data.draw(st.integers(0, min(value.size - 1, 25)))
        value.flat[index] = data.draw(st.sampled_from(CORRUPT_NUMBERS))
    else:
        container[key] = data.draw(st.sampled_from(CORRUPT_VALUES))
    corrupt_path = valid_path.with_name("corrupt.som")
    corrupt_path.write_bytes(pack(content))

    with suppress(InputError):
        model = load_model(corrupt_path).model
        if isinstance(model, KMER):
            model.partial_fit(X[:20])
        assert model.predict(X).max() < len(model.weights_)


def test_estimator_that_is_not_a_map_is_rejected_by_name(tmp_path):
    with pytest.raises(InputError, match="model is a RBFNetwork, which cannot be saved"):
        save_model(tmp_path / "network.som", ModelFile(RBFNetwork(2).fit([[0], [1], [2]], [0, 1, 4])))
