"""The scaling of one value, for compiled kernels. `parameters` is one record of `FeatureScaler.parameters`."""

from typing import Any

import numpy as np

from somstream.core.jit import compile_subroutine

# Limits the effect on a model of an invalid value in a variable that has no range test.
_MAX_STANDARDIZED_VALUE = 50.0


@compile_subroutine
def standardize_value(parameters: Any, value: float) -> float:
    if parameters.log_floor:
        value = max(value, parameters.min_value)
        value = np.copysign(np.log(1 + abs(value) / parameters.log_floor), value)
    feature: float = (value - parameters.center) / parameters.spread
    return min(max(feature, -_MAX_STANDARDIZED_VALUE), _MAX_STANDARDIZED_VALUE)


@compile_subroutine
def restore_value(parameters: Any, feature: float) -> float:
    """Invert `standardize_value`."""
    value: float = feature * parameters.spread + parameters.center
    if parameters.log_floor:
        value = np.copysign(np.exp(abs(value)) - 1, value) * parameters.log_floor
    return value
