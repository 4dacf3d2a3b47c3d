import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

EXPECTED_CHART_LABELS = {
    "Classes",
    "Mean U-matrix",
    "Directional U-matrix",
    "chl on the map",
    "sal on the map",
    "Hit map",
    "sal against no3",
    "Ward's dendrogram of the samples",
    "The GH-SOM's nested maps",
}


@pytest.mark.parametrize(
    ("options", "model_specific_text"),
    [
        ([], "Quantization error over training"),
        (["--model", "kmer"], "RMSE from ρ/N over training"),
        (["--model", "ghsom"], "neurons grown"),
        (["--lattice", "chain", "--distance", "manhattan", "--neighbourhood", "bubble"], "chain SOM"),
    ],
)
def test_report_embeds_every_chart_without_external_resources(run_cli, survey, options, model_specific_text):
    run_cli("train", "survey.csv", *options)
    report = Path("survey.html").read_text(encoding="utf-8")
    charts = [ElementTree.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", report, re.DOTALL)]
    assert {chart.get("aria-label") for chart in charts} >= EXPECTED_CHART_LABELS
    assert model_specific_text in report
    assert not re.search(r'src=|href="[^#]|url\(|<script|\bnan\b', report)


def test_report_escapes_user_supplied_text(run_cli, survey):
    survey.assign(Station="<script>", kind="</svg><b>").rename(columns={"chl": '"><img>'}).to_csv("markup.csv")
    run_cli("train", "markup.csv", "--votes", "kind")
    report = Path("markup.html").read_text(encoding="utf-8")
    assert not re.search("<script>|<img>|</svg><b>", report)
    assert "&lt;script&gt;" in report


def test_dendrogram_of_many_duplicate_samples_stays_within_recursion_limit(run_cli):
    # Identical samples merge one at a time, which makes the tree about as deep as the sample count.
    Path("duplicates.csv").write_text("a,b\n" + "1,2\n" * 1990 + "5,9\n" * 10)
    run_cli("train", "duplicates.csv", "--shape", "1x2")
    assert "cut into 2 groups" in Path("duplicates.html").read_text(encoding="utf-8")
