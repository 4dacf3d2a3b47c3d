import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RBFInterpolator

from somstream import Field
from somstream.core.errors import InputError
from somstream.fields.kernels import KERNELS

CELLS_XY = 250.0 * np.indices((41, 41)).reshape(2, -1).T
# Projected coordinates are far from the origin.
UTM_OFFSET = np.array([350_000, 3_070_000])


def compute_true_field(points_xy):
    return np.sin(points_xy[:, 0] / 2000) + np.cos(points_xy[:, 1] / 3000)


def generate_stations(station_count, noise=0.0, seed=0):
    """Return random positions in a 10 km square, and the true field there plus Gaussian noise."""
    rng = np.random.default_rng(seed)
    stations_xy = rng.random((station_count, 2)) * 10_000
    return stations_xy, compute_true_field(stations_xy) + rng.normal(0, noise, station_count)


def compute_rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def test_import_loads_neither_scikit_learn_nor_pandas():
    imports = "import sys, somstream.water.fields.renderer; from somstream import Field"
    code = f"{imports}; print({{'sklearn', 'pandas'}} & {{*sys.modules}})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("smoothing", [0, 0.05])
@pytest.mark.parametrize("kernel", ["gaussian", "multiquadric", "inverse_multiquadric", "linear", "thin_plate"])
def test_kernel_matches_scipy(kernel, smoothing):
    stations_xy, values = generate_stations(30, noise=0.1)
    field = Field(stations_xy + UTM_OFFSET, CELLS_XY + UTM_OFFSET, kernel=kernel, width=1200, smoothing=smoothing)
    options = (
        {"kernel": "thin_plate_spline", "degree": 1} if kernel == "thin_plate" else {"kernel": kernel, "degree": 0}
    )
    expected = RBFInterpolator(stations_xy, values, epsilon=1 / 1200, smoothing=smoothing, **options)(CELLS_XY)
    assert field.fit(values).values == pytest.approx(expected, abs=2e-5)


def test_idw_matches_shepard_formula():
    stations_xy, values = generate_stations(20)
    weights = 1 / ((CELLS_XY[:, None] - stations_xy) ** 2).sum(axis=2)
    expected = weights @ values / weights.sum(axis=1)
    assert Field(stations_xy, CELLS_XY, kernel="idw").fit(values).values == pytest.approx(expected, abs=1e-5)


def test_quantized_basis_matches_scipy_after_many_updates():
    stations_xy, values = generate_stations(34, noise=0.1)
    cells_xy = 40.0 * np.indices((250, 250)).reshape(2, -1).T
    field = Field(stations_xy, cells_xy, kernel="thin_plate", smoothing=0).fit(values)
    rng = np.random.default_rng(0)
    for station in rng.integers(34, size=3000):
        values[station] = rng.normal()
        field.update(station, values[station])
        assert len(field.values) == len(cells_xy)
    expected = RBFInterpolator(stations_xy, values)(cells_xy)
    assert np.abs(field.values - expected).max() < 1e-4 * np.ptp(values)


@pytest.mark.parametrize("kernel", [*KERNELS, "idw"])
def test_error_equals_explicit_leave_one_out_rmse(kernel):
    stations_xy, values = generate_stations(12, noise=0.2)
    parameters = {"kernel": kernel, "width": 3000, "smoothing": 0.01}
    errors = []
    for station in range(12):
        field = Field(np.delete(stations_xy, station, axis=0), stations_xy[[station]], **parameters)
        errors.append(field.fit(np.delete(values, station)).values[0] - values[station])
    field = Field(stations_xy, CELLS_XY, **parameters).fit(values)
    assert field.error == pytest.approx(compute_rms(errors), rel=1e-4)


