from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.core.errors import ConfigError
from somstream.offline.training_options import TrainingOptions, parse_training_options


@settings(max_examples=300)
@given(st.text("0123456789x,=. -a٣²\n", max_size=8), st.sampled_from(["shape", "classes", "weights", "labels"]))
def test_any_option_text_is_parsed_or_raises_config_error(text, option_name):
    value = [text] if option_name in ("weights", "labels") else text
    with suppress(ConfigError):
        options = parse_training_options(**{option_name: value})
        assert options != TrainingOptions()
        assert all(weight > 0 for weight in options.feature_weights.values())
