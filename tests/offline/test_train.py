import re
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from somstream.core.errors import ConfigError, InputError
from somstream.files.models import load_model, load_plain
from tests.support.requirements import require_real_data


def predict_class_names(model_path, frame):
    model_file = load_model(model_path)
    winners = model_file.model.predict(frame[model_file.features].to_numpy())
    return np.array(model_file.classes)[model_file.labels[winners]].tolist()


def read_report(path="survey.html"):
    return Path(path).read_text(encoding="utf-8")


def test_default_options_detect_features_and_classes(run_cli, survey):
    output = run_cli("train", "survey.csv")
    expected_classes = ["ABC"[(station - 101) // 4] for station in survey["Station"]]
    assert load_model("survey.som").features == ["chl", "no3", "sal"]
    assert predict_class_names("survey.som", survey) == expected_classes
    assert "agreement with Ward 100%" in output
    assert re.search(r"C</span><td[^>]*>109, 110, 111, 112\n", read_report())


def test_1x3_map_agrees_with_ward_on_peconic_summers(run_cli):
    measurements = pd.read_csv(require_real_data("water/peconic/tidy_chl_tn_secchi.csv.gz"))
    agreements = []
    for year in range(2011, 2021):
        summer = measurements[(measurements["yr"] == year) & measurements["mo"].between(6, 8)]
        medians = summer.pivot_table("value", "BayStation", "name", "median").dropna()
        summer[summer["BayStation"].isin(medians.index)].to_csv("summer.csv", index=False)
        output = run_cli("train", "summer.csv", "--medians", "--shape", "1x3")
        ward_groups = fcluster(ward((medians - medians.mean()) / medians.std()), 3, "maxclust")
        contingency_table = pd.crosstab(ward_groups, np.array(predict_class_names("summer.som", medians))).to_numpy()
        match_count = max(contingency_table[range(3), order].sum() for order in permutations(range(3)))
        agreements.append(match_count / len(medians))
        assert f"Ward {agreements[-1]:.0%}" in output
    assert np.median(agreements) >= 0.85


def test_label_column_provides_classes_and_is_not_a_feature(run_cli):
    iris = load_iris(as_frame=True).frame
    iris.to_csv("iris.csv")
    run_cli("train", "iris.csv")
    assert load_model("iris.som").features == list(iris.columns[:4])
    assert np.mean(np.array(predict_class_names("iris.som", iris), int) == iris["target"]) > 0.93


def test_reference_vectors_provide_class_names(run_cli, survey):
    Path("references.csv").write_text("class,chl,no3\nrich,28,21\npoor,1,\nfair,13,7\n")
    run_cli("train", "survey.csv", "--references", "references.csv", "--clustering", "ward")
    assert predict_class_names("survey.som", survey)[:12:4] == ["poor", "fair", "rich"]


def test_manual_labels_override_named_classes(run_cli, survey):
    run_cli("train", "survey.csv", "--classes", "low,mid,high", "--label", "odd=0,3", "--shape", "3x5")
    model_file = load_model("survey.som")
    assert model_file.classes == ["low", "mid", "high", "odd"]
    assert np.flatnonzero(model_file.labels == 3).tolist() == [0, 3]


def test_auto_shape_matches_shape_suggested_in_report(run_cli, survey):
    run_cli("train", "survey.csv", "--shape", "auto")
    row_count, column_count = load_model("survey.som").model.lattice_.shape
    assert f"shape = [{row_count}, {column_count}]" in read_report()


def test_stream_uses_classes_of_trained_model(run_cli, survey):
    run_cli("train", "survey.csv", "--classes", "sea,mixed,river")
    Path("bay.toml").write_text(
        '[streams.bay]\nkind = "water"\nscale = "estuary"\ntimezone = "UTC"\ncolumns = { time = "date" }\n'
        'variables = { chl = { unit = "ug/L" }, no3 = { unit = "umol/L" }, sal = { unit = "psu" } }\n'
        'model = { file = "survey.som" }\nmap = { labels = "file" }\n'
    )
    run_cli("replay", "bay.toml", "survey.csv", "--out", "out")
    assert pd.read_csv("out/results.csv")["map_class"][:12:4].tolist() == ["sea", "mixed", "river"]


def test_large_feature_weight_determines_classes(run_cli):
    frame = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"])
    frame.to_csv("square.csv", index=False)
    run_cli("train", "square.csv", "--weight", "B=100", "--classes", "2")
    assert adjusted_rand_score(frame["b"] > 0.5, predict_class_names("square.som", frame)) > 0.7


def test_only_long_tailed_positive_variables_are_logged(run_cli):
    normal_values = np.random.default_rng(0).normal(size=500)
    tailed_values = np.exp(normal_values)
    columns = {"chl": tailed_values, "sal": normal_values + 4, "flux": tailed_values - 1, "temp": tailed_values}
    pd.DataFrame(columns).to_csv("mixed.csv", index=False)
    assert "standardized, with the logarithm of chl:" in run_cli("train", "mixed.csv", "--shape", "2x2")
    assert (load_plain("mixed.som").model.log_floor > 0).tolist() == [True, False, False, False]
    assert load_model("mixed.som").model.preparation == ("log", "standardise", "standardise", "standardise")


@pytest.mark.parametrize(
    ("output_argument", "expected_model_path"),
    [("a/b.model", "a/b.model"), ("directory", "directory/survey.som"), ("view.html", "view.som")],
)
def test_out_accepts_model_report_or_directory_path(run_cli, survey, output_argument, expected_model_path):
    run_cli("train", "survey.csv", "--out", output_argument)
    assert load_model(expected_model_path).classes == ["A", "B", "C"]
    assert Path(expected_model_path).with_suffix(".html").is_file()


@pytest.mark.parametrize("csv_text", ["a\n1\n2\n", "a,b\n1,5\n1,5\n2,\n", "a,b\n1e-15,3e20\n2e-15,1e20\n9e-15,0\n"])
@pytest.mark.parametrize("model_type", ["som", "kmer", "ghsom"])
def test_minimal_table_gives_finite_weights(run_cli, csv_text, model_type):
    Path("tiny.csv").write_text(csv_text)
    run_cli("train", "tiny.csv", "--model", model_type)
    assert np.isfinite(load_model("tiny.som").model.weights_).all()
    assert not re.search(r"\bnan\b", read_report("tiny.html"))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["-o", "survey.csv"], "would be overwritten"),
        (["--columns", "chl,nitrate"], 'no column "nitrate"'),
        (["--shape", "big"], "as in 6x16"),
        (["--shape", "900x900"], "10,000 neurons"),
        (["--rho", "3"], "is for --model kmer"),
        (["--votes", "Year", "--classes", "3"], "Choose one"),
        (["--shape", "1x3", "--classes", "5"], "distinguishes only 3"),
        (["--weight", "chll=2"], 'Nearest: "chl"'),
        (["--shape", "2x2", "--label", "x=4"], "from 0 to 3"),
        (["--references", "survey.csv"], "has no column of class names"),
    ],
)
def test_invalid_option_raises_error_and_writes_nothing(run_cli, survey, options, expected_message):
    with pytest.raises((ConfigError, InputError), match=expected_message):
        run_cli("train", "survey.csv", *options)
    assert [path.name for path in Path().iterdir()] == ["survey.csv"]


