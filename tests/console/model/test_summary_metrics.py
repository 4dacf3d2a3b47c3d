import pytest

from somstream.console.model.state import ConsoleState
from somstream.console.model.summary_metrics import compute_summary_metrics
from somstream.console.model.view_models import parse_retained_view
from somstream.core.packing import pack, unpack
from tests.water.pipeline_harness import PipelineHarness, make_reading


@pytest.mark.parametrize(
    ("first_values", "expected"),
    [
        ({"chl": 40}, [("1 of 1", "stations high or worse"), ("1", "station of unknown class")]),
        ({"temp": 20}, [("2", "stations of unknown class")]),
    ],
)
def test_stations_without_class_are_counted_separately(first_values, expected):
    harness = PipelineHarness().send_readings(make_reading(0, **first_values), make_reading(0, station="b", temp=20))
    state = ConsoleState("bay", "water")
    state.set_view("bay", parse_retained_view("bay", unpack(pack(harness.get_view("bay")))))
    assert [metric[:2] for metric in compute_summary_metrics(state) if "station" in metric.caption] == expected
