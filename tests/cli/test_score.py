import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import samescore as ss

TABLE = """id,guess,label,p0,p1,language,w
a,1,1,0.2,0.8,de,1
b,0,1,0.6,0.4,fr,2
c,0,0,0.7,0.3,de,1
d,1,0,0.5,0.5,de,4
"""
LABELS = ["--prediction", "guess", "--target", "label"]
OUTPUTS = "the red kite flew over the hill\nwe ate soup at noon today\n"
REFERENCES = OUTPUTS.replace("over", "above")


def write(name, text):
    Path(name).write_bytes(text.encode())
    return name


def test_a_table_gives_scores_intervals_and_slices(samescore):
    result = samescore(
        "score", write("t.csv", TABLE), *LABELS, "--metrics", "accuracy,mcc", "--by", "Language", "--json"
    ).result
    assert (result["count"], result["scores"], result["devices"]) == (
        4,
        {"accuracy": 0.5, "mcc": 0},
        {"score": "cpu"},
    )
    assert result["intervals"]["accuracy"] == pytest.approx(
        stats.binomtest(2, 4).proportion_ci(method="wilson")
    )
    german, french = result["slices"]["language"].values()
    assert (german["count"], german["scores"]["accuracy"], french["scores"]["mcc"]) == (3, 2 / 3, None)
    assert set(german["intervals"]) == {"accuracy", "mcc"}


def test_the_terminal_shows_the_count_the_device_and_the_matrix(samescore):
    out = samescore(
        "score", write("t.csv", TABLE), *LABELS, "--metrics", "accuracy", "--metrics", "confusion"
    ).out
    assert all(part in out for part in ["2 of 4 correct", "4 samples; score on cpu", "Wilson", "\n0  1  1\n"])


def test_class_scores_and_weights_come_from_columns(samescore):
    flags = ["--prediction", "p0", "--prediction", "p1", "--target", 3, "--weight", "w", "--json"]
    result = samescore(
        "score", write("t.csv", TABLE), *flags, "--metrics", "auroc(scores=probabilities)"
    ).result
    assert result["scores"]["auroc"] == pytest.approx(
        sk.roc_auc_score([1, 1, 0, 0], [8, 4, 3, 5], sample_weight=[1, 2, 1, 4])
    )


def test_targets_in_another_file_are_joined_by_id(samescore):
    gold = {"d": 1, "c": 0, "b": 0, "a": 1}
    write(
        "gold.jsonl", "".join(json.dumps({"id": name, "gold": label}) + "\n" for name, label in gold.items())
    )
    flags = [
        "--references",
        "gold.jsonl",
        "--prediction",
        "guess",
        "--target",
        "gold",
        "--id",
        "id",
        "--metrics",
        "accuracy",
    ]
    assert samescore("score", write("t.csv", TABLE), *flags, "--by", "language", "--json").result[
        "scores"
    ] == {"accuracy": 1}
    assert samescore("score", write("u.csv", TABLE.replace("\nd,", "\ne,")), *flags).is_refused_with(
        "lacks 1 id", "'d'"
    )


def test_systems_meet_a_baseline_with_holms_correction(samescore):
    for name, right in {"base": 15, "better": 21, "same": 15}.items():
        write(f"{name}.txt", "1\n" * right + "0\n" * (30 - right))
    flags = [
        "--references",
        write("gold.txt", "1\n" * 30),
        "--metrics",
        "accuracy",
        "--baseline",
        "base.txt",
        "--json",
    ]
    base, better, same = samescore("score", "better.txt", "same.txt", *flags).results
    assert "comparisons" not in base
    found = better["comparisons"]["accuracy"]
    assert (found["baseline"], found["difference"], found["p_value"]) == (
        "base",
        pytest.approx(0.2),
        2 * 0.03125,
    )
    assert same["comparisons"]["accuracy"]["p_value"] == 1


def test_a_large_table_skips_the_bootstrap_and_says_so(samescore):
    np.savez("big.npz", guess=np.arange(100_001) % 2, label=np.arange(100_001) % 3)
    command = ["score", "big.npz", *LABELS, "--metrics", "accuracy,mcc", "--json", "--resamples", 5]
    result = samescore(*command).result
    assert list(result["intervals"]) == ["accuracy"]
    assert "skipped for mcc" in result["notes"][0]
    assert list(samescore(*command, "--intervals").result["intervals"]) == ["accuracy", "mcc"]
    assert samescore(*command, "--no-intervals").result["intervals"] == {}


