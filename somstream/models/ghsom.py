"""The growing hierarchical self-organizing map (GH-SOM) of Rauber, Merkl and Dittenbach."""

import heapq
from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from somstream.core.checkpoint import CheckpointState
from somstream.core.extras import require_analysis_extra
from somstream.models.base import BaseMapEstimator
from somstream.models.codebook import Codebook
from somstream.models.lattice import Lattice
from somstream.models.map_arrays import MapArrays
from somstream.models.parameter_constraints import POSITIVE_INTEGER, POSITIVE_NUMBER, Interval
from somstream.models.schedules import compute_final_sigma
from somstream.models.search.dispatch import find_nearest
from somstream.models.training import (
    Epoch,
    ProgressCallback,
    create_initial_weights,
    run_epochs,
)
from somstream.models.training_set import TrainingSet
from somstream.models.views import compute_pair_distances

# Every map starts as 2×2.
_INITIAL_NEURON_COUNT = 4
_MIN_SAMPLES_PER_NEURON = 5
# A map stops growing after this many consecutive insertions that reduce its error by less than the given fraction.
_MAX_STALLED_INSERTIONS = 2
_MIN_ERROR_REDUCTION = 0.01
_MAX_GROWTH_ROWS = 4096
# Every other map descends from the first four neurons, so the best of several initializations is used.
_TOP_MAP_INITS = ("pca",) + ("sample",) * 7


class HierarchyNode(NamedTuple):
    """One map of a GH-SOM.

    Attributes
    ----------
    lattice : Lattice
        The positions and adjacency of the map's neurons.
    weights : ndarray of shape (n_neurons, n_features)
        The weights, in the units of `X`.
    parent : (int, int) or None
        The index of the parent map in `GHSOM.maps_` and of the neuron that this map refines. None for the top map.
    depth : int
        The level in the hierarchy, which is 1 for the top map.
    leaves : ndarray of shape (n_neurons,)
        Each neuron's row in `GHSOM.weights_`, or -1 for a neuron that has a child map.
    hits : ndarray of shape (n_neurons,)
        The number of training rows that each neuron or its descendants won.
    """

    lattice: Lattice
    weights: np.ndarray
    parent: tuple[int, int] | None
    depth: int
    leaves: np.ndarray
    hits: np.ndarray


class _PendingExpansion(NamedTuple):
    """A neuron that qualifies for a child map. In tuple order, the largest total error comes first."""

    negative_total_error: float
    map_index: int  # -1 for the root, which is the mean of all samples.
    neuron: int
    child_depth: int
    mean_error: float
    training_set: TrainingSet


class _NeuronErrors(NamedTuple):
    """Each row's winner, and each neuron's total and mean distance. The mean is NaN for a neuron without samples."""

    winners: np.ndarray
    totals: np.ndarray
    means: np.ndarray


