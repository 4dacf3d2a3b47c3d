"""The order and the acknowledgement of input when a session resumes, and while the journal cannot be written."""

import sqlite3
import time
from contextlib import closing, contextmanager
from unittest.mock import patch

from paho.mqtt.publish import multiple as publish_messages

from somstream.config import load_config
from somstream.runtime.mqtt.endpoint import get_endpoint
from somstream.runtime.mqtt.ingest import MessageIngestor
from somstream.runtime.mqtt.ingest_connection import IngestConnection
from somstream.runtime.mqtt.redelivery import restore_delivery_order
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.journal import Journal, ReceivedMessages
from tests.support.requirements import wait_until
from tests.support.servers import Nats
from tests.support.streams import write_config


class InputSession:
    """A worker's input side, on a NATS server."""

    def __init__(self, directory, nats):
        endpoint = get_endpoint(load_config(write_config(directory, nats.config_section)))
        self.journal = Journal(Database(directory / "bay.sqlite"))
        self.connection = IngestConnection(endpoint, "bay", ["in"], None, lambda: None, is_input_only=True)
        self.ingestor = MessageIngestor("bay", self.connection, self.journal, None, is_external_broker=True)
        self._port = nats.port
        self.run_until(lambda: self.connection.is_subscribed)

    def publish_payload(self, payload):
        publish_messages([("in", payload, 1)], "127.0.0.1", self._port)

    def run_until(self, condition):
        wait_until(lambda: self.ingestor.ingest_messages() or self.connection.service_connection() or condition())

    def read_payloads(self):
        return self.journal.read_messages(0, 100)[1]

    def close(self):
        self.connection.close()


@contextmanager
def fail_journal_writes():
    with patch.object(Journal, "append_messages", side_effect=sqlite3.OperationalError("database or disk is full")):
        yield


def test_input_in_flight_at_crash_is_journaled_before_newer_input(tmp_path):
    with Nats(tmp_path, 'ack_wait: "500ms"') as nats:
        with closing(InputSession(tmp_path, nats)) as session:
            session.publish_payload(b"0")
            session.run_until(session.read_payloads)
            client = session.connection.client
            with fail_journal_writes():
                # The timer of message 1 is restarted after message 2 is sent, so message 2 is resent first.
                session.publish_payload(b"1")
                time.sleep(0.25)
                session.publish_payload(b"2")
                session.run_until(lambda: client.received_count >= 4)
        session.publish_payload(b"3")
        with closing(InputSession(tmp_path, nats)) as session:
            session.run_until(lambda: len(session.read_payloads()) >= 4)
            assert session.read_payloads() == [b"0", b"1", b"2", b"3"]


def test_redeliveries_are_sorted_by_packet_id_across_its_wraparound():
    messages = ReceivedMessages()
    for packet_id, is_redelivered in [(9, True), (1, True), (3, False), (65535, True), (2, True), (0, False)]:
        messages.add_message("in", b"", packet_id, is_redelivered)
    assert restore_delivery_order(messages, first_row=1).packet_ids == [9, 65535, 1, 2, 3, 0]


def test_input_waits_in_order_while_journal_cannot_be_written(tmp_path):
    with Nats(tmp_path, 'ack_wait: "100ms"') as nats, closing(InputSession(tmp_path, nats)) as session:
        client = session.connection.client
        with fail_journal_writes():
            session.publish_payload(b"0")
            session.run_until(lambda: client.received_count >= 2)
            session.publish_payload(b"1")
            session.run_until(lambda: client.received_count >= 6)
            assert "Acknowledging nothing" in session.ingestor.error_message
        session.run_until(lambda: len(session.read_payloads()) >= 2)
        assert session.read_payloads() == [b"0", b"1"]
        assert session.connection.client is client
