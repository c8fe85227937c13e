import hashlib
import io
import json
import math
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from samescore._data.dataset import Predicted
from samescore._errors import InputError, RowError
from samescore._specs import resolve
from samescore._store.codec import pack, unpack
from tests.ranks import ROOT
from tests.tasks.datasets import asked, dataset, graded, model, rows, scored

OWN_METRIC = f"{ROOT}/examples/word_list.py:Optimism"


def test_labels_are_matched_to_the_models_head():
    rows(text=["a", "b", "c"], name=["bad", "Good", "good"], number=[0, 1, 1], odd=["bad", "meh", "bad"])
    logits, labels = np.array([[2.0, 0.0], [0.0, 1.0], [3.0, 0.0]]), ["BAD", "GOOD"]
    loss = (math.log1p(math.exp(-2)) + math.log1p(math.exp(-1)) + math.log1p(math.exp(3))) / 3
    for target, positive in (("name", "bad"), ("number", 0)):
        metrics = f"log_loss,precision(average=binary,positive={positive})"
        result = scored(
            dataset("classification", input="text", target=target, metrics=metrics), logits, labels
        )
        assert dict(result) == {"log_loss": pytest.approx(loss), "precision": 0.5}
    with pytest.raises(InputError, match=r"^rows.jsonl, line 2: target is 'meh', but .* 1 \(GOOD\)"):
        dataset("classification", input="text", target="odd").metrics_for("m", model(labels))
    with pytest.raises(InputError, match=r"m has 2 outputs, but the target has 1.* --task classification"):
        dataset("regression", input="text", target="number", flags=True).metrics_for("m", model(labels))


def test_a_pair_slices_and_a_limit():
    Path("rows.csv").write_text("A,B,Score,Kind\n007,x,1.5,p\ntwo,y,2,q\nthree,z,4,p\n")
    keys = {
        "input": ["a", "2"],
        "target": "score",
        "by": "kind",
        "cluster": "1",
        "metrics": "mae",
        "limit": 3,
    }
    found = dataset("regression", "rows.csv", at_most=2, **keys)
    assert asked(found).texts == [["007", "x"], ["two", "y"]]
    assert (found.size, found.by, found.cluster) == (2, ["Kind"], "A")
    assert found.notes == ["Only the first 2 of 3 rows were used, because of --limit."]
    assert scored(found, np.array([[1.0], [4.0]]), ["score"]).by("Kind")["q"]["mae"] == 2
    assert str(found.restate(RowError("prediction", 1, "is NaN."))) == "rows.csv, line 3: prediction is NaN."


def test_a_users_model_and_metric_get_every_column_as_plain_data():
    import pyarrow as pa
    from pyarrow import parquet

    columns = {
        "x": [[1, 2], [3]],
        "raw": [b"a", None],
        "note": ["p", "q"],
        "target": ["positive", "negative"],
    }
    parquet.write_table(pa.table(columns), "rows.parquet")
    Path("ids.txt").write_text("007\n1\n")
    data = ["rows.parquet", {"code": "ids.txt"}]
    found = dataset("classification", data, own=True, input="x", target="target", metrics=OWN_METRIC)
    given = unpack("questions", pack("questions", asked(found, own=True).columns))
    assert [given.pop("raw")[0].tobytes(), columns.pop("raw")[0]] == [b"a", b"a"]
    assert given == columns | {"code": ["007", "1"]}
    batch = graded(found, ["positive"] * 2)
    assert list(batch.inputs) == ["x", "raw", "note", "code"]
    assert scored(found, ["positive"] * 2)["optimism"] == 0.5
    with pytest.raises(InputError, match=r"row 1: column 'x' is \[1, 2\], where a text is needed"):
        asked(found)


def test_a_users_model_may_predict_what_a_head_cannot():
    rows(source=["a"], reference=["007"])
    found = dataset("classification", own=True, target="reference", metrics="exact_match")
    assert scored(found, ["007"])["exact_match"] == 1
    assert graded(found, ["007"]).shown == {"source": ["a"]}
    with pytest.raises(InputError, match=r"For m, exact_match does not suit classification.* accuracy"):
        found.metrics_for("m", model(["a", "b"]))


def test_standard_input_and_a_pipe(monkeypatch):
    table = b"text,label\na,0\nb,1\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(table)))
    reading, writing = os.pipe()
    with open(reading, "rb"):  # noqa: PTH123
        with open(writing, "wb") as pipe:  # noqa: PTH123
            pipe.write(table)
        for data in ("-", f"/dev/fd/{reading}"):
            found = dataset("classification", data, own=True, flags=True, input="text", target="label")
            assert asked(found, own=True).columns == {"text": ["a", "b"], "label": [0, 1]}


