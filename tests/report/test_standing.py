"""Groups, macro means and the overall standing, and folders that are joined."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

import samescore as ss
from samescore._report.build import build_document
from samescore._report.document import Run
from samescore._report.entry import Entry
from samescore._report.folder import save_results
from samescore._report.samples import SampleTable
from samescore._report.saved_samples import SavedSamples
from samescore._report.score_table import standing_table
from samescore._report.standing import verdict_of
from samescore._report.uncertainty import Uncertainty
from samescore._results.means import compare_means
from tests.report.folders import FORMAT_1, document
from tests.report.suites import write_suite

LIMITS = {"weak": 10, "best": 32, "close": 30}


def wilson(right, size):
    return tuple(binomtest(right, size).proportion_ci(method="wilson"))


def records(standing):
    return [
        (each["model"], each["best"], each["wins"], each["losses"], each["ties"])
        for each in standing["ranks"]
    ]


def test_models_are_ranked_and_the_first_is_tested_against_the_second(samescore):
    ran = samescore(*write_suite(LIMITS), "--out", "out")
    standing = document()["standing"]
    # 2 samples apart is a tie (p = 1/2), and 20 apart a win.
    assert records(standing) == [("best", 2, 2, 0, 2), ("close", 0, 2, 0, 2), ("weak", 0, 0, 4, 0)]
    assert [each["mean"] for each in standing["ranks"]] == pytest.approx([30 / 40, 28 / 40, 8 / 40])
    assert standing["test"]["p_value"] == pytest.approx(binomtest(0, 4).pvalue, abs=0.035)
    assert "best is first, but its lead over close could be chance" in ran.out


def test_a_group_has_intervals_and_paired_tests(samescore):
    samescore(*write_suite(LIMITS), "--out", "out")
    weak, best, close = document()["groups"]
    assert best["intervals"]["pooled"]["accuracy"] == pytest.approx(wilson(60, 80))
    assert best["intervals"]["mean"]["accuracy"] == pytest.approx(wilson(60, 80))  # The parts are equal.
    assert best["leads"]["pooled"]["accuracy"]["p_value"] == pytest.approx(binomtest(0, 4).pvalue)
    assert close["behind"]["mean"]["accuracy"]["difference"] == pytest.approx(-0.05)
    assert weak["behind"]["mean"]["accuracy"]["p_value"] < 0.01


def test_macro_and_micro_f1_are_not_averaged(samescore):
    command = write_suite({"a": 30}, metrics=["f1(average=macro)", "f1(average=micro)"])
    (group,) = json.loads(samescore(*command, "--json").out)["groups"]
    assert group["mean"] == group["pooled"] == {}
    assert group["notes"] == [
        "f1 is left out, because its datasets compute it with different values of average."
    ]


def entry_of(model, dataset, metric, prediction, target, slices=None, **more):
    samples = SampleTable([metric])
    samples.add(np.arange(len(target)), prediction, target, slices=slices)
    result = metric(prediction, target, slices=slices)
    entry = Entry(model, dataset, "v", "test", result, {}, 1, samples=samples, **more)
    Uncertainty().add_intervals(entry)
    return entry


def test_scores_on_different_scales_are_ranked_by_wins_and_not_averaged():
    noise = np.random.default_rng(0).normal(size=60)
    entries = [
        entry
        for model, (error, right) in {"coarse": (900.0, 30), "fine": (100.0, 50)}.items()
        for entry in (
            entry_of(model, "prices", ss.metrics.Mae(), error * noise, np.zeros(60)),
            entry_of(model, "labels", ss.metrics.Accuracy(), np.arange(60) < right, np.ones(60, bool)),
        )
    ]
    standing = build_document(entries, run=Run()).standing
    assert (standing.key, [(each.model, each.wins) for each in standing.ranks]) == (
        None,
        [("fine", 2), ("coarse", 0)],
    )
    assert standing.test.p_value < 0.01


def test_a_model_with_few_results_is_left_out_rather_than_the_datasets():
    entries = [
        entry_of(model, f"d{number}", ss.metrics.Accuracy(), [1, 0], [1, 1])
        for model, count in {"a": 3, "broken": 1, "b": 3}.items()
        for number in range(count)
    ]
    standing = build_document(entries, run=Run()).standing
    assert (standing.datasets, standing.notes) == (
        ["d0", "d1", "d2"],
        ["Left out for lack of results to compare: broken."],
    )


def test_a_macro_score_counts_each_subject_alike_and_can_be_tested_from_the_folder(tmp_path):
    slices = {"subject": ["law"] * 30 + ["art"] * 10}
    entries = [
        entry_of(model, "exam", ss.metrics.Accuracy(), right, [True] * 40, slices, macro="subject")
        for model, right in {"new": np.arange(40) < 35, "old": np.arange(40) < 30}.items()
    ]
    found = build_document(entries, run=Run(), baseline="old")
    new, old = found.results
    assert new.scores == {"accuracy": 35 / 40, "accuracy_macro": (1 + 0.5) / 2}
    # The effective size is 2 ** 2 / (1 / 30 + 1 / 10) = 30. Wilson's ends are the roots of a quadratic.
    spread = 1.959963984540054**2 / 30
    assert new.intervals["accuracy_macro"] == pytest.approx(
        sorted(np.roots([1 + spread, -1.5 - spread, 0.75**2]))
    )
    test = new.comparisons["accuracy_macro"]
    assert (test.difference, test.p_value) == (0.25, pytest.approx(binomtest(0, 5).pvalue, abs=0.025))
    save_results(tmp_path, found, entries)
    sides = (
        SavedSamples(tmp_path)([each], "accuracy_macro", each.scores["accuracy_macro"]) for each in (new, old)
    )
    assert compare_means(list(zip(*sides, strict=True))).p_value == test.p_value


@pytest.mark.parametrize("second", [ss.metrics.Accuracy(), ss.metrics.Mcc()])
def test_tied_models_share_their_place(second):
    target = np.arange(20) % 2
    entries = [
        entry_of(model, name, metric, np.where(np.arange(20) < right, target, 1 - target), target)
        for model, right in {"a": 18, "weak": 4, "b": 18}.items()
        for name, metric in {"d0": ss.metrics.Accuracy(), "d1": second}.items()
    ]
    standing = build_document(entries, run=Run()).standing
    assert verdict_of(standing) == "a and b are tied for first."
    assert [row[:2] for row in standing_table(standing)[1]] == [["1", "a"], ["1", "b"], ["3", "weak"]]


def test_a_result_that_stands_for_other_datasets_counts_in_their_place():
    tasks = {"law": [], "art": [], "both": ["law", "art"], "again": ["art", "law"], "sums": []}
    entries = [
        entry_of(
            model, name, ss.metrics.Accuracy(), np.arange(20) < right, [True] * 20, settings={"tasks": own}
        )
        for model, right in {"new": 15, "old": 5}.items()
        for name, own in tasks.items()
    ]
    standing = build_document(entries, run=Run(), baseline="old").standing
    assert (standing.datasets, standing.notes) == (["both", "sums"], [])


@pytest.mark.slow
def test_the_mean_over_datasets_covers_and_raises_few_false_alarms():
    rng, covered, alarms, rounds = np.random.default_rng(0), 0, 0, 150
    chances, slices = np.repeat([0.3, 0.6, 0.9], [30, 60, 90]), {"part": np.repeat([0, 1, 2], [30, 60, 90])}
    for _ in range(rounds):
        one, other = (
            ss.metrics.Accuracy()(rng.random(180) < chances, [True] * 180, slices=slices) for _ in "ab"
        )
        for each in (one, other):
            each._add_macros("part")
        low, high = one.interval("accuracy_macro")
        covered += low < 0.6 < high
        alarms += ss.compare(one, other, "accuracy_macro", resamples=200).p_value < 0.05
    assert 0.91 < covered / rounds < 0.99
    assert 0.01 < alarms / rounds < 0.09


def test_joined_folders_rank_as_one_run_would_and_need_no_model(samescore):
    samescore(*write_suite(LIMITS), "--out", "whole")
    for model, limit in LIMITS.items():
        samescore(*write_suite({model: limit}, name=model), "--out", model)
    for path in [*Path().glob("*.py"), *Path().glob("*.csv")]:
        path.unlink()
    assert samescore("report", *LIMITS, "--out", "out").out == "out/report.html\n"
    for model in LIMITS:
        shutil.rmtree(model)
    assert samescore("report", "out").status == 0
    joined, whole = document(), document("whole")
    assert records(joined["standing"]) == records(whole["standing"])
    assert joined["standing"]["test"] == whole["standing"]["test"]
    assert [each["leads"] for each in joined["groups"]] == [each["leads"] for each in whole["groups"]]


def test_checkpoints_under_one_name_become_a_curve(samescore):
    for step in (1000, 200, 30):
        samescore(*write_suite({"net": len(str(step)) * 8}, name=f"s{step}"), "--out", f"step-{step}")
    assert samescore("report", "step-1000", "step-200", "step-30").out == "samescore-report/report.html\n"
    curves = Path("samescore-report/report.html").read_text("utf-8").partition('id="curves"')[2]
    titles = [
        f"<title>net (step-{step}): {score}" for step, score in {30: 0.35, 200: 0.55, 1000: 0.75}.items()
    ]
    assert sorted(titles, key=curves.index) == titles
    assert curves.count("<polygon") == 3  # The mean, and two datasets.


def test_joining_never_replaces_a_runs_own_results(samescore):
    for name in "abc":
        shutil.copytree(FORMAT_1, name)
    for out in ("a", "c"):
        assert samescore("report", "a", "b", "--out", out).is_refused_with("results of its own")
    assert (
        samescore("report", "a", "b", "--out", "out").status
        == samescore("report", "a", "--out", "out").status
        == 0
    )
