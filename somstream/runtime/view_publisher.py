"""Publish a stream's retained views at a limited rate. Slow views are rendered on a thread, so results never wait."""

import json
import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from somstream.core import topics
from somstream.core.packing import pack
from somstream.core.pipeline import ViewRenderer
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.mqtt.ingest_connection import IngestConnection
from somstream.runtime.rate_limiter import RateLimiter

log = logging.getLogger(__name__)


class ViewPublisher:
    def __init__(self, runner: PipelineRunner, connection: IngestConnection) -> None:
        self.failure_count = 0
        self._runner = runner
        self._connection = connection
        self._fast_limiter = RateLimiter(min_interval_s=0.1, max_time_fraction=0.05)
        self._slow_limiter = RateLimiter(min_interval_s=0.25, max_time_fraction=0.2)
        self._render_executor = ThreadPoolExecutor(1, "views")
        self._render_future: Future[dict[str, bytes]] | None = None
        # The journal offsets at which views were last rendered. None requests the unchanged views too.
        self._fast_offset: int | None = None
        self._slow_offset: int | None = None
        self._unsent_views: dict[str, bytes] = {}
        self._indexed_suffixes = {topics.VIEW_INDEX}

    def invalidate_views(self) -> None:
        """Request every view again. Call this after connecting, as the broker may have lost its retained messages."""
        self._fast_offset = None
        self._slow_offset = None
        self._indexed_suffixes = {topics.VIEW_INDEX}

    def publish_views(self, *, ignore_rate_limit: bool = False) -> float:
        """Render and publish the views that are due, and return the time in seconds until the next call is due."""
        fast_delay_s = self._render_fast_views(ignore_rate_limit)
        slow_delay_s = self._render_slow_views(ignore_rate_limit)
        if not self._unsent_views.keys() <= self._indexed_suffixes:
            self._indexed_suffixes.update(self._unsent_views)
            self._unsent_views[topics.VIEW_INDEX] = json.dumps(sorted(self._indexed_suffixes)).encode()
        for topic_suffix, payload in list(self._unsent_views.items()):
            if self._connection.publish_message(topic_suffix, payload, retain=True):
                del self._unsent_views[topic_suffix]
        return min(fast_delay_s, slow_delay_s)

    def publish_final_views(self, deadline: float) -> None:
        """Publish the views of all processed input. Wait for the render thread until the monotonic time `deadline`."""
        self.publish_views(ignore_rate_limit=True)
        while self._render_future and wait([self._render_future], max(deadline - time.monotonic(), 0)).done:
            self.publish_views(ignore_rate_limit=True)

    def _render_fast_views(self, ignore_rate_limit: bool) -> float:
        if self._fast_offset == self._runner.processed_offset:
            return math.inf
        is_invalidated = self._fast_offset is None
        if ignore_rate_limit or is_invalidated or not self._fast_limiter.get_delay_s():
            renderer = partial(self._runner.pipeline.get_changed_views, include_unchanged=is_invalidated)
            self._unsent_views |= self._render_and_pack(renderer, self._fast_limiter)
            self._fast_offset = self._runner.processed_offset
        return self._fast_limiter.get_delay_s()

    def _render_slow_views(self, ignore_rate_limit: bool) -> float:
        """Collect the result of the render thread, and start it again if that is due."""
        if self._render_future and self._render_future.done():
            self._unsent_views |= self._render_future.result()
            self._render_future = None
        if self._render_future or self._slow_offset == self._runner.processed_offset:
            return math.inf
        is_invalidated = self._slow_offset is None
        if not (ignore_rate_limit or is_invalidated) and (delay_s := self._slow_limiter.get_delay_s()):
            return delay_s
        if renderer := self._runner.pipeline.create_view_renderer(include_unchanged=is_invalidated):
            self._render_future = self._render_executor.submit(self._render_and_pack, renderer, self._slow_limiter)
            self._render_future.add_done_callback(lambda _: self._connection.wake_event_loop())
        self._slow_offset = self._runner.processed_offset
        return math.inf

    def _render_and_pack(self, renderer: ViewRenderer, limiter: RateLimiter) -> dict[str, bytes]:
        with limiter.measure_run():
            try:
                return {topic_suffix: pack(view, compress=True) for topic_suffix, view in renderer().items()}
            except Exception:
                # A view that fails to render must not stop the results.
                if not self.failure_count:
                    log.exception("%s: rendering a view failed", self._runner.stream_name)
                self.failure_count += 1
                return {}
