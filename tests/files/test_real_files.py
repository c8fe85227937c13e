import csv
import json

import numpy as np
import pytest

from samescore._files import Field, open_lines, open_table, read, read_whole
from tests.files.reading import column, columns


@pytest.mark.parametrize(
    ("name", "header", "count"),
    [
        ("glue/SST-2/dev.tsv", True, 872),
        ("glue/CoLA/dev.tsv", False, 1043),
        ("glue/STS-B/dev.tsv", True, 1500),
        ("wmt24/cs-uk/documents.tsv", False, 2317),
        ("wmt24/en-de/documents.tsv", False, 998),
        ("model-outputs/sst2-distilbert-logits.tsv", True, 872),
    ],
)
def test_a_published_tsv_gives_every_cell_verbatim(data, name, header, count):
    with (data / name).open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[header:]
    found, _ = columns(data / name, dict.fromkeys(range(1, len(rows[0]) + 1), "text"))
    assert len(rows) == count
    assert [list(row) for row in zip(*found.values(), strict=True)] == rows


def test_cola_has_its_721_acceptable_sentences(data):
    assert sum(column(data / "glue/CoLA/dev.tsv", "2", "labels")) == 721


def test_imagenet_predictions_are_labels_and_their_confidences_are_scores(data):
    path = data / "imagenet-top1/gluon_senet154.csv"
    found, notes = columns(path, {"true_label": "labels", "pred_label": "auto", "confidence": "auto"})
    assert np.array_equal(np.transpose(list(found.values())), np.loadtxt(path, delimiter=",", skiprows=1))
    assert [type(values[0]) for values in found.values()] == [int, int, float]
    assert not notes


@pytest.mark.parametrize("name", ["cifar10", "imdb", "mnist"])
def test_saved_class_scores_pair_with_saved_labels(data, name):
    paths = [data / f"classifier-outputs/{name}_test_set_{part}.npy" for part in ("pyx", "original_labels")]
    chunk = read({path.name: Field(open_table(path), None, "auto") for path in paths})
    assert [values.dtype for values in chunk.values.values()] == [np.float64, np.int64]
    assert all(np.array_equal(chunk[path.name], np.load(path)) for path in paths)


def test_piqa_pairs_its_questions_with_a_file_of_labels(data):
    goals, labels = open_table(data / "piqa/valid.jsonl"), open_table(data / "piqa/valid-labels.lst")
    chunk = read({"goal": Field(goals, "goal", "text"), "label": Field(labels, None, "labels")})
    assert len(chunk) == 1838
    assert np.array_equal(chunk["label"], np.loadtxt(data / "piqa/valid-labels.lst"))


def test_agieval_keeps_its_lists_and_nulls(data):
    path = data / "agieval/gaokao-english.jsonl"
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert read_whole(open_table(path)) == {key: [row[key] for row in rows] for key in rows[0]}


def test_the_empty_outputs_of_a_translation_system_are_samples(data):
    lines = read({"x": Field(open_lines(data / "wmt24/en-de/systems/Occiglot.txt"), None, "text")})["x"]
    assert (len(lines), lines.count("")) == (998, 86)
