"""Notes on input that contradicts its reading: the same however the samples are split, and none on clean data."""

import numpy as np
import pytest

import samescore as ss
from samescore._store.codec import pack, unpack

SENTENCES = [f"this is line {number} ." for number in range(120)]
SCORES = np.random.default_rng(0).random((4, 3, 3))
SUSPECT = {
    "other names": ("f1", ["LABEL_0", "LABEL_1"] * 2, ["a", "b", "b", "a"], "'LABEL_1', and the targets 'a', 'b'"),
    "other numbers": ("accuracy", [0, 1, 0, 1], [3, 4, 4, 3], "hold 0, 1, and the targets 3, 4"),
    "other ids": ("mrr", [["D1", "D2"], ["D3"]], [["1"], {"3": 1}], "No predicted value occurs"),
    "another script": ("chrf", ["кіт", "пес"], ["a cat", "a dog"], "share no word"),
    "classes or tokens": ("accuracy", SCORES, SCORES.argmax(1), r"(N, 3, 3), and the last axis"),
    "tabs": ("bleu", ["a b c d", "e f g h"], ["a b c d\ta b", "e f g h\te f"], "--num-refs"),
    "an empty reference": ("bleu", ["a b c d"] * 2, [["a b c d e f", ""], ["a b c d"]], "brevity penalty"),
    "tokenized": ("bleu", SENTENCES, SENTENCES, "look tokenized"),
}  # fmt: skip
CLEAN = {
    "one shared label, in the last row": ("f1", ["a", "b", "b", "c"], ["c", "d", "d", "d"]),
    "all wrong": ("accuracy", [0, 1, 0], [1, 0, 1]),
    "wrong about one class": ("accuracy", [0, 2], [1, 1]),
    "positions among names": ("accuracy(classes=[a,b])", [0, 1], ["a", "b"]),
    "no spaces": ("chrf", ["小猫在睡觉", "你好"], ["猫睡了", "早安"]),
    "more tokens than classes": ("accuracy", np.ones((2, 4, 3)), np.zeros((2, 4), int)),
    "one tab": ("bleu", ["a b c d", "e f g h"], ["a b c d", "e f\tg h"]),
    "an attached period": ("bleu", *[[*SENTENCES, "A plain sentence."]] * 2),
    "99 tokenized": ("bleu", SENTENCES[:99], SENTENCES[:99]),
}


def notes_row_by_row(spec, prediction, target, folder):
    """Each of three evaluators gets every third row, backwards, and the first row comes to all."""
    total = ss.Evaluator(spec)
    for rank in range(3):
        evaluator = ss.Evaluator(spec)
        for row in [0, *range(len(target))[rank::3][::-1]]:
            evaluator.add(prediction[row : row + 1], target[row : row + 1], ids=[row])
        evaluator.state().save(folder / "state")
        total.merge(ss.State.load(folder / "state"))
    return total.compute().notes


def notes_at_once(spec, prediction, target, **tags):
    evaluator = ss.Evaluator(spec)
    evaluator.add(prediction, target, **tags)
    return evaluator.compute().notes


@pytest.mark.parametrize("case", SUSPECT)
def test_a_note_says_what_was_seen_however_the_rows_are_split(case, tmp_path):
    *arguments, expected = SUSPECT[case]
    notes = notes_at_once(*arguments)
    assert sum(expected in note for note in notes) == 1
    assert notes_row_by_row(*arguments, tmp_path) == notes


@pytest.mark.parametrize("case", CLEAN)
def test_plausible_input_gets_no_note(case, tmp_path):
    notes = notes_at_once(*CLEAN[case]) + notes_row_by_row(*CLEAN[case], tmp_path)
    assert [note for note in notes if not note.startswith("f1:")] == []


def test_masked_rows_are_no_evidence():
    assert (
        "No predicted value" in notes_at_once("accuracy", [0, 1, 3], [3, 4, 3], mask=[True, True, False])[0]
    )


@pytest.mark.parametrize("ids", [None, [1, 2, 3]])
def test_slices_that_differ_only_in_case_get_a_note(ids):
    notes = notes_at_once(
        "accuracy", [1, 1, 1], [1, 1, 1], ids=ids, slices={"area": ["north", "south", "NORTH"]}
    )
    assert notes == ["'NORTH' and 'north' count as different slices of 'area'."]


def test_nothing_is_claimed_about_samples_that_were_saved_without_evidence(tmp_path):
    earlier, later = ss.Evaluator("accuracy"), ss.Evaluator("accuracy")
    earlier.add([3], [3])
    earlier.state().save(tmp_path / "state")
    tree = unpack("state", (tmp_path / "state").read_bytes())
    del tree["evidence"]
    (tmp_path / "state").write_bytes(pack("state", tree))
    later.add([0, 1], [3, 4])
    later.merge(ss.State.load(tmp_path / "state"))
    assert later.compute().notes == []
