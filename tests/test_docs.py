"""The manual stays true: its examples run, its links lead somewhere, and its table is the code's."""

import doctest
import re
from pathlib import Path

import pytest

from tests import metric_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The other pages start from a reader's own code, and point to scripts under examples/ that tests run.
SELF_CONTAINED = ["classification", "evaluate", "evaluator", "loaders", "own-metrics", "statistics"]


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in SELF_CONTAINED)],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("samescore._comm.world._session", None)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```pycon" in page.read_text()], ids=lambda page: page.name
)
def test_the_transcripts_are_true(page):
    transcript = "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text(), re.DOTALL))
    outcome = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(transcript, {}, page.name, None, 0)
    )
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_table_of_metrics_is_up_to_date():
    assert metric_table.PAGE.read_text() == metric_table.render(), "run: python -m tests.metric_table"
