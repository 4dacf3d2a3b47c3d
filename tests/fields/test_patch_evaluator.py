"""An evaluator that is reused gives the results of a new one."""

import numpy as np
import pytest

from somstream.fields.basis import Surface
from somstream.fields.kernels import InterpolationMethod
from somstream.fields.patch_evaluator import PatchEvaluator, ValueModel
from somstream.fields.patches import CellPartition

RNG = np.random.default_rng(0)
SITES_XY = RNG.random((300, 2)) * 1000
CELLS_XY = RNG.random((1000, 2)) * 1000
SITE_VALUES = np.sin(SITES_XY[:, 0] / 200)


@pytest.mark.parametrize("kernel", ["exponential", "idw"])
@pytest.mark.parametrize(("max_stored_bytes", "can_store_basis"), [(1000, False), (1_000_000, True)])
def test_surface_equals_new_evaluation_after_reports_and_outages(kernel, max_stored_bytes, can_store_basis):
    method = InterpolationMethod(kernel, width=500)
    surface = Surface(CellPartition(SITES_XY, CELLS_XY, max_stored_bytes))
    assert surface.partition.can_store_basis == can_store_basis
    assert len(surface.partition.patches) > 1
    site_indices = np.arange(len(SITES_XY))
    inactive_masks = [site_indices < 0, site_indices % 40 == 0, SITES_XY[:, 0] < 400, SITES_XY[:, 0] < 200]
    for step, is_inactive in enumerate([*inactive_masks, inactive_masks[0]]):
        site_values = np.where(is_inactive, np.nan, SITE_VALUES + (site_indices == step))
        cell_values = surface.compute_cells(site_values, method)
        expected = PatchEvaluator(surface.partition, ValueModel).compute_cells(site_values, method)
        assert cell_values == pytest.approx(expected, abs=1e-4)
    assert {site for model in surface.models for site in model.patch.site_indices} == set(site_indices)
