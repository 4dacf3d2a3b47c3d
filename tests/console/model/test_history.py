import numpy as np

from somstream.console.model.history import LoadedHistory
from somstream.console.model.state import ConsoleState
from somstream.console.model.view_models import parse_retained_view
from somstream.core.history_schemas import HistoryView
from somstream.core.packing import pack, unpack
from somstream.core.view_schemas import parse_view
from somstream.water.history.series import read_series
from tests.water.pipeline_harness import PipelineHarness, make_reading


def test_step_goes_to_previous_survey():
    readings = [make_reading(24 * day, chl=5 + day / 100) for day in (0, 27, 61, 88, 123)]
    times_s = [reading["time"] for reading in readings]
    harness = PipelineHarness(sampling="survey").send_readings(*readings)
    state = ConsoleState("bay", "water")
    state.set_view("bay", parse_retained_view("bay", unpack(pack(harness.get_view("bay")))))
    state.stored_time_range_s = (times_s[0], times_s[-1])
    query = state.build_series_query()
    reply = {"series": read_series([harness.results], query), "alerts": {}, "edits": {}}
    state.history.loaded = LoadedHistory(query, parse_view(HistoryView, reply))
    visited_times_s = []
    for _ in range(5):
        state.step_history_time(-1)
        visited_times_s.append(state.history_time_s)
    np.testing.assert_array_equal(visited_times_s, [*times_s[-2::-1], times_s[0]])
