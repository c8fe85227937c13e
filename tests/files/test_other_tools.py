"""`samescore score` on the files that other tools write, and on input that is easy to misread."""

# ruff: noqa: E501

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.cli.conftest import samescore  # noqa: F401

FORMS = {
    "plain": lambda text: text,
    "bom, crlf and blank last lines": lambda text: "\ufeff" + (text + "\n\n").replace("\n", "\r\n"),
}


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def reply(custom_id, text):
    body = {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]}
    return {"id": f"batch_req_{custom_id}", "custom_id": custom_id, "response": {"body": body}}


def question(name, *answers):
    return {"id": name, "question": "?", "answers": [{"text": text, "answer_start": 0} for text in answers]}


BATCH = {
    "out.jsonl": json_lines([reply("q2", "c"), reply("q0", "a"), reply("q1", "x")]),
    "gold.csv": "id,answer\nq0,a\nq1,b\nq2,c\n",
}
BATCH_FLAGS = (
    "out.jsonl --prediction response.body.choices.0.message.content --references gold.csv --target answer"
)
# u1 has two substitutions and a deletion, and u2 an insertion.
KALDI = {"hyp": "u2 g h i j k\nu1\ta x y d e\nu3\n", "text": "u1 a b c d e f\nu2 g h i j\nu3 \n"}
SQUAD = {
    "version": "v2.0",
    "data": [
        {"title": "A", "paragraphs": [{"context": "", "qas": [question("a", "NYC", "New York"), question("b", "no")]}]},
        {"title": "B", "paragraphs": [{"context": "", "qas": [question("c")]}, {"qas": [question("d", "the sea")]}]},
    ],
}  # fmt: skip
OPTIONS = [[-1.0, -2.0], [-3.0, -1.0, -2.0], [-1.0, -4.0], [-9.0, -8.0, -7.0]]
TOKENS = [
    ('"', "O", "O"),
    ("Al", "B-PER", "B-PER"),
    (),
    ("Rome", "B-LOC", "O"),
    ('"', "O", "O"),
    (",", "O", "O"),
]

