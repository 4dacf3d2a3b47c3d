import pytest

from tests.meg.pipeline_harness import (
    INFO,
    encode_recording,
    run_pipeline,
    simulate_samples,
)


@pytest.mark.parametrize(("picks", "expected_count"), [([], 12), (["meg"], 12), (["MEG00*", "meg 012"], 10)])
def test_picks_select_channels_by_type_pattern_or_name(picks, expected_count):
    channels = run_pipeline(encode_recording(simulate_samples(2)), picks=picks).get_views()["signal"]["channels"]
    assert len(channels) == expected_count
    assert INFO.channels[-1] not in channels
