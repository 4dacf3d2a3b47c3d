import pytest

from tests.meg.pipeline_harness import (
    make_config,
)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"classes": {"only": 1}}, "two or more"),
        ({"classes": {"a": 1, "b": [2, 1]}}, "listed twice"),
        ({"classes": {"a": 1, "b": "face"}}, "omit trigger"),
        ({"classes": {"a": 1, "b": 256}, "trigger_mask": 255}, "clears bits of the event 256"),
        ({"window_s": (0.5, 0)}, "start and then its end"),
        ({"band_hz": (20, 1)}, "low edge"),
        ({"rate_hz": 40}, "needs 60"),
        ({"baseline_s": -0.1}, "overlap"),
        ({"freeze_after": 0}, "model.file"),
    ],
)
def test_inconsistent_config_is_rejected(overrides, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        make_config(**overrides)
