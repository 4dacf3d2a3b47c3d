"""Fixed feature scaling for the map: take the log of concentrations, standardize, and insert a margin at each bound.

The scaling is fixed, so a bloom cannot stretch it and come to look normal. The margin at each bound of the trophic
scale keeps a neuron from covering two classes. All steps are invertible, so each neuron has a value in the configured
units.

With `map.labels = "file"`, the map works in the space of the model file instead: see `model_scaling`.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import CheckpointState, create_state_record, decode_records, encode_records
from somstream.core.jit import compile_in_place_kernel
from somstream.water.classification.model_scaling import ModelScaling
from somstream.water.classification.standardization import restore_value, standardize_value
from somstream.water.config.stream import WaterConfig
from somstream.water.variables import KNOWN_VARIABLES

_MARGIN_WIDTH = 4.0
# The inverse transform maps a margin onto an interval of this width, centered on the bound.
_INVERSE_MARGIN_WIDTH = 0.02
# A variable that the model file lacks is learned, but with so small a gain that it does not affect a match.
_UNMATCHED_GAIN = 2.0**-30
# Temperature changes with every season, and the tide is not a property of the water.
_NOVELTY_WEIGHTS = {"temp": 0.3, "sonde_depth": 0.0}


class FeatureScaler:
    """`parameters` has one record for each of `variables`: see `_build_parameters`."""

    def __init__(self, config: WaterConfig) -> None:
        self.variables = list(config.variables)
        self.parameters = np.concatenate([_build_parameters(config, name) for name in self.variables])
        self.model_scaling: ModelScaling | None = None
        self.novelty_weights = np.array(
            [_NOVELTY_WEIGHTS.get(config.get_canonical_name(name), 1.0) for name in self.variables]
        )
        # Shape (variables, bounds): ascending, standardized, and infinite for a variable without bounds.
        self._bounds = np.full((len(self.variables), len(config.scale.classes) - 1), np.inf)
        raw_bounds = np.full(self._bounds.T.shape, np.nan)
        for name, bounds in config.bounds.items():
            raw_bounds[:, self.variables.index(name)] = sorted(bounds)
        self._bounds = np.nan_to_num(self.standardize_values(raw_bounds).T, nan=np.inf).copy()

    def transform_with_margins(self, values: np.ndarray) -> np.ndarray:
        """Return `values` (rows, variables) as the map's features."""
        features = np.empty(values.shape)
        _transform_values(self.parameters, self._bounds, _MARGIN_WIDTH, values, features)
        if scaling := self.model_scaling:
            features *= _UNMATCHED_GAIN * scaling.max_magnitude[0]
            features[:, scaling.columns] = scaling.transform_values(values)
        return features

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        """Return features without margins, for distances that must not depend on the trophic scale."""
        features = np.empty(values.shape)
        _transform_values(self.parameters, self._bounds, 0.0, values, features)
        return features

    def invert_transform(self, weights: np.ndarray, default_values: np.ndarray) -> np.ndarray:
        """Return `weights` in the configured units. A weight of exactly 0 is untrained, and gets its default value."""
        values = default_values.copy()
        scaling = self.model_scaling
        if scaling is None:
            _invert_transform(self.parameters, self._bounds, weights, values)
            return values
        _invert_transform(self.parameters, self._bounds, weights / (_UNMATCHED_GAIN * scaling.max_magnitude[0]), values)
        values[:, scaling.columns] = scaling.invert_transform(weights)
        return values

    def align_columns(self, values: np.ndarray, stored_variables: list[str]) -> np.ndarray:
        """Return `values`, whose columns are `stored_variables`, with the current variables. A new one is NaN."""
        aligned_values = np.full((len(values), len(self.variables)), np.nan)
        for column, name in enumerate(self.variables):
            if name in stored_variables:
                aligned_values[:, column] = values[:, stored_variables.index(name)]
        return aligned_values

    def get_signature(self) -> CheckpointState:
        """Return everything that defines the meaning of a weight, for a checkpoint."""
        signature = {"variables": self.variables, "parameters": encode_records(self.parameters), "bounds": self._bounds}
        return signature | ({"model_scaling": np.array(self.model_scaling)} if self.model_scaling else {})

    def matches_signature(self, signature: CheckpointState) -> bool:
        return (
            signature["variables"] == self.variables
            and np.array_equal(decode_records(signature["parameters"], self.parameters.dtype), self.parameters)
            and np.array_equal(signature["bounds"], self._bounds)
            and np.array_equal(signature.get("model_scaling", ()), self.model_scaling or ())
        )


def _build_parameters(config: WaterConfig, variable: str) -> np.ndarray:
    """Return the scaling of one variable. `log_floor` is where the log becomes linear, or 0 for no log."""
    canonical_name = config.get_canonical_name(variable)
    spec = KNOWN_VARIABLES.get(canonical_name)
    conversion = config.get_canonical_conversion(variable)
    bounds = config.bounds.get(variable, [])
    log_floor = 0.0
    center = config.convert_from_canonical(variable, spec.center) if spec else 0.0
    spread = 1.0
    if variable in config.map.spread:
        spread = config.map.spread[variable]
    elif not (spec and conversion):
        # In an unknown unit, only ratios are meaningful.
        log_floor = min((abs(bound) / 20 for bound in bounds if bound), default=0.1)
        center = 1.0
    elif spec.is_concentration:
        log_floor = spec.floor / conversion.factor
        center = np.log1p(spec.center / spec.floor)
        spread = spec.spread
    else:
        spread = spec.spread / conversion.factor * (10 if canonical_name == "sonde_depth" else 1)
    return create_state_record(
        log_floor=float(log_floor),
        center=float(center),
        spread=float(spread),
        min_value=0.0 if log_floor and spec else -np.inf,
        is_lower_worse=bool(bounds) and config.scale.is_lower_worse(variable),
    )


@compile_in_place_kernel
def _transform_values(
    all_parameters: Any, bounds: np.ndarray, margin_width: float, values: np.ndarray, features: np.ndarray
) -> None:
    for row in range(len(values)):
        for column in range(len(all_parameters)):
            parameters = all_parameters[column]
            value = values[row, column]
            if np.isnan(value):
                features[row, column] = np.nan
                continue
            feature = standardize_value(parameters, value)
            # A value on a bound is in the better class.
            lower_bound_count = 0
            for index in range(bounds.shape[1]):
                bound = bounds[column, index]
                lower_bound_count += feature >= bound if parameters.is_lower_worse else feature > bound
            features[row, column] = feature + lower_bound_count * margin_width


@compile_in_place_kernel
def _invert_transform(all_parameters: Any, bounds: np.ndarray, weights: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(weights)):
        for column in range(len(all_parameters)):
            parameters = all_parameters[column]
            feature = weights[row, column]
            if feature == 0:
                continue
            for index in range(bounds.shape[1]):
                margin_fraction = (feature - bounds[column, index]) / _MARGIN_WIDTH
                if margin_fraction <= 1:
                    # The tolerance keeps a neuron that is exactly on a bound in its class, despite rounding.
                    if margin_fraction > -1e-6:
                        feature = bounds[column, index] + (margin_fraction - 0.5) * _INVERSE_MARGIN_WIDTH
                    break
                feature -= _MARGIN_WIDTH
            values[row, column] = restore_value(parameters, feature)
