"""Running statistics of the map: each neuron's class votes, the frequency of each class, and the model's health."""

from typing import Any

import numpy as np

from somstream.core.checkpoint import RESIZABLE, Checkpointable, Stored, create_state_record
from somstream.core.jit import compile_in_place_kernel
from somstream.water.batch import ClassificationResult

# The time constants, in readings, of a neuron's votes and of the stream's class frequencies.
_VOTE_WINDOW = 20
_FREQUENCY_WINDOW = 200
# Below this frequency a class may have no neuron. kMER moves by fixed steps, so it follows a class more slowly.
_RARE_FREQUENCY_BY_MODEL = {"som": 0.04, "kmer": 0.1}
# During the ordering phase of a map, any class may lose its neurons.
_ORDERING_READING_COUNT = 500
# A neuron is in use if it has won one of this many recent readings.
_USAGE_WINDOW = 2000

# All fields but `total_count` are reset by each row of the `health` table.
_HEALTH_SUMS = create_state_record(
    total_count=0, reading_count=0, distance_sum=0.0, novelty_sum=0.0, measured_count=0, agreement_count=0
)


class MapStatistics(Checkpointable):
    STATE = {
        "votes": Stored("votes", RESIZABLE),
        "class_frequencies": Stored("_class_frequencies", RESIZABLE),
        "row_count": "_row_count",
        "last_win_numbers": "_last_win_numbers",
        "health_sums": "_health_sums",
    }

    def __init__(self, model_kind: str, neuron_count: int, class_count: int, *, labels_by_votes: bool) -> None:
        self._rare_frequency = _RARE_FREQUENCY_BY_MODEL[model_kind]
        self._labels_by_votes = labels_by_votes
        self._class_count = class_count
        self._last_win_numbers = np.full(neuron_count, -_USAGE_WINDOW)
        self._health_sums = _HEALTH_SUMS.copy()
        self.reset_class_statistics()

    @property
    def is_neuron_in_use(self) -> np.ndarray:
        return self._last_win_numbers > self._health_sums["total_count"][0] - _USAGE_WINDOW

    def reset_class_statistics(self) -> None:
        # Decayed counts of the measured classes of the readings that each neuron has won.
        self.votes = np.zeros((len(self._last_win_numbers), self._class_count))
        self._class_frequencies = np.zeros(self._class_count)
        self._row_count = 0

    def update_class_frequencies(self, measured_classes: np.ndarray) -> list[int]:
        """Return the rows whose class has recently been rare."""
        is_rare = np.empty(len(measured_classes), bool)
        ordering_row_count = _ORDERING_READING_COUNT - self._row_count
        _update_class_frequencies(
            self._class_frequencies,
            self._rare_frequency,
            ordering_row_count,
            measured_classes,
            is_rare,
        )
        self._row_count += len(measured_classes)
        return is_rare.nonzero()[0].tolist()

    def apply_votes(self, labels: np.ndarray) -> np.ndarray:
        """With `map.labels = "votes"`, replace the label of each neuron that has votes by its majority class."""
        if not self._labels_by_votes:
            return labels
        return np.where(self.votes.any(axis=1), self.votes.argmax(axis=1), labels)

    def record_matches(
        self,
        result: ClassificationResult,
        distances: np.ndarray,
        measured_classes: np.ndarray,
        pinned_classes: np.ndarray,
    ) -> None:
        """Update the statistics, and complete `result` in place.

        Pins and votes override `result.map_classes`. A row without a measured class has no confidence,
        and no class of the scale unless that is pinned.
        """
        _record_matches(
            self.votes,
            self._last_win_numbers,
            self._health_sums,
            self._labels_by_votes,
            result.neurons,
            distances,
            measured_classes,
            pinned_classes,
            result.map_classes,
            result.confidence,
            result.novelty,
        )

    def pop_health_metrics(self) -> dict[str, float]:
        """Return the means since the last call, as columns of the `health` table."""
        sums = dict(zip(self._health_sums.dtype.names or (), self._health_sums[0].item(), strict=True))
        self._health_sums[:] = _HEALTH_SUMS
        self._health_sums["total_count"] = sums["total_count"]
        reading_count = sums["reading_count"]
        return {
            "readings": reading_count,
            "quantization_error": sums["distance_sum"] / reading_count if reading_count else np.nan,
            "novelty": sums["novelty_sum"] / reading_count if reading_count else np.nan,
            "agreement": sums["agreement_count"] / sums["measured_count"] if sums["measured_count"] else np.nan,
            "neurons_used": int(self.is_neuron_in_use.sum()),
        }


@compile_in_place_kernel
def _update_class_frequencies(
    frequencies: np.ndarray,
    rare_frequency: float,
    ordering_row_count: int,
    measured_classes: np.ndarray,
    is_rare: np.ndarray,
) -> None:
    for row in range(len(measured_classes)):
        measured_class = measured_classes[row]
        is_rare[row] = measured_class >= 0 and (
            frequencies[measured_class] < rare_frequency or row < ordering_row_count
        )
        if measured_class >= 0:
            for index in range(len(frequencies)):
                # The offset avoids subnormal numbers, which are slow.
                frequencies[index] += ((index == measured_class) + 1e-12 - frequencies[index]) / _FREQUENCY_WINDOW


@compile_in_place_kernel
def _record_matches(
    votes: np.ndarray,
    last_win_numbers: np.ndarray,
    health_sums: Any,
    labels_by_votes: bool,
    winners: np.ndarray,
    distances: np.ndarray,
    measured_classes: np.ndarray,
    pinned_classes: np.ndarray,
    map_classes: np.ndarray,
    confidence: np.ndarray,
    novelty: np.ndarray,
) -> None:
    sums = health_sums[0]
    class_count = votes.shape[1]
    for row in range(len(winners)):
        neuron = winners[row]
        if neuron < 0:
            map_classes[row] = -1
            novelty[row] = np.nan
            continue
        vote_total = 0.0
        majority_class = 0
        for index in range(class_count):
            vote_total += votes[neuron, index]
            if votes[neuron, index] > votes[neuron, majority_class]:
                majority_class = index
        if pinned_classes[row] >= 0:
            map_classes[row] = pinned_classes[row]
        elif measured_classes[row] < 0 and map_classes[row] < class_count:
            map_classes[row] = -1
        elif labels_by_votes and vote_total:
            map_classes[row] = majority_class

        sums.total_count += 1
        sums.reading_count += 1
        sums.distance_sum += distances[row]
        sums.novelty_sum += novelty[row]
        last_win_numbers[neuron] = sums.total_count
        if measured_classes[row] >= 0:
            # A user-defined class has no votes, so its confidence is that of the neuron's majority class.
            voted_class = map_classes[row] if map_classes[row] < class_count else majority_class
            confidence[row] = (votes[neuron, voted_class] + 0.5) / (vote_total + 1)
            sums.measured_count += 1
            sums.agreement_count += map_classes[row] == measured_classes[row]
            for index in range(class_count):
                decayed_votes = votes[neuron, index] * (1 - 1 / _VOTE_WINDOW)
                if decayed_votes <= 1e-6:
                    decayed_votes = 0.0
                votes[neuron, index] = decayed_votes + (index == measured_classes[row])
