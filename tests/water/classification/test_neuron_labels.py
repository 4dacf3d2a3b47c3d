import numpy as np
import pytest

from tests.water.pipeline_harness import PipelineHarness, generate_sea_and_river, generate_series


def test_neurons_are_labeled_by_their_weights():
    view = PipelineHarness().send_readings(*generate_sea_and_river()).get_view("map")
    assert view["labels"].tolist() == np.searchsorted([5, 20, 60], view["weights"][:, 0]).tolist()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"labels": "votes"}, ["high", "low"]),
        ({"labels": "references", "references": {"marine": {"sal": 35}, "fresh": {"sal": 2}}}, ["fresh", "marine"]),
    ],
)
def test_neurons_are_labeled_by_votes_or_references(settings, expected):
    assert (
        PipelineHarness(map=settings).send_readings(*generate_sea_and_river()).results["map_class"][-2:].tolist()
        == expected
    )


def test_pinned_label_follows_weights_not_neuron_indices():
    harness = PipelineHarness().send_readings(*generate_sea_and_river())
    river = np.flatnonzero(harness.get_view("map")["weights"][:, 2] < 15).tolist()
    harness.execute_command("label", neurons=river, label="plume")
    assert np.flatnonzero(harness.restart_pipeline().get_view("map")["pinned"]).tolist() == river
    harness.send_readings(*generate_series(300, 3000, 1, "sea", 0.2, chl=100, sal=33, do=7, temp=18))
    assert harness.results["map_class"][-1] == "hypereutrophic"
    harness.send_readings(*generate_sea_and_river(3000, 3300))
    assert harness.results["map_class"][-2:].tolist() == ["plume", "low"]
    harness.execute_command("label", neurons=list(range(100)))
    assert not harness.get_view("map")["pinned"].any()
