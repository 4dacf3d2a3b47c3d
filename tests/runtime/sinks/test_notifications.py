import email
import email.policy
import json
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from aiosmtpd.controller import Controller
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from somstream.config import parse_config
from somstream.core.notifications import Notification, PlotSpec, build_notification_table
from somstream.core.pipeline import PipelineOutput
from somstream.runtime.sinks.notification_format import pack_messages
from somstream.runtime.sinks.notifications import AppriseService, AppriseSink, send_problem
from somstream.runtime.sinks.outbox import RetryableError
from tests.runtime.helpers import build_results
from tests.support.requirements import wait_until
from tests.support.servers import find_free_port
from tests.support.streams import serve_scripted_http

ACK_LINE = "To acknowledge: somstream alert ack CONFIG --incident 1"


def create_config(url, notify_keys=""):
    stream = 'kind = "water"\nscale = "estuary"\nvariables.chl = "ug/L"\ngroups.upper.stations = ["a"]'
    return parse_config(f'[streams.bay]\n{stream}\n[[notify]]\nurl = "{url}"\n{notify_keys}', Path("/etc/bay.toml"))


def create_sink(url, notify_keys=""):
    config = create_config(url, notify_keys)
    return AppriseSink(config, config.notify[0], "bay", 1)


def create_notification(incident_id=1, kind="opened", **fields):
    defaults = {"severity": "critical", "body": f"[{incident_id} {kind}]", "alert_ids": str(incident_id)}
    return Notification(0, str(incident_id), kind, title=f"incident {incident_id}", **defaults | fields)


def deliver_notifications(sink, store, notifications):
    sink.deliver_tables({"notifications": build_notification_table(notifications)}, store.database)


@contextmanager
def serve_webhook(get_status=lambda body: 200):
    """Yield an Apprise URL, and the list of the messages that it has accepted."""
    bodies = []

    def handle_request(path, headers, body):
        message = json.loads(body)["message"]
        status = get_status(message)
        if status == 200:
            bodies.append(message)
        return status

    with serve_scripted_http(handle_request) as address:
        yield f"json://{address}/", bodies


def test_notifier_receives_its_groups_and_severities_and_whole_stream_messages(store):
    notifications = [
        create_notification(1, group="upper"),
        create_notification(2, group=""),
        create_notification(3, group="upper", severity="info"),
        create_notification(4, group="*", severity="warning"),
    ]
    with serve_webhook() as (url, bodies):
        deliver_notifications(create_sink(url, 'groups = ["upper"]\nmin_severity = "warning"'), store, notifications)
    assert bodies == ["incident 1\n[1 opened]\n\nincident 4\n[4 opened]"]


@pytest.mark.parametrize(
    ("url", "max_length"), [(f"discord://{'1' * 18}/{'a' * 68}", 2000), (f"pover://{'u' * 30}@{'a' * 30}", 1024)]
)
def test_messages_fit_the_service_and_keep_the_command(url, max_length):
    body = "\n".join([*(f"Station *{index}*: hypoxia at 0.8 µg/L." * 3 for index in range(26)), ACK_LINE])
    notifications = [create_notification(0, body=body), *(create_notification(index) for index in range(1, 200))]
    messages = pack_messages("bay", notifications, AppriseService(url).fits_message)
    assert max(len(f"{message.title}\r\n{message.body}".encode()) for message in messages) <= max_length
    assert messages[0].body.endswith(f"somstream alert list\n{ACK_LINE}")
    assert sum(len(message.notifications) for message in messages) == 200


def test_refused_message_blocks_no_other_and_is_sent_without_its_body(store):
    notifications = [create_notification(1, body="unacceptable"), create_notification(2)]
    with serve_webhook(lambda body: 400 if "unacceptable" in body else 200) as (url, bodies):
        sink = create_sink(url)
        for incident_id in (3, 4, 5):
            with suppress(RetryableError):
                deliver_notifications(sink, store, notifications)
            notifications.append(create_notification(incident_id))
        deliver_notifications(sink, store, notifications)
    assert bodies[:3] == ["[2 opened]", "[3 opened]", "[4 opened]"]
    assert bodies[3:] == ["The service refused the full message. Run: somstream alert list", "[5 opened]"]


