"""The columns that the estimation stage adds to the `results` table."""

from functools import reduce

import numpy as np

from somstream.core.estimate_columns import ESTIMATE_SUFFIXES
from somstream.core.table import Table
from somstream.water.batch import EstimationResult


def build_estimate_columns(result: EstimationResult, variables: list[str]) -> Table:
    """Return three columns for each of `variables`, and the highest probability among the oxygen variables, if any."""
    has_estimates = ~np.isnan(np.fmax.reduce(result.estimates[0], initial=np.nan))
    empty_column = np.full(result.estimates.shape[1], np.nan)
    table = {
        variable + suffix: result.estimates[index, :, column] if has_estimate else empty_column
        for column, (variable, has_estimate) in enumerate(zip(variables, has_estimates.tolist(), strict=False))
        for index, suffix in enumerate(ESTIMATE_SUFFIXES)
    }
    if result.hypoxia_probabilities.shape[1]:
        table["hypoxia_probability"] = reduce(np.fmax, result.hypoxia_probabilities.T).round(3)
    return table
