"""The map inside a stream."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream import SOM
from somstream.core.errors import ConfigError
from somstream.core.packing import pack, unpack
from somstream.models.config import ModelConfig
from somstream.models.online_map import OnlineMap

X = np.random.default_rng(0).normal(size=(6000, 3))
X_WITH_MISSING = np.where(np.random.default_rng(1).random(X.shape) < 0.3, np.nan, X)[:1500]
X_WITH_MISSING[:700, 2] = np.nan
BATCH_BOUNDARIES = st.lists(st.integers(1, 1499), unique=True).map(sorted)


@given(st.sampled_from(["som", "kmer"]), st.sampled_from(["rectangular", "hexagonal"]), BATCH_BOUNDARIES)
def test_batch_boundaries_and_restores_do_not_affect_results(kind, lattice_kind, boundaries):
    def create_map():
        return OnlineMap(ModelConfig(kind=kind, lattice=lattice_kind), 3, (9, 9))

    should_learn = np.arange(1500) % 7 > 0
    reference_map = create_map()
    expected_result = reference_map.predict_and_learn(X_WITH_MISSING, should_learn)

    online_map = create_map()
    batch_results = []
    for indices in np.split(np.arange(1500), boundaries):
        batch_results.append(online_map.predict_and_learn(X_WITH_MISSING[indices], should_learn[indices]))
        state = unpack(pack(online_map.get_state()))
        online_map = create_map()
        online_map.load_state(state)

    for name in expected_result._fields:
        actual = np.concatenate([getattr(result, name) for result in batch_results])
        assert np.array_equal(actual, getattr(expected_result, name), equal_nan=True)
    assert pack(online_map.get_state()) == pack(reference_map.get_state())
    assert pack(online_map.build_view()) == pack(reference_map.build_view())


@pytest.mark.parametrize("kind", ["som", "kmer"])
def test_each_row_is_matched_before_it_is_learned(kind):
    online_map = OnlineMap(ModelConfig(kind=kind), 3, (5, 5))
    online_map.predict_and_learn(X)
    weights = online_map.weights
    rows = np.array([[np.nan] * 3, [1, np.inf, 2], [1, np.nan, 2]])

    result = online_map.predict_and_learn(rows, [True, False, True])

    expected_winner = np.nansum(np.square(weights - rows[2]), axis=1).argmin()
    assert result.winners.tolist() == [-1, expected_winner, expected_winner]
    assert np.array_equal(result.winner_weights[2], weights[expected_winner])
    assert result.distances[2] == pytest.approx(np.hypot(*(result.winner_weights[2] - rows[2])[::2]))
    assert online_map.hits.sum() == online_map.learned_count == len(X) + 1


def test_assigned_weights_survive_further_learning():
    trained_weights = SOM((6, 6), random_state=0).fit(X).weights_
    online_map = OnlineMap(ModelConfig(), 3, (6, 6))
    online_map.weights = trained_weights
    online_map.predict_and_learn(X[:100])
    assert np.abs(online_map.weights - trained_weights).mean() < 0.1


def test_set_neuron_weights_skips_missing_values():
    online_map = OnlineMap(ModelConfig(), 3, (6, 6))
    online_map.predict_and_learn(X[:100])
    expected = online_map.weights
    expected[7, ::2] = 9
    online_map.set_neuron_weights(7, [9, np.nan, 9])
    assert np.array_equal(online_map.weights, expected)


def test_load_state_rejects_different_shape():
    state = OnlineMap(ModelConfig(), 3, (4, 4)).get_state()
    with pytest.raises(ConfigError, match=r"shape \[4, 4\].*\[5, 5\].*model reset"):
        OnlineMap(ModelConfig(), 3, (5, 5)).load_state(state)
