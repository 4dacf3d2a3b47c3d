from somstream.core.score_text import format_score_lines


def test_each_output_gets_one_line():
    scores = {
        "do_estimate": {"predictions": 2100, "rmse_ratio": 0.512, "coverage": 0.904, "withheld_series": 1},
        "hypoxia_probability": {"predictions": 80, "events": 0, "brier_skill": None, "withheld_series": 0},
    }
    assert format_score_lines(scores) == [
        "do_estimate: RMSE 0.51 × that of persistence, 90% within the 90% interval, in 2,100 simulated gaps; "
        "withheld at 1 series, where persistence did better",
        "hypoxia_probability: no hypoxia to score in 80 forecasts",
    ]
