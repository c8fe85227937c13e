"""Signatures, attributes, result keys, flags, suite keys and JSON fields are those of tests/public-surface.txt."""

import difflib

import pytest

from tests.public_surface import SECTIONS, recorded

# These import the frameworks and the reference libraries.
SLOW = ["Details of results", "Integrations"]


@pytest.mark.parametrize(
    "title", [pytest.param(title, marks=[pytest.mark.slow] * (title in SLOW)) for title in SECTIONS]
)
def test_the_public_surface_is_as_listed(title):
    found = list(SECTIONS[title]())
    assert found
    if changes := list(difflib.unified_diff(recorded(title), found, "listed", "found", n=0, lineterm="")):
        advice = (
            "A line with - breaks users' programs. After an addition, run: python -m tests.public_surface"
        )
        pytest.fail("\n".join([*changes, advice]), pytrace=False)
