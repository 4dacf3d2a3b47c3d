"""The values from which class areas are estimated, in a network that is too large for one patch."""

from unittest.mock import Mock

import numpy as np
import pytest

from somstream.fields.linear_systems import RbfSolver, compute_neighbor_weights
from somstream.fields.method_selection import get_default_method
from somstream.fields.sites import MergedSites
from somstream.water.fields.geometry import FieldGeometry
from somstream.water.fields.rasters import FieldVariable, interpolate_sample_cells

NOISE = 0.1


def test_neighbor_weights_equal_cardinal_functions_of_same_sites():
    sites_xy = np.random.default_rng(0).uniform(0, 1000, (12, 2))
    cells_xy = np.vstack([sites_xy[:1], [[500, 500], [-3000, 0]]])
    method = get_default_method(sites_xy)
    expected_weights = RbfSolver(sites_xy, method).compute_cardinal_functions(cells_xy, np.float64).T
    weights = compute_neighbor_weights(sites_xy - cells_xy[:, None], method)
    np.testing.assert_allclose(weights, expected_weights, atol=1e-9)


@pytest.mark.parametrize("cluster_exponent", [1, 3])
def test_sample_cells_of_large_network_agree_with_one_global_system(cluster_exponent):
    rng = np.random.default_rng(0)
    stations_xy = 50_000 * rng.uniform(0, 1, (1100, 2)) ** cluster_exponent
    cells_xy = rng.uniform(0, 50_000, (1024, 2))
    values = np.sin(stations_xy[:, 0] / 6000) + np.cos(stations_xy[:, 1] / 9000) + rng.normal(0, NOISE, 1100)
    geometry = FieldGeometry(Mock(sample_cells_xy=cells_xy), stations_xy, np.inf, [])
    cell_values = interpolate_sample_cells(geometry, [FieldVariable("temp", "degC", False, None)], values[:, None])
    sites = MergedSites(stations_xy)
    solver = RbfSolver(sites.xy, get_default_method(sites.xy))
    expected_values = solver.predict_values(sites.compute_site_means(values), cells_xy, 1e-6)
    assert np.sqrt(np.mean((cell_values[:, 0] - expected_values) ** 2)) < NOISE / 2
    assert np.mean(cell_values > 0.5) == pytest.approx(np.mean(expected_values > 0.5), abs=0.01)
