"""The manual stays true: its examples run, what it names exists, and its table is the code's."""

import doctest
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest
import typer
import yaml

from samescore._cli import application
from samescore._specs import catalogue
from samescore._suite.config.file import load_suite
from samescore._suite.from_suite import work_of
from tests import metric_table
from tests.cli.conftest import samescore  # noqa: F401
from tests.docs import stand_ins
from tests.docs.blocks import PAGES, ROOT, anchors_of, examples_of, links_of, spans_of
from tests.docs.exceptions import ELSEWHERE, NOWHERE
from tests.docs.outputs import REAL
from tests.download_models import MODELS
from tests.ranks import clean_environment

EXAMPLES = [example for page in PAGES for example in examples_of(page)]
COMMANDS = typer.main.get_command(application()).commands
TESTS = "\n".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
# Their libraries take seconds to import.
SLOW_TOPICS = ["graphs", "lightning", "torchmetrics", "trainer-and-accelerate"]


def is_excepted(example):
    parts = [*ELSEWHERE.get(example.page, ()), *NOWHERE.get(example.page, ())]
    return any(part in example.text for part in parts)


def is_slow(example):
    loads = [*MODELS, "examples/suite.yaml", "python examples/"]
    return example.topic in SLOW_TOPICS or (
        example.language != "yaml" and any(each in example.text for each in loads)
    )


def sittings():
    """Each topic's examples, with those that are slow apart."""
    for topic in dict.fromkeys(each.topic for each in EXAMPLES):
        for slow in (False, True):
            if chosen := [
                each
                for each in EXAMPLES
                if each.topic == topic and not is_excepted(each) and is_slow(each) == slow
            ]:
                yield pytest.param(topic, chosen, id=topic + "-slow" * slow, marks=[pytest.mark.slow] * slow)


def words_of(command):
    """As the reader's shell expands them."""
    script = f"printf '%s\\0' {command}"
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.split(
        "\0"
    )[:-1]


def assert_same_shape(shown, real, where):
    """An empty mapping or list stands for any."""
    assert type(shown) is type(real), where
    if shown and isinstance(shown, dict):
        if not all(isinstance(each, float) for each in real.values()):  # Scores, under any keys.
            assert shown.keys() == real.keys(), where
        for key in shown.keys() & real.keys():
            assert_same_shape(shown[key], real[key], f"{where}.{key}")
    elif shown and isinstance(shown, list):
        assert_same_shape(shown[0], real[0], f"{where}[0]")


class Reader:
    """Follows one page from top to bottom. Each method takes an example in the language of its name."""

    def __init__(self, run):
        self.names, self._run, self._top = {"__name__": "__main__"}, run, Path.cwd()

    def python(self, example):
        exec(compile(example.numbered, PAGES[example.page], "exec"), self.names)

    def pycon(self, example):
        test = doctest.DocTestParser().get_doctest(
            example.numbered, {}, example.page, str(PAGES[example.page]), 0
        )
        test.globs = self.names
        outcome = doctest.DocTestRunner().run(test, clear_globs=False)
        assert outcome.attempted
        assert not outcome.failed

    def sh(self, example):
        program, *arguments = words_of(example.text)
        if program == "cd":
            os.chdir(*arguments)
        elif program == "python":
            subprocess.run([sys.executable, *arguments], env=clean_environment(), check=True, timeout=300)
        else:
            assert program == "samescore", (
                "Only cd, python and samescore are run. See tests/docs/exceptions.py."
            )
            ran = self._run(*arguments)
            assert ran.status == 0, ran.err
            assert ran.out

    def yaml(self, example):
        """A part of a suite is made whole. Its data is read, and its prompts and metrics are checked."""
        os.chdir(self._top / "examples")
        stand_ins.suite_files()
        text, keys = example.text, yaml.safe_load(example.text).keys()
        if not keys & {"models", "datasets", "groups", "slurm"}:
            text = "datasets:\n" + textwrap.indent(text, "  ")
        elif "datasets" not in keys:
            text += "datasets: {d: {task: generation, data: reviews.tsv, input: review, target: label}}\n"
        Path("shown.yaml").write_text(text + "models: {m: org/model}\n" * ("models" not in keys))
        work = work_of(load_suite("shown.yaml"), limit=None, batch_size=None, flags=False)
        assert all(pair.dataset.size for pair in work.pairs)
        os.chdir(self._top)

    def json(self, example):
        os.chdir(self._top)
        shown, real = json.loads(example.text), REAL[example.page]()
        assert_same_shape(shown, {key: real[key] for key in shown}, "document")

    def text(self, example):
        """Each line is one of the real output's. Three dots stand for any text."""
        real = REAL[example.page]()
        for line in example.text.splitlines():
            assert re.search(f"(?m)^{'.*'.join(map(re.escape, line.split('...')))}$", real), (
                f"{line}\nnot in\n{real}"
            )