# For each: the files, the arguments, and the scores.
CASES = {
    "lm-eval, generation": (
        {"s.jsonl": json_lines({"target": "7", "filtered_resps": [text]} for text in "7787")},
        "s.jsonl --prediction filtered_resps --target target --metrics exact_match,accuracy",
        [0.75, 0.75],
    ),
    "lm-eval, multiple choice": (
        {"s.jsonl": json_lines({"target": target, "filtered_resps": [[str(each), "False"] for each in row]} for target, row in zip("0112", OPTIONS, strict=True))},
        "s.jsonl --prediction filtered_resps.*.0 --target target --metrics accuracy",
        [0.75],
    ),
    "opencompass": (
        {"p.json": json.dumps({str(row): {"prediction": f"The answer is {said}.", "gold": gold} for row, (said, gold) in enumerate(["BB", "CA"])}, indent=4)},
        r"p.json --prediction prediction --target gold --extract is\s(\w) --metrics exact_match",
        [0.5],
    ),
    "beir": (
        {"run": "q1 Q0 a 1 2.5 x\nq1 Q0 b 2 1.5 x\n", "qrels.tsv": "query-id\tcorpus-id\tscore\nq1\tb\t1\n"},
        "run --references qrels.tsv --metrics mrr",
        [0.5],
    ),
    "ms marco": (
        {"run.tsv": "1\t7\t1\n1\t8\t2\n1\t9\t3\n2\t7\t1\n2\t9\t2\n", "qrels.tsv": "1\t0\t9\t1\n2\t0\t7\t1\n"},
        "run.tsv --references qrels.tsv --metrics mrr",
        [(1 / 3 + 1) / 2],
    ),
    "conll, whose first tags do not recur": (
        {"a.txt": "Al B-PER B-LOC\nsat O O\n\nRome B-LOC B-ORG\nIBM B-ORG B-ORG\n"},
        "a.txt --prediction 3 --target 2 --metrics accuracy",
        [1 / 2],
    ),
    **{
        f"conll, with comments, {gap!r}, {metric}": (
            {"a.txt": "# newdoc\n# text = Al\n" + "Al X B-PER B-PER\n\n".replace(" ", gap) + "# the one about Rome, too\n# id = 2\n" + "# X O O\nRome X B-LOC O\n".replace(" ", gap)},
            f"a.txt --prediction 4 --target 3 --metrics {metric}",
            scores,
        )
        for gap in " \t"
        for metric, scores in [("accuracy", [2 / 3]), ("entity_f1", [2 / 3, 1, 1 / 2])]
    },
    "openai": (BATCH, f"{BATCH_FLAGS} --id custom_id,id --metrics exact_match", [2 / 3]),
    "kaldi": (KALDI, "hyp --references text --id 1 --metrics wer", [0.4]),
    "kaldi, with a source": (KALDI | {"src": "u3 c\nu1 a\nu2 b\n"}, "hyp --references text --source src --id 1 --metrics wer", [0.4]),
    "conll, starting with a bracket": (
        {"a.txt": "".join(" ".join(row) + "\n" for row in [("[CLS]", "O", "O"), *TOKENS])},
        "a.txt --prediction 3 --target 2 --metrics entity_f1",
        [2 / 3, 1, 1 / 2],
    ),
    "squad": (
        {"p.json": json.dumps({"d": "sea", "a": "New York", "b": "yes", "c": ""}), "dev.json": json.dumps(SQUAD)},
        "p.json --prediction value --references dev.json --target answers.*.text --id id --metrics token_f1",
        [0.75],
    ),
    **{
        f"conll, {name}{flag}, {metric}": (
            {name: "".join(gap.join(row) + "\n" for row in TOKENS)},
            f"{name} --prediction 3 --target 2 --metrics {metric}{flag}",
            scores,
        )
        for name, gap, flag in [("a.txt", "  ", ""), ("a.txt", " ", " --delimiter space"), ("a.tsv", "\t", "")]
        for metric, scores in [("accuracy", [4 / 5]), ("entity_f1", [2 / 3, 1, 1 / 2])]
    },
    **{
        f"r, {text!r}": ({"r.txt": text}, "r.txt --prediction guess --target label --metrics accuracy", [2 / 3])
        for text in [
            '"guess" "label"\n"1" 1 1\n"5" 0 0\n"7" 0 1\n',
            '"guess"\t"label"\n"a"\t"x y"\t"x y"\n"b"\t"z"\t"z"\n"c"\t"z"\t"x y"\n',
            "guess,label\n1,1,1\n2,0,0\n3,0,1\n",
        ]
    },
    "printed references": (
        {"a.csv": "out,gold\nNew York,\"['New York', 'NYC']\"\nb,['a' 'b']\nc,\"[\"\"c\"\"]\"\nx,['y']\n"},
        "a.csv --prediction out --target gold --metrics exact_match",
        [0.75],
    ),
    "lists as answers": (
        {"a.csv": "out,gold\n['a'],['a']\n['b'],['c']\n"},
        "a.csv --prediction out --target gold --metrics exact_match",
        [0.5],
    ),
    "printed tensors": (
        {"a.csv": "p,t\ntensor(1),1\n\"tensor(0, device='cuda:0')\",np.int64(0)\ntensor(1.),0\ntensor(2),2\n"},
        "a.csv --prediction p --target t --metrics accuracy",
        [0.75],
    ),
    "printed scores": (
        {"a.tsv": "p\tt\n[np.float64(0.1), np.float64(0.9)]\t1\ntensor([0.2, 0.8], grad_fn=<Softmax>)\t0\n"},
        "a.tsv --prediction p --target t --metrics accuracy",
        [0.5],
    ),
    "codes as strings": (
        {"a.jsonl": json_lines({"p": p, "t": t} for p, t in [("01", "1"), ("1", "1"), ("001", "01"), ("01", "01")])},
        "a.jsonl --prediction p --target t --metrics accuracy",
        [0.5],
    ),
    "rankings as mappings": (
        {"a.jsonl": json_lines([{"run": {"a": 1.0, "b": 2.0}, "qrels": {"a": 1}}])},
        "a.jsonl --prediction run --target qrels --metrics mrr",
        [0.5],
    ),
}  # fmt: skip


@pytest.fixture
def score(samescore):  # noqa: F811
    def run(files, arguments, form="plain"):
        for name, text in files.items():
            Path(name).write_bytes(FORMS[form](text).encode())
        return samescore("score", *arguments.split())

    return run


def numbers(ran):
    assert ran.status == 0, ran.err
    return [float(word) for word in ran.out.split()]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES)
