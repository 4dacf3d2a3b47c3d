"""The map inside a stream: a SOM or kMER map that is initialized from its first sample and learns continually.

It applies no scaling, so callers scale their features to a spread of about 1. NaN and infinity are missing values.
Results are bit-identical for any batch boundaries, and after saving and loading the state.
"""

from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import CheckpointState
from somstream.core.errors import ConfigError, InputError
from somstream.models.codebook import Codebook, LearningRule
from somstream.models.config import ModelConfig
from somstream.models.kernels.encoding import cast_rows_to_float32
from somstream.models.kernels.online_update import count_hits
from somstream.models.lattice import Lattice

STATE_VERSION = 1
# The learning kernel matches this many rows at a weight of 0. Most streams then never compile the search kernel.
_MAX_ROWS_WITHOUT_SEARCH_KERNEL = 1024


class MatchResult(NamedTuple):
    """Each row's winner, with its distance and weights from before the row was learned. -1 and NaN for an empty row."""

    winners: np.ndarray
    distances: np.ndarray
    winner_weights: np.ndarray


class OnlineMap:
    """A map as `config` defines it, with `default_shape` unless `config.shape` is set."""

    def __init__(self, config: ModelConfig, n_features: int, default_shape: tuple[int, int]) -> None:
        self.kind = config.kind
        self.rho = config.rho
        self.n_features = n_features
        self.lattice = Lattice(config.shape or default_shape, config.lattice)
        self.hits = np.zeros(self.lattice.size, np.int64)
        rule = LearningRule.KOHONEN if config.kind == "som" else LearningRule.KMER_OPTIMIZED
        self._codebook = Codebook(self.lattice, n_features, rule, rho=config.rho)
        self._codebook.choose_initial_center(np.random.default_rng(config.seed))

    def predict_and_learn(self, X: np.ndarray, sample_weights: np.ndarray | None = None) -> MatchResult:
        """Match and then learn each row of `X` (n_samples, n_features), in order.

        `sample_weights` (n_samples,) multiply the learning rate. A row whose weight is 0 or False is only matched.
        """
        Z = self._encode_rows(X)
        sample_weights = np.ones(len(Z)) if sample_weights is None else np.array(sample_weights, np.float64)
        if sample_weights.shape != (len(Z),):
            raise InputError(f"sample_weights has shape {sample_weights.shape}, but X has {len(Z)} rows")
        match_details = np.empty((len(Z), 1 + self.n_features))
        winners = self._codebook.learn_rows(Z, sample_weights, match_details)
        count_hits(self.hits, winners, sample_weights)
        return MatchResult(winners, match_details[:, 0], match_details[:, 1:])

    def find_nearest(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the winners and their distances, without learning."""
        winners, distances = self._search_rows(X)
        return winners, distances.astype(np.float64)

    def find_winners(self, X: np.ndarray) -> np.ndarray:
        """Return the winners, without learning."""
        winners, _ = self._search_rows(X)
        return winners

    def compute_activations(self, X: np.ndarray) -> np.ndarray:
        """Return a mask (n_samples, n_neurons) of the neurons whose radius contains each row. All false for a SOM."""
        return self._codebook.compute_activations(self._encode_rows(X))

    def set_neuron_weights(self, neuron: int, x: np.ndarray) -> None:
        """Assign the non-missing values of `x` (n_features,) to one neuron. The schedule is unaffected."""
        if not 0 <= neuron < self.lattice.size:
            raise InputError(f"neuron {neuron} is out of range: the map has {self.lattice.size} neurons")
        self._codebook.set_neuron_weights(neuron, self._encode_rows(np.asarray(x)[None])[0])

    @property
    def learned_count(self) -> int:
        """The number of samples learned."""
        return self._codebook.step_count

    @property
    def is_feature_seen(self) -> np.ndarray:
        """Whether each feature has been learned. The weights of the other features are 0."""
        return self._codebook.is_feature_seen

    @property
    def weights(self) -> np.ndarray:
        """A copy of the weights (n_neurons, n_features). Assigned weights count as trained, and end the schedule."""
        return self._codebook.weights.astype(np.float64)

    @weights.setter
    def weights(self, weights: np.ndarray) -> None:
        if len(weights) != self.lattice.size:
            raise InputError(f"weights has {len(weights)} rows, but the map has {self.lattice.size} neurons")
        self._codebook.weights = self._encode_rows(weights)
        self._codebook.feature_means[:] = self.weights.mean(axis=0)
        self._codebook.finish_schedule()

    @property
    def radii(self) -> np.ndarray:
        """A copy of kMER's radii (n_neurons,)."""
        return np.maximum(self._codebook.radii, 0, dtype=np.float64)

    @radii.setter
    def radii(self, radii: np.ndarray) -> None:
        self._codebook.radii = radii

    def build_view(self) -> dict[str, Any]:
        """Return the keys of the `map` view that describe the model."""
        view: dict[str, Any] = {
            "model": self.kind,
            "lattice": self.lattice.kind,
            "shape": list(self.lattice.shape),
            "hits": self.hits.copy(),
            "scaled": self._codebook.weights,
            "curve": self._codebook.error_curve,
        }
        if self.kind == "kmer":
            view |= {"radii": self.radii, "rho": self.rho, "share": self._codebook.activation_rates}
        return view

    def get_state(self) -> CheckpointState:
        """Return the state, which has its own version and needs no migration by the stream."""
        return {"version": STATE_VERSION, "map": self._get_settings(), "hits": self.hits, **self._codebook.get_state()}

    def load_state(self, state: CheckpointState) -> None:
        """Load the learned values. Raise ConfigError if the stored map's settings differ from this map's."""
        if state["version"] != STATE_VERSION:
            raise ConfigError(
                f"the stored map has version {state['version']}, but this somstream reads version {STATE_VERSION}"
            )
        for name, configured_value in self._get_settings().items():
            stored_value = state["map"][name]
            if stored_value != configured_value:
                raise ConfigError(
                    f"model: the stored map has {name} {stored_value}, but the config gives {configured_value}. "
                    'Change it back, or run "somstream model reset CONFIG", '
                    "which keeps the results and starts a new map."
                )
        self._codebook.load_state(state)
        self.hits[:] = state["hits"]

    def _search_rows(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        Z = self._encode_rows(X)
        if len(Z) > _MAX_ROWS_WITHOUT_SEARCH_KERNEL:
            return self._codebook.find_nearest(Z)
        match_details = np.empty((len(Z), 1))
        return self._codebook.learn_rows(Z, np.zeros(len(Z)), match_details), match_details[:, 0]

    def _get_settings(self) -> dict[str, Any]:
        """Return the settings that a stored state must match, under their stored keys."""
        return {
            "kind": self.kind,
            "shape": list(self.lattice.shape),
            "lattice": self.lattice.kind,
            "variables": self.n_features,
        }

    def _encode_rows(self, X: np.ndarray) -> np.ndarray:
        X = np.asarray(X, np.float64, order="C")
        if X.ndim != 2 or X.shape[1] != self.n_features:
            raise InputError(f"X has shape {X.shape}; expected (n_samples, {self.n_features})")
        Z = np.empty(X.shape, np.float32)
        cast_rows_to_float32(X, Z)
        return Z
