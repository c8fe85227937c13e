"""The page in headless Chromium."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.report.browser import chromium
from tests.report.folders import FORMAT_1, HOSTILE, document, write_csv

pytestmark = pytest.mark.slow

COLUMNS = ["--prediction", "p", "--target", "t", "--input", "text", "--out", "out"]
FITS = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def opened(samescore, browser):
    """Opens the page of `out`, which must then neither complain nor ask for anything."""

    @contextlib.contextmanager
    def page_of(width=1200, scheme="light"):
        ran = samescore("report", "out")
        assert ran.status == 0, ran.err
        address, events = Path("out/report.html").absolute().as_uri(), []
        with browser.new_page(
            viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True
        ) as page:
            page.on("request", lambda request: events.append(request.url))
            page.on("console", lambda message: events.append(message.text))
            page.on("pageerror", lambda error: events.append(error.message))
            page.goto(address)
            yield page
        assert events == [address]

    return page_of


def ids(page):
    return page.locator(".about > :first-child").all_inner_texts()


def test_samples_are_sorted_searched_and_compared(samescore, opened):
    texts = [f"Sample {'(odd)' if row % 2 else 'even'}" for row in range(50)]
    write_csv("near.csv", text=texts, p=[row / 100 for row in range(50)], t=[0] * 50)
    write_csv("far.csv", text=texts, p=[{3: 9, 8: 20}.get(row, row / 100) for row in range(50)], t=[0] * 50)
    samescore("score", "far.csv", "near.csv", *COLUMNS, "--metrics", "mae")
    with opened() as page:
        assert page.locator(".leaderboard tbody th").all_inner_texts() == ["near", "far"]
        assert ids(page) == [f"#{row}" for row in range(49, 29, -1)]
        page.click("text=Show more")
        assert len(ids(page)) == 40
        page.fill("[name=search]", "SAMPLE (od")
        assert ids(page)[:2] == ["#49", "#47"]
        assert page.inner_text("[role=status]").endswith("25 found.")
        assert page.locator("mark").all_inner_texts()[:2] == ["Sample", "(od"]
        page.fill("[name=search]", "")
        page.select_option("[name=model]", label="far")
        assert ids(page)[:3] == ["#8", "#3", "#49"]
        page.select_option("[name=view]", "disputed")
        assert ids(page) == ["#8", "#3"]
        assert page.inner_text("[role=status]") == "The outputs differ on 2 of 50 samples."


def test_hostile_names_and_samples_stay_text(samescore, opened):
    name, column = f"{HOSTILE[1]}.csv", HOSTILE[0]
    for path, shift in {name: 1, "plain.csv": 0}.items():
        write_csv(path, text=HOSTILE, p=HOSTILE[shift:] + HOSTILE[:shift], t=HOSTILE, **{column: HOSTILE})
    samescore(
        "score", name, "plain.csv", *COLUMNS, "--metrics", "accuracy", "--by", column, "--baseline", name
    )
    tampered = document()
    tampered["failures"] = [
        dict.fromkeys(["model", "dataset", "stage", "error", "log"], text) for text in HOSTILE
    ]
    tampered["results"][0] |= {
        "notes": [*HOSTILE, "\udcff"],
        "signatures": dict.fromkeys(HOSTILE, HOSTILE[0]),
    }
    Path("out/results.json").write_text(json.dumps(tampered))
    with opened(width=375) as page:
        page.select_option("[name=view]", "disputed")
        assert page.evaluate("[window.broken, document.images.length, document.scripts.length]") == [
            None,
            0,
            2,
        ]
        assert page.locator("[onerror], [onmouseover]").count() == 0
        assert set(HOSTILE) <= set(page.locator(".samples bdi").all_text_contents())
        assert HOSTILE[1] in page.inner_text(".leaderboard")
        assert "\u202e" not in page.inner_text(".slices")
        assert page.evaluate(FITS)


def test_the_policy_stops_any_script_but_the_pages_own(samescore, browser):
    shutil.copytree(FORMAT_1, "out")
    samescore("report", "out")
    path = Path("out/report.html").absolute()
    path.write_text(
        path.read_text("utf-8").replace("<main>", "<main><script>window.broken=1</script>"), "utf-8"
    )
    with browser.new_page(offline=True) as page:
        page.goto(path.as_uri())
        assert page.evaluate("window.broken") is None
        assert ids(page)


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (375, "dark")])
def test_a_suites_page_fits_the_screen_in_either_scheme(opened, width, scheme):
    shutil.copytree(FORMAT_1, "out")
    with opened(width, scheme) as page:
        assert page.evaluate(FITS)
        red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
        assert (red < 128) == (scheme == "dark")
        assert page.locator("#overview tbody tr").count() == page.locator(".samples ol").count() == 2
        assert page.inner_text("#overview a.loss") == "failed"
        for plot in (".confusion td.right", ".roc polyline", ".reliability circle", ".bar circle"):
            assert page.locator(plot).first.is_visible()


def test_a_page_of_100_000_samples_is_small_and_has_the_worst(samescore, opened):
    size = 100_000
    texts = [f"sample {row} " + "with a long text " * 12 for row in range(size)]
    for seed, name in enumerate(["a", "b"]):
        errors = np.random.default_rng(seed).permutation(size) / size
        parquet.write_table(pa.table({"text": texts, "p": errors, "t": np.zeros(size)}), f"{name}.parquet")
    samescore("score", "a.parquet", "b.parquet", *COLUMNS, "--metrics", "mae", "--no-intervals")
    with opened() as page:
        assert Path("out/report.html").stat().st_size < 10_000_000
        assert page.locator("*").count() < 1000
        page.select_option("[name=model]", label="b")
        assert ids(page) == [f"#{row}" for row in np.argsort(-errors)[:20]]
        assert "100,000 samples, worst first. This page holds the" in page.inner_text("[role=status]")