@pytest.mark.parametrize("gap", [" ", "\r", "\u2028", "\x85"])
def test_only_lf_and_crlf_end_a_line(samescore, gap):
    write("out.txt", OUTPUTS.replace("kite ", f"kite{gap}").replace("\n", "\r\n"))
    result = samescore(
        "score",
        "out.txt",
        "--references",
        write("ref.txt", REFERENCES),
        "--metrics",
        "bleu,chrf,ter",
        "--json",
    ).result
    assert result["count"] == 2
    assert list(result["scores"].values()) == pytest.approx(
        [73.23852725998857, 83.87768426848692, 100 / 13], abs=1e-9
    )


def test_text_comes_from_stdin_and_gives_the_same_on_any_number_of_workers(samescore):
    outputs = "".join(f"line {number} of the output\n" for number in range(2500)) + "\n"
    references = [
        write(name, outputs.replace("the", word)[:-1] + "x\n")
        for name, word in [("a.txt", "an"), ("b.txt", "the")]
    ]
    command = [
        "score",
        "-",
        "--references",
        references[0],
        "--references",
        references[1],
        "--metrics",
        "bleu,wer",
        "--json",
    ]
    alone, shared = (
        samescore(*command, stdin=outputs).result,
        samescore(*command, "--workers", 2, stdin=outputs).result,
    )
    assert alone == shared
    assert "nrefs:2" in alone["signatures"]["bleu"]
    assert "1 of 2,501 outputs is empty" in alone["notes"][0]


def test_a_bad_row_on_another_worker_is_one_error_with_its_line(samescore):
    write("out.txt", "a\n" * 1500 + "b " * 3_000_000 + "\n")
    ran = samescore(
        "score",
        "out.txt",
        "--references",
        write("ref.txt", "a\n" * 1501),
        "--metrics",
        "bleu",
        "--workers",
        2,
    )
    assert ran.is_refused_with("out.txt, line 1501")


@pytest.mark.parametrize(
    ("table", "flags", "parts"),
    [
        (
            TABLE,
            ["--prediction", "gues", "--target", "label", "--metrics", "f1"],
            ["no column 'gues'", "Did you mean 'guess'"],
        ),
        (TABLE, [*LABELS, "--metrics", "f2"], ["no metric 'f2'"]),
        (TABLE, [*LABELS, "--metrics", "f1(mean=macro)"], ["no option 'mean'"]),
        (TABLE, ["--prediction", "guess", "--metrics", "f1"], ["needs the target"]),
        (
            TABLE.replace("0.3", "nan"),
            ["--prediction", "p1", "--target", "label", "--metrics", "auroc"],
            ["t.csv, line 4"],
        ),
        (
            TABLE.replace("d,1,0", "d,1,7"),
            ["--prediction", "p1", "--target", "label", "--metrics", "auroc"],
            ["t.csv, line 5: target is 7"],
        ),
        (TABLE, [*LABELS, "--metrics", "f1", "--references", "absent.csv"], ["absent.csv"]),
        (TABLE, [*LABELS, "--metrics", "f1", "--device", "tpu"], ["tpu"]),
    ],
)
def test_bad_input_gets_one_error_that_names_its_place(samescore, table, flags, parts):
    assert samescore("score", write("t.csv", table), *flags).is_refused_with(*parts)


def test_unequal_line_counts_give_both(samescore):
    ran = samescore(
        "score", write("out.txt", "a\n"), "--references", write("ref.txt", "a\n\nb\n"), "--metrics", "bleu"
    )
    assert ran.is_refused_with("out.txt has 1 line", "ref.txt has 3")


def test_users_text_stays_text_in_the_terminal(samescore):
    table = write("[red]t.csv", TABLE.replace("fr", "[bold]\x1b[2J:smile:"))
    out = samescore("score", table, *LABELS, "--metrics", "accuracy", "--by", "language").out
    assert "[red]t" in out
    assert "[bold]\\x1b[2J:smile:" in out


def test_version_and_the_list_of_metrics(samescore):
    assert samescore("--version").out == f"samescore {ss.__version__}\n"
    assert "\nspearman " in samescore("metrics").out
    assert "'macro' or 'binary'" in samescore("metrics", "f1").out
    listed = {each["name"]: each for each in json.loads(samescore("metrics", "--json").out)["metrics"]}
    assert (listed["mse"]["higher_is_better"], listed["f1"]["options"]["average"]["default"]) == (
        False,
        "macro",
    )