def test_images_are_found_from_their_table_and_known_by_their_content():
    Path("set").mkdir()
    Path("set/a.png").write_bytes(b"one")
    rows("set/rows.jsonl", file=["a.png", "gone.png"], label=[0, 1])
    keys = {"image": "file", "target": "label", "own": True}
    found = dataset("classification", "set/rows.jsonl", limit=1, **keys)
    path = str(Path("set/a.png").resolve())
    assert asked(found).images == [[path, hashlib.sha256(b"one").hexdigest()]]
    assert asked(found, own=True).columns["file"] == [path]
    Path(path).write_bytes(b"two")
    assert dataset("classification", "set/rows.jsonl", limit=1, **keys).version != found.version
    with pytest.raises(InputError, match=r"line 2: column 'file' is 'gone\.png', but there is no such file"):
        dataset("classification", "set/rows.jsonl", **keys)


def test_all_bad_columns_and_metrics_come_at_once():
    rows(question=["a"], answer=["b"])
    with pytest.raises(InputError) as refused:
        dataset("generation", prompt="{question.__class__}", target="anser", metrics="blue,mse,comet")
    expected = [
        "There are 5 problems",
        "datasets.d.metrics: There is no metric 'blue'. Did you mean 'bleu'?",
        "datasets.d.metrics: mse does not suit generation",
        "datasets.d.target: rows.jsonl has no column 'anser'. Did you mean 'answer'?",
        "datasets.d.prompt: rows.jsonl has no column 'question.__class__'",
        "datasets.d.metrics: rows.jsonl has no column 'source'",
    ]
    lines = str(refused.value).splitlines()
    assert [line.strip()[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {"data": ["rows.jsonl", {"unused": "short.txt"}]},
            "short.txt has 1 row, but rows.jsonl has 2. [^-]*$",
        ),
        ({"data": {"q": "rows.jsonl"}}, "rows.jsonl has 3 columns. Name one"),
        ({"data": "ragged.csv"}, "line 3: .*`ragged: true`"),
        ({"prompt": "{maybe}"}, "line 2: column 'maybe' is null or missing"),
        ({"target": "maybe"}, "line 2: there is no reference"),
        ({"target": None}, "exact_match needs the right answers"),
        ({"target": ["a", "q"], "metrics": "accuracy"}, "line 1: the sample has several references"),
        ({"metrics": "bleu,bleu(tokenizer=zh)"}, "both give the result key"),
        ({"few_shot": 2}, "asks for 2 examples, but there are only 1 beside"),
        ({"few_shot": {"count": 1, "data": {"q": "short.txt"}}}, "few_shot: The data has no column 'a'"),
        ({"few_shot": {"count": 1, "data": "rows.jsonl"}, "target": "rows.jsonl:q"}, "cannot share"),
        ({"extract": {"target": "x"}}, "line 2: column 'a' is 'y', in which 'x' finds nothing"),
    ],
)
def test_bad_data_is_refused_with_its_place(keys, expected):
    rows(q=["1", "2"], a=["x", "y"], maybe=["z", None])
    Path("short.txt").write_text("one\n")
    Path("ragged.csv").write_text("q,a\n1,x\n2,y,z\n3,x\n")
    with pytest.raises(InputError, match=expected):
        dataset("generation", **{"prompt": "{q}", "target": "a"} | keys)


def test_prompts_references_and_sources():
    rows(
        cs=["{en}", "b"],
        hints=[["p", 2], []],
        doc=[{"n": 1.0}, {"n": 2}],
        one=["x", ""],
        more=[["y", None], "z"],
    )
    prompt = "{{{cs}}} {doc.n}\n{hints}"
    found = dataset(
        "generation", prompt=prompt, input="cs", target=["one", "more"], metrics="comet", stop="\\n"
    )
    questions, batch = asked(found), graded(found, [" x\n", ""])
    assert (questions.prompts, questions.seeds, questions.columns) == (
        ["{{en}} 1\np\n2", "{b} 2\n"],
        None,
        None,
    )
    assert (batch.prediction, batch.target) == (["x", ""], [["x", "y"], ["z"]])
    assert batch.inputs == {"source": ["{en}", "b"]}
    assert "`stop` holds a backslash and an n" in found.notes[0]
    with pytest.raises(InputError, match="line 2: prediction is None, but generation needs a string"):
        graded(found, ["x", None])