class GHSOM(BaseMapEstimator):
    """Growing hierarchical SOM, which chooses its own size and refines high-error neurons with child maps.

    `weights_`, `predict` and `transform` refer to the leaves: the neurons that have no child map.

    Parameters
    ----------
    tau1 : float, default=0.3
        A map grows until its mean error is this fraction of its parent neuron's. Lower values give larger maps.
    tau2 : float, default=0.1
        A neuron gets a child map if its mean error exceeds this fraction of the error of the whole data set. Lower
        values give a deeper hierarchy.
    max_depth : int, default=3
        The maximum number of levels.
    max_neurons : int, default=1000
        The maximum number of leaves, at least 4. The neurons with the largest total error are refined first.
    preparation : {"none", "max", "standardise", "log"} or a list with one for each feature, default="none"
        The scaling of each feature, as for `SOM`.
    feature_weights : array-like of shape (n_features,), optional
        Non-negative factors on each feature's term in the distance.
    n_jobs : int, optional
        The number of threads in `fit` and `predict`: 1 by default, and -1 for all cores. It does not affect results.
    random_state : int, Generator or RandomState, optional
        The seed for initialization and sampling.

    Attributes
    ----------
    weights_ : ndarray of shape (n_leaves, n_features)
        A copy of the weights of the leaves, in the units of `X`. A feature that never had a value is 0.
    scaled_weights_ : ndarray of shape (n_leaves, n_features)
        The same weights in the prepared space, in which distances are measured.
    maps_ : list of HierarchyNode
        The maps. The top map is first, and each map follows its parent.
    shape_ : (int, int)
        The numbers of rows and columns of the top map.
    labels_ : ndarray of shape (n_samples,)
        The best-matching leaf of each row passed to `fit`.
    hits_ : ndarray of shape (n_leaves,)
        The number of those rows that each leaf won.
    error_curve_ : ndarray of shape (n_points, 2)
        The number of leaves and the quantization error: for the mean of the data, and after each map was added.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if `X` had any.

    Examples
    --------
    >>> import numpy as np
    >>> from somstream import GHSOM
    >>> X = np.random.default_rng(0).random((1000, 2))
    >>> ghsom = GHSOM(random_state=0).fit(X)
    >>> min(ghsom.shape_) > 2
    True
    >>> [node.depth for node in ghsom.maps_[:2]]
    [1, 2]
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMapEstimator._parameter_constraints,
        "tau1": [POSITIVE_NUMBER],
        "tau2": [POSITIVE_NUMBER],
        "max_depth": [POSITIVE_INTEGER],
        "max_neurons": [Interval(Integral, _INITIAL_NEURON_COUNT, None, closed="left")],
    }

    # One codebook per map. The inherited `_codebook` holds the leaves.
    _map_codebooks: list[Codebook]
    # The (map index, neuron) that each map after the first refines.
    _parents: list[tuple[int, int]]

    def __init__(
        self,
        *,
        tau1: float = 0.3,
        tau2: float = 0.1,
        max_depth: int = 3,
        max_neurons: int = 1000,
        preparation: str | Sequence[str] = "none",
        feature_weights: ArrayLike | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.tau1 = tau1
        self.tau2 = tau2
        self.max_depth = max_depth
        self.max_neurons = max_neurons
        self.preparation = preparation
        self.feature_weights = feature_weights
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def shape_(self) -> tuple[int, int]:
        """The numbers of rows and columns of the top map: a suitable `shape` for a flat map of the same data."""
        self._require_fitted()
        return self._map_codebooks[0].lattice.shape

    @property
    def maps_(self) -> list[HierarchyNode]:
        """The maps. The top map is first, and each map follows its parent."""
        self._require_fitted()
        leaves_by_map = self._compute_leaf_indices()
        hits_by_map = [np.where(leaves >= 0, self.hits_[leaves], 0) for leaves in leaves_by_map]
        # In reverse order, a map's hits are complete before they are added to its parent.
        for map_index in range(len(self._parents), 0, -1):
            parent_index, parent_neuron = self._parents[map_index - 1]
            hits_by_map[parent_index][parent_neuron] = hits_by_map[map_index].sum()

        nodes: list[HierarchyNode] = []
        parents = [None, *self._parents]
        for codebook, parent, leaves, hits in zip(
            self._map_codebooks, parents, leaves_by_map, hits_by_map, strict=True
        ):
            weights = np.nan_to_num(self._preprocessor.decode_rows(codebook.weights))
            depth = nodes[parent[0]].depth + 1 if parent else 1
            nodes.append(HierarchyNode(codebook.lattice, weights, parent, depth, leaves, hits))
        return nodes

    def draw(self, ax: Any = None) -> Any:
        """Plot each child map inside its parent's cell, with the leaves shaded by their hits.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes that were drawn on.
        """
        require_analysis_extra("GHSOM.draw")
        from somstream.models.plotting import draw_hierarchy

        return draw_hierarchy(self.maps_, ax)

    def to_arrays(self) -> tuple[MapArrays, np.ndarray]:
        """Export the top map as NumPy arrays.

        Returns
        -------
        arrays : MapArrays
            The weights, scaling and hits of the top map.
        neuron_indices : ndarray of shape (n_top_neurons,)
            For each neuron of the top map, the row of the nearest leaf in `weights_`.
        """
        top_codebook = self._map_codebooks[0]
        nearest_leaves, _ = self._codebook.find_nearest(top_codebook.weights)
        return self._build_map_arrays(top_codebook, self.maps_[0].hits, None), nearest_leaves

    def get_state(self) -> CheckpointState:
        return super().get_state() | {
            "maps": [codebook.get_state() for codebook in self._map_codebooks],
            "parents": self._parents,
            "curve": self.error_curve_,
        }

    @classmethod
    def from_state(cls, state: CheckpointState) -> Self:
        model = super().from_state(state)
        model._map_codebooks = [Codebook.from_state(map_state) for map_state in state["maps"]]
        model._parents = [(map_index, neuron) for map_index, neuron in state["parents"]]
        model.error_curve_ = state["curve"]
        leaf_count = sum((node.leaves >= 0).sum() for node in model.maps_)
        if leaf_count != model._n_features_out:
            raise ValueError(f"the hierarchy has {leaf_count} leaves; expected {model._n_features_out}")
        return model

    def _train_map(self, training_set: TrainingSet, rng: np.random.Generator, progress: ProgressCallback) -> None:
        row_count = training_set.row_count
        root = Codebook(Lattice((1, 1)), self.n_features_in_)
        run_epochs(root, training_set, [Epoch(1.0, row_count)], rng)
        root_error = _compute_neuron_errors(root, training_set, self._get_thread_count()).means[0]

        self._map_codebooks = []
        self._parents = []
        leaf_count = 1
        total_error = root_error * row_count
        curve = [(leaf_count, root_error)]
        pending = [_PendingExpansion(-total_error, -1, 0, 1, root_error, training_set)]
        while pending:
            # A child map replaces one leaf.
            max_neuron_count = self.max_neurons - leaf_count + 1
            if max_neuron_count < _INITIAL_NEURON_COUNT:
                break
            expansion = heapq.heappop(pending)
            codebook = self._add_map(expansion, max_neuron_count, rng)
            errors = _compute_neuron_errors(codebook, expansion.training_set, self._get_thread_count())
            for child_expansion in self._find_expansions(expansion, errors, root_error):
                heapq.heappush(pending, child_expansion)
            leaf_count += codebook.lattice.size - 1
            total_error = total_error + expansion.negative_total_error + errors.totals.sum()
            curve.append((leaf_count, max(total_error, 0) / row_count))
            progress(leaf_count / self.max_neurons)
        self.error_curve_ = np.array(curve) * [1, self._preprocessor.unit]
        self._codebook = self._build_leaf_codebook()
        progress(1.0)

    def _add_map(self, expansion: _PendingExpansion, max_neuron_count: int, rng: np.random.Generator) -> Codebook:
        """Grow the map for `expansion`, and append it to the hierarchy."""
        initial_grid = None
        if expansion.map_index >= 0:
            initial_grid = _create_child_grid(self._map_codebooks[expansion.map_index], expansion.neuron)
            self._parents.append((expansion.map_index, expansion.neuron))
        target_error = self.tau1 * expansion.mean_error
        codebook = _grow_map(expansion.training_set, initial_grid, target_error, max_neuron_count, rng)
        self._map_codebooks.append(codebook)
        return codebook

    def _find_expansions(
        self, parent: _PendingExpansion, errors: _NeuronErrors, root_error: float
    ) -> list[_PendingExpansion]:
        """Return the neurons of the newest map, which was grown for `parent`, that qualify for a child map."""
        if parent.child_depth >= self.max_depth:
            return []
        training_set = parent.training_set
        masses = np.bincount(errors.winners, training_set.sample_weights, len(errors.means))
        sample_counts = (masses * training_set.samples_per_row).round()
        has_enough_samples = sample_counts >= _INITIAL_NEURON_COUNT * _MIN_SAMPLES_PER_NEURON
        has_high_error = errors.means > self.tau2 * root_error
        return [
            _PendingExpansion(
                negative_total_error=-errors.totals[neuron],
                map_index=len(self._map_codebooks) - 1,
                neuron=neuron,
                child_depth=parent.child_depth + 1,
                mean_error=errors.means[neuron],
                training_set=training_set.select_rows(errors.winners == neuron),
            )
            for neuron in np.flatnonzero(has_high_error & has_enough_samples).tolist()
        ]

    def _compute_leaf_indices(self) -> list[np.ndarray]:
        """Return for each map the leaf index of each neuron, or -1 for a neuron that has a child map."""
        map_offsets = np.cumsum([0] + [codebook.lattice.size for codebook in self._map_codebooks])
        is_leaf = np.ones(map_offsets[-1], bool)
        for map_index, neuron in self._parents:
            is_leaf[map_offsets[map_index] + neuron] = False
        leaf_indices = np.where(is_leaf, np.cumsum(is_leaf) - 1, -1)
        return np.split(leaf_indices, map_offsets[1:-1])

    def _build_leaf_codebook(self) -> Codebook:
        """A flat search over the leaves is faster than descending the hierarchy, and always finds the nearest leaf."""
        maps = zip(self._map_codebooks, self._compute_leaf_indices(), strict=True)
        weights = np.vstack([codebook.weights[leaves >= 0] for codebook, leaves in maps])
        leaf_codebook = Codebook(Lattice(len(weights)), self.n_features_in_)
        leaf_codebook.weights = weights
        return leaf_codebook

    def _find_topographic_errors(self, Z: np.ndarray, winners: np.ndarray) -> np.ndarray:
        """Evaluate each row on the map that contains its winning leaf."""
        is_error = np.zeros(len(Z), bool)
        for codebook, leaves in zip(self._map_codebooks, self._compute_leaf_indices(), strict=True):
            row_mask = np.isin(winners, leaves)
            rows = Z[row_mask]
            map_winners, _ = codebook.find_nearest(rows)
            is_error[row_mask] = codebook.find_topographic_errors(rows, map_winners)
        return is_error


def _compute_neuron_errors(codebook: Codebook, training_set: TrainingSet, thread_count: int = 1) -> _NeuronErrors:
    winners, distances = find_nearest(codebook, training_set.Z, thread_count)
    sample_weights = training_set.sample_weights
    weighted_distances = distances if sample_weights is None else distances * sample_weights
    totals = np.bincount(winners, weighted_distances, codebook.lattice.size)
    masses = np.bincount(winners, sample_weights, codebook.lattice.size)
    return _NeuronErrors(winners, totals, totals / np.where(masses > 0, masses, np.nan))


def _create_child_grid(parent: Codebook, neuron: int) -> np.ndarray:
    """Return initial weights (2, 2, n_features), offset toward the neighbors of `neuron` to keep the orientation."""
    grid = parent.weights.reshape(*parent.lattice.shape, -1)
    padded_grid = np.pad(grid, ((1, 1), (1, 1), (0, 0)), "edge")
    row, column = divmod(neuron, parent.lattice.shape[1])
    window = padded_grid[row : row + 3, column : column + 3]
    quadrant_sums = window[:2, :2] + window[:2, 1:] + window[1:, :2] + window[1:, 1:]
    return quadrant_sums / 8 + window[1, 1] / 2


def _grow_map(
    training_set: TrainingSet,
    initial_grid: np.ndarray | None,
    target_error: float,
    max_neuron_count: int,
    rng: np.random.Generator,
) -> Codebook:
    """Insert rows and columns into a 2×2 map until it reaches `target_error` or its size limit, or stops improving."""
    subset = training_set.limit_rows(_MAX_GROWTH_ROWS, rng)
    sample_count = min(training_set.sample_count, _MAX_GROWTH_ROWS)
    max_neuron_count = min(max_neuron_count, sample_count // _MIN_SAMPLES_PER_NEURON)
    codebook = _train_top_map(subset, rng) if initial_grid is None else _train_grid(initial_grid, subset, rng)

    min_total_error = np.inf
    stalled_count = 0
    while True:
        errors = _compute_neuron_errors(codebook, subset)
        total_error = errors.totals.sum()
        is_stalled = total_error > (1 - _MIN_ERROR_REDUCTION) * min_total_error
        stalled_count = stalled_count + 1 if is_stalled else 0
        min_total_error = min(min_total_error, total_error)
        if np.nanmean(errors.means) <= target_error or stalled_count == _MAX_STALLED_INSERTIONS:
            break
        grid = _insert_row_or_column(codebook, int(errors.totals.argmax()))
        if grid.shape[0] * grid.shape[1] > max_neuron_count:
            break
        codebook = _train_grid(grid, subset, rng)

    final_epochs = [Epoch(compute_final_sigma(codebook.lattice), training_set.row_count)] * 2
    run_epochs(codebook, training_set, final_epochs, rng)
    return codebook


def _train_top_map(training_set: TrainingSet, rng: np.random.Generator) -> Codebook:
    """Return the 2×2 map with the lowest error over `_TOP_MAP_INITS`."""
    initial_weights = [create_initial_weights(init, Lattice((2, 2)), training_set, rng) for init in _TOP_MAP_INITS]
    candidates = [_train_grid(weights.reshape(2, 2, -1), training_set, rng) for weights in initial_weights]
    return min(candidates, key=lambda codebook: _compute_neuron_errors(codebook, training_set).totals.sum())


def _train_grid(grid: np.ndarray, training_set: TrainingSet, rng: np.random.Generator) -> Codebook:
    """Return a map trained from the initial weights `grid` (n_rows, n_columns, n_features)."""
    row_count, column_count, feature_count = grid.shape
    codebook = Codebook(Lattice((row_count, column_count)), feature_count)
    codebook.weights = grid.reshape(-1, feature_count)
    sigmas = np.geomspace(2.5, 1, 8) * compute_final_sigma(codebook.lattice)
    run_epochs(codebook, training_set, [Epoch(sigma, _MAX_GROWTH_ROWS) for sigma in sigmas], rng)
    return codebook


def _insert_row_or_column(codebook: Codebook, neuron: int) -> np.ndarray:
    """Return the weight grid with an interpolated row or column between `neuron` and its most distant neighbor."""
    lattice = codebook.lattice
    weights = codebook.weights
    is_incident_pair = (lattice.pairs == neuron).any(axis=1)
    pair_distances = compute_pair_distances(lattice, weights)[is_incident_pair]
    first_neuron, second_neuron = lattice.pairs[is_incident_pair][pair_distances.argmax()]
    axis = 1 if second_neuron - first_neuron == 1 else 0
    insertion_index = divmod(second_neuron, lattice.shape[1])[axis]
    grid = weights.reshape(*lattice.shape, -1)
    inserted_weights = grid.take([insertion_index - 1, insertion_index], axis).mean(axis)
    return np.insert(grid, insertion_index, inserted_weights, axis)
