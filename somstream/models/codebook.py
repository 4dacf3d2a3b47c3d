"""A map's arrays and the operations on them, shared by the estimators and the streams.

`kernels.memory_layout` describes the arrays. Code outside `kernels` accesses them only through `Codebook`.
Throughout, `Z` holds encoded samples: float32 of shape (n_samples, n_features), with NaN for a missing value.
"""

from enum import IntEnum
from typing import Any, Self

import numpy as np

from somstream.core.checkpoint import CheckpointState
from somstream.core.errors import ConfigError
from somstream.models.kernels import batch_update, bmu_search, online_update
from somstream.models.kernels import memory_layout as layout
from somstream.models.kernels.neighborhood import SMALL_MAP_MAX_NEURONS
from somstream.models.kernels.simd import LANE_COUNT, allocate_blocks
from somstream.models.lattice import Lattice
from somstream.models.schedules import LearningSchedule, create_kmer_schedule, create_som_schedule

MINIBATCH_SIZE = 256

# Kernels take an empty array in place of None.
_NO_SAMPLE_WEIGHTS = np.empty(0)
_NO_MATCH_DETAILS = np.empty((0, 0))
_NO_NEIGHBORHOOD_TABLE = np.empty((0, 0, LANE_COUNT), np.float32)

# The x coordinate of unused lanes, which is outside every neighborhood.
_PADDING_POSITION = 1e9
# At this rate, a batch update moves each neuron all the way to its weighted mean.
_FULL_UPDATE_RATE = 1e30
_INITIAL_STEPS_PER_CURVE_POINT = 8
# A kernel overwrites a feature's weights when its count reaches 1, so assigned weights need a higher count.
_MIN_INITIALIZED_COUNT = 2


class LearningRule(IntEnum):
    """The update rule. The values are stored codes."""

    KOHONEN = layout.KOHONEN
    KMER_OPTIMIZED = layout.KMER_OPTIMIZED
    KMER_ONLINE = layout.KMER_ONLINE
    KMER_BATCH = layout.KMER_BATCH


class DistanceMetric(IntEnum):
    """The distance between a sample and a neuron. The values are stored codes."""

    EUCLIDEAN = layout.EUCLIDEAN
    MANHATTAN = layout.MANHATTAN
    CHEBYSHEV = layout.CHEBYSHEV
    DOT = layout.DOT