def test_extraction_keeps_the_output_and_counts_what_it_misses():
    rows(q=["1+1", "2+2", "3+3"], a=["so #### 2", "so #### 4", "so #### 6"])
    extract = {"prediction": r"is (\d+)", "target": r"#### (\d+)"}
    found = dataset("generation", input="q", target="a", extract=extract, metrics="exact_match", few_shot=2)
    outputs = ["It is 2, or is 3", "It is 5", "Six"]
    batch = graded(found, outputs)
    assert (batch.prediction, batch.texts["output"]) == (["2", "5", ""], outputs)
    assert [(each[:48], count) for each, count in batch.remarks.items() if count] == [
        ("had an output in which `extract` found nothing, ", 1)
    ]
    assert scored(found, outputs)["exact_match"] == 1 / 3
    assert sorted(asked(found).shots[0]) == [["2+2", "so #### 4"], ["3+3", "so #### 6"]]


def test_examples_belong_to_the_sample_and_never_hold_its_own_question():
    rows(q=[str(row % 10) for row in range(400)], a=[str(row) for row in range(400)])

    def sampled(**keys):
        return asked(dataset("generation", input="q", target="a", temperature=1, **{"few_shot": 3} | keys))

    whole = sampled()
    assert sampled(limit=7) == whole.take(range(7))
    assert sampled(few_shot={"count": 3, "data": "rows.jsonl"}) == whole
    assert [shots[:3] for shots in sampled(few_shot=4).shots] == whole.shots
    other = sampled(seed=1)
    assert not any(a == b for a, b in zip(other.shots + other.seeds, whole.shots + whole.seeds, strict=True))
    for prompt, shots in zip(whole.prompts, whole.shots, strict=True):
        assert len({answer for question, answer in shots if question != prompt}) == 3
    # Each of ten questions is expected 120 times, with a standard deviation of about 10.
    assert all(
        80 < count < 160 for count in Counter(each[0] for shots in whole.shots for each in shots).values()
    )

    def drawn(text):
        return int(hashlib.sha256(text.encode()).hexdigest()[:16], 16)

    assert whole.seeds[5] == drawn("sampling 0 5") % 2**31
    assert whole.shots[6][0][1] == str(drawn("examples 0 6 0") % 400)


OPTIONS = [["no", "surely"], ["a", "bb", "cccc"], ["x", "y"]]


@pytest.mark.parametrize(
    ("target", "target_is"),
    [
        ([1, 2, 0], None),
        (["1", "2.0", "0"], None),
        (["B", "(c)", "a"], None),
        (["Surely", " cccc", "x"], None),
        ([2, 3, 1], "number"),
    ],
)
def test_multiple_choice_with_a_varying_number_of_options(target, target_is):
    rows(q=["p", "q", "r"], options=OPTIONS, right=target)
    found = dataset("multiple_choice", input="q", choices="options", target="right", target_is=target_is)
    assert asked(found).choices == OPTIONS
    # By character: -1 against -0.5; -1, -1 and -0.75; a tie, which goes to the first.
    result = scored(found, [[-2, -3], [-1.0, -2.0, -3.0], [-1.0, -1.0]])
    assert (dict(result), result.count) == ({"accuracy": 1 / 3, "accuracy_norm": 1}, 3)
    assert [result.interval(key).method for key in result] == ["Wilson", "Wilson"]
    assert [resolve(spec) for spec in found.specs] == [[each] for each in found.metrics]


def test_options_in_a_csv_file():
    Path("rows.csv").write_text(
        'q,a,b,c,list,right\np,no,surely,,"[""no"", ""surely""]",B\nq,a,bb,cccc,"[\'a\', \'bb\', \'cccc\']",C\n'
    )
    for choices in (["a", "b", "c"], "list"):
        found = dataset("multiple_choice", "rows.csv", input="q", choices=choices, target="right", few_shot=1)
        questions = asked(found)
        assert (questions.choices, questions.shots) == (OPTIONS[:2], [[["q", "cccc"]], [["p", "surely"]]])
    found = dataset(
        "multiple_choice", "rows.csv", input="q", choices="list", target="right", metrics="log_loss,mrr"
    )
    assert dict(scored(found, [[-1, -1], [-5, -5, -5]])) == pytest.approx(
        {"log_loss": (math.log(2) + math.log(3)) / 2, "mrr": (1 / 2 + 1 / 3) / 2}
    )
    with pytest.raises(InputError, match=r"line 3: prediction is \[0, 0\], but each of the 3 options"):
        graded(found, [[0, 0], [0, 0]])
    with pytest.raises(InputError, match=r"line 2: column 'c' is empty.* only its last columns"):
        dataset("multiple_choice", "rows.csv", input="q", choices=["a", "c", "b"], target="right")


