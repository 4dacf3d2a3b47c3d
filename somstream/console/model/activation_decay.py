"""The highlight level of each neuron, which peaks when the neuron wins and then decays exponentially."""

import numpy as np

from somstream.core.view_schemas import MapView

HALF_LIFE_S = 0.45
BASELINE_LEVEL = 0.72
_ACTIVE_NEURON_PEAK = 0.7
_MIN_TRANSIENT_LEVEL = 0.02


class ActivationDecay:
    def __init__(self) -> None:
        self._transient_levels = np.zeros(0)
        self._previous_wins: set[tuple[int, str, int]] = set()

    def record_wins(self, map_view: MapView) -> None:
        """Highlight the neurons that have won since the previous view, and those that the newest sample activated."""
        recent = map_view.recent
        wins = set(zip(recent["time"].tolist(), recent["name"].tolist(), recent["neuron"].tolist(), strict=True))
        new_wins = wins - self._previous_wins
        self._previous_wins = wins
        if len(self._transient_levels) != map_view.neuron_count:
            self._transient_levels = np.zeros(map_view.neuron_count)
        elif new_wins:
            levels = self._transient_levels
            levels[[neuron for _, _, neuron in new_wins if neuron >= 0]] = 1
            if map_view.active is not None:
                levels[map_view.active] = np.maximum(levels[map_view.active], _ACTIVE_NEURON_PEAK)

    def apply_decay(self, elapsed_s: float) -> bool:
        """Decay the levels by `elapsed_s`, and return whether any level changed."""
        if not self._transient_levels.any():
            return False
        self._transient_levels *= 0.5 ** (elapsed_s / HALF_LIFE_S)
        self._transient_levels[self._transient_levels < _MIN_TRANSIENT_LEVEL] = 0
        return True

    def get_levels(self, map_view: MapView, station_neurons: list[int], *, is_live: bool = True) -> np.ndarray:
        """Return each neuron's level from 0 to 1.

        The newest winners and `station_neurons` keep a baseline level, so that an idle stream still shows its state.
        """
        baseline_levels = np.zeros(map_view.neuron_count)
        baseline_levels[station_neurons] = BASELINE_LEVEL
        if not is_live:
            return baseline_levels
        winners = map_view.recent["neuron"][map_view.recent["neuron"] >= 0]
        win_ages = np.arange(len(winners))[::-1]
        half_life_wins = max(len(station_neurons), 2)
        np.maximum.at(baseline_levels, winners, BASELINE_LEVEL * 0.5 ** (win_ages / half_life_wins))
        return baseline_levels + (1 - baseline_levels) * self._transient_levels
