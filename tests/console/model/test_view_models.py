from dataclasses import fields

import pytest

from somstream.console.model.view_models import parse_retained_view


@pytest.mark.parametrize("stream_kind", ["water", "meg"])
def test_schemas_declare_every_published_key(recordings, stream_kind):
    for view_key, view in recordings[stream_kind].updates[0].items():
        declared_keys = {field.name for field in fields(parse_retained_view(view_key, view))}
        assert set(view) <= declared_keys, view_key
