import pytest

import samescore as ss
from samescore.metrics import EntityF1


def test_conllevals_example_gets_conllevals_counts(data):
    blocks = (data / "graded/conlleval_output.txt").read_text().strip().split("\n\n")
    sentences = [[line.split() for line in block.splitlines()] for block in blocks]
    result = EntityF1()(*([[token[column] for token in each] for each in sentences] for column in (-1, -2)))
    assert result.details["entity_f1"] == {"right": 371, "predicted": 539, "true": 459}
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
