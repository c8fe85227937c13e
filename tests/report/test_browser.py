"""The page in headless Chromium."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import samescore as ss
from samescore._report.build import build_document
from samescore._report.document import Run
from samescore._report.entry import Entry
from samescore._report.folder import save_results
from samescore._report.samples import SampleTable
from samescore._report.uncertainty import Uncertainty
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
        assert HOSTILE[1] in page.text_content(".leaderboard")
        assert "\u202e" not in page.text_content(".slices")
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


def entry_of(model, dataset, prediction, target, metric=None, slices=None, **columns):
    metric = metric or ss.metrics.Accuracy()
    samples = SampleTable([metric])
    samples.add(np.arange(len(target)), prediction, target, slices=slices, **columns)
    result = metric(prediction, target, slices=slices)
    entry = Entry(model, dataset, "v", "test", result, {}, 1, by=list(slices or ()), samples=samples)
    Uncertainty().add_intervals(entry)
    return entry


def save(entries):
    save_results(Path("out"), build_document(entries, run=Run()), entries)


def fields(item):
    return dict(
        zip(item.locator("dt").all_text_contents(), item.locator("dd").all_text_contents(), strict=True)
    )


def test_a_sample_shows_what_the_model_received_and_gave(samescore, opened):
    questions = ["Who’s  there?", "Name a <b>colour</b>.\n" + "Be brief. " * 200 + "Go"]
    write_csv("data.csv", q=questions, a=["7", "8"])
    Path("model.py").write_text(
        "import json\n"
        "def reply(batch):\n"
        "    open('received', 'a').writelines(json.dumps(each) + '\\n' for each in batch['prompt'])\n"
        "    return ['<think>maybe 3</think>so 7'] * len(batch['prompt'])"
    )
    flags = ["--task", "generation", "--prompt", "Q: {q}\nA: ", "--target", "a", "--extract", r"\d+"]
    samescore(
        "run",
        "--model",
        "model.py:reply",
        "--data",
        "data.csv",
        *flags,
        "--executor",
        "inline",
        "--out",
        "out",
    )
    received = set(map(json.loads, Path("received").read_text().splitlines()))
    with opened() as page:
        inputs = page.locator("dt:text-is('model input') + dd bdi")
        assert set(inputs.all_text_contents()) == received
        wrong = page.locator(".samples li").first
        reasoning = wrong.locator("dt:text-is('reasoning') + dd bdi")
        assert (reasoning.text_content(), reasoning.is_visible()) == ("maybe 3", False)
        assert (fields(wrong)["output"], fields(wrong)["answer"]) == ("<think>maybe 3</think>so 7", "7")
        long = wrong.locator("bdi:has(button)")
        assert long.text_content().endswith("Be brief. Go\nA: ")
        assert len(long.text_content()) < 700
        long.locator("button").click()
        assert fields(wrong)["prompt"] in received
        page.fill("[name=search]", "who's")
        assert (ids(page), page.locator("mark").first.text_content()) == (["#0"], "Who’s")


def test_options_are_shown_by_their_text_and_reasons_for_the_chosen_models_only(opened):
    options = [["iron", "mercury", "tin"]] * 2
    save(
        [
            entry_of(
                model,
                "exam",
                np.eye(3)[[1, chosen]],
                [1, 1],
                texts={"options": options, "judge_reason": [f"{model} said so"] * 2},
            )
            for model, chosen in {"first": 1, "second": 2, "third": 0}.items()
        ]
    )
    with opened() as page:
        page.select_option("[name=model]", label="second")
        item = page.locator(".samples ol.card > li").first
        assert item.locator(".options li").all_text_contents() == ["iron", "mercuryright", "tinchosen"]
        assert (fields(item)["judge reason"], "third" in item.text_content()) == ("second said so", False)
        page.select_option("[name=view]", "disputed")
        page.select_option("[name=other]", label="third")
        assert item.locator(".options .tag").all_text_contents() == [
            "chosen by third",
            "right",
            "chosen by second",
        ]
        page.fill("[name=search]", "first said")
        assert ids(page) == []


def test_after_back_the_controls_and_the_list_agree(samescore, browser):
    save(
        [entry_of(model, "d", np.arange(9) != wrong, [True] * 9) for model, wrong in {"a": 3, "b": 5}.items()]
    )
    samescore("report", "out")
    with browser.new_page(offline=True) as page:
        page.goto(Path("out/report.html").absolute().as_uri())
        page.select_option("[name=model]", label="b")
        page.goto("about:blank")
        page.go_back()
        page.wait_for_function("() => new Promise((done) => setTimeout(() => done(true), 100))")
        assert ids(page)[0] == ["#3", "#5"][int(page.input_value("[name=model]"))]


def test_the_winner_comes_first_and_headers_stay_in_view(opened):
    save(
        [
            entry_of(
                f"organisation/checkpoint_{model}",
                f"dataset {dataset}",
                np.arange(40) < 8 + 4 * model,
                [True] * 40,
            )
            for dataset in range(22)
            for model in range(6)
        ]
    )
    with opened(width=375) as page:
        assert page.evaluate(FITS)
        assert page.inner_text(".verdict").startswith(
            "organisation/checkpoint_5 is first, and significantly ahead"
        )
        assert page.text_content("#overview thead th:nth-child(2)") == "organisation/checkpoint_5"
        assert page.locator("#overview tbody tr").first.locator("span.loss").count() == 4
        page.wait_for_selector("#overview :text('more columns → and rows ↓')")
        box = page.locator("#overview .scroll")
        box.evaluate("box => box.scrollTo(9999, 9999)")
        frame, header, label = (
            each.bounding_box() for each in (box, box.locator("thead th").last, box.locator("tbody th").last)
        )
        assert (abs(header["y"] - frame["y"]) < 3, abs(label["x"] - frame["x"]) < 3) == (True, True)
        page.click("#overview a[href='#dataset-22']")
        page.wait_for_selector("#dataset-22 .samples li", state="attached")
        assert page.get_attribute("#dataset-22 .dataset a", "href") == "#overview"


def test_small_datasets_leave_their_room_to_large_ones_and_a_cut_list_says_what_it_lacks(opened, monkeypatch):
    monkeypatch.setattr("samescore._report.page._ROOM", 100_000)
    inputs = {"text": [f"{row} {'word ' * 40}" for row in range(2000)]}
    small = [entry_of("m", f"small {number}", [1], [1]) for number in range(9)]
    save([entry_of("m", "large", np.arange(2000) % 2, [1] * 2000, inputs=inputs), *small])
    with opened() as page:
        status = page.text_content("#dataset-1 [role=status]")
        held = int(status.partition("holds the ")[2].split()[0])
        assert 300 < held < 500  # A tenth of the room would hold 40.
        assert f"lacks {1000 - held} of the 1,000 errors" in status


def test_class_names_slices_and_infinite_scores_read_rightly(opened):
    names = [f"a class with a very long name, number {number}" for number in range(3)]
    save(
        [
            entry_of("m", "classes", names, names, slices={"size": ["10", "9", "100"]}),
            entry_of("m", "scores", [0.0, 0.5], [1, 0], ss.metrics.Auroc()),
            entry_of("m", "diverged", [1e200, 0.0], [0.0, 0.0], ss.metrics.Mse()),
        ]
    )
    with opened(width=375) as page:
        assert page.locator("#dataset-1 .matrix tbody .name").all_text_contents() == names
        assert page.locator(".slices tbody .name").all_text_contents() == ["9", "10", "100"]
        assert page.text_content("#dataset-3 .leaderboard .score") == "∞"
        assert "A ROC curve needs scores" in page.text_content("#dataset-1 .plots")
        assert "threshold=" in page.text_content("#dataset-2 .plots")