class Codebook:
    """The weights, radii, schedule and training history of one map.

    `rho` is kMER's mean number of active neurons. `is_bubble` selects the bubble neighborhood instead of the Gaussian.
    """

    def __init__(
        self,
        lattice: Lattice,
        feature_count: int,
        rule: LearningRule = LearningRule.KOHONEN,
        metric: DistanceMetric = DistanceMetric.EUCLIDEAN,
        rho: float = 0,
        is_bubble: bool = False,
    ) -> None:
        self.is_kmer = rule != LearningRule.KOHONEN
        if self.is_kmer and not 0 < rho < lattice.size:
            raise ConfigError(f"rho is {rho:g}, but must be above 0 and below the number of neurons, {lattice.size}")
        self.lattice = lattice
        self.feature_count = feature_count
        # Numba dispatches faster on a built-in int than on an enum.
        self._metric_code = int(metric)

        self.neuron_blocks = allocate_blocks(lattice.size, feature_count + layout.NEURON_ROW_COUNT)
        self.neuron_blocks[:, feature_count + layout.POSITION_X] = _PADDING_POSITION
        self.neuron_blocks[:, feature_count + layout.PADDING_DISTANCE] = np.inf
        self._write_neuron_row(layout.POSITION_X, lattice.positions[:, 0])
        self._write_neuron_row(layout.POSITION_Y, lattice.positions[:, 1])
        self._write_neuron_row(layout.PADDING_DISTANCE, np.zeros(lattice.size))

        self.feature_statistics = np.zeros((layout.FEATURE_ROW_COUNT, feature_count))

        self.parameters = np.zeros(layout.PARAMETER_COUNT)
        self.parameters[layout.RULE] = rule
        self.parameters[layout.DISTANCE] = metric
        self.parameters[layout.IS_BUBBLE] = is_bubble
        self.parameters[layout.RHO] = rho
        self.parameters[layout.NEURON_COUNT] = lattice.size
        self.parameters[layout.LATTICE_COLUMN_COUNT] = lattice.shape[1]
        self.parameters[layout.LATTICE_ROW_HEIGHT] = lattice.row_height
        self.parameters[layout.INITIAL_CENTER] = -1
        self.parameters[layout.STEPS_PER_CURVE_POINT] = _INITIAL_STEPS_PER_CURVE_POINT
        self.schedule = create_kmer_schedule(lattice) if self.is_kmer else create_som_schedule(lattice)

    # Settings and schedule

    @property
    def rule(self) -> LearningRule:
        return LearningRule(int(self.parameters[layout.RULE]))

    @property
    def metric(self) -> DistanceMetric:
        return DistanceMetric(self._metric_code)

    @property
    def is_bubble(self) -> bool:
        return bool(self.parameters[layout.IS_BUBBLE])

    def convert_batch_rule_to_online(self) -> None:
        """Replace kMER's batch rule, which cannot learn from a stream, with its online rule."""
        if self.rule == LearningRule.KMER_BATCH:
            self.parameters[layout.RULE] = LearningRule.KMER_ONLINE

    @property
    def rho(self) -> float:
        return float(self.parameters[layout.RHO])

    @property
    def schedule(self) -> LearningSchedule:
        return LearningSchedule(
            sigma=tuple(self.parameters[layout.SIGMA_SCHEDULE : layout.RATE_SCHEDULE].tolist()),
            rate=tuple(self.parameters[layout.RATE_SCHEDULE : layout.ORDERING_STEPS].tolist()),
            ordering_steps=self.parameters.item(layout.ORDERING_STEPS),
            convergence_steps=self.parameters.item(layout.CONVERGENCE_STEPS),
        )

    @schedule.setter
    def schedule(self, schedule: LearningSchedule) -> None:
        self.parameters[layout.SIGMA_SCHEDULE : layout.RATE_SCHEDULE] = schedule.sigma
        self.parameters[layout.RATE_SCHEDULE : layout.ORDERING_STEPS] = schedule.rate
        self.parameters[layout.ORDERING_STEPS] = schedule.ordering_steps
        self.parameters[layout.CONVERGENCE_STEPS] = schedule.convergence_steps
        self.parameters[layout.NEXT_SCHEDULE_UPDATE] = 0

    def finish_schedule(self) -> None:
        """Skip to the final width and rate, so that further learning does not disorder trained weights."""
        self.schedule = self.schedule._replace(ordering_steps=0, convergence_steps=0)

    def choose_initial_center(self, rng: np.random.Generator) -> None:
        """Choose the neuron from which an untrained SOM unfolds."""
        self.parameters[layout.INITIAL_CENTER] = rng.integers(self.lattice.size)

    @property
    def step_count(self) -> int:
        """The number of samples learned."""
        return int(self.parameters[layout.STEP_COUNT])

    @property
    def remaining_ordering_steps(self) -> int:
        return max(int(self.parameters[layout.ORDERING_STEPS]) - self.step_count, 0)

    @property
    def steps_until_scaling_update(self) -> int:
        """The number of samples that the single-sample kernels learn before they require a scaling update."""
        return int(self.parameters.item(layout.NEXT_SCALING_UPDATE) - self.parameters.item(layout.STEP_COUNT))

    @steps_until_scaling_update.setter
    def steps_until_scaling_update(self, step_count: int) -> None:
        self.parameters[layout.NEXT_SCALING_UPDATE] = self.step_count + step_count

    # Per-feature statistics, as writable views of shape (n_features,)

    @property
    def value_counts(self) -> np.ndarray:
        """The number of values learned for each feature."""
        return self.feature_statistics[layout.VALUE_COUNT]

    @property
    def feature_means(self) -> np.ndarray:
        return self.feature_statistics[layout.MEAN]

    @property
    def feature_spreads(self) -> np.ndarray:
        return self.feature_statistics[layout.SPREAD]

    @property
    def is_feature_seen(self) -> np.ndarray:
        """Whether each feature has had a value."""
        return self.value_counts > 0

    def initialize_feature_statistics(self, Z: np.ndarray) -> None:
        """Set kMER's running means and spreads from the representative samples `Z`."""
        present_counts = np.maximum((~np.isnan(Z)).sum(axis=0), 1)
        self.feature_means[:] = np.nansum(Z, axis=0) / present_counts
        self.feature_spreads[:] = np.nansum(np.abs(Z - self.feature_means), axis=0) / present_counts
        self.value_counts[:] = np.maximum(present_counts, _MIN_INITIALIZED_COUNT) * self.is_feature_seen

    # Per-neuron values, as copies

    @property
    def weights(self) -> np.ndarray:
        """Shape (n_neurons, n_features). A feature that is assigned NaN for every neuron becomes unseen."""
        return self._read_rows(0, self.feature_count)

    @weights.setter
    def weights(self, weights: np.ndarray) -> None:
        has_value = ~np.isnan(weights).all(axis=0)
        self._write_rows(0, np.nan_to_num(weights))
        self.value_counts[:] = np.maximum(self.value_counts, _MIN_INITIALIZED_COUNT) * has_value
        self.parameters[layout.INITIAL_CENTER] = -1

    def get_first_block_weights(self) -> np.ndarray:
        """Return a view of the weights of up to LANE_COUNT neurons, for estimates of constant cost."""
        return self.neuron_blocks[0, : self.feature_count, : self.lattice.size].T

    def set_neuron_weights(self, neuron: int, values: np.ndarray) -> None:
        """Assign the non-NaN `values` (n_features,) to the weights of `neuron`."""
        block, lane = divmod(neuron, LANE_COUNT)
        np.copyto(self.neuron_blocks[block, : self.feature_count, lane], values, where=~np.isnan(values))

    @property
    def radii(self) -> np.ndarray:
        """kMER's radii, which an update can make slightly negative."""
        return self._read_neuron_row(layout.RADIUS)

    @radii.setter
    def radii(self, radii: np.ndarray) -> None:
        self._write_neuron_row(layout.RADIUS, radii)

    @property
    def radius_spreads(self) -> np.ndarray:
        """The running mean of |distance − radius|, which scales the radius updates."""
        return self._read_neuron_row(layout.RADIUS_SPREAD)

    @radius_spreads.setter
    def radius_spreads(self, spreads: np.ndarray) -> None:
        self._write_neuron_row(layout.RADIUS_SPREAD, spreads)

    @property
    def activation_rates(self) -> np.ndarray:
        """The running fraction of samples that activate each neuron."""
        return self._read_neuron_row(layout.ACTIVATION_RATE)

    def apply_rescaling(
        self, weights: np.ndarray, feature_means: np.ndarray, scale_ratios: np.ndarray, is_feature_known: np.ndarray
    ) -> None:
        """Convert the map to a new encoding, in which each feature's differences are `scale_ratios` times as large.

        `weights` and `feature_means` are already in the new encoding.
        """
        extents = np.ptp(self.weights, axis=0).astype(np.float64)
        distance_ratio = np.hypot.reduce(extents * scale_ratios) / np.hypot.reduce(extents) if extents.any() else 1.0
        self._write_rows(0, weights)
        self.value_counts[:] = np.maximum(self.value_counts, is_feature_known)
        self.feature_means[:] = feature_means
        self.feature_spreads[:] *= scale_ratios
        for neuron_row in (layout.RADIUS, layout.RADIUS_SPREAD):
            self.neuron_blocks[:, self.feature_count + neuron_row] *= distance_ratio
        # A SOM's curve holds distances. kMER's holds activation rates, which have no unit.
        if not self.is_kmer:
            self.parameters[layout.CURVE :] *= distance_ratio

    # Error curve

    @property
    def error_curve(self) -> np.ndarray:
        """Shape (n_points, 2): the number of samples learned, and the mean error since the previous point.

        Assign the curve of batch training, so that online learning continues it. That also sets `step_count`.
        """
        end_steps = _compute_point_end_steps(self.step_count, self.parameters[layout.STEPS_PER_CURVE_POINT])
        error_sums = self.parameters[layout.CURVE : layout.CURVE + len(end_steps)]
        return np.column_stack([end_steps, error_sums / np.diff(end_steps, prepend=0)])

    @error_curve.setter
    def error_curve(self, points: np.ndarray) -> None:
        point_steps, mean_errors = points.T
        step_count = point_steps[-1]
        steps_per_point = np.ceil(step_count / layout.CURVE_POINT_COUNT)
        end_steps = _compute_point_end_steps(step_count, steps_per_point)
        cumulative_errors = np.cumsum(mean_errors * np.diff(point_steps, prepend=0))
        resampled_errors = np.interp(end_steps, [0, *point_steps], [0, *cumulative_errors])
        self.parameters[layout.STEP_COUNT] = step_count
        self.parameters[layout.STEPS_PER_CURVE_POINT] = steps_per_point
        self.parameters[layout.CURRENT_CURVE_POINT] = len(end_steps) - 1
        self.parameters[layout.CURVE : layout.CURVE + len(end_steps)] = np.diff(resampled_errors, prepend=0)

    # Learning

    def learn_rows(
        self, Z: np.ndarray, sample_weights: np.ndarray | None = None, match_details: np.ndarray = _NO_MATCH_DETAILS
    ) -> np.ndarray:
        """Learn the rows of `Z` in order. Return their winners, each found before its row was learned.

        If given, `match_details` (n_samples, 1 + n_features) receives each winner's distance and weights.
        """
        if sample_weights is None:
            sample_weights = _NO_SAMPLE_WEIGHTS
        winners = np.zeros(len(Z), np.int64)
        if not self.is_kmer:
            # On a small map, the Gaussian dominates the cost of a step, so a long batch uses a lookup table.
            table = _NO_NEIGHBORHOOD_TABLE
            if self.lattice.size <= SMALL_MAP_MAX_NEURONS and len(Z) >= 2 * self.lattice.size:
                table = np.empty((self.lattice.size, len(self.neuron_blocks), LANE_COUNT), np.float32)
            online_update.learn_som_rows(
                self.neuron_blocks,
                self.feature_statistics,
                self.parameters,
                Z,
                sample_weights,
                match_details,
                table,
                winners,
            )
            return winners
        # The batch rule evaluates every row against the same weights, and accumulates the updates in a copy.
        is_batch_rule = self.parameters.item(layout.RULE) == layout.KMER_BATCH
        output_blocks = self.neuron_blocks.copy() if is_batch_rule else self.neuron_blocks
        online_update.learn_kmer_rows(
            self.neuron_blocks,
            self.feature_statistics,
            self.parameters,
            Z,
            sample_weights,
            match_details,
            output_blocks,
            winners,
        )
        if is_batch_rule:
            updated_rows = [*range(self.feature_count), self.feature_count + layout.RADIUS]
            self.neuron_blocks[:, updated_rows] = output_blocks[:, updated_rows]
        return winners

    def learn_minibatches(self, Z: np.ndarray, sample_weights: np.ndarray | None = None) -> None:
        """Learn `Z` by the SOM's mini-batch rule, advancing the schedule as `learn_rows` does.

        The ordering phase is too short for mini-batches, so its samples are learned one at a time.
        """
        if sample_weights is None:
            sample_weights = _NO_SAMPLE_WEIGHTS
        ordering_row_count = self.remaining_ordering_steps
        if ordering_row_count:
            self.learn_rows(Z[:ordering_row_count], sample_weights[:ordering_row_count])
        for start in range(ordering_row_count, len(Z), MINIBATCH_SIZE):
            batch = Z[start : start + MINIBATCH_SIZE]
            batch_weights = sample_weights[start : start + MINIBATCH_SIZE]
            winners, distances = self.find_nearest(batch)
            sigma, rate = batch_update.advance_schedule(self.parameters, distances, batch_weights)
            self.apply_batch_update(batch, batch_weights, winners, sigma, rate)

    def apply_batch_update(
        self,
        Z: np.ndarray,
        sample_weights: np.ndarray | None,
        winners: np.ndarray,
        sigma: float,
        rate: float = _FULL_UPDATE_RATE,
    ) -> None:
        """Move each neuron toward the mean of `Z`, weighted by its neighborhood of `winners`."""
        if sample_weights is None:
            sample_weights = _NO_SAMPLE_WEIGHTS
        group_neurons, sums, masses = batch_update.sum_by_winner(Z, sample_weights, winners, self.lattice.size)
        batch_update.apply_batch_update(self.neuron_blocks, self.parameters, group_neurons, sums, masses, sigma, rate)

    # Searching

    def find_nearest(
        self, Z: np.ndarray, out: tuple[np.ndarray, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the winners and their distances: -1 and NaN for an all-NaN row. `out` receives them if given."""
        winners, distances = out or (np.zeros(len(Z), np.int64), np.empty(len(Z), np.float32))
        bmu_search.find_winners(self.neuron_blocks, self.lattice.size, Z, self._metric_code, winners, distances)
        return winners, distances

    def find_topographic_errors(self, Z: np.ndarray, winners: np.ndarray) -> np.ndarray:
        """Return a mask of the rows whose second-nearest neuron is not adjacent to their winner."""
        second_nearest = bmu_search.find_second_nearest(self.neuron_blocks, Z, self._metric_code, winners)
        return ~self.lattice.is_adjacent(winners, second_nearest)

    def compute_distances(self, Z: np.ndarray) -> np.ndarray:
        """Return the distances (n_samples, n_neurons) over the features that each row has."""
        padded_distances = bmu_search.compute_all_distances(self.neuron_blocks, Z, self._metric_code)
        return padded_distances.reshape(len(Z), len(self.neuron_blocks) * LANE_COUNT)[:, : self.lattice.size]

    def compute_adjusted_distances(self, Z: np.ndarray) -> np.ndarray:
        """Return the distances scaled up for missing features, so that they are comparable with kMER's radii."""
        present_counts = np.maximum(self.feature_count - np.isnan(Z).sum(axis=1, keepdims=True), 1)
        return self.compute_distances(Z) * np.sqrt(self.feature_count / present_counts, dtype=np.float32)

    def compute_activations(self, Z: np.ndarray) -> np.ndarray:
        """Return a mask (n_samples, n_neurons) of the neurons whose radius contains each row."""
        return self.compute_adjusted_distances(Z) < self.radii

    # State

    def get_state(self) -> CheckpointState:
        """Return the state under its version 1 keys. The neuron rows are stored independently of LANE_COUNT."""
        return {
            "shape": list(self.lattice.shape),
            "lattice": self.lattice.kind,
            "book": self._read_rows(0, self.feature_count + layout.STORED_NEURON_ROW_COUNT),
            "columns": self.feature_statistics,
            "dials": self.parameters,
        }

    @classmethod
    def from_state(cls, state: CheckpointState) -> Self:
        """Create a codebook with the settings and the learned values of `state`."""
        lattice = Lattice(state["shape"], state["lattice"])
        feature_count = state["columns"].shape[1]
        parameters = state["dials"]
        # Checked before allocating, because a corrupt shape could exhaust memory.
        _validate_stored_shapes(state, lattice.size, feature_count)
        codebook = cls(
            lattice,
            feature_count,
            rule=LearningRule(int(parameters[layout.RULE])),
            metric=DistanceMetric(int(parameters[layout.DISTANCE])),
            rho=parameters[layout.RHO],
            is_bubble=bool(parameters[layout.IS_BUBBLE]),
        )
        codebook.load_state(state)
        return codebook

    def load_state(self, state: CheckpointState) -> None:
        """Load the learned values. The settings and the lattice are kept, so no state causes out-of-bounds access."""
        _validate_stored_shapes(state, self.lattice.size, self.feature_count)
        neuron_rows = state["book"]
        parameters = state["dials"]
        _validate_stored_values(neuron_rows, parameters)
        radius_row = self.feature_count + layout.RADIUS
        self._write_rows(0, neuron_rows[:, : self.feature_count])
        self._write_rows(radius_row, neuron_rows[:, radius_row:])
        self.feature_statistics[:] = state["columns"]
        self.parameters[layout.INITIAL_CENTER :] = parameters[layout.INITIAL_CENTER :]

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Copy the arrays, so that even a shallow copy is independent, and its neuron blocks are aligned."""
        vars(self).update(attributes)
        self.neuron_blocks = allocate_blocks(self.lattice.size, self.feature_count + layout.NEURON_ROW_COUNT)
        self.neuron_blocks[:] = attributes["neuron_blocks"]
        self.feature_statistics = np.array(self.feature_statistics)
        self.parameters = np.array(self.parameters)

    # Conversion between neuron blocks and arrays with one row per neuron

    def _read_neuron_row(self, neuron_row: int) -> np.ndarray:
        return self._read_rows(self.feature_count + neuron_row, 1)[:, 0]

    def _write_neuron_row(self, neuron_row: int, values: np.ndarray) -> None:
        self._write_rows(self.feature_count + neuron_row, np.asarray(values)[:, None])

    def _read_rows(self, first_row: int, row_count: int) -> np.ndarray:
        """Return a copy of `row_count` rows of the neuron blocks, with shape (n_neurons, row_count)."""
        lanes_by_block = self.neuron_blocks[:, first_row : first_row + row_count].transpose(0, 2, 1)
        return np.array(lanes_by_block, order="C").reshape(-1, row_count)[: self.lattice.size]

    def _write_rows(self, first_row: int, values: np.ndarray) -> None:
        """Write `values` (n_neurons, row_count) to the neuron blocks, leaving the unused lanes unchanged."""
        lanes_by_block = self.neuron_blocks[:, first_row : first_row + values.shape[1]].transpose(0, 2, 1)
        last_block_start = (len(self.neuron_blocks) - 1) * LANE_COUNT
        lanes_by_block[:-1] = values[:last_block_start].reshape(lanes_by_block[:-1].shape)
        lanes_by_block[-1, : self.lattice.size - last_block_start] = values[last_block_start:]


def _compute_point_end_steps(step_count: float, steps_per_point: float) -> np.ndarray:
    """Return the step count at the end of each curve point. The last point may be incomplete."""
    point_count = np.ceil(step_count / steps_per_point)
    return np.minimum(np.arange(1, point_count + 1) * steps_per_point, step_count)


def _validate_stored_shapes(state: CheckpointState, neuron_count: int, feature_count: int) -> None:
    expected_shapes = {
        "book": (neuron_count, feature_count + layout.STORED_NEURON_ROW_COUNT),
        "columns": (layout.FEATURE_ROW_COUNT, feature_count),
        "dials": (layout.PARAMETER_COUNT,),
    }
    actual_shapes = {key: state[key].shape for key in expected_shapes}
    if actual_shapes != expected_shapes:
        raise ValueError(f"the codebook state has array shapes {actual_shapes}; expected {expected_shapes}")


def _validate_stored_values(neuron_rows: np.ndarray, parameters: np.ndarray) -> None:
    """Reject values that a kernel would turn into an invalid index."""
    if not (np.isfinite(neuron_rows).all() and np.isfinite(parameters).all()):
        raise ValueError("the codebook state contains NaN or infinity")
    curve_end_step = (parameters[layout.CURRENT_CURVE_POINT] + 1) * parameters[layout.STEPS_PER_CURVE_POINT]
    is_valid_by_name = {
        "schedule": (parameters[layout.SIGMA_SCHEDULE : layout.ORDERING_STEPS] > 0).all(),
        "current sigma": parameters[layout.CURRENT_SIGMA] >= 0,
        "initial center": parameters[layout.INITIAL_CENTER] < len(neuron_rows),
        "steps per curve point": parameters[layout.STEPS_PER_CURVE_POINT] >= 1,
        "current curve point": parameters[layout.CURRENT_CURVE_POINT] in range(layout.CURVE_POINT_COUNT),
        "step count": 0 <= parameters[layout.STEP_COUNT] <= curve_end_step,
    }
    invalid_names = [name for name, is_valid in is_valid_by_name.items() if not is_valid]
    if invalid_names:
        raise ValueError(f"the codebook state has out-of-range parameters: {', '.join(invalid_names)}")
