import numpy as np
import pytest

from somstream.core.pipeline import MessageBatch
from somstream.water import stream
from tests.water.pipeline_harness import PipelineHarness, format_hour, make_reading

VARIABLES = {"chl": "ug/L"}


def publish_rows(harness, path, rows, **options):
    """Write (hour, chlorophyll) rows to a file, and send it as `publish` does."""
    path.write_text("time,station,chl\n" + "".join(f"{format_hour(hour)},a,{value}\n" for hour, value in rows))
    for message in stream.read_messages(
        "bay", harness.pipeline.config, [path], lambda fraction: None, paced=False, **options
    ):
        messages = MessageBatch([message.topic], [message.payload], [2e9])
        harness.history.add_output(harness.pipeline.process_messages(messages, harness.history))
    return harness.revise_results()


def test_corrected_file_supersedes_and_retracts_until_it_is_undone(tmp_path):
    readings = [make_reading(hour, chl=30 + hour / 10) for hour in range(25)]
    harness = PipelineHarness(variables=VARIABLES).send_readings(*readings)
    corrected_values = [6 + hour / 10 for hour in range(25)]
    publish_rows(harness, tmp_path / "corrected.csv", enumerate(corrected_values))
    assert harness.history.totals["superseded"] == 25
    assert [row[1] for row in harness.get_alerts("eutrophic")] == ["firing", "retracted"]
    edits = harness.history.get_rows_between("edits")
    assert set(edits["id"]) == {1}
    assert edits["old_value"].tolist() == harness.results["chl_raw"].tolist() == [item["chl"] for item in readings]

    harness.restart_pipeline().send_readings(*readings).revise_results()
    assert harness.results["chl"].tolist() == corrected_values
    assert harness.execute_command("undo", edit_id=1) == "Edit 2: undid edit 1, for 25 values."
    assert harness.revise_results().results["chl"].tolist() == [item["chl"] for item in readings]
    assert harness.get_current_alerts("eutrophic") == [(3, "firing")]


def test_redelivered_correction_does_not_bring_back_its_value():
    messages = [make_reading(0, chl=value, correction=True) for value in (1, "<2", 3)]
    harness = PipelineHarness().send_readings(*messages).send_readings(*reversed(messages)).revise_results()
    assert harness.results["chl"].tolist() == [3]
    assert harness.history.totals["repeats"] == 3
    harness.execute_command("undo", edit_id=2)
    results = harness.revise_results().results
    assert (results["chl"][0], results["below_limit"][0], results["chl_raw"][0]) == (2, "chl", 1)


def test_replicates_in_one_file_stay_replicates_and_are_corrected_in_their_order(tmp_path):
    harness = publish_rows(PipelineHarness(variables=VARIABLES), tmp_path / "first.csv", [(0, 1), (0, 2), (0, 2)])
    assert harness.results["chl"].tolist() == [1, 2]
    publish_rows(harness, tmp_path / "second.csv", [(0, 1), (0, 5), (0, 7)])
    assert harness.results["chl"].tolist() == [1, 5, 7]
    np.testing.assert_array_equal(harness.results["chl_raw"], [np.nan, 2, np.nan])


@pytest.mark.parametrize(("options", "expected"), [({}, [1, 2]), ({"replace": True}, [2])])
def test_survey_file_supersedes_only_with_replace(tmp_path, options, expected):
    harness = PipelineHarness(variables=VARIABLES, sampling="survey").send_readings(make_reading(0, chl=1))
    assert publish_rows(harness, tmp_path / "lab.csv", [(0, 2)], **options).results["chl"].tolist() == expected


def test_revision_and_merge_keep_provider_flag():
    harness = PipelineHarness().send_readings(make_reading(1, chl=3, chl_flag=3), make_reading(2, chl=3))
    harness.send_readings(make_reading(1, do=8), make_reading(0, chl=3)).revise_results()
    assert harness.results["qc"].tolist() == ["", "chl:provider", ""]
    harness.send_readings(make_reading(1, chl=3, correction=True)).revise_results()
    assert harness.results["chl_flag"].tolist() == [1, 1, 1]