@pytest.mark.parametrize(
    ("options", "target", "expected"),
    [
        (
            [["1", "0"], ["0", "1"]],
            [1, 0],
            "line 1: .*one option as an index from 0 and another as an option's text",
        ),
        ([["A", "B"], ["B", "A"]], ["A", "A"], "line 2: .*`target_is: letter` or `target_is: text`"),
        ([["x", "y"]] * 2, [1, 2], "line 2: .*is 2, .*`target_is: number`"),
        ([["x", "y"]] * 2, ["A", "C"], "line 2: .*as a letter from A names none of the 2 options"),
        ([["yes", "no"]] * 2, [True, False], "line 1: .*`target_is: index`"),
        ([["x", "y"]] * 2, [0, None], "line 2: column 'right' is None"),
        ([["x", "y"], ["x"]], [0, 0], "line 2: .*at least two options"),
        ([["x", "y"], ["x", ""]], [0, 0], "line 2: .*an empty option"),
    ],
)
def test_a_target_that_is_ambiguous_or_names_no_option_is_refused(options, target, expected):
    rows(q=["p", "q"], options=options, right=target)
    with pytest.raises(InputError, match=expected):
        dataset("multiple_choice", input="q", choices="options", target="right", limit=1)


def test_options_that_all_questions_share():
    rows(q=["p", "q"], right=[True, False], last=[1, 1])

    def read(texts, **keys):
        return dataset("multiple_choice", input="q", choices={"texts": texts}, **{"target": "right"} | keys)

    for found in (read(["no", "yes"], target_is="index"), read(["False", "True"])):
        assert scored(found, [[-9, -1], [-1, -9]])["accuracy"] == 1
    assert scored(read(["True", "False"]), [[-9, -1], [-1, -9]])["accuracy"] == 0
    assert "indices from 0, but none is 0" in read(["x", "y"], target="last").notes[0]


def test_perplexity_is_over_all_tokens():
    Path("book.txt").write_text("one two\n\nthree\n")
    found = dataset("perplexity", "book.txt", window=8)
    questions = asked(found)
    assert (questions.texts, questions.window) == ([["one two"], [""], ["three"]], 8)
    losses = [np.array(each, np.float32) for each in ([1, 2, 3], [], [6])]
    assert scored(found, losses)["perplexity"] == math.exp(3)
    rows(a=["x"], b=["y"])
    with pytest.raises(InputError, match="perplexity needs `input`: the column of text, of a, b"):
        dataset("perplexity")


def test_the_version_follows_what_is_asked_and_the_digest_what_is_scored():
    rows(q=["1", "2", "3"], a=["x", "y", "z"], b=["x", "y", "w"])
    Path("other.csv").write_text("right,ask\nx,1\ny,2\nz,3\n")

    def read(**changes):
        return dataset("generation", **{"prompt": "Q{q}", "target": "a"} | changes)

    first = read()
    alike = [
        read(data="other.csv", prompt="Q{ask}", target="right", name="other"),
        read(metrics=OWN_METRIC, own=True, by="b", batch_size=2, seed=5),
    ]
    assert {each.version for each in alike} == {first.version}
    changed = [{"prompt": "{q}"}, {"system": "s"}, {"stop": "."}, {"max_new_tokens": 9}, {"few_shot": 1}]
    changed += [{"few_shot": 2}, {"temperature": 1}, {"temperature": 1, "seed": 1}]
    regraded = [{"target": "b"}, {"limit": 2}, {"extract": "x"}]
    assert len({first.version, *(read(**each).version for each in changed + regraded)}) == 12
    assert len({first.digest, *(read(**each).digest for each in [*regraded, {"by": "b"}])}) == 5
    assert read(metrics=OWN_METRIC).digest == first.digest
    rows(q=["1", "2", "3"], a=["x", "y", "z"], b=["a", "metric's", "input"])
    assert read().digest != first.digest


