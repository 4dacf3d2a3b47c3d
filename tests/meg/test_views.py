import numpy as np
import pytest

from somstream.core.packing import pack, unpack
from somstream.core.view_schemas import get_view_schema, parse_view
from tests.meg.pipeline_harness import (
    encode_recording,
    run_pipeline,
    simulate_samples,
)


@pytest.mark.parametrize("model_kind", ["kmer", "som"])
@pytest.mark.parametrize("block_count", [1, 60], ids=["before first trial", "after learning"])
def test_views_match_their_schemas(model_kind, block_count):
    messages = encode_recording(simulate_samples())[: 1 + block_count]
    views = run_pipeline(messages, model={"kind": model_kind}).get_views()
    assert set(views) == {"signal", "map", "trials"}
    for view_key, view in views.items():
        parse_view(get_view_schema(view_key), unpack(pack(view)))


def test_sensor_positions_exclude_gradiometers_if_magnetometers_exist():
    channel_types = ["mag", "grad", "grad"] * 4 + ["stim"]
    harness = run_pipeline(encode_recording(simulate_samples(3), types=channel_types))
    has_position = np.isfinite(harness.get_views()["trials"]["positions"]).all(axis=1)
    assert has_position.tolist() == [True, False, False] * 4


@pytest.mark.parametrize("shape", [(1, 16), (4, 4)])
def test_explore_mode_views_show_waveforms_radii_and_activations(shape):
    messages = encode_recording(simulate_samples(200, codes=(1,), response=6))
    classes = {"stimulus": 1, "none": "baseline"}
    views = run_pipeline(messages, mode="explore", classes=classes, baseline_s=-0.3, model={"shape": shape}).get_views()
    map_view = views["map"]
    trials_view = views["trials"]
    activations = trials_view["activations"]
    assert map_view["weights"].shape == trials_view["waveforms"].shape == (16, len(trials_view["times_s"]))
    assert (map_view["radii"] > 0).all()
    assert map_view["curve"][-1, 1] < 0.1
    assert activations.sum() / trials_view["counts"].sum() == pytest.approx(map_view["rho"], rel=0.25)
    most_selective_neuron = (activations @ [1, -1]).argmax()
    assert activations[most_selective_neuron, 0] > 5 * activations[most_selective_neuron, 1]
    peak_index = np.abs(map_view["weights"][most_selective_neuron]).argmax()
    assert 0.06 < trials_view["times_s"][peak_index] < 0.15
