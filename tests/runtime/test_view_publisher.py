"""The retained views that a stream leaves on the broker when it stops."""

import threading
import time
from unittest.mock import Mock

from somstream.core.packing import unpack
from somstream.runtime.view_publisher import ViewPublisher


def create_blocked_publisher():
    """Return a publisher that is rendering offset 1 of 2, the event that unblocks it, and its published views."""
    is_unblocked = threading.Event()
    published_views = {}
    runner = Mock(processed_offset=1)

    def create_view_renderer(include_unchanged):
        views = {"field/chl": {"offset": runner.processed_offset}}
        return lambda: is_unblocked.wait() and views

    def publish_message(topic_suffix, payload, retain):
        published_views[topic_suffix] = payload
        return True

    runner.pipeline = Mock(get_changed_views=lambda include_unchanged: {}, create_view_renderer=create_view_renderer)
    publisher = ViewPublisher(runner, Mock(publish_message=publish_message))
    publisher.publish_views()
    runner.processed_offset = 2
    return publisher, is_unblocked, published_views


def test_final_views_include_input_that_arrived_during_rendering():
    publisher, is_unblocked, published_views = create_blocked_publisher()
    threading.Timer(0.02, is_unblocked.set).start()
    publisher.publish_final_views(deadline=time.monotonic() + 60)
    assert unpack(published_views["field/chl"])["offset"] == 2


def test_slow_rendering_does_not_delay_shutdown_past_deadline():
    publisher, is_unblocked, published_views = create_blocked_publisher()
    publisher.publish_final_views(deadline=time.monotonic())
    is_unblocked.set()
    assert not published_views
