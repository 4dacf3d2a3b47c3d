from somstream.console.model.activation_decay import BASELINE_LEVEL, ActivationDecay
from somstream.core.view_schemas import MapView, parse_view


def test_new_winner_peaks_and_decays_to_baseline(recordings):
    first_view, second_view = (parse_view(MapView, views["map"]) for views in recordings["water"].updates[:2])
    winner = int(second_view.recent["neuron"][-1])
    decay = ActivationDecay()
    decay.record_wins(first_view)
    assert decay.get_levels(first_view, []).max() == BASELINE_LEVEL
    decay.record_wins(second_view)
    assert decay.get_levels(second_view, [winner])[winner] == 1
    decay.apply_decay(10)
    decay.record_wins(second_view)
    assert decay.get_levels(second_view, [winner])[winner] == BASELINE_LEVEL
    assert not decay.apply_decay(1)