def test_a_file_gives_its_score(score, case, form):
    files, arguments, expected = CASES[case]
    assert numbers(score(files, f"{arguments} -b", form)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("files", "arguments", "note"),
    [
        (BATCH, f"{BATCH_FLAGS} --metrics exact_match", "pass --id custom_id,id."),
        ({"a.csv": "file,p\nx.png,1\ny.png,0\n", "b.csv": "File,t\ny.png,0\nz.png,1\n"}, "a.csv --prediction p --references b.csv --target t --metrics accuracy", "pass --id file."),
        ({"a.csv": "s,p,t\n1,B-X,B-X\n2,I-X,B-X\n"}, "a.csv --prediction p --target t --metrics entity_f1", "2 rows were read as the tokens of one sentence"),
        ({"a.conllu": "# text = du\n1-2\tdu\t_\t_\n1\tde\tADP\tADP\n2\tle\tDET\tX\n\n"}, "a.conllu --prediction 4 --target 3 --metrics accuracy --no-header", "count as tokens"),
        (KALDI, "hyp --references text --metrics wer", "pass --id 1."),
        ({"a.csv": "p,t\nNA,NA\ncat,dog\n"}, "a.csv --prediction p --target t --metrics accuracy", "ignore_index='NA'"),
        ({"o": "a\n", "a": "a\n", "b": "a\n"}, "o --references a b --metrics chrf", "b was scored as a system"),
        ({"o": "a\n", "a": "a\tb\n"}, "o --references a --metrics chrf", "--num-refs"),
        ({"a.csv": "p,t\nLABEL_0,no\nLABEL_1,yes\n"}, "a.csv --prediction p --target t --metrics f1", "No predicted value"),
    ],
)  # fmt: skip
def test_a_likely_mistake_gets_a_note_that_names_the_remedy(score, files, arguments, note):
    assert note in score(files, f"{arguments} -b").err


@pytest.mark.parametrize("form", FORMS)
def test_trec_files_give_the_values_of_trec_eval(score, form):
    pytrec_eval, random = pytest.importorskip("pytrec_eval"), np.random.default_rng(0)
    # Scores tie, 007 is not 7, and each file has a query that the other lacks.
    documents = ["007", *map(str, range(20))]
    run = {
        str(q): {d: float(random.integers(5)) for d in random.permutation(documents)[:12].tolist()}
        for q in range(9)
    }
    qrels = {str(q): {d: int(random.integers(4)) for d in documents[:9]} for q in range(1, 10)}
    lines = [f"{q} Q0 {d} 0\t{value} bm25\n" for q in run for d, value in run[q].items()]
    files = {
        "run": "".join(random.permutation(lines)),
        "qrels": "".join(f"{q} 0  {d} {grade}\n" for q in qrels for d, grade in qrels[q].items()),
    }
    ran = score(files, "run --references qrels --metrics retrieval_map,mrr,ndcg(top_k=10) -b", form)
    theirs = (
        pytrec_eval.RelevanceEvaluator(qrels, {"map", "recip_rank", "ndcg_cut.10"}).evaluate(run).values()
    )
    assert numbers(ran) == pytest.approx(
        [np.mean([q[key] for q in theirs]) for key in ("map", "recip_rank", "ndcg_cut_10")]
    )
    assert "qrels lacks 1 of its 9 queries" in ran.err
    assert "run lacks 1 of its 9 queries" in ran.err


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("1 Q0 a 2 0.1 x", "the document 'a' twice"),
        ("1 Q0 b 2 nan x", "not a finite number"),
        ("1 b", "2 columns"),
    ],
)
def test_a_bad_line_of_a_run_is_named(score, line, problem):
    files = {"run": f"1 Q0 a 1 0.5 x\n{line}\n", "qrels": "1 0 a 1\n"}
    assert score(files, "run --references qrels --metrics mrr").is_refused_with("run, line 2", problem)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("qrels --references run", "run is a run, but --references takes the qrels"),
        ("run qrels --references qrels", "qrels is not a run"),
        ("scored --references qrels", "must count 1, 2, 3"),
        ("ones --references qrels", "must count 1, 2, 3"),
        ("run --references empty", "empty is empty"),
        ("run --references qrels --source qrels", "--source"),
    ],
)
def test_a_trec_file_in_the_wrong_place_is_named(score, arguments, problem):
    files = {"run": "1 Q0 a 1 0.5 x\n", "qrels": "1 0 a 1\n", "empty": ""}
    files |= {"scored": "1 a 2\n1 b 1\n", "ones": "1 a 1\n2 b 1\n"}
    assert score(files, f"{arguments} --metrics mrr").is_refused_with(problem)


def test_conlls_example_gives_the_values_of_conlleval(score, data):
    arguments = f"{data}/graded/conlleval_output.txt --prediction 4 --target 3 -b --metrics"
    found = numbers(score({}, f"{arguments} accuracy")) + numbers(score({}, f"{arguments} entity_f1"))
    assert found == pytest.approx([0.8408, 0.7435, 0.6883, 0.8083], abs=5e-5)
    assert score({}, f"{arguments} accuracy,entity_f1").is_refused_with("a command of its own")


def test_a_path_reaches_into_parquet_and_class_numbers_have_their_names(score):
    features = {"label": {"_type": "ClassLabel", "names": ["pos", "neg"]}, "answers": {"text": {}}}
    columns = {"label": [0, 1, 1], "answers": [{"text": ["a", "pos"]}, {"text": ["b"]}, {"text": ["c"]}]}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pa.table(columns, metadata=metadata), "gold.parquet")
    files, arguments = {"out.txt": "pos\nneg\npos\n"}, "out.txt --references gold.parquet -b --target"
    assert numbers(score(files, f"{arguments} label --metrics accuracy")) == [2 / 3]
    assert numbers(score(files, f"{arguments} answers.text --metrics exact_match")) == [1 / 3]


