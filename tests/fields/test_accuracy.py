"""`Field` compared with simpler methods on real data."""

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator

from somstream import Field, RBFNetwork
from tests.support.field_data import compute_rms, load_surveys, load_terrain_patches, split_holdout
from tests.support.requirements import require_real_data

FOLD_COUNT = 8


def compute_cross_validation_rmse(surveys, kernel):
    errors = []
    for stations_xy, values in surveys:
        for fold in range(FOLD_COUNT):
            is_test = np.arange(len(stations_xy)) % FOLD_COUNT == fold
            field = Field(stations_xy[~is_test], stations_xy[is_test], kernel=kernel).fit(values[~is_test])
            errors.extend(field.values - values[is_test])
    return compute_rms(errors)


def test_chlorophyll_error_is_at_most_idw_error():
    for bay_name, surveys in load_surveys(require_real_data("water")).items():
        subset = surveys[:: len(surveys) // 19]
        assert compute_cross_validation_rmse(subset, "auto") <= compute_cross_validation_rmse(subset, "idw"), bay_name


@pytest.mark.parametrize("patch_name", ["rough", "flat"])
def test_terrain_error_is_below_thin_plate_spline_error(patch_name):
    points_xy, elevations = load_terrain_patches(require_real_data("formats/esri_ascii/srtm_gdal.asc"))[patch_name]
    test, training = split_holdout(381)
    field_values = Field(points_xy[training], points_xy[test]).fit(elevations[training]).values
    spline_values = RBFInterpolator(points_xy[training], elevations[training])(points_xy[test])
    assert compute_rms(field_values - elevations[test]) < 0.95 * compute_rms(spline_values - elevations[test])


def test_gaussian_network_error_stays_low_up_to_one_center_per_sample():
    cells_xy, elevations = load_terrain_patches(require_real_data("formats/esri_ascii/srtm_gdal.asc"))["rough"]
    test_rows, training_rows = split_holdout(281)
    errors = []
    for center_count in (300, 679, 680):
        network = RBFNetwork(center_count, kernel="gaussian", random_state=0)
        network.fit(cells_xy[training_rows], elevations[training_rows])
        errors.append(compute_rms(network.predict(cells_xy[test_rows]) - elevations[test_rows]))
    assert max(errors) < 2 * min(errors)
