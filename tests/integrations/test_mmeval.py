"""`BaseMetric`, what travels between ranks, the backends, and bad input."""

import collections
import doctest
import importlib
import json
import logging
import pkgutil
import re
import subprocess
import sys

import numpy as np
import pytest

from samescore import CoverageError, InputError
from samescore._cluster.notices import say_once
from samescore.integrations import mmeval
from samescore.integrations.mmeval._wire import decode, encode
from tests.ranks import ROOT

Pair = collections.namedtuple("Pair", "left right")
PERSON = {"coords": np.zeros((2, 3, 2)), "mask": np.ones((2, 3), bool), "bbox_size": np.ones((2, 2))}
BOX = {"img_id": 7, "bboxes": [[0, 0, 5, 5]], "labels": [0], "scores": [0.5]}


class Echo(mmeval.BaseMetric):
    def add(self, entries):
        self._results.extend(entries)

    def compute_metric(self, results):
        return {"results": list(results)}


def test_importing_needs_neither_torch_nor_mmeval():
    code = (
        "import sys, samescore.integrations.mmeval; print(sorted({'torch', 'mmeval'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "[]\n"


def test_the_examples_in_the_docstrings_run():
    names = [
        mmeval.__name__,
        *(each.name for each in pkgutil.iter_modules(mmeval.__path__, f"{mmeval.__name__}.")),
    ]
    outcomes = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert any(outcome.attempted for outcome in outcomes)
    assert not any(outcome.failed for outcome in outcomes)


def test_the_manual_names_everything():
    page = (ROOT / "docs/mmeval.md").read_text()
    assert [name for name in [*mmeval.__all__, *mmeval.list_all_backends()] if f"`{name}" not in page] == []


def test_a_call_leaves_the_metric_as_it_was_even_if_it_fails():
    metric = mmeval.Accuracy()
    metric.add([1, 1], [1, 0])
    assert metric([[0.1, 0.9]], [1]) == {"top1": 1}
    with pytest.raises(InputError):
        metric([1], [1, 2])
    assert metric.compute() == metric.compute(size=2) == {"top1": 0.5}
    metric.reset()
    with pytest.raises(CoverageError, match="no samples were added"):
        metric.compute()


def test_inputs_may_be_overwritten_after_add():
    metric, scores = mmeval.AveragePrecision(), np.array([[0.9, 0.1, 0.2], [0.1, 0.8, 0.7]])
    metric.add(scores, [[0], [1, 2]])
    scores *= -1
    assert metric.compute() == {"mAP": 100}


@pytest.mark.parametrize("kind", [Echo, mmeval.MeanIoU])
def test_dataset_meta_is_copied_both_ways(kind):
    meta = {"classes": "ab"}
    metric = kind(dataset_meta=meta)
    meta["classes"] = metric.dataset_meta["classes"] = "changed"
    assert (metric.dataset_meta, kind().dataset_meta) == ({"classes": "ab"}, None)


def test_a_built_in_class_can_be_subclassed():
    class Percent(mmeval.MeanIoU):
        def __init__(self, **options):
            super().__init__(ignore_index=9, **options)

        def compute_metric(self, results):
            return {key: 100 * value for key, value in super().compute_metric(results).items()}

    metric = Percent()
    metric.dataset_meta = {"classes": ["road", "sky"]}
    metric.add(np.array([[[0, 1, 1]]]), np.array([[[0, 0, 9]]]))
    assert (metric.name, metric.compute()["aAcc"]) == ("Percent", 50)


def test_a_size_that_does_not_fit_is_never_silent(caplog):
    ours, own = mmeval.Accuracy(), Echo()
    ours.add([1, 1], [1, 0])
    own.add("ab")
    with pytest.raises(CoverageError, match=r"size is 3, but 2 samples were added\. dist_backend='non_dist'"):
        ours.compute(size=3)
    assert own.compute(size=3) == own.compute(size=1) == {"results": ["a", "b"]}
    short, long = caplog.messages
    assert "one entry for each sample" in short
    assert "Is reset() missing?" in long


def test_the_default_backend_is_for_metrics_made_afterwards(monkeypatch):
    monkeypatch.setattr("samescore.integrations.mmeval._backends._default", "non_dist")
    before = Echo()
    mmeval.set_default_dist_backend("torch_cpu")
    assert (before.dist_comm.name, Echo().dist_comm.name) == ("non_dist", "torch_cpu")
    alone = before.dist_comm
    assert (alone.is_initialized, alone.rank, alone.world_size) == (False, 0, 1)
    assert (alone.all_gather_object((1,)), alone.broadcast_object({2: 3})) == ([(1,)], {2: 3})


def test_torch_cuda_says_once_that_it_does_not_choose_the_device(caplog):
    say_once.cache_clear()
    with caplog.at_level(logging.INFO, "samescore"):
        mmeval.Accuracy(dist_backend="torch_cpu").add([1], [1])
        assert not caplog.messages
        for _ in range(2):
            mmeval.Accuracy(dist_backend="torch_cuda").add([1], [1])
    assert len(caplog.messages) == 1
    assert "not where metrics are computed" in caplog.text


def test_values_arrive_with_their_types():
    torch = importlib.import_module("torch")
    arrays = [
        np.arange(6, dtype=">u8").reshape(2, 3).T,
        np.empty((0, 4), "f2"),
        np.array(["é", "ab"]),
        np.array(1j),
    ]
    values = [
        [None, True, 2**70, float("nan"), -0.0, "\ud800", b"\0", b"", (), [[]], {1}, frozenset()],
        [{"$array": ["uint8", 0, [1]]}, {(1, 2): 0.5}, ["tuple", [1]], Pair(1, [2])],
        [
            collections.OrderedDict(a=1),
            collections.Counter("aab"),
            np.float64(0.1),
            np.bool_(True),
            np.str_(""),
        ],
        arrays,
        [torch.tensor(3), torch.tensor([[0.1]], dtype=torch.bfloat16), torch.ones(0, 2, dtype=torch.half)],
    ]
    arrived = decode(encode(values=values, tracked=torch.ones(1, requires_grad=True)))
    assert repr(arrived["values"]) == repr(values)
    assert all(array.flags.writeable for array in arrived["values"][3])
    assert repr(arrived["tracked"]) == "tensor([1.])"


@pytest.mark.parametrize(
    ("value", "kind"),
    [(object(), "object"), (np.array([None]), "ndarray with the dtype object"), (len, "builtin_function")],
)
def test_what_cannot_travel_is_named(value, kind):
    with pytest.raises(InputError, match=re.escape(f"_results[1]['boxes'][0] is of type {kind}")):
        encode(_results=[1, {"boxes": (value,)}])


@pytest.mark.parametrize(
    ("name", "options", "arguments", "message"),
    [
        ("Accuracy", {"dist_backend": "torch-cpu"}, (), "Did you mean 'torch_cpu'?"),
        ("Accuracy", {"dist_collect_mode": "zip"}, (), "dist_collect_mode is 'zip'"),
        ("Accuracy", {"topk": "1"}, (), "Accuracy: topk is '1'"),
        ("Accuracy", {}, ([1, 2], [1]), "has 2 rows, but labels has 1"),
        ("Accuracy", {}, ([1, 0.5], [1, 1]), "predictions[1] is 0.5"),
        ("Accuracy", {}, ([[0.5, 0.5], [0.5, np.nan]], [1, 1]), "prediction[1] holds NaN"),
        (
            "F1Score",
            {"num_classes": 3},
            ([[0, 1], [1, 3]], [[0, 1], [1, 1]]),
            "prediction[1] is 3, but there are 3",
        ),
        ("F1Score", {"num_classes": 3, "cared_classes": [3]}, (), "each from 0 to 2"),
        ("SingleLabelPrecisionRecallF1score", {}, ([1], [1]), "num_classes is None"),
        (
            "MultiLabelPrecisionRecallF1score",
            {"num_classes": 3},
            ([[0], [1]], [[0], [1, 3]]),
            "labels[1] has the label 3",
        ),
        ("MeanIoU", {}, ([[[0]]], [[[0]]]), "needs num_classes=, or dataset_meta"),
        ("MeanSquaredError", {}, ([[[0]]], None), "groundtruths is of type NoneType"),
        ("BLEU", {"tokenizer_fn": "de"}, (), "tokenizer_fn is 'de'"),
        ("Perplexity", {}, ([np.zeros((2, 3))], [np.zeros(3)]), "predictions[0] has the shape (2, 3)"),
        ("PCKAccuracy", {"norm_item": "head"}, ([PERSON], [PERSON]), "groundtruths[0] has no 'head_size'"),
        (
            "PCKAccuracy",
            {},
            ([PERSON] * 2, [PERSON, PERSON | {"bbox_size": -np.ones((2, 2))}]),
            "scale[1] is not a size",
        ),
        ("VOCMeanAP", {}, ([BOX], [[0, 0, 5, 5]]), "groundtruths[0] is of type list"),
        ("COCODetection", {"metric_items": ["map"]}, (), "metric_items has 'map'"),
        (
            "COCODetection",
            {},
            ([BOX], [BOX | {"img_id": 8}]),
            "is for image 7, but its groundtruth is for image 8",
        ),
        ("COCODetection", {}, ([BOX | {"bboxes": [[5, 5, 0, 0]]}], [BOX]), "(image 7) has the box"),
        ("COCODetection", {"metric": "segm"}, ([BOX], [BOX]), "predictions[0] has no 'masks'"),
    ],
)
def test_bad_input_is_named(name, options, arguments, message):
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        getattr(mmeval, name)(**options).add(*arguments)
    assert "mask=" not in str(refusal.value)


def test_a_batch_of_another_form_is_refused_and_changes_nothing():
    metric = mmeval.SingleLabelPrecisionRecallF1score(num_classes=2, items=["support"])
    metric.add([1], [1])
    with pytest.raises(InputError, match="read as labels, and others as scores"):
        metric.add([[0.2, 0.8]], [1])
    assert metric.compute() == {"support": 1}


def test_real_coco_results_have_pycocotools_scores(data):
    file = data / "coco/instances_val2014_100.json"
    truth = json.loads(file.read_text())
    labels = {each["id"]: place for place, each in enumerate(truth["categories"])}
    images = {
        each["id"]: {"img_id": each["id"], "bboxes": [], "labels": [], "scores": []}
        for each in truth["images"]
    }
    for each in json.loads((data / "coco/instances_val2014_fakebbox100_results.json").read_text()):
        image, (x, y, width, height) = images[each["image_id"]], each["bbox"]
        image["bboxes"].append([x, y, x + width, y + height])
        image["labels"].append(labels[each["category_id"]])
        image["scores"].append(each["score"])
    metric = mmeval.COCODetection(
        file, dataset_meta={"classes": [each["name"] for each in truth["categories"]]}
    )
    with pytest.raises(InputError, match="is for image -1, which is not in"):
        metric.add_predictions([BOX | {"img_id": -1}])
    metric.add_predictions(list(images.values()))
    assert metric.compute()["bbox_mAP"] == pytest.approx(0.5045807, abs=1e-7)


def test_the_names_that_mmevals_tutorials_use():
    from samescore.integrations.mmeval.core import BaseMetric
    from samescore.integrations.mmeval.metrics import Accuracy

    assert issubclass(Accuracy, BaseMetric)
    assert "non_dist" in mmeval.core.list_all_backends()
    accuracy = mmeval.metrics.Accuracy(topk=3, thrs=None)
    assert (accuracy.topk, accuracy.thrs, accuracy.maxk) == ((3,), (None,), 3)
    assert mmeval.SingleLabelPrecisionRecallF1score(thrs=0.5).thrs == (0.5,)
    assert mmeval.COCODetection(dataset_meta={"classes": ["cat"]}).classes == ["cat"]


def test_uint8_mattes_are_scaled_with_one_warning(caplog):
    metric, white = mmeval.SumAbsoluteDifferences(norm_const=1), np.full((2, 2, 2), 255, np.uint8)
    assert metric(white / 255, white * 0.0) == {"sad": 4}
    assert not caplog.records
    assert metric(white, white * 0) == {"sad": 4}
    assert ["uint8 mattes are scaled" in each.message for each in caplog.records] == [True]


def test_a_mask_of_another_size_than_its_image_is_refused():
    box = {"bboxes": [[0, 0, 2, 2]], "labels": [0]}
    metric = mmeval.COCODetection(metric="segm", dataset_meta={"classes": ["cat"]})
    with pytest.raises(InputError, match="has a mask of 3 x 3"):
        metric.add(
            [box | {"scores": [1], "masks": np.ones((1, 3, 3), bool)}],
            [box | {"height": 4, "width": 4, "masks": np.ones((1, 4, 4), bool)}],
        )
