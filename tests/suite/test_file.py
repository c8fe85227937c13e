import dataclasses
import json
import re
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from samescore import InputError
from samescore._models.spec import ModelSpec
from samescore._specs import resolve
from samescore._suite.config.file import load_suite, parse_suite, resolved_yaml
from samescore._suite.config.schema import ModelEntry
from samescore._tasks import KEYS as DATASET_KEYS
from tests.ranks import ROOT

GENERATION = """\
models:
  m: org/model
datasets:
  d:
    task: generation
    data: rows.csv
    prompt: "{a}"
    target: b
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("a,b\nx,y\n")
    Path("own.py").write_text((ROOT / "examples/word_list.py").read_text())


def loaded(text):
    Path("suite.yaml").write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return load_suite("suite.yaml")


def refusal(text):
    with pytest.raises(InputError) as refused:
        loaded(text)
    return str(refused.value)


def with_keys(*lines):
    return GENERATION + "".join(f"    {line}\n" for line in lines)


def with_model(text):
    return GENERATION.replace("org/model", text)


def test_pairs_follow_the_file_and_each_datasets_models():
    assert load_suite(ROOT / "examples/suite.yaml").pairs() == [
        ("words", "classified"),
        ("distilbert", "classified"),
        ("smol", "chosen"),
        ("smol", "written"),
        ("smol", "read"),
    ]


def test_a_model_entry_is_a_model_spec():
    fields = {field.name for field in dataclasses.fields(ModelSpec)}
    assert set(ModelEntry.model_fields) == fields - {"pinned"} | {"batch_size"}
    assert loaded(GENERATION).models["m"].spec() == ModelSpec(path="org/model")
    served = loaded(with_model("{path: ./any/name.py, url: 'http://localhost:8000/v1', retries: 0}"))
    assert served.models["m"].spec() == ModelSpec(
        path="./any/name.py", url="http://localhost:8000/v1", retries=0, gpus=0
    )


def test_values_are_read_as_their_keys_need():
    suite = loaded("""
        models:
          1.10: {path: org/model, revision: 0123456, chat: no}
          null: org/other
        datasets:
          no:
            task: generation
            data: rows.csv
            prompt: "{a} \\ud83d\\ude00"
            target: 2
            stop: [no, 1.0, 12:30, 2024-01-01]
            temperature: 1e-3
            limit: 010
            system: null
            models: [1.10]
            metrics: [bleu, f1(average=binary, positive=no)]
        groups: {on: no}
        slurm: {time: 12:30, setup: module load cuda, options: {exclusive: true, nice: 5}}
    """)
    model, entry = suite.models["1.10"], suite.datasets["no"]
    assert (list(suite.models), model.revision, model.chat) == (["1.10", "null"], "0123456", False)
    assert (entry.stop, entry.temperature, entry.limit) == (["no", "1.0", "12:30", "2024-01-01"], 0.001, 10)
    assert (entry.prompt, entry.target, entry.system) == ("{a} \N{GRINNING FACE}", ["2"], None)
    assert entry.metrics == ["bleu", "f1(average=binary, positive=no)"]
    assert (suite.groups, suite.slurm.minutes) == ({"on": ["no"]}, 13)
    assert (suite.slurm.setup, suite.slurm.options) == (
        ["module load cuda"],
        {"exclusive": True, "nice": "5"},
    )
    assert loaded(resolved_yaml(suite)) == suite


def test_anchors_share_settings():
    suite = loaded("""
        x-shared: &shared {task: generation, data: rows.csv, input: a, target: b, limit: 5}
        models: {m: org/model}
        datasets:
          first: *shared
          second: {limit: 7, <<: *shared}
    """)
    assert [entry.limit for entry in suite.datasets.values()] == [5, 7]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(encoding):
    text = with_keys("system: |", "  Přelož", "  to")
    assert loaded(text.replace("\n", "\r\n").encode(encoding)).datasets["d"].system == "Přelož\nto\n"


def test_json_is_a_suite_too():
    assert loaded(json.dumps(yaml.safe_load(GENERATION))) == loaded(GENERATION)


def test_paths_are_relative_to_the_file_wherever_it_is(monkeypatch):
    home = Path("o'brien, a=b (copy)").absolute()
    (home / "weights").mkdir(parents=True)
    for name in ("rows.csv", "own.py"):
        Path(name).rename(home / name)
    (home / "suite.yaml").write_text("""
        models: {own: "own.py:sentiment", folder: weights, named: org/model}
        datasets:
          d:
            task: generation
            data: [rows.csv, {c: "rows.csv:2"}]
            input: a
            target: b
            by: kind=rows.csv:a
            metrics: ["mine=own.py:Optimism", comet(model=weights), bertscore(model=org/model)]
    """)
    suite = load_suite(home.relative_to(Path.cwd()) / "suite.yaml")
    monkeypatch.chdir("/")
    entry = suite.datasets["d"]
    paths = [f"{home}/own.py:sentiment", f"{home}/weights", "org/model"]
    assert [model.path for model in suite.models.values()] == paths
    assert (entry.data.table, entry.data.columns) == (f"{home}/rows.csv", {"c": f"{home}/rows.csv:2"})
    assert entry.by == [f"kind={home}/rows.csv:a"]
    ((label, own),), ((_, comet),), ((_, bertscore),) = map(resolve, entry.metrics)
    assert (label, type(own).__name__, comet.model, bertscore.model) == ("mine", "Optimism", *paths[1:])
    (home.parent / "resolved.yaml").write_text(resolved_yaml(suite))
    assert load_suite(home.parent / "resolved.yaml") == suite


def test_the_resolved_suite_has_its_format_and_the_defaults_of_its_task():
    assert yaml.safe_load(resolved_yaml(loaded(GENERATION))) == {
        "format": 1,
        "models": {"m": {"path": "org/model", "gpus": 1, "dtype": "float32", "trust_remote_code": False}},
        "datasets": {
            "d": {
                "task": "generation",
                "data": str(Path("rows.csv").resolve()),
                "prompt": "{a}",
                "target": ["b"],
                "seed": 0,
                "answer_separator": " ",
                "shot_separator": "\n\n",
                "max_new_tokens": 256,
                "temperature": 0.0,
                "top_p": 1.0,
                "metrics": ["exact_match", "bleu", "chrf"],
                "ragged": False,
            }
        },
    }


@settings(max_examples=40, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(["null", "<<", *"~ :#'\"\\\n\r\t\0é😀\u2028\x85\ufeff"]), min_size=1).map(
        "".join
    )
)
def test_any_text_survives_resolving(text):
    tree = yaml.safe_load(GENERATION)
    tree["datasets"]["d"] |= {"system": text, "stop": [text], "answer_separator": text[1:]}
    suite = parse_suite(tree, Path())
    assert loaded(resolved_yaml(suite).encode()) == suite


def test_all_problems_come_at_once_each_with_its_line():
    message = refusal("""\
        models:
          m: {path: org/model, dtyp: bfloat16}
        datasets:
          d:
            task: generation
            data: row.csv
            prompt: "{a}"
            window: 8
            limit: 0
            prompt: "{b}"
            models: [n]
        groups:
          all: [d, e]
    """)
    assert message.splitlines() == [
        "There are 7 problems:",
        "  suite.yaml, line 2: models.m.dtyp: There is no such key. Did you mean 'dtype'?",
        "  suite.yaml, line 6: datasets.d.data: Cannot read row.csv: No such file or directory. "
        "Did you mean 'rows.csv'?",
        "  suite.yaml, line 8: datasets.d.window: `window` is only for perplexity and question_answering, not "
        "generation. Leave it out.",
        "  suite.yaml, line 9: datasets.d.limit: It is 0, but must be at least 1.",
        "  suite.yaml, line 10: datasets.d.prompt: It is already on line 7. Rename one, or delete it.",
        "  suite.yaml, line 11: datasets.d.models: There is no model 'n'. The models are 'm'.",
        "  suite.yaml, line 13: groups.all: There is no dataset 'e'. The datasets are 'd'.",
    ]


def as_task(task, *lines):
    return "\n    ".join(
        [GENERATION.partition("    task")[0] + f"    task: {task}", "data: rows.csv", *lines]
    )


BOMB = "x-0: &a0 [a, a]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
MERGES = "x-0: &a0 {}\n" + "".join(f"x-{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "needs the keys `models` and `datasets`"),
        ("a,b\n1,2\n", "is not a suite"),
        ("format: 2\n" + GENERATION, "has format '2'.*Upgrade"),
        ("models: [a, b]\ndatasets: {}", "line 1: models: It is a list.*\n.*line 2: datasets: It is empty"),
        (GENERATION.replace("  m:", "\tm:"), "line 2: .*spaces, not tabs"),
        (GENERATION.replace("task: ", "task:\xa0"), "Line 5 has a no-break space"),
        (GENERATION + "---\nmodels: {}\n", "line 9: .*one document"),
        (f"```yaml\n{GENERATION}```\n", "line 1: .*code fence"),
        (with_keys("system: café").encode("cp1252"), "line 9: this is not UTF-8"),
        (with_keys("system: a\x1bb"), "line 9: the control character U\\+001B"),
        (with_keys('system: "\\ud800"'), "line 9: .*half a character"),
        (with_keys('system: "\\U99999999"'), "names no character"),
        (with_keys('extract: "(\\d+)"'), "line 9: .*backslash"),
        (with_keys("system: Answer: yes"), "line 9: not valid YAML.*double quotes"),
        (with_keys("system: {a}"), "line 9: datasets.d.system: It is a mapping, but must be text. Put it in"),
        (with_keys("stop: ###"), "line 9: datasets.d.stop: It has no value"),
        (with_keys("system: !!python/object/apply:os.getpid []"), "line 9: .*is a YAML tag"),
        (with_keys("stop: &loop [*loop]"), "alias in itself"),
        pytest.param(BOMB, "over 100,000 values", id="bomb"),
        pytest.param(MERGES, "over 100,000 values", id="merges"),
        pytest.param("- " * 2000, "nested deeper", id="deep"),
        pytest.param("#" * 2**21, "over 1 MiB", id="large"),
        (with_keys("temperature: nan"), "temperature: It is 'nan', but must be a finite number"),
        (with_keys("limit: many"), "limit: It is 'many', but must be a whole number"),
        (with_keys("top_p: 0.9"), "greedy unless `temperature`"),
        (with_keys("extract: (a"), "extract.prediction: .*not a regular expression"),
        (with_keys("metrics: [bleu(]"), "metrics: .*closing \\) is missing"),
        (with_keys("metrics: gone.py:Score"), "There is no file gone.py"),
        (with_keys("metrics: comet(model=./gone)"), "There is no folder gone"),
        (with_keys("until: x"), "Did you mean 'stop'"),
        (with_keys("delimiter: ab"), "`delimiter` is 'ab'"),
        (with_keys("hub: {name: org/data, split: test}"), "`data` or `hub`, not both"),
        (with_keys("few_shot: {count: 2, split: train}"), "few_shot.split: A split is only for `hub`"),
        (with_keys("few_shot: {cont: 2}"), "`count` is missing.*\n.*Did you mean 'count'"),
        (GENERATION.replace("data: rows.csv", "hub: org/data"), "hub: `split` is missing"),
        (GENERATION.replace("data: rows.csv", "data: [rows.csv, rows.csv]"), "a list of one table"),
        (GENERATION.replace("{a}", "{a"), "prompt: The { at character 1"),
        (GENERATION.replace("{a}", "a"), "every sample would get the same prompt"),
        (GENERATION.replace("{a}", f"{{{ROOT}/README.md:1}}"), "A prompt reads no file"),
        (GENERATION + "groups: {d: [d]}", "A dataset has this name too"),
        (GENERATION + "slurm: {partiton: gpu}", "slurm.partiton: .*Did you mean 'partition'"),
        (GENERATION + "slurm: {time: 90}", "line 9: slurm: time is '90'"),
        (as_task("multiple-choice"), "Did you mean 'multiple_choice'"),
        (as_task("classification", "target: b"), "line 4: datasets.d: A Hugging Face model needs `input`"),
        (as_task("classification", "input: [a, b, a]"), "needs `target`.*\n.*at most 2"),
        (as_task("multiple_choice", "input: a", "target: b"), "needs `choices`"),
        (as_task("perplexity", "window: 8", "stride: 9"), "tokens would be skipped"),
        (with_model("own.py"), "Write own.py:name"),
        (
            with_model("{path: 'own.py:sentiment', dtype: float16}"),
            "`dtype` is only for a Hugging Face model",
        ),
        (with_model("{path: org/model, retries: 2}"), "`retries` is only for an endpoint"),
        (with_model("{path: a, url: 'http://localhost/v1', gpus: 1}"), "its own GPUs"),
        (with_model("http://localhost/v1"), "address as `url`"),
    ],
    ids=lambda value: "" if "\n" in str(value) or isinstance(value, bytes) else value[:40],
)
def test_a_bad_file_is_refused_with_its_place_and_the_remedy(text, expected):
    assert re.search(expected, refusal(text if isinstance(text, bytes) else text.encode()))


@pytest.mark.parametrize(
    "options",
    [
        "url: 'http://me:sk-secret@localhost/v1'",
        "url: 'http://localhost/v1?key=sk-secret'",
        "url: 'http://localhost/v1', api_key: sk-secret",
        "url: 'http://localhost/v1', key_variable: sk-secret",
    ],
)
def test_a_key_in_the_file_is_refused_and_not_repeated(options):
    message = refusal(with_model(f"{{path: a, {options}}}"))
    assert "key_variable" in message
    assert "secret" not in message


def test_flags_are_spoken_of_as_flags():
    def parsed(model, **dataset):
        dataset = {"task": "classification", "data": "-", "target": ["b"]} | dataset
        return parse_suite({"models": {"m": model}, "datasets": {"d": dataset}}, Path(), flags=True)

    entry = parsed("own.py:sentiment", seed=0, stop=[], metrics=[], prompt=None).datasets["d"]
    assert (entry.data.table, entry.metrics) == ("-", ["accuracy"])
    with pytest.raises(InputError) as refused:
        parsed("org/model", max_new_tokens=5, delimiter="ab", limit=0)
    assert sorted(str(refused.value).splitlines()[1:]) == [
        "  --delimiter is 'ab'. Give one ASCII character, or 'tab'.",
        "  --limit: It is 0, but must be at least 1.",
        "  --max-new-tokens is only for generation and multiple_choice, not classification. Leave it out.",
        "  A Hugging Face model needs --input COLUMN: once for one text, or twice for a pair. "
        "For images, give --image.",
    ]
    with pytest.raises(InputError, match=r"^--model own.py does not say what to call in that file"):
        parsed("own.py")


WORDS = st.sampled_from(
    ["rows.csv", "a", "{a}", "1", "-1", "", "generation", "own.py:x", "\0", "~nobody", "x" * 300]
)
KEYS = st.sampled_from(["count", "data", "texts", "name", "split", "target", "options", "setup", "time", "a"])
VALUES = st.recursive(
    st.none() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
PLACES = st.sampled_from(
    [
        *(("datasets", "d", key) for key in DATASET_KEYS),
        *(("models", "m", key) for key in ModelEntry.model_fields),
        *((key,) for key in ("format", "models", "datasets", "groups", "slurm")),
        ("models", "m"),
        ("datasets", "d"),
    ]
)


@settings(max_examples=80, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(PLACES, VALUES)
@example(("models", "m", "files"), [])
def test_any_value_anywhere_is_refused_or_survives_resolving(place, value):
    tree = parent = yaml.safe_load(with_model("{path: org/model}"))
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    try:
        suite = parse_suite(tree, Path())
    except InputError:
        return
    assert loaded(resolved_yaml(suite).encode()) == suite


def test_the_manual_has_every_key():
    page = (ROOT / "docs/suite-file.md").read_text()
    assert [key for key in DATASET_KEYS if f"`{key}`" not in page] == []


def test_an_included_file_has_its_own_paths_and_yields_key_by_key():
    Path("common").mkdir()
    Path("common/rows.csv").write_text("a,b\nz,w\n")
    Path("common/base.yaml").write_text(
        GENERATION + "    limit: 5\n    system: Hello\nslurm: {partition: gpu}\n"
    )
    suite = loaded("include: common/base.yaml\nmodels: {n: org/other}\ndatasets: {d: {limit: 2}}")
    entry = suite.datasets["d"]
    assert (list(suite.models), entry.limit, entry.system, suite.slurm.partition) == (
        ["m", "n"],
        2,
        "Hello",
        "gpu",
    )
    assert entry.data.table == str(Path("common/rows.csv").resolve())
    assert loaded(resolved_yaml(suite)).datasets == suite.datasets
    Path("common/base.yaml").write_text("include: ../suite.yaml")
    assert "includes itself" in refusal("include: common/base.yaml")


def test_an_included_benchmark_is_overridden_and_grouped_by_its_bare_name():
    Path("base.yaml").write_text(
        "models: {m: org/model}\ndatasets: {qa: {benchmark: truthfulqa, batch_size: 3}}"
    )
    for again in ("", "benchmark: truthfulqa, "):
        suite = loaded(
            f"include: base.yaml\ndatasets: {{'qa:mc2': {{limit: 1}}, qa: {{{again}limit: 2}}}}\n"
            "groups: {all: [qa]}"
        )
        assert suite.groups["all"] == list(suite.datasets)
        assert [each.limit for each in suite.datasets.values()] == [2, 1]
        assert {each.batch_size for each in suite.datasets.values()} == {3}


@pytest.mark.parametrize("included", ["truthfulqa", "'glue:cola'"])
def test_another_benchmark_inherits_no_key_of_the_included_one(included):
    Path("base.yaml").write_text(f"datasets: {{d: {{benchmark: {included}}}}}")
    own = "models: {m: org/model}\ndatasets: {d: {benchmark: 'glue:rte'}}"
    assert loaded(f"include: base.yaml\n{own}").datasets == loaded(own).datasets


def test_naming_the_included_benchmark_again_keeps_its_keys():
    Path("base.yaml").write_text("models: {m: org/model}\ndatasets: {d: {benchmark: gpqa, limit: 3}}")
    assert loaded("include: base.yaml\ndatasets: {d: {benchmark: gpqa}}").datasets["d"].limit == 3


def test_a_whole_benchmark_is_added_beside_its_included_subjects():
    subjects = {name: {"benchmark": name} for name in ("mmlu:anatomy", "mmlu:virology")}
    Path("base.yaml").write_text(json.dumps({"models": {"m": "org/model"}, "datasets": subjects}))
    assert list(loaded("include: base.yaml\ndatasets: {mmlu: {benchmark: mmlu}}").datasets) == [
        *subjects,
        "mmlu",
    ]


def test_a_key_replaces_its_included_alternative():
    Path("base.yaml").write_text(GENERATION.replace('prompt: "{a}"', 'template: "{{ a }}"'))
    entry = loaded(
        "include: base.yaml\ndatasets: {d: {prompt: '{a}?', hub: {name: a/b, split: test}}}"
    ).datasets["d"]
    assert (entry.prompt, entry.template, entry.data) == ("{a}?", None, None)
    Path("base.yaml").write_text("models: {m: org/model}\ndatasets: {d: {benchmark: mmlu}}")
    included = loaded("include: base.yaml\ndatasets: {d: {prompt: '{question}'}}")
    direct = loaded("models: {m: org/model}\ndatasets: {d: {benchmark: mmlu, prompt: '{question}'}}")
    assert included.datasets == direct.datasets


def test_options_that_are_passed_on_keep_their_types():
    options = "{a: false, b: 'false', c: [0.5, 3, low], d: null}"
    suite = loaded(with_model(f"{{path: a, url: 'http://localhost/v1', extra_body: {options}}}"))
    assert suite.models["m"].spec().extra_body == {"a": False, "b": "false", "c": [0.5, 3, "low"], "d": None}
    assert loaded(resolved_yaml(suite)) == suite
