import numpy as np
import pytest

from somstream.fields.kernels import KERNELS, InterpolationMethod
from somstream.fields.linear_systems import RbfSolver


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("tolerance", [2e-3, 2e-5])
@pytest.mark.parametrize(
    ("width", "smoothing", "spot"), [(5, 0.1, 0), (100, 1e-4, 0), (1000, 0.02, 20), (1000, 0.5, 0.1)]
)
def test_predicted_values_are_within_tolerance_of_double_precision(kernel, tolerance, width, smoothing, spot):
    rng = np.random.default_rng(0)
    sites_xy = rng.random((50, 2)) * 1000
    cells_xy = np.vstack([sites_xy, rng.random((1500, 2)) * 1400])
    site_values = rng.normal(size=50)
    solver = RbfSolver(sites_xy, InterpolationMethod(kernel, width, smoothing, 2, 30, spot))
    expected = site_values @ solver.compute_cardinal_functions(cells_xy, np.float64)
    errors = solver.predict_values(site_values, cells_xy, tolerance) - expected
    assert np.abs(errors).max() < tolerance * np.ptp(site_values)