@pytest.mark.parametrize("form", FORMS)
def test_sacrebleus_habits_give_its_scores(score, form):
    sacrebleu = pytest.importorskip("sacrebleu")
    outputs = ["the cat sat on the mat", "a dog barks", "it rains a lot today"]
    first, second = (
        ["the cat sat on a mat", "dogs bark", "it rains"],
        ["a cat is on the mat", "a dog barked", "a lot"],
    )
    Path("out").write_text("\n".join(outputs))
    files = {"refs.tsv": "".join(f"{one}\t{other}\n" for one, other in zip(first, second, strict=True))}
    arguments = "out --references refs.tsv --num-refs 2 --metrics bleu"
    whole = sacrebleu.corpus_bleu(outputs, [first, second]).score
    each = [
        sacrebleu.sentence_bleu(text, rest).score for text, *rest in zip(outputs, first, second, strict=True)
    ]
    assert numbers(score(files, f"{arguments} -b", form)) == pytest.approx([whole])
    assert numbers(score(files, f"{arguments} -b --sentence-level", form)) == pytest.approx(each)
    assert score(files, f"{arguments},chrf --sentence-level").out.startswith("bleu\tchrf\n")
    assert score(files, arguments.replace("2", "3")).is_refused_with("line 1: 2 references")


def test_plain_scores_name_what_their_order_does_not_tell(score):
    ran = score(KALDI, "hyp --references text --id 1 --metrics exact_match --sentence-level -b")
    assert ran.out == "u1\t0.0\nu2\t0.0\nu3\t1.0\n"
    for _ in range(2):
        ran = score({"a": "x\n", "b": "y\n"}, "--references a a b --metrics exact_match -b --out saved")
        assert (ran.out, "as a system" in ran.err) == ("a\t1.0\nb\t0.0\n", False)


@pytest.mark.slow
def test_the_notes_are_the_same_on_two_workers(score):
    files = {"out": "".join(f"line {number} is here .\n" for number in range(300))}
    arguments = "out --references out --metrics bleu,ter -b"
    one, two = score(files, arguments), score(files, f"{arguments} --workers 2")
    notes = [[line for line in ran.err.splitlines() if line.startswith("Note:")] for ran in (one, two)]
    assert (one.out, notes[0]) == (two.out, notes[1])
    assert "look tokenized" in notes[0][0]


def test_clean_data_gets_no_note_from_a_check(score, data):
    """The notes that remain are about a header, quotes or empty outputs, which these files do have."""
    glue, outputs, hub = data / "glue", data / "model-outputs", data / "hub"
    commands = [
        *(f"{' '.join(map(str, pair.glob('systems/*')))} --references {pair}/refA.txt --metrics bleu(tokenizer=char)" for pair in (data / "wmt24").iterdir()),
        *(f"{file} --prediction pred_label --target true_label --metrics accuracy" for file in data.glob("imagenet-top1/*")),
        *(f"{file} --references {str(file).replace('pyx', 'original_labels')} --metrics accuracy" for file in data.glob("classifier-outputs/*pyx.npy")),
        f"{outputs}/stsb-minilm-cosine.txt --references {glue}/STS-B/dev.tsv --target score --metrics mse",
        f"{glue}/SST-2/dev.tsv --prediction label --references {hub}/nyu-mll/glue/sst2/validation.parquet --target label --metrics f1",
        f"{glue}/CoLA/dev.tsv --prediction 2 --target 2 --by 1 --metrics mcc",
        f"{data}/piqa/valid-labels.lst --references {hub}/baber/piqa/data/validation.parquet --target label --metrics accuracy",
        f"{data}/agieval/gaokao-english.jsonl --prediction label --target label --metrics accuracy,exact_match",
        f"{data}/cora/label.txt --prediction 2 --target 2 --metrics accuracy",
        f"{hub}/rajpurkar/squad/plain_text/validation.parquet --prediction answers.text.0 --target answers.text --metrics token_f1",
        f"{data}/coco/instances_val2014_fakebbox100_results.json --references {data}/coco/instances_val2014_100.json --metrics coco",
    ]  # fmt: skip
    true = (
        "read as data",
        "quotes were read as text",
        "outputs are empty",
        "outputs is empty",
        "no detections for 1 ",
    )
    for command in commands:
        ran = score({}, f"{command} -b")
        assert ran.status == 0, ran.err
        assert [note for note in ran.err.splitlines() if not any(each in note for each in true)] == [], (
            command
        )
