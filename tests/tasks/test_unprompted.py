"""The tasks whose models tag, mark, embed, transcribe or detect. No model is loaded."""

import json
from pathlib import Path

import numpy as np
import pytest

from samescore._errors import InputError
from samescore._models.backends import find_model
from samescore._models.requests import Request
from samescore._models.spec import ModelSpec
from tests.tasks.datasets import asked, dataset, graded, rows, scored

TAGS = ["O", "B-PER", "I-PER"]


def tagging(**keys):
    return dataset("token_classification", input="words", target="tags", **keys)


def test_words_and_tags_may_be_lists_or_spaced_text():
    rows(words=[["Ada", "King", "left"], ["Bob"]], tags=[["B-PER", "I-PER", "O"], ["B-PER"]])
    found = tagging()
    assert asked(found).texts == [["Ada", "King", "left"], ["Bob"]]
    assert scored(found, [["B-PER", "O", "O"], ["B-PER"]], TAGS)["entity_f1"] == 2 * 1 / (2 + 2)
    rows(words=["Ada King left", "Bob"], tags=["B-PER I-PER O", "B-PER"])
    assert tagging().version == found.version
    rows(words=["Ada King came", "Bob"], tags=["B-PER I-PER O", "B-PER"])
    assert tagging().version != found.version


def test_numbered_tags_need_their_names():
    rows(words=[["Ada", "left"]], tags=[[1, 0]])
    assert graded(tagging(tags=TAGS), [["O", "O"]]).target == [["B-PER", "O"]]
    with pytest.raises(InputError, match=r"line 1: column 'tags' has the tag 1\. List the names"):
        tagging()


def test_tags_must_fit_the_words_and_the_model():
    rows(words=["Ada", "Bob left"], tags=["B-PER", "B-PER"])
    with pytest.raises(InputError, match="line 2: column 'tags' has 1 tags for 2 words"):
        tagging()
    with pytest.raises(InputError, match="The data has the tags B-PER, but m has LABEL_0, LABEL_1"):
        graded(tagging(limit=1), [["LABEL_0"]], ["LABEL_0", "LABEL_1"])


def reading(**keys):
    return dataset("question_answering", **{"input": ["q", "c"], "target": "answers.text"} | keys)


def test_answers_are_scored_as_in_squad():
    rows(q=["Who?", "What?"], c=["c", "d"], answers=[{"text": ["Ada", "the Queen"]}, {"text": ["rye bread"]}])
    found = reading()
    assert asked(found).texts == [["Who?", "c"], ["What?", "d"]]
    result = scored(found, ["Queen.", "bread"])
    assert (result["exact_match"], result["token_f1"]) == pytest.approx((1 / 2, (1 + 2 / 3) / 2))
    assert reading(window=100).version != found.version
    with pytest.raises(InputError, match=r"line 2: .* is 7, but question_answering needs a string"):
        graded(found, ["Ada", 7])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "line 1: .*has no answer"),
        ({"input": "q"}, "needs `input`: the column of questions, and then that of their contexts"),
        ({"window": 64, "overlap": 64}, "must be less than `window`"),
        ({"metrics": "mse"}, "mse does not suit question_answering"),
    ],
)
def test_what_question_answering_refuses(keys, message):
    rows(q=["Who?"], c=["c"], answers=[{"text": [""]}])
    with pytest.raises(InputError, match=message):
        reading(**keys)


def test_cosines_are_ranked_against_the_scores():
    rows(a=list("abc"), b=list("xyz"), score=[0, 2.5, 5])
    found = dataset("sentence_similarity", input=["a", "b"], target="score")
    assert scored(found, np.array([0.1, 0.9, 0.5]))["spearman"] == pytest.approx(1 - 6 * 2 / (3 * 8))


@pytest.mark.parametrize(
    ("keys", "wer"),
    [({"language": "en"}, 0), ({}, 3 / 5), ({"language": "en", "normalize": "none"}, 5 / 5)],
)
def test_transcripts_are_normalised_on_both_sides(keys, wer):
    Path("a.wav").write_bytes(b"sound")
    rows(file=["a.wav"], text=["TWENTY FIVE IN THAT COLOUR"])
    found = dataset("speech_recognition", input="file", target="text", **keys)
    assert scored(found, ["25 in that color."])["wer"] == wer
    assert graded(found, ["25 in that color."]).texts["output"] == ["25 in that color."]


