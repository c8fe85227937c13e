"""Suite files and their prompts. Loading one reads no data and starts no model."""

import contextlib
import json
import string

import pytest
import yaml
from hypothesis import strategies as st

from samescore._errors import InputError
from samescore._suite.config.file import load_suite, resolved_yaml
from samescore._suite.config.tree import read_tree
from samescore._tasks._template import Template
from tests.fuzz.budget import fuzz
from tests.fuzz.mutation import ODD_VALUES, changed, changes, edited

SUITE = """
format: 1
x-shared: &shared {data: rows.csv, target: label, limit: 5}
models:
  small: org/small
  own: {path: "own.py:model", gpus: 0, batch_size: 4}
  served: {path: name, url: "http://127.0.0.1:1/v1", timeout: 2.5, key_variable: KEY}
datasets:
  reviews:
    <<: *shared
    task: classification
    input: [text]
    by: [rows.csv:topic]
    metrics: [accuracy, "top=f1(average=binary, classes=[a, 'b c'])", "own.py:Gap(by=1)"]
    models: [small, own]
    delimiter: ","
    encoding: utf-8
  answers:
    task: generation
    data: [rows.csv, {source: lines.txt}]
    prompt: "Say {{this}}:\\n{source}"
    target: label
    few_shot: {count: 2, data: rows.csv}
    extract: {prediction: '(\\d+)'}
    stop: ["\\n"]
    temperature: 0.5
    top_p: 0.9
    seed: 3
  quiz:
    task: multiple_choice
    hub: {name: org/quiz, split: test}
    input: text
    choices: {texts: [yes, no]}
    target: label
    target_is: index
    models: small
  book: {task: perplexity, data: lines.txt, window: 8, stride: 4, models: small}
groups:
  all: [reviews, answers]
slurm: {partition: gpu, setup: [module load x], options: {exclusive: true}}
"""
TREE = read_tree(SUITE.encode(), "suite.yaml").tree
TEXTS = [
    "~",
    "~\0",
    "~absent/x",
    ".",
    "-",
    "null",
    "a" * 300,
    "a" * 300 + ":x",
    "{",
    "{a}",
    "(",
    "(?P<",
    "9" * 5000,
]
TEXTS += [
    "http://[",
    "x.py:y",
    "rows.csv:",
    "generation",
    "small",
    "f1(a=...)",
    "f1(a={1e999})",
    " a\u2028\x85",
    "<<",
    "é",
]
PIECES = st.sampled_from(
    [
        *(bytes([each]) for each in b"[]{},:\"'\\\n\t -#&*!|>?%\0\xff"),
        b"*shared",
        b"<<: ",
        b"\\ud800",
        b"---\n",
    ]
)


@pytest.fixture
def loaded(save):
    for name in ("rows.csv", "lines.txt", "own.py"):
        save(name, "")

    def load(content):
        """A suite that loads must mean the same once it is written out in full."""
        try:
            suite = load_suite(save("suite.yaml", content))
        except InputError as error:
            problem = str(error)
        else:
            assert load_suite(save("resolved.yaml", resolved_yaml(suite))) == suite
            return suite
        assert "suite.yaml" in problem
        return None

    assert load(SUITE)
    return load


@fuzz(25, changes(TREE, lambda old: st.sampled_from([*ODD_VALUES, *TEXTS, *TEXTS])))
def test_a_suite_with_an_odd_part_is_loaded_or_refused(loaded, change):
    loaded(json.dumps(changed(TREE, change)))


@fuzz(25, edited(SUITE.encode(), PIECES))
def test_a_spoilt_suite_is_loaded_or_refused(loaded, content):
    loaded(content)


SCALARS = st.text("a1 :#-'\"\\\n\t{[&*é\u2028\U0001f600\ufeff", max_size=5).filter(lambda text: text != "<<")
TREES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(SCALARS, inner, max_size=2),
    max_leaves=4,
)


@fuzz(20, TREES, st.sampled_from([json.dumps, yaml.safe_dump]))
def test_texts_come_back_from_yaml_and_from_json(tree, dump):
    document = read_tree(dump({"key": tree}).encode(), "suite.yaml")
    assert (document.tree, document.problems) == ({"key": tree}, [])


@fuzz(50, st.text("{{}}ab \n", max_size=10))
def test_a_prompt_is_filled_as_python_would_fill_it_or_is_refused(text):
    try:
        parts = list(string.Formatter().parse(text))
        # Python has a meaning for {} and for braces within braces, and a prompt has none.
        expected = None if any(name == "" or "{" in (name or "") for _, name, _, _ in parts) else parts
    except ValueError:
        expected = None
    found = None
    with contextlib.suppress(InputError):
        template = Template(text)
        found = template.filled({name: [f"{{<{name}>}}"] for name in template.columns}, 1)
    cells = {name: f"{{<{name}>}}" for _, name, _, _ in expected or ()}
    assert found == (None if expected is None else [text.format_map(cells)])