ACTIONS = st.sampled_from(["update"] * 5 + ["add", "move"])
VALUES = st.one_of(st.floats(-5, 5), st.sampled_from([np.nan, 1e9]))
POSITIONS = st.tuples(st.integers(0, 20), st.integers(0, 20)).map(lambda point: 500.0 * np.array(point))
EVENTS = st.tuples(ACTIONS, st.integers(0, 7), VALUES, POSITIONS, st.booleans())


@given(st.sampled_from(["exponential", "thin_plate", "idw"]), st.lists(EVENTS, max_size=30))
def test_any_event_sequence_equals_new_fit_of_active_stations(kernel, events):
    stations_xy, values = generate_stations(8)
    parameters = {"kernel": kernel, "width": 3000, "smoothing": 0.01}
    field = Field(stations_xy, CELLS_XY, **parameters).fit(values)
    for action, station, value, position, should_read in events:
        if action == "update":
            field.update(station, value)
            values[station] = value
        elif action == "add":
            assert field.add_station(position, value) == len(stations_xy)
            stations_xy = np.vstack([stations_xy, position])
            values = np.append(values, value)
        else:
            field.move_station(station, position)
            stations_xy[station] = position
        if should_read:
            assert field.values.shape == (len(CELLS_XY),)
    is_active = ~np.isnan(values)
    expected = Field(stations_xy[is_active], CELLS_XY, **parameters).fit(values[is_active]).values
    assert np.abs(field.values - expected).max() <= 1e-4 * max(np.ptp(values[is_active]), 1)


@pytest.mark.parametrize(
    "select_cells", [lambda array: array, lambda array: array.reshape(41, 41)[3:]], ids=["array", "slice"]
)
def test_update_does_not_modify_returned_values(select_cells):
    stations_xy, values = generate_stations(10)
    field = Field(stations_xy, CELLS_XY).fit(values)
    returned = select_cells(field.values)
    original = returned.copy()
    field.update(0, original.max() + 3)
    assert not np.array_equal(select_cells(field.values), original)
    assert np.array_equal(returned, original)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_selected_method_outperforms_thin_plate_spline(noise):
    stations_xy, values = generate_stations(40, noise)
    expected = compute_true_field(CELLS_XY)
    field_rmse = compute_rms(Field(stations_xy, CELLS_XY).fit(values).values - expected)
    spline_rmse = compute_rms(RBFInterpolator(stations_xy, values)(CELLS_XY) - expected)
    assert field_rmse < 0.7 * spline_rmse


def test_noisy_values_are_smoothed():
    stations_xy, values = generate_stations(40, noise=0.5)
    assert "smoothing" in str(Field(stations_xy, CELLS_XY).fit(values).method)


@pytest.mark.parametrize("seed", range(5))
def test_single_outlier_is_not_amplified(seed):
    stations_xy, values = generate_stations(34, seed=seed)
    field = Field(stations_xy, CELLS_XY).fit(values)
    original = field.values
    for station in range(34):
        field.update(station, values[station] + 1)
        assert np.abs(field.values - original).max() < 6
        field.update(station, values[station])


def test_anisotropy_is_detected():
    stations_xy, _ = generate_stations(150)
    along_channel_m = stations_xy @ [0.5, 0.866]
    across_channel_m = stations_xy @ [0.866, -0.5]
    values = np.sin(across_channel_m / 600) + np.sin(along_channel_m / 5000)
    method = Field(stations_xy, CELLS_XY).fit(values).method
    assert method.stretch > 2
    assert abs(method.bearing - 30) < 10


def test_refit_changes_method_only_for_dissimilar_values():
    stations_xy, smooth_values = generate_stations(40)
    field = Field(stations_xy, CELLS_XY).fit(np.zeros(40)).fit(np.random.default_rng(0).normal(size=40))
    method = field.fit(smooth_values).method
    assert method == Field(stations_xy, CELLS_XY).fit(smooth_values).method
    assert field.fit(2 * smooth_values + stations_xy[:, 0] / 9000).method == method