def test_piqa_and_agieval_agree_with_a_plain_reading(data):
    piqa = [json.loads(line) for line in (data / "piqa/valid.jsonl").read_text().splitlines()]
    exam = [
        json.loads(line) for line in (data / "agieval/gaokao-english.jsonl").read_text().split("\n") if line
    ]
    files = [str(data / "piqa/valid.jsonl"), {"label": str(data / "piqa/valid-labels.lst")}]
    cases = [
        (
            dataset("multiple_choice", files, input="goal", choices=["sol1", "sol2"], target="label"),
            [[row["sol1"], row["sol2"]] for row in piqa],
            list(map(int, (data / "piqa/valid-labels.lst").read_text().split())),
        ),
        (
            dataset(
                "multiple_choice",
                str(data / "agieval/gaokao-english.jsonl"),
                prompt="{passage}\n{question}",
                choices="options",
                target="label",
            ),
            [row["options"] for row in exam],
            ["ABCD".index(row["label"]) for row in exam],
        ),
    ]
    for found, options, right in cases:
        scores = [[-float(len(text.split())) for text in row] for row in options]
        normed = [np.divide(row, list(map(len, texts))) for row, texts in zip(scores, options, strict=True)]
        assert (asked(found).choices, found.notes) == (options, [])
        assert dict(scored(found, scores)) == {
            key: np.mean([np.argmax(row) == gold for row, gold in zip(values, right, strict=True)])
            for key, values in {"accuracy": scores, "accuracy_norm": normed}.items()
        }


def test_wmt_with_two_references_gives_sacrebleus_score(data):
    import sacrebleu

    def lines(name):
        return (data / "wmt24/en-de" / name).read_text().split("\n")[:100]

    files = {"source": "source.txt", "a": "refA.txt", "b": "refB.txt", "domain": "documents.tsv:1"}
    files = {name: str(data / "wmt24/en-de" / file) for name, file in files.items()}
    found = dataset(
        "generation", files, input="source", target=["a", "b"], by="domain", metrics="bleu", limit=100
    )
    assert (asked(found).prompts, found.by) == (lines("source.txt"), ["domain"])
    outputs = lines("systems/GPT-4.txt")
    expected = sacrebleu.corpus_bleu(outputs, [lines("refA.txt"), lines("refB.txt")]).score
    assert scored(found, outputs)["bleu"] == pytest.approx(expected, abs=1e-9)


def test_reading_a_suite_imports_nothing_heavy():
    script = f"""
import sys
from samescore._data.reading import read_dataset
from samescore._suite.config.file import load_suite
for name, entry in load_suite({str(ROOT / "examples/suite.yaml")!r}).datasets.items():
    entry = entry.model_copy(update={{"metrics": ["bleu", "bertscore"]}} if name == "written" else {{}})
    read_dataset(name, entry, limit=None, own_models=True)
print(sorted(sys.modules.keys() & {{"torch", "transformers", "numba", "pyarrow", "datasets"}}))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_each_metric_reads_the_target_as_it_would_alone():
    Path("rows.csv").write_text("x,label\na,1.0\nb,0.0\n")
    keys = {"own": True, "target": "label"}
    found = dataset("classification", "rows.csv", metrics=f"exact_match,accuracy,mse,{OWN_METRIC}", **keys)
    batch = graded(found, [1, 0])
    targets = [list(batch.columns[found.reading_of(metric)][1]) for _, metric in found.metrics]
    assert targets == [["1.0", "0.0"], [1, 0], [1.0, 0.0], [1, 0]]
    assert found.version == dataset("classification", "rows.csv", **keys).version


def test_batches_are_graded_one_at_a_time_and_name_their_own_lines():
    rows(q=["p", "q", "r"], options=OPTIONS, right=[1, 2, 0], kind=["a", "b", "c"])
    found = dataset("multiple_choice", input="q", choices="options", target="right", by="kind")
    outputs = iter([Predicted([2, 0], [[-1, -2], [-3, -4]]), Predicted([1], [[0]])])
    batches = found.graded("m", model(), outputs)
    first = next(batches)
    assert first.prediction.tolist() == [[-1, -2, -np.inf], [-3, -4, -np.inf]]
    assert (first.target.tolist(), first.slices) == ([0, 1], {"kind": ["c", "a"]})
    with pytest.raises(InputError, match="line 2: prediction is"):
        next(batches)


def test_a_parquet_files_class_names_decide_over_its_numbers():
    import pyarrow as pa
    from pyarrow import parquet

    features = {"label": {"_type": "ClassLabel", "names": ["good", "bad"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pa.table({"text": ["a", "b"], "label": [0, 1]}, metadata=metadata), "rows.parquet")
    found = dataset("classification", "rows.parquet", input="text", target="label")
    assert scored(found, np.array([[0.0, 1.0], [1.0, 0.0]]), ["BAD", "GOOD"])["accuracy"] == 1


def test_references_that_pandas_printed_are_a_list():
    Path("rows.csv").write_text("q,a\nWhere?,\"['New York', 'NYC']\"\n")
    found = dataset("generation", "rows.csv", input="q", target="a", metrics="exact_match")
    assert scored(found, ["NYC"])["exact_match"] == 1
    assert "list of references" in found.notes[0]