@pytest.mark.parametrize(("topic", "examples"), list(sittings()))
def test_the_examples_run(topic, examples, samescore, monkeypatch):  # noqa: F811
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr("samescore._comm.world._session", None)
    reader = Reader(samescore)
    wants_stand_ins = any(each.language == "python" for each in examples)
    stand_in = wants_stand_ins and getattr(stand_ins, topic.replace("-", "_"), None)
    steps = stand_in(reader.names) if stand_in else iter(())
    with mock.patch.dict(os.environ):
        next(steps, None)
        for example in examples:
            try:
                assert hasattr(Reader, example.language), (
                    "Fence it, as python, pycon, sh, yaml, json or text."
                )
                getattr(reader, example.language)(example)
            except BaseException as error:
                error.add_note(f"In the example at {example}")
                raise
        next(steps, None)


@pytest.mark.parametrize("example", list(filter(is_excepted, EXAMPLES)), ids=str)
def test_an_example_that_is_not_run_here_is_well_formed(example):
    assert example.language in ("python", "sh", "console", "text")
    assert missing_from(example.text) == []
    if example.language == "python":
        compile(example.numbered, PAGES[example.page], "exec")
    elif found := re.search(r"\bsamescore (\w+)(.*)", example.text.replace("\\\n", "")):
        COMMANDS[found[1]].make_context(found[1], shlex.split(found[2], comments=True))


def test_each_exception_is_for_one_example_and_names_a_test_that_exists():
    for page, parts in [*ELSEWHERE.items(), *NOWHERE.items()]:
        for part in parts:
            assert sum(part in each.text for each in examples_of(page)) == 1, (page, part)
    assert [
        name for parts in ELSEWHERE.values() for name in parts.values() if f"def {name}(" not in TESTS
    ] == []


def test_every_file_in_examples_is_used_by_an_example_that_runs_or_by_a_test():
    shown = "\n".join(each.text for each in EXAMPLES if not is_excepted(each))

    def is_used(path):
        spellings = [path.name, f"{path.parent.name}/*{path.suffix}"]
        return any(each in shown for each in spellings) or f'run_example("{path.name}"' in TESTS

    files = [path for path in ROOT.glob("examples/**/*.*") if "__pycache__" not in path.parts]
    assert [path.name for path in files if not is_used(path)] == []


def missing_from(text):
    """The files of this repository and the targets of its Makefile that a text names, and that do not exist."""
    paths = re.findall(r"(?<![\w/])(?:examples|tests|benchmarks|_[a-z]+)/[\w./-]*", text)
    targets = re.findall(r"\bmake ([a-z-]+)", text)
    return [
        each for each in paths if not (ROOT / ("src/samescore" * each.startswith("_")) / each).exists()
    ] + [each for each in targets if f"\n{each}:" not in (ROOT / "Makefile").read_text()]


@pytest.mark.parametrize("page", PAGES)
def test_the_files_targets_and_flags_in_the_text_exist(page):
    spans = spans_of(PAGES[page])
    assert missing_from("\n".join(spans)) == []
    ours = {
        flag
        for each in COMMANDS.values()
        for option in each.params
        for flag in option.opts + option.secondary_opts
    }
    others = {
        "--help",
        "--gres",
        "--gpus-per-node",
        "--mpi",
        "--kill-on-bad-exit",
        "--glue",
        "--piqa",
    }  # Slurm's, and an example's.
    named = [re.findall(r"--[a-z-]+", span) for span in spans if span.startswith(("--", "samescore "))]
    if page == "lm-eval":  # It sets other tools' flags beside ours.
        others |= {
            "--model",
            "--tasks",
            "--include",
            "--num",
            "--apply",
            "--gen",
            "--log",
            "--output",
            "--use",
        }
        others |= {"--write", "--reuse", "--mode"}
    assert {flag for flags in named for flag in flags} - ours - others == set()


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for link in links_of(PAGES[page]):
        if not link.startswith("https://"):
            file, _, anchor = link.partition("#")
            target = PAGES[page].parent / file if file else PAGES[page]
            assert target.exists(), link
            assert not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page_and_counts_the_metrics():
    assert {f"docs/{page}.md" for page in PAGES} - set(links_of(PAGES["README"])) == {"docs/README.md"}
    assert f" {len(catalogue())} metrics " in PAGES["README"].read_text()


def test_the_table_of_metrics_is_up_to_date():
    assert metric_table.PAGE.read_text() == metric_table.render(), "run: python -m tests.metric_table"