def test_updates_without_fit_build_field():
    stations_xy, values = generate_stations(12)
    field = Field(stations_xy, CELLS_XY)
    assert np.isnan(field.values).all()
    for station, value in enumerate(values):
        field.update(station, value)
        assert np.isfinite(field.values).all()
    assert field.method != Field(stations_xy[:6], CELLS_XY).fit(values[:6]).method
    assert field.choose().values == pytest.approx(Field(stations_xy, CELLS_XY).fit(values).values)


def test_uncertainty_is_calibrated_on_held_out_stations():
    stations_xy, values = generate_stations(460, noise=0.3)
    field = Field(stations_xy[:60], stations_xy[60:]).fit(values[:60])
    assert 0.75 < compute_rms((field.values - values[60:]) / field.uncertainty) < 1.3


def test_uncertainty_is_highest_far_from_stations():
    stations_xy, values = generate_stations(460, noise=0.3)
    field = Field(stations_xy[:60], [*stations_xy[60:], [30_000, 30_000]]).fit(values[:60])
    assert field.uncertainty.argmax() == 400


def test_log_field_stays_positive():
    stations_xy, _ = generate_stations(25)
    field = Field(stations_xy, CELLS_XY, log=True).fit(np.where(np.arange(25) % 5, 0.1, 200))
    field.update(3, 500)
    assert field.values.min() > 0


def test_log_field_rejects_zero():
    stations_xy, _ = generate_stations(25)
    with pytest.raises(InputError, match=r"station 2 has the value 0.*detection limit"):
        Field(stations_xy, CELLS_XY, log=True).update(2, 0)


TRANSECT_XY = np.linspace([300, 500], [9700, 9000], 20_000)


def fit_partitioned_field(stations_xy, values):
    cells_xy = np.vstack([TRANSECT_XY, CELLS_XY])
    return Field(stations_xy, cells_xy, kernel="multiquadric", width=400, smoothing=0.01).fit(values)


def test_partitioned_field_is_smooth_across_patches():
    transect_values = fit_partitioned_field(*generate_stations(2000, noise=0.02)).values[: len(TRANSECT_XY)]
    assert compute_rms(transect_values - compute_true_field(TRANSECT_XY)) < 0.015
    assert np.abs(np.diff(transect_values, 2)).max() < 1e-5


def test_partitioned_field_handles_inactive_stations():
    stations_xy, values = generate_stations(2000, noise=0.02)
    field = fit_partitioned_field(stations_xy, values)
    original = field.values
    for is_inactive in (np.arange(2000) % 50 == 0, stations_xy[:, 0] < 3000):
        field.fit(np.where(is_inactive, np.nan, values))
        field.update(int(stations_xy[:, 0].argmax()), 0.0)
        errors = field.values[: len(TRANSECT_XY)] - compute_true_field(TRANSECT_XY)
        assert compute_rms(errors[8000:18_000]) < 0.015
    assert field.fit(values).values == pytest.approx(original, abs=1e-4)


NINE_STATIONS_XY, _ = generate_stations(9)
DEGENERATE_LAYOUTS = {
    "one": [[500, 500]],
    "two": [[0, 0], [5000, 0]],
    "collinear": np.linspace([0, 0], [9000, 9000], 9),
    "transect": np.linspace([0, 0], [9000, 0], 200),
    "coincident": [[700, 700]] * 8,
    "close pairs": [*NINE_STATIONS_XY, *(NINE_STATIONS_XY + 0.5)],
    "distant outlier": [*NINE_STATIONS_XY, [-3e6, 4e5]],
}


