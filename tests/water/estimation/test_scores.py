import numpy as np

from somstream.water.estimation.scores import MODEL_ERROR, SCORE_FIELDS, record_score
from tests.water.estimation.estuary import OXYGEN, generate_values, hide_values, run_values, send_values


def record_weeks(model, weeks, model_errors):
    for week, error in zip(weeks, model_errors, strict=True):
        record_score(model, week * 168, error, 1.0, True, 0.0)
    return model.is_withheld


def test_model_is_withheld_only_while_it_is_consistently_worse():
    model = np.zeros(1, SCORE_FIELDS).view(np.recarray)[0]
    assert not record_weeks(model, range(14), [0.5] * 12 + [30, 0.5])
    assert record_weeks(model, range(14, 28), [1.2, 1.4] * 7)
    assert not record_weeks(model, range(28, 36), [0.5] * 8)


def test_status_reports_scores_against_persistence():
    scores = run_values(generate_values(3000, mean_oxygen=4)).pipeline.get_status()["scores"]
    assert scores["do_estimate"]["rmse_ratio"] < 0.3
    assert 0.85 < scores["do_estimate"]["coverage"] < 0.95
    assert 12 * 168 * 0.9 < scores["do_estimate"]["predictions"] <= 13 * 168
    assert scores["hypoxia_probability"]["brier_skill"] > 0.2
    assert not any(score["withheld_series"] for score in scores.values())


def test_outputs_with_bad_scores_are_withheld():
    values = generate_values(2400, mean_oxygen=4)
    harness = run_values(values[:2000])
    state = harness.pipeline.get_state()
    for table in ("gap_models", "forecasters"):
        state["estimator"][table]["rows"]["data"]["weekly_scores"][..., MODEL_ERROR] += 1000
    harness.pipeline.load_state(state)
    results = send_values(harness, hide_values(values[2000:], slice(390, None), OXYGEN), np.arange(2000, 2400)).results
    assert np.isnan(results["do_estimate"]).all()
    assert np.isnan(results["hypoxia_probability"][2300:][values[2300:, OXYGEN] >= 2]).all()
    assert {score["withheld_series"] for score in harness.pipeline.get_status()["scores"].values()} == {1}
