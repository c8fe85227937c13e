"""Signatures, attributes, result keys, flags, suite keys and JSON fields are those of tests/public-surface.txt."""

import difflib

import pytest

from tests.public_surface import SECTIONS, extends, listing, recorded

# These import the frameworks and the reference libraries.
SLOW = ["Details of results", "Integrations"]


@pytest.mark.parametrize(
    "title", [pytest.param(title, marks=[pytest.mark.slow] * (title in SLOW)) for title in SECTIONS]
)
def test_the_public_surface_is_as_listed(title):
    found = listing(title)
    assert found
    if changes := list(difflib.unified_diff(recorded(title), found, "listed", "found", n=0, lineterm="")):
        advice = (
            "A line with - breaks users' programs. After an addition, run: python -m tests.public_surface"
        )
        pytest.fail("\n".join([*changes, advice]), pytrace=False)


@pytest.mark.parametrize(
    ("old", "new", "holds"),
    [
        ("m.F(*, k=1) extends Metric", "m.F(*, k=1, ties='first') extends Metric", True),
        ("m.F(*, k=1) extends Metric", "m.F(*, k=1, ties) extends Metric", False),
        ("m.F(*, k=1) extends Metric", "m.F(*, k=10, ties='first') extends Metric", False),
        ("m.f(a, k=1)", "m.f(a, ties=0, k=1)", False),
        ("samescore report PATH (required)", "samescore report PATH (repeatable) (required)", True),
        ("samescore report PATH (repeatable)", "samescore report PATH", False),
        ("samescore run --task b|a = 'a'", "samescore run --task a|b|c = 'a'", True),
        ("samescore run --task b|a = 'a'", "samescore run --task a|b|c = 'c'", False),
        ("task, one of a, b", "task, one of a, c, d", False),
        ("samescore score --workers INT = 1", "samescore score --workers INT", False),
    ],
)
def test_a_line_is_extended_only_by_additions(old, new, holds):
    assert extends(new, old) == holds