@pytest.mark.parametrize("kernel", ["auto", "thin_plate", "gaussian", "idw"])
@pytest.mark.parametrize("stations_xy", DEGENERATE_LAYOUTS.values(), ids=DEGENERATE_LAYOUTS)
def test_degenerate_layout_gives_bounded_field(stations_xy, kernel):
    field = Field(stations_xy, CELLS_XY, kernel=kernel)
    assert field.fit(np.full(len(stations_xy), 7.5)).values == pytest.approx(7.5)
    random_values = np.random.default_rng(0).random(len(stations_xy))
    assert np.abs(field.fit(random_values).values - 0.5).max() < 2


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_field_scales_with_values(scale):
    stations_xy, values = generate_stations(20, noise=0.1)
    expected = Field(stations_xy, CELLS_XY).fit(values).values
    assert Field(stations_xy, CELLS_XY).fit(values * scale).values / scale == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("invalid_call", "expected_message"),
    [
        (lambda field: Field([], CELLS_XY), "stations_xy has shape"),
        (lambda field: Field([[0, 0], [1, np.nan]], CELLS_XY), "stations_xy, row 1"),
        (lambda field: Field([[0, 0]], CELLS_XY.T), "cells_xy has shape"),
        (lambda field: Field([[0, 0]], CELLS_XY, kernel="gausian"), 'Nearest: "gaussian"'),
        (lambda field: Field([[0, 0]], CELLS_XY, width=0), "width is 0"),
        (lambda field: field.fit([1, 2]), "one value for each of 3 stations"),
        (lambda field: field.fit([1, np.inf, 2]), "station 1 has the value inf"),
        (lambda field: field.update(3, 1.0), "station index 3 is out of range"),
        (lambda field: field.update(0, -np.inf), "station 0 has the value -inf"),
        (lambda field: field.update(2, "high"), "station 2 must contain only numbers"),
        (lambda field: field.move_station(0, [np.nan, 0]), "not a valid position"),
        (lambda field: field.add_station([1, 2, 3]), "has shape"),
    ],
)
def test_invalid_input_raises_and_leaves_field_unchanged(invalid_call, expected_message):
    stations_xy, _ = generate_stations(3)
    field = Field(stations_xy, CELLS_XY).fit([1, 2, 3])
    original = field.values
    with pytest.raises(InputError, match=expected_message):
        invalid_call(field)
    assert np.array_equal(field.choose().values, original)


@pytest.mark.parametrize("station_count", [8, 40, 1200])
def test_isolated_peak_keeps_its_value_and_stays_local(station_count):
    stations_xy, _ = generate_stations(station_count)
    chlorophyll = np.random.default_rng(1).lognormal(1.5, 0.5, station_count)
    chlorophyll[3] = 265
    field = Field(stations_xy, np.vstack([stations_xy, CELLS_XY]), log=True).fit(chlorophyll)
    assert field.method.smoothing > 0
    assert field.values[3] == pytest.approx(265, rel=0.01)
    assert np.mean(field.values[station_count:] > 60) < 0.2 / station_count
    field.update(5, 400)
    assert field.values[[3, 5]] == pytest.approx([265, 400], rel=0.01)


@pytest.mark.parametrize("station_count", [30, 1200])
@pytest.mark.parametrize(
    "copy_field", [copy.deepcopy, lambda field: pickle.loads(pickle.dumps(field))], ids=["deepcopy", "pickle"]
)
def test_copy_is_independent_of_original(copy_field, station_count):
    stations_xy, values = generate_stations(station_count)
    field = Field(stations_xy, CELLS_XY).fit(values)
    original = field.values
    copied_field = copy_field(field)
    assert not np.shares_memory(copied_field.values, original)
    copied_field.update(0, 3)
    assert np.array_equal(field.values, original)
    field.update(0, 3)
    assert np.array_equal(copied_field.values, field.values)


@pytest.mark.parametrize("missing_value", [None, np.ma.masked], ids=["None", "masked"])
def test_masked_value_and_none_are_treated_as_nan(missing_value):
    stations_xy, values = generate_stations(30)
    expected = Field(stations_xy, CELLS_XY).fit([np.nan, *values[1:]]).values
    field = Field(stations_xy, CELLS_XY).fit(np.ma.masked_equal([-9999, *values[1:]], -9999))
    field.update(0, missing_value)
    assert np.array_equal(field.values, expected)
