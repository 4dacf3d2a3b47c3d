import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.core.commands import Command
from somstream.core.errors import InputError
from somstream.runtime.mqtt import signing
from somstream.runtime.mqtt.signing import parse_signed_command, sign_command, verify_command
from somstream.runtime.storage.rejection_codec import decode_rejections

JSON_KEYS = st.sampled_from(["command", "sent", "action", "signature", "x"])
JSON_VALUES = st.recursive(
    st.none() | st.floats() | st.text() | st.integers() | st.just("ack"),
    lambda children: st.lists(children) | st.dictionaries(JSON_KEYS, children),
    max_leaves=8,
)
ARBITRARY_PAYLOADS = st.binary() | JSON_VALUES.map(lambda value: json.dumps(value).encode())


@pytest.fixture
def signed_payload():
    return sign_command(Command(action="freeze"), "bay", b"key")


def test_valid_signature_is_accepted(signed_payload):
    verify_command(parse_signed_command(signed_payload), "bay", b"key")


@pytest.mark.parametrize(
    ("action", "stream_name", "key"),
    [(b"resume", "bay", b"key"), (b"freeze", "lab", b"key"), (b"freeze", "bay", b"other")],
)
def test_signature_is_bound_to_command_stream_and_key(signed_payload, action, stream_name, key):
    with pytest.raises(InputError, match="not signed"):
        verify_command(parse_signed_command(signed_payload.replace(b"freeze", action)), stream_name, key)


def test_expired_command_is_rejected(signed_payload, monkeypatch):
    monkeypatch.setattr(signing, "_MAX_COMMAND_AGE_S", -1)
    with pytest.raises(InputError, match="clocks"):
        verify_command(parse_signed_command(signed_payload), "bay", b"key")


@settings(max_examples=300)
@given(ARBITRARY_PAYLOADS)
def test_arbitrary_payload_is_not_a_valid_command(payload):
    with pytest.raises(InputError):
        verify_command(parse_signed_command(payload), "bay", b"key")


@settings(max_examples=300)
@given(ARBITRARY_PAYLOADS)
def test_arbitrary_payload_decodes_as_rejections(payload):
    assert all(isinstance(raw, bytes) for _, _, raw in decode_rejections("topic", payload))