def test_loaded_model_rejects_columns_in_another_order(run_cli, survey):
    run_cli("train", "survey.csv")
    model = load_model("survey.som").model
    frame = survey[["chl", "no3", "sal"]]
    assert np.array_equal(model.predict(frame), model.predict(frame.to_numpy()))
    with pytest.raises(InputError, match="same order"):
        model.predict(survey[["sal", "no3", "chl"]])


def test_labels_give_ordered_classes_and_accuracy_tables(run_cli, survey):
    labels = np.array(["oligotrophic", "mesotrophic", "eutrophic"])[(survey["Station"] - 101) // 4]
    survey.assign(label=labels).to_csv("survey.csv", index=False)
    assert "Accuracy on held-out labels: 100.0%" in run_cli("train", "survey.csv", "--shape", "2x3")
    assert load_model("survey.som").classes == ["oligotrophic", "mesotrophic", "eutrophic"]
    assert read_report().count("Neurons among the data in three dimensions") == 2

    Path("new.csv").write_text("chl,no3,sal,label\n2,1,34,oligotrophic\n12,8,28,eutrophic\n900,20,15,eutrophic\n")
    output = run_cli("classify", "survey.som", "new.csv", "--labels", "label")
    assert 'Accuracy against "label": 66.7%' in output
    assert ["eutrophic", "0", "1", "1", "50.0%"] in [line.split() for line in output.splitlines()]
    assert "1 rows, 33.33%" in output


def test_kmer_activations_are_counted_by_group_and_series_is_drawn_as_waveforms(run_cli):
    is_stimulus = np.arange(120) < 70
    trials = np.random.default_rng(0).normal(0, 1, (120, 8)) + 6 * is_stimulus[:, None]
    frame = pd.DataFrame(trials).add_prefix("t").assign(condition=np.where(is_stimulus, "stimulus", "none"))
    frame.to_csv("survey.csv", index=False)
    run_cli("train", "survey.csv", "--model", "kmer", "--shape", "2x3", "--rho", 1, "--group", "condition")
    counts = pd.read_csv("survey-activations.csv").pivot(index="neuron", columns="group", values="activations")
    is_active = load_model("survey.som").model.activations(trials)
    assert counts["stimulus"].tolist() == is_active[:70].sum(axis=0).tolist()
    assert counts["none"].tolist() == is_active[70:].sum(axis=0).tolist()
    assert all(text in read_report() for text in ("Activations of stimulus", "Neurons as waveforms"))


def test_labels_that_differ_in_case_are_one_class_and_in_punctuation_are_reported(run_cli):
    Path("sizes.csv").write_text("a,kind\n1,very small\n2,very-small\n8,large\n9, LARGE \n7,large\n")
    output = run_cli("train", "sizes.csv", "--votes", "kind")
    assert '"very small" and "very-small" are read as two classes' in output
    assert "LARGE" not in output
