"""A trophic scale, applied to values in the configured units.

The *excess* of a value over a bound is its signed distance past the bound, as a fraction of the bound: a positive
excess is past it, and -0.2 is at 80% of it. The median excess of several variables gives the median of their classes,
and the maximum gives the worst class.
"""

import numpy as np

from somstream.core.jit import compile_kernel
from somstream.water.batch import ReadingBatch, TrophicResult
from somstream.water.config.stream import WaterConfig
from somstream.water.units import UnitConversion

_TRIX_INPUTS = ("chl", "no3", "nh4", "tp", "do_sat", "do", "temp", "sal")
_SATURATION_INPUT_INDEX = _TRIX_INPUTS.index("do_sat")
_NITROGEN_G_PER_MOL = 14.0067
_PHOSPHORUS_G_PER_MOL = 30.9738
# TRIX is the logarithm of a product, which would be zero at exactly 100% oxygen saturation.
_MIN_TRIX_FACTOR = 0.01


class TrophicScale:
    """`columns` are the indices of the variables that the scale reads. `alert_from` is a class index."""

    def __init__(self, config: WaterConfig) -> None:
        variables = list(config.variables)
        scale = config.scale
        self.class_names = scale.classes
        self.alert_from = scale.classes.index(scale.alert_from)
        self.is_trix = scale.preset == "trix"
        self.columns = np.array([variables.index(name) for name in config.scale_variables])
        self._uses_worst_class = scale.combine == "worst"
        if self.is_trix:
            self._trix_columns = np.full(len(_TRIX_INPUTS), -1)
            self._trix_conversions = np.array([UnitConversion()] * len(_TRIX_INPUTS), float)
            for index, name in enumerate(_TRIX_INPUTS):
                if name in config.scale_variables:
                    self._trix_columns[index] = variables.index(name)
                    self._trix_conversions[index] = config.get_canonical_conversion(name) or UnitConversion()
            # The bounds apply to the single column of `_compute_trix_level`.
            self._bounded_columns = np.zeros(1, np.int64)
            self._bounds = np.array([[10 ** ((1.2 * bound - 1.5) / 3) for bound in scale.bounds["trix"]]])
            signs = np.ones((1, 1))
        else:
            self._bounded_columns = self.columns
            self._bounds = np.array(list(config.bounds.values()))
            signs = np.array([[-1.0 if scale.is_lower_worse(name) else 1.0] for name in config.bounds])
        self._excess_per_unit = signs / np.where(self._bounds == 0, 1, abs(self._bounds))

    def assign_classes(self, batch: ReadingBatch) -> None:
        """Set `batch.trophic`."""
        batch.trophic = TrophicResult(*self.compute_class_and_excess(batch.quality.usable_values))

    def compute_class_and_excess(self, values: np.ndarray, *, use_worst: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's class and its excess (rows, bounds).

        They are -1 and NaN if no variable of the scale has a value, or if any input of TRIX has none.
        """
        if self.is_trix:
            values = _compute_trix_level(values, self._trix_columns, self._trix_conversions)
        classes = np.empty(len(values), np.int64)
        excess = np.empty((len(values), len(self.class_names) - 1))
        use_worst = use_worst or self._uses_worst_class
        _compute_excess(values, self._bounded_columns, self._bounds, self._excess_per_unit, use_worst, classes, excess)
        return classes, excess

    def classify_values(self, values: np.ndarray) -> np.ndarray:
        return self.compute_class_and_excess(values)[0]

    def compute_excess(self, values: np.ndarray, *, use_worst: bool = False) -> np.ndarray:
        return self.compute_class_and_excess(values, use_worst=use_worst)[1]

    def compute_trix(self, values: np.ndarray) -> np.ndarray:
        levels = _compute_trix_level(values, self._trix_columns, self._trix_conversions)
        return (3 * np.log10(levels[:, 0]) + 1.5) / 1.2


@compile_kernel
def _compute_excess(
    values: np.ndarray,
    columns: np.ndarray,
    bounds: np.ndarray,
    excess_per_unit: np.ndarray,
    use_worst: bool,
    classes: np.ndarray,
    excess: np.ndarray,
) -> None:
    descending_excess = np.empty(len(columns))
    for row in range(len(values)):
        exceeded_count = 0
        value_count = 0
        for bound in range(bounds.shape[1]):
            value_count = 0
            for index in range(len(columns)):
                value_excess = (values[row, columns[index]] - bounds[index, bound]) * excess_per_unit[index, bound]
                if np.isnan(value_excess):
                    continue
                # Insertion sort.
                rank = value_count
                while rank and descending_excess[rank - 1] < value_excess:
                    descending_excess[rank] = descending_excess[rank - 1]
                    rank -= 1
                descending_excess[rank] = value_excess
                value_count += 1
            # With an even count, the worse of the two middle classes is the median.
            selected_rank = 0 if use_worst else (value_count - 1) // 2
            excess[row, bound] = descending_excess[selected_rank] if value_count else np.nan
            exceeded_count += excess[row, bound] > 0
        classes[row] = exceeded_count if value_count else -1


@compile_kernel
def _compute_trix_level(values: np.ndarray, columns: np.ndarray, conversions: np.ndarray) -> np.ndarray:
    """Return the cube root of the TRIX product, with shape (rows, 1).

    With the cube root, 80% of the level corresponds to 80% of each of the three concentrations.
    """
    levels = np.empty((len(values), 1))
    inputs = np.zeros(len(columns))
    for row in range(len(values)):
        for index in range(len(columns)):
            if columns[index] >= 0:
                inputs[index] = values[row, columns[index]] * conversions[index, 0] + conversions[index, 1]
        chl, no3, nh4, tp, saturation, oxygen, temperature, salinity = inputs
        if columns[_SATURATION_INPUT_INDEX] < 0:
            saturation = 100 * oxygen / compute_oxygen_solubility(temperature, salinity)
        product = 1.0
        for factor in (chl, abs(100 - saturation), (no3 + nh4) * _NITROGEN_G_PER_MOL, tp * _PHOSPHORUS_G_PER_MOL):
            product *= _MIN_TRIX_FACTOR if factor < _MIN_TRIX_FACTOR else factor
        levels[row, 0] = product ** (1 / 3)
    return levels


@compile_kernel
def compute_oxygen_solubility(temperature_c: float, salinity: float) -> float:
    """Return the oxygen concentration at saturation in mg/L at sea level, by Weiss (1970)."""
    t = (temperature_c + 273.15) / 100
    freshwater_term = -173.4292 + 249.6339 / t + 143.3483 * np.log(t) - 21.8492 * t
    return 1.429 * np.exp(freshwater_term + salinity * (-0.033096 + 0.014259 * t - 0.0017 * t * t))
