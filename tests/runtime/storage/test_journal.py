from somstream.runtime.storage.journal import Journal, ReceivedMessages


def read_payloads(journal, after_offset=0):
    _, payloads, _ = journal.read_messages(after_offset, max_count=10)
    return payloads


def test_redelivered_message_is_journaled_once(store):
    journal = Journal(store.database)
    journal.append_messages(ReceivedMessages(["topic"], [b"one"], [1]))
    messages = ReceivedMessages()
    messages.add_message("topic", b"one", 1, is_redelivered=True)
    messages.add_message("topic", b"two", 2, is_redelivered=True)
    messages.add_message("topic", b"one", 3)
    messages.add_message("topic", b"one", 3, is_redelivered=True)
    journal.append_messages(messages)
    assert read_payloads(journal) == [b"one", b"two", b"one"]
    assert read_payloads(journal, after_offset=2) == [b"one"]


def test_retained_message_is_journaled_again_only_on_metadata_topic(store):
    journal = Journal(store.database, metadata_topics={"metadata"})
    for packet_id in (1, 3):
        messages = ReceivedMessages()
        messages.add_message("input", b"reading", packet_id, is_retained=True)
        messages.add_message("metadata", b"description", packet_id + 1, is_retained=True)
        journal.append_messages(messages)
    assert read_payloads(journal) == [b"reading", b"description", b"description"]