def test_real_files_give_their_published_figures(samescore, data):
    figures = json.loads((data / "reference-figures.json").read_text())
    logits = [data / "model-outputs/sst2-distilbert-logits.tsv", "--prediction", 1, "--prediction", 2]
    gold = ["--references", data / "glue/SST-2/dev.tsv", "--target", "label", "--no-intervals", "--json"]
    scores = samescore(
        "score", *logits, *gold, "--metrics", "accuracy,auroc(scores=logits),log_loss(scores=logits)"
    ).result["scores"]
    assert list(scores.values()) == pytest.approx(
        [figures["sst2"][key] for key in ("accuracy", "auroc_softmax", "loss")], abs=1e-7
    )

    gold = ["--references", data / "glue/STS-B/dev.tsv", "--target", "score", "--no-intervals", "--json"]
    result = samescore(
        "score", data / "model-outputs/stsb-minilm-cosine.txt", *gold, "--metrics", "pearson,spearman"
    ).result
    assert result["count"] == 1500
    assert result["scores"] == pytest.approx(
        {key: figures["stsb_dev"][key] for key in result["scores"]}, abs=1e-6
    )


def test_wmt24_by_domain_with_documents_as_clusters(samescore, data):
    pair = data / "wmt24/cs-uk"
    command = [
        "score",
        pair / "systems/GPT-4.txt",
        "--references",
        pair / "refA.txt",
        "--metrics",
        "bleu",
        "--json",
    ]
    plain = samescore(*command).result
    clustered = samescore(
        *command, "--by", f"domain={pair}/documents.tsv:1", "--cluster", f"{pair}/documents.tsv:2"
    ).result
    assert plain["scores"]["bleu"] == pytest.approx(31.11509538099399, abs=1e-9)
    assert sum(part["count"] for part in clustered["slices"]["domain"].values()) == 2317
    assert np.ptp(clustered["intervals"]["bleu"]) > np.ptp(plain["intervals"]["bleu"])


def test_a_baseline_must_give_each_sample_the_same_target(samescore):
    header, *rows = TABLE.splitlines(keepends=True)
    command = [
        "score",
        write("b.csv", "".join([header, *rows[::-1]])),
        "--baseline",
        write("a.csv", TABLE),
        *LABELS,
        "--metrics",
        "accuracy",
        "--json",
    ]
    assert samescore(*command).is_refused_with("b.csv and a.csv cover different samples", "--id")
    assert samescore(*command, "--id", "id").results[1]["comparisons"]["accuracy"]["p_value"] == 1


def test_a_users_metric_gets_both_sides_in_one_type(samescore):
    write(
        "own.py",
        """
import samescore as ss
class Same(ss.Metric):
    def measure(self, prediction, target, inputs):
        return {"same": ss.Sum([a == b for a, b in zip(prediction, target)])}
    def value(self, totals):
        return {"same": totals["same"].mean}
""",
    )
    write("t.csv", "guess,label\n42,42\n7,7\nunknown,3\n")
    assert samescore("score", "t.csv", *LABELS, "--metrics", "own.py:Same", "--json").result["scores"] == {
        "same": 2 / 3
    }


@pytest.mark.parametrize("relevant", ["7", 7, ["7"]])
def test_leading_zeros_tell_documents_apart(samescore, tmp_path, relevant):
    rows = [{"found": found, "relevant": relevant} for found in (["007", "8"], ["007", "7"])]
    (tmp_path / "run.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    ran = samescore(
        *["score", "run.jsonl", "--prediction", "found", "--target", "relevant", "--metrics", "mrr", "--json"]
    )
    assert ran.result["scores"] == {"mrr": (0 + 1 / 2) / 2}


def test_a_score_with_a_biased_bootstrap_gets_no_interval(samescore):
    made, real = np.random.default_rng(0).normal(size=(2, 30, 3))
    np.savez("features.npz", made=made, real=real)
    columns = ["--prediction", "made", "--target", "real"]
    result = samescore("score", "features.npz", *columns, "--metrics", "fid,mse", "--json").result
    assert (list(result["scores"]), list(result["intervals"])) == (["fid", "mse"], ["mse"])
    assert "fid has no interval" in result["notes"][0]