def test_message_that_is_always_refused_is_retried_after_a_restart_until_it_is_accepted(store):
    refused_texts = ["[1 opened]", "refused the full message"]
    notifications = [create_notification(1)]
    with serve_webhook(lambda body: 429 if any(text in body for text in refused_texts) else 200) as (url, bodies):
        sink = create_sink(url)
        for incident_id in range(2, 9):
            with suppress(RetryableError):
                deliver_notifications(sink, store, notifications)
                notifications = []
            notifications.append(create_notification(incident_id))
        assert len(notifications) < 3
        assert store.get_counters()["notifications_refused"] == 1
        refused_texts.clear()
        deliver_notifications(create_sink(url), store, notifications)
        deliver_notifications(create_sink(url), store, [create_notification(9)])
    expected_bodies = [f"[{index} opened]" for index in range(2, 10)]
    expected_bodies.insert(-2, "The service refused the full message. Run: somstream alert list")
    assert bodies == expected_bodies


def test_slow_webhook_receives_a_message_once(store):
    with serve_webhook(lambda body: time.sleep(4.3) or 200) as (url, bodies):
        deliver_notifications(create_sink(url), store, [create_notification()])
    assert bodies == ["[1 opened]"]


@settings(max_examples=15, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(1, 3), st.booleans(), st.booleans()), min_size=1, max_size=8))
def test_each_incident_is_announced_once_whatever_the_outages_and_restarts(store, steps):
    is_up = True
    undelivered = []
    kinds_by_incident = {}
    with serve_webhook(lambda body: 200 if is_up else 503) as (url, bodies):
        sink = create_sink(url)
        for step, (incident_id, is_up, is_restarted) in enumerate([*steps, (4, True, False)]):  # noqa: B007
            kinds = kinds_by_incident.setdefault(incident_id, [])
            kinds.append("reminder" if kinds else "opened")
            undelivered.append(create_notification(incident_id, kinds[-1])._replace(time_s=time.time() + step))
            sink = create_sink(url) if is_restarted else sink
            with suppress(RetryableError):
                deliver_notifications(sink, store, undelivered)
                undelivered = []
    assert undelivered == []
    assert ["".join(bodies).count(f"[{index} opened]") for index in kinds_by_incident] == [1] * len(kinds_by_incident)


def test_incident_that_closed_during_an_outage_gets_one_message(store):
    with serve_webhook() as (url, bodies):
        notifications = [create_notification(1, kind) for kind in ("opened", "reminder", "closed")]
        deliver_notifications(create_sink(url), store, notifications)
    assert bodies == ["[1 closed]"]


def test_mail_has_a_plot_the_config_path_and_names_as_text(store):
    results = build_results(chl_flag=np.ones(100, np.int8))
    store.add_output(PipelineOutput({"results": results}))
    store.commit(1, b"")
    end_s = float(results["time"][-1].astype("datetime64[s]").astype(int))
    plot = PlotSpec("chl", "chl (ug/L)", {"a": r"$\bad{$"}, 20, end_s - 3600, end_s, "UTC")
    notification = create_notification(body=f"<b>@all</b>\n{ACK_LINE}", plot=json.dumps(plot._asdict()))
    mails = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    controller = Controller(Handler(), hostname="127.0.0.1", port=find_free_port())
    controller.start()
    try:
        url = f"mailto://127.0.0.1:{controller.port}?from=bay@example.org&to=duty@example.org&format=html"
        deliver_notifications(create_sink(url), store, [notification._replace(title="a\r\nBcc: b")])
    finally:
        controller.stop()
    [mail] = mails
    assert (mail["Subject"], mail["Bcc"]) == ("somstream bay: a Bcc: b", None)
    [html] = [part.get_content() for part in mail.walk() if part.get_content_type() == "text/html"]
    assert "&lt;b&gt;@\u200ball" in html
    assert "/etc/bay.toml" in html
    [image] = [part.get_content() for part in mail.walk() if part.get_content_type() == "image/png"]
    assert image.startswith(b"\x89PNG")


def test_problem_is_sent_without_a_store():
    with serve_webhook() as (url, bodies):
        send_problem(create_config(url), "bay", "crash loop", "The stream keeps crashing.")
        wait_until(lambda: bodies)
    assert bodies == ["The stream keeps crashing."]
