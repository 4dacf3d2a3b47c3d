"""KMER's activation rates, density estimate and automatic sizing."""

import numpy as np
import pytest
from scipy.io import loadmat

from somstream import KMER
from somstream.core.errors import ConfigError
from tests.support.requirements import require_real_data

UNIT_SQUARE = np.random.default_rng(0).random((12_000, 2))


@pytest.mark.parametrize("feature_count", [2, 100])
@pytest.mark.parametrize("unit", [1e-13, 100], ids=["tesla", "femtotesla"])
@pytest.mark.parametrize(("method_name", "row_count"), [("fit", 3000), ("partial_fit", 15_000)])
def test_activation_rates_are_equal_on_held_out_samples(feature_count, unit, method_name, row_count):
    X = np.random.default_rng(0).normal(size=(row_count + 10_000, feature_count)) * unit
    model = getattr(KMER(random_state=0), method_name)(X[:row_count])
    assert np.allclose(model.activations(X[row_count:]).mean(axis=0), 2 / 16, rtol=0.2, atol=0)


@pytest.mark.parametrize("rule", ["optimised", "online", "batch"])
def test_rule_orders_map_and_estimates_density(rule):
    model = KMER((5, 5), rule=rule, rho=1.5, random_state=0).fit(UNIT_SQUARE[:3000] * 2)
    held_out = UNIT_SQUARE[3000:] * 2
    activations = model.activations(held_out)
    assert np.allclose(activations.mean(axis=0), 1.5 / 25, rtol=0.25, atol=0)
    assert np.median(model.density_) == pytest.approx(1 / 4, rel=0.15)
    assert model.topographic_error(held_out) < (0.1 if rule == "optimised" else 0.45)
    assert np.array_equal(activations, model.transform(held_out) < model.radii_)
    assert np.allclose(model.memberships(held_out).sum(axis=1), activations.any(axis=1))


@pytest.mark.parametrize("row_count", [800, 6000], ids=["cross-validated", "one held-out fold"])
def test_large_map_is_ordered_and_equiprobable(row_count):
    model = KMER((8, 8), random_state=0).fit(UNIT_SQUARE[:row_count])
    held_out = UNIT_SQUARE[6000:]
    relative_rates = model.activations(held_out).mean(axis=0) / (2 / 64)
    assert relative_rates.mean() == pytest.approx(1, abs=0.06)
    # The sampling error of a rate that is calibrated on `row_count` rows and measured on the held-out rows.
    assert relative_rates.std() < 1.25 * np.sqrt(32 / row_count + 32 / len(held_out))
    assert model.topographic_error(held_out) < 0.15


@pytest.mark.parametrize("subject", [1, 2, 3])
def test_mean_activation_rate_holds_on_real_meg(subject):
    path = require_real_data(f"meg/meg_prestim_jones/prestim_humandetection_600hzMEG_subject{subject}.mat")
    trials = loadmat(path)["prestim_raw_yes_no"]
    model = KMER(random_state=0).fit(trials[::2].reshape(-1, 100))
    assert model.activations(trials[1::2].reshape(-1, 100)).mean() == pytest.approx(2 / 16, rel=0.2)


def test_auto_rho_follows_sample_count():
    assert KMER((4, 4), rho="auto").fit(UNIT_SQUARE[:240]).rho_ == 2


def test_auto_shape_follows_sample_count():
    assert KMER("auto", rho=2).fit(UNIT_SQUARE[:240]).lattice_.shape == (4, 4)


def test_auto_shape_counts_duplicate_rows():
    # Only the smaller data set is deduplicated before training.
    ratings = np.random.default_rng(0).integers(1, 6, (4200, 3))
    deduplicated_size = len(KMER("auto", random_state=0).fit(ratings[:4000]).weights_)
    assert deduplicated_size == pytest.approx(len(KMER("auto", random_state=0).fit(ratings).weights_), rel=0.4)


def test_rho_must_be_below_neuron_count():
    with pytest.raises(ConfigError, match="below the number of neurons, 2"):
        KMER((1, 2)).fit(UNIT_SQUARE)
