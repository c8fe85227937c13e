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