def test_a_recording_counts_by_its_content_and_a_python_model_gets_its_path():
    rows(file=["a.wav"], text=["yes"])
    versions = set()
    for content in (b"one", b"two"):
        Path("a.wav").write_bytes(content)
        found = dataset("speech_recognition", input="file", target="text", own=True)
        versions.add((found.version, found.digest))
    assert all(len(set(each)) == 2 for each in zip(*versions, strict=True))
    assert asked(found, own=True).columns["file"] == [str(Path("a.wav").absolute())]


def detection(**keys):
    Path("val").mkdir(exist_ok=True)
    for name in "ab":
        Path(f"val/{name}.jpg").write_text(name)
    annotations = {
        "images": [
            {"id": id, "file_name": f"{name}.jpg", "width": 99, "site": name}
            for id, name in [(7, "a"), (3, "b")]
        ],
        "categories": [{"id": 18, "name": "dog"}, {"id": 4, "name": "motorcycle"}],
        "annotations": [
            {"image_id": 7, "category_id": 18, "bbox": [50, 50, 10, 10]},
            {"image_id": 3, "category_id": 4, "bbox": [50, 50, 10, 10]},
        ],
    }
    Path("instances.json").write_text(json.dumps(annotations))
    return dataset("object_detection", "instances.json", **{"images": "val"} | keys)


def boxes(*labels, width=99):
    corners, scores = np.tile([50.0, 50, 10, 10], (len(labels), 1)), np.ones(len(labels))
    return {"boxes": corners, "scores": scores, "labels": np.array(labels), "width": width}


def test_labels_meet_categories_by_name():
    labels, found = ["motorbike", "Dog", "kite"], detection(categories={"motorbike": "motorcycle"}, by="site")
    assert next(iter(scored(found, [boxes(1, 2), boxes(0)], labels).values())) == pytest.approx(1)
    assert next(iter(scored(found, [boxes(2), boxes(0)], labels).values())) == pytest.approx(1 / 2)
    assert list(graded(found, [boxes(1, 2), boxes(0)], labels).remarks.values()) == [1]
    with pytest.raises(InputError, match=r"no label for 'motorcycle'.* unused labels are: motorbike, kite"):
        graded(detection(), [boxes(1), boxes(0)], labels)


def test_a_python_model_gets_paths_and_gives_category_ids():
    found = detection(own=True)
    assert asked(found, own=True).columns["file_name"][1] == str(Path("val/b.jpg").absolute())
    assert next(iter(scored(found, [boxes(18), boxes(4)]).values())) == pytest.approx(1)


def test_what_detection_refuses():
    with pytest.raises(InputError, match=r"image 2: .*has the width 99, but that of its file is 50"):
        graded(detection(), [boxes(18), boxes(4, width=50)])
    with pytest.raises(InputError, match=r"image 1: .*a dict of boxes, scores and labels is needed"):
        graded(detection(), ["dog", "cat"])
    with pytest.raises(InputError, match=r"image 1: .*no such file .* Give their folder as `images`"):
        detection(images=None)
    with pytest.raises(InputError, match="compares masks"):
        detection(metrics="coco(iou_type=segm)")


def described(architecture):
    """Its weights are empty, so only its config can be read."""
    Path("model").mkdir(exist_ok=True)
    Path("model/config.json").write_text(json.dumps({"architectures": [architecture]}))
    Path("model/model.safetensors").touch()
    return find_model(ModelSpec(path="model"), download=False)


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        (
            "BertForTokenClassification",
            "is a token-classification model, so .* Its task is token_classification",
        ),
        ("WhisperForConditionalGeneration", "Its task is speech_recognition"),
        ("DetrForObjectDetection", "Its task is object_detection"),
        ("Mask2FormerForUniversalSegmentation", r"is a model for universal segmentation \(Mask2Former"),
        ("Wav2Vec2ForCTC", "is a model for CTC"),
        ("RoFormerModel", "has no weights for a head"),
    ],
)
def test_a_model_of_another_kind_is_named_by_its_kind(architecture, message):
    with pytest.raises(InputError, match=message):
        described(architecture).check(Request.LOGITS)


def test_an_embedding_models_pooling_is_part_of_its_fingerprint():
    Path("model/1_Pooling").mkdir(parents=True)
    Path("model/modules.json").write_text(json.dumps([{"path": ""}, {"path": "1_Pooling"}]))
    fingerprints = set()
    for pooling in ("mean", "cls"):
        Path("model/1_Pooling/config.json").write_text(json.dumps({"pooling_mode": pooling}))
        (backend := described("BertModel")).check(Request.COSINE)
        fingerprints.add(backend.fingerprint)
    assert len(fingerprints) == 2
