"""A folder of results, whose results.json was edited or damaged, becomes a page or an `InputError`."""

import json
import re
import shutil

import pytest
from hypothesis import strategies as st

from samescore._errors import InputError
from samescore._report import page
from tests.fuzz.budget import fuzz
from tests.fuzz.mutation import ODD_VALUES, changed, changes, edited
from tests.report.folders import FORMAT_1

MARKUP = '"></script><fuzz>'
STORED = (FORMAT_1 / "results.json").read_bytes()
DOCUMENT = json.loads(STORED) | {
    "groups": [
        {
            "model": model,
            "group": "all",
            "datasets": ["tickets.csv"],
            "count": 24,
            "pooled": {"accuracy": 0.5},
            "mean": {"accuracy": 0.25},
            "notes": ["a note"],
        }
        for model in ("small", "large")
    ],
    "failures": [
        {"model": "huge", "dataset": "kites.txt", "stage": "predict", "error": "no memory", "log": "a.log"}
    ],
}
for result in DOCUMENT["results"]:  # Most of the document is points, and a few serve as well.
    for curve in result["plots"].get("roc", {}).get("curves", []):
        del curve["points"][2:]


@pytest.fixture(scope="module")
def page_from(tmp_path_factory):
    folder = shutil.copytree(FORMAT_1, tmp_path_factory.mktemp("results") / "out")
    environment = page._environment()

    def written(content):
        (folder / "results.json").write_bytes(content)
        try:
            return page.page_of(folder).encode().decode()
        except InputError as error:
            problem = str(error)
        assert str(folder) in problem
        return ""

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            page, "_environment", lambda: environment
        )  # Compiling the templates is most of a page's cost.
        assert written(json.dumps(DOCUMENT).encode())
        yield written


def odd_values(old):
    if isinstance(old, str):
        return st.sampled_from(
            [MARKUP, "", "\0", "\udc80", "id", "accuracy", "score", "label", "prediction", "large"]
        )
    return st.sampled_from(
        [value for value in ODD_VALUES if isinstance(value, int | float) == isinstance(old, int | float)]
    )


@fuzz(40, changes(DOCUMENT, odd_values))
def test_a_document_with_an_odd_part_gives_a_sound_page_or_is_refused(page_from, change):
    html = page_from(json.dumps(changed(DOCUMENT, change)).encode())
    assert "<fuzz>" not in html
    assert not re.search(r'="[^"]*\b(nan|inf)\b', html)


@fuzz(
    20,
    edited(
        STORED, st.sampled_from([b"-", b"e308", b'"', b"\xff", b"[" * 5000, b"\\ud800", MARKUP[1:].encode()])
    ),
)
def test_a_damaged_document_gives_a_page_or_is_refused(page_from, content):
    assert "<fuzz>" not in page_from(content)
