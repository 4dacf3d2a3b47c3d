import pytest

from somstream.console.model.state import ConsoleState
from somstream.console.model.view_models import parse_retained_view


@pytest.fixture
def state_in_history(recordings):
    """A state with all live views, set to a past time for which there are no views."""
    state = ConsoleState("bay", "water")
    for view_key, view in recordings["water"].updates[0].items():
        state.set_view(view_key, parse_retained_view(view_key, view))
    state.set_history_time(0)
    state.set_historical_views(0, {})
    return state


def test_live_views_do_not_replace_missing_historical_views(state_in_history):
    assert state_in_history.grid
    assert state_in_history.bay is None
    assert state_in_history.trophic is None
    assert state_in_history.get_field("chl") is None


def test_historical_views_are_ignored_after_return_to_live_state(state_in_history):
    state_in_history.set_history_time(None)
    state_in_history.set_historical_views(0, {})
    assert state_in_history.bay
    assert state_in_history.get_field("chl")
