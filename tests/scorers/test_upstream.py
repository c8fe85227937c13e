"""Against `unbabel-comet` itself, which runs in the environment that `make test-upstream` creates."""

import json
import subprocess
from pathlib import Path

import pytest

from samescore.scorers import BertScore, Comet
from tests.scorers import tiny

ROOT = Path(__file__).resolve().parents[2]

pytestmark = [pytest.mark.upstream, pytest.mark.timeout(1500)]


@pytest.fixture(scope="module")
def real(data):
    """Real segments, among them an empty output and texts that exceed 512 tokens alone or together."""
    files = ("source.txt", "systems/Occiglot.txt", "refA.txt")
    rows = list(zip(*((data / "wmt24/en-de" / name).read_text().split("\n") for name in files), strict=True))[
        1:-1
    ]
    paragraphs = [[" ".join(column) for column in zip(*rows[:count], strict=True)] for count in (6, 16)]
    return [*rows[::50], next(row for row in rows if not row[1]), *paragraphs]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, real):
    folder = tmp_path_factory.mktemp("upstream")
    (folder / "real.json").write_text(json.dumps(real))
    command = [ROOT / ".venv-comet/bin/python", "-m", "tests.scorers.comet_oracle", folder]
    subprocess.run(command, cwd=ROOT, check=True, timeout=1400)
    return folder


@pytest.fixture(scope="module")
def upstream(folder):
    return json.loads((folder / "scores.json").read_text())


@pytest.mark.parametrize("kind", tiny.COMETS)
def test_a_checkpoint_that_upstream_saved_gives_upstreams_scores(folder, upstream, kind):
    ours = Comet(model=folder / kind).score(tiny.OUTPUTS, tiny.REFERENCES, {"source": tiny.SOURCES})
    assert ours.tolist() == pytest.approx(upstream[kind], abs=1e-5)


@pytest.mark.parametrize("kind", ["real-da", "real-kiwi-xl"])
def test_so_does_one_with_the_real_tokenizer_on_real_text(folder, upstream, real, kind):
    sources, outputs, references = zip(*real, strict=True)
    comet = Comet(model=folder / kind)
    assert comet.score(outputs, references, {"source": sources}).tolist() == pytest.approx(
        upstream[kind], abs=1e-5
    )
    assert "too long" in comet(outputs[-1:], references[-1:], inputs={"source": sources[-1:]}).notes[0]


def test_the_scores_that_the_other_tests_rely_on_are_upstreams(upstream):
    for kind, scores in tiny.upstream_scores().items():
        assert scores == pytest.approx(upstream[kind], abs=2e-6)


def test_prefix_space_gives_the_bertscore_of_transformers_4(upstream, real):
    _, outputs, references = zip(*real, strict=True)
    ours = BertScore(model="FacebookAI/roberta-base", prefix_space=True).score(outputs, references)
    assert ours.tolist() == pytest.approx(upstream["bertscore"], abs=1e-5)
