"""Made-up outputs, and what `--out` stored for them."""

import csv
import json
from pathlib import Path

import numpy as np
from pyarrow import parquet

FORMAT_1 = Path(__file__).parent / "format-1"
HOSTILE = [
    "</script><script>window.broken=1</script>",
    '<img src=x onerror="window.broken=1">',
    "<!--<script>",
    '" onmouseover="window.broken=1',
    "{{ 7 * 7 }} ${7 * 7} &amp;",
    '=HYPERLINK("x","y")',
    "__proto__",
    "evil\u202egnp",
    "W" * 300,
]


def write_csv(path, **columns):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def logits_for(target, classes, skill, seed=0):
    return np.random.default_rng(seed).normal(size=(len(target), classes)) + skill * np.eye(classes)[target]


def document(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def table(folder="out", place=0):
    return parquet.read_table(Path(folder, document(folder)["results"][place]["samples"]["file"])).to_pydict()


def csv_rows(folder="out"):
    with Path(folder, document(folder)["results"][0]["samples"]["csv"]).open(
        newline="", encoding="utf-8-sig"
    ) as file:
        return list(csv.DictReader(file))
