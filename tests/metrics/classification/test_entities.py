import random
import re

import pytest

import samescore as ss
from samescore.metrics import EntityF1


def test_conllevals_example_gets_conllevals_counts(data):
    blocks = (data / "graded/conlleval_output.txt").read_text().strip().split("\n\n")
    sentences = [[line.split() for line in block.splitlines()] for block in blocks]
    result = EntityF1()(*([[token[column] for token in each] for each in sentences] for column in (-1, -2)))
    details = result.details["entity_f1"]
    assert [details[count] for count in ("right", "predicted", "true")] == [371, 539, 459]
    published = re.findall(
        r"(\w+): precision.*FB1: +([\d.]+)", (data / "graded/conlleval_result.txt").read_text()
    )
    assert [
        (kind, f"{100 * f1:.2f}") for kind, f1 in zip(details["classes"], details["per_class"], strict=True)
    ] == published
    assert [round(100 * score, 2) for score in result.values()] == [74.35, 68.83, 80.83]


@pytest.mark.parametrize("tags", ["I-A I-A B-A O I-B", "B-A E-A S-A O S-B", "B-A L-A U-A O U-B"])
def test_every_scheme_marks_the_same_entities(tags):
    assert EntityF1()([tags.split()], [["B-A", "I-A", "B-A", "O", "B-B"]])["entity_f1"] == 1


@pytest.mark.parametrize(
    ("tags", "problem"),
    [
        (["O"], "has 1 tags, but its target has 2"),
        (["O", "NNP"], "has the tag 'NNP'"),
        ("O O", "a list of tags"),
    ],
)
def test_what_is_not_a_tag_for_each_token_is_refused(tags, problem):
    with pytest.raises(ss.InputError, match=problem):
        EntityF1()([tags], [["O", "O"]])


@pytest.mark.parametrize(
    ("strict", "tags", "entities"),
    [
        (None, "I-A O B-A I-B I-B", 3),
        ("BIO", "I-A O B-A I-B I-B", 1),
        (None, "B-A I-A O S-A E-A B-B E-B", 4),
        ("BIOES", "B-A I-A O S-A E-A B-B E-B", 2),
    ],
)
def test_strict_schemes_count_only_whole_entities(strict, tags, entities):
    assert EntityF1(strict=strict)([tags.split()], [tags.split()]).details["entity_f1"]["true"] == entities


def test_a_tag_of_another_scheme_is_refused():
    with pytest.raises(ss.InputError, match="'S-A', which is not BIO"):
        EntityF1(strict="BIO")([["S-A"]], [["B-A"]])


def random_tags(letters):
    """200 sentences of tags in any order, so most entities are ill formed. A fifth of the predictions is drawn anew."""
    draw = random.Random(0).random  # Python promises this stream for every version.
    names = ["O", *(f"{letter}-{kind}" for letter in letters for kind in "XY")]

    def tag():
        return names[int(draw() * len(names))]

    target = [[tag() for _ in range(1 + int(draw() * 12))] for _ in range(200)]
    return [[each if draw() < 0.8 else tag() for each in sentence] for sentence in target], target


@pytest.mark.parametrize(
    ("letters", "strict", "expected"),
    [
        ("BI", "BIO", [0.7977207977207977, 0.8, 0.7954545454545454]),
        ("BIES", "BIOES", [0.8150375939849626, 0.8338461538461538, 0.7970588235294118]),
        ("BILU", "BIOES", [0.8150375939849626, 0.8338461538461538, 0.7970588235294118]),
        ("BI", None, [0.8115449915110357, 0.8110859728506787, 0.812004530011325]),
        ("BIES", None, [0.8390750353940538, 0.8347417840375587, 0.8434535104364327]),
    ],
)
def test_random_tags_get_seqevals_scores(letters, strict, expected):
    """The F1, precision and recall of seqeval 1.2.2: strict with IOB2, IOBES or BILOU, or in its default mode."""
    assert list(EntityF1(strict=strict)(*random_tags(letters)).values()) == pytest.approx(expected, rel=1e-12)
