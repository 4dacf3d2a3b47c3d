"""The lowest and the highest value of the first few variables in each class."""

from collections.abc import Sequence

import numpy as np

from somstream.core.jit import compile_kernel
from somstream.offline.features import Feature

_MAX_VARIABLE_COUNT = 3


class ClassRanges:
    """`column_indices` are the features that the input has."""

    def __init__(self, class_count: int, column_indices: Sequence[int]) -> None:
        self._column_indices = np.array(column_indices[:_MAX_VARIABLE_COUNT], np.int64)
        # The first column is that of the class -1.
        self._minima = np.full((len(self._column_indices), class_count + 1), np.inf)
        self._maxima = -self._minima

    def add_samples(self, values: np.ndarray, classes: np.ndarray) -> None:
        """`values` has the shape (n_samples, n_features), with NaN for a missing value."""
        _extend_ranges(values, classes, self._column_indices, self._minima, self._maxima)

    def add_ranges(self, other: "ClassRanges") -> None:
        np.minimum(self._minima, other._minima, out=self._minima)
        np.maximum(self._maxima, other._maxima, out=self._maxima)

    def format_ranges(self, features: Sequence[Feature]) -> list[str]:
        """Return a text for each class, such as "chl 0.5 to 7.9 ug/L, tn 0.1 to 0.4 mg/L"."""
        shown_features = [features[index] for index in self._column_indices]
        return [
            ", ".join(
                _format_range(feature, minimum, maximum)
                for feature, minimum, maximum in zip(shown_features, minima, maxima, strict=True)
                if minimum <= maximum
            )
            for minima, maxima in zip(self._minima.T[1:], self._maxima.T[1:], strict=True)
        ]


def _format_range(feature: Feature, minimum: float, maximum: float) -> str:
    unit = "" if feature.unit in feature.name else f" {feature.unit}"
    return f"{feature.name} {minimum:.4g} to {maximum:.4g}{unit}"


@compile_kernel(nogil=True)
def _extend_ranges(
    values: np.ndarray, classes: np.ndarray, column_indices: np.ndarray, minima: np.ndarray, maxima: np.ndarray
) -> None:
    for index, column in enumerate(column_indices):
        column_values = values[:, column]
        column_minima = minima[index]
        column_maxima = maxima[index]
        for row in range(len(values)):
            value = column_values[row]
            # An unsigned index needs no check for wraparound.
            class_index = np.uint64(classes[row] + 1)
            if value < column_minima[class_index]:
                column_minima[class_index] = value
            if value > column_maxima[class_index]:
                column_maxima[class_index] = value
