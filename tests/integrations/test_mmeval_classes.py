"""Each class against the installed MMEval, on seeded random input and over its options."""

import contextlib
import copy
import importlib
import inspect
import io
import json
import logging
import math
import warnings

import numpy as np
import pytest

from samescore.integrations import mmeval as ours
from samescore.integrations.mmeval._wire import decode, encode

pytestmark = pytest.mark.slow

N = 12
QUIET = logging.Logger("quiet", logging.ERROR)
WORDS = ["The", "cats", "running", "a", "sat,", "mat", "jumped", "dog!"]
CLASSES = {"classes": ["cat", "dog", "emu", "fox"]}


@pytest.fixture(scope="module")
def theirs():
    return importlib.import_module("mmeval")


def class_scores(rng):
    return rng.normal(size=(60, 6)).astype(np.float32), rng.integers(0, 5, 60)


def class_labels(rng):
    return rng.integers(0, 4, 60), rng.integers(0, 5, 60)


def python_scores(rng):
    return tuple(each.tolist() for each in class_scores(rng))


def label_arrays(rng):
    sizes = rng.integers(1, 9, N)
    return [rng.integers(0, 5, size) for size in sizes], [rng.integers(-1, 5, size) for size in sizes]


def flags(rng):
    return rng.random((40, 5)).astype(np.float32), (rng.random((40, 5)) < [0.4, 0.4, 0.2, 0.7, 0]).astype(int)


def label_lists(rng):
    return rng.random((40, 5)), [rng.permutation(5)[: rng.integers(1, 4)] for _ in range(40)]


def two_label_lists(rng):
    return [each.tolist() for each in label_lists(rng)[1]], [each.tolist() for each in label_lists(rng)[1]]


def tokens(rng):
    return rng.normal(size=(N, 5, 7)), rng.integers(0, 7, (N, 5))


def ragged_tokens(rng):
    sizes = rng.integers(1, 9, N)
    return [rng.normal(size=(size, 7)) for size in sizes], [rng.integers(0, 7, size) for size in sizes]


def sentences(rng, words=WORDS, gap=" "):
    """References differ in length by an odd number, so none ties for the closest."""

    def sentence(length):
        return gap.join(rng.choice(words, length))

    lengths = rng.integers(8, 40, N)
    return [sentence(n - rng.integers(4)) for n in lengths], [
        [sentence(n), sentence(n + 3)][: 1 + n % 2] for n in lengths
    ]


def chinese(rng):
    return sentences(rng, list("猫在垫子 上"), "")


def abridged(rng):
    """No word repeats or changes place, so difflib too finds the longest common subsequence."""

    def sentence():
        return " ".join(f"w{number}" for number in np.flatnonzero(rng.random(20) < 0.6))

    return [sentence() for _ in range(N)], [[sentence(), sentence()] for _ in range(N)]


def words(rng):
    return tuple(
        ["".join(rng.choice(list("aAß!猫"), rng.integers(0, 4))) for _ in range(80)] for _ in range(2)
    )


def polygons(rng):
    def square(corner):
        return (corner + np.array([[0, 0], [9, 0], [9, 9], [0, 9]]) + rng.normal(size=(4, 2))).ravel()

    corners = [rng.random((rng.integers(0, 7), 2)) * 12 for _ in range(N)]
    found, wanted = ([[square(corner) for corner in image] for image in corners] for _ in range(2))
    scores = [rng.integers(2, 8, len(image)) / 10 for image in corners]
    return found, scores, wanted, [rng.random(len(image)) < 0.15 for image in corners]


def label_maps(rng):
    found, wanted = rng.integers(0, 4, (2, N, 8, 9))
    return found, np.where(rng.random(wanted.shape) < 0.1, 255, wanted)


def images(*shape, mask=None, dtype=np.float64):
    def make(rng):
        pair = list(rng.integers(0, 256, (2, 5, *shape)).astype(dtype))
        return pair if mask is None else [*pair, (rng.random((5, *mask)) < 0.6).astype(float)]

    return make


def mattes(rng):
    from scipy.ndimage import gaussian_filter

    found, wanted = (gaussian_filter(rng.random((5, 16, 18)), (0, 2, 2)) * 8 - 3.5 for _ in range(2))
    trimaps = rng.choice([0, 128, 255], (5, 16, 18))
    trimaps[0] = 0
    return found.clip(0, 1), wanted.clip(0, 1), trimaps


def flows(rng):
    return *rng.normal(size=(2, 5, 6, 7, 2)), rng.random((5, 6, 7))


def persons(keypoints, flat=False):
    def make(rng):
        found, wanted = [], []
        for count in rng.integers(1, 4, N):
            points = rng.random((count, keypoints, 2)) * 40
            found.append({"coords": points + rng.normal(size=points.shape) * 4})
            sizes = {f"{item}_size": rng.uniform(5, 30, (count, 2)) for item in ("bbox", "head", "torso")}
            span = rng.uniform(5, 30, (count, 1))
            wanted.append(
                {"coords": points, "mask": rng.random(points.shape[:2]) < 0.8, "span": span, **sizes}
            )
        if flat:
            wanted[0]["bbox_size"][0, 1] = wanted[0]["span"][0] = 0
        return found, wanted

    return make


def boxes(rng, masks=False):
    def drawn(corners):
        from pycocotools import mask

        shapes = [[x, y, right, y, x, bottom] for x, y, right, bottom in corners.tolist()]
        return [mask.frPyObjects([shape], 300, 300)[0] for shape in shapes]

    found, wanted = [], []
    for id in rng.permutation(N).tolist():
        count = rng.integers(0, 9)
        corner = rng.uniform(10, 100, (count, 2))
        truth, labels = (
            np.hstack([corner, corner + rng.uniform(15, 190, (count, 1))]),
            rng.integers(0, 3, count),
        )
        picked = rng.integers(0, count, 2 * count) if count else np.empty(0, int)
        guesses = truth[picked] + rng.uniform(-7, 7, (len(picked), 4))
        guessed = np.where(rng.random(len(picked)) < 0.1, 3, labels[picked])
        found.append({"img_id": id, "bboxes": guesses, "labels": guessed, "scores": rng.random(len(picked))})
        ignored = {
            "bboxes_ignore": truth[6:],
            "labels_ignore": labels[6:],
            "ignore_flags": rng.random(count)[:6] < 0.15,
        }
        wanted.append(
            {"img_id": id, "bboxes": truth[:6], "labels": labels[:6], "height": 300, "width": 300, **ignored}
        )
        if masks:
            found[-1] |= {"masks": drawn(guesses), "mask_scores": rng.random(len(picked))}
            wanted[-1]["masks"] = drawn(truth[:6])
    return found, wanted


def open_images(rng):
    found, wanted = boxes(rng)
    for image in found:  # Some detections shrink, so that only a group can hold them.
        small = rng.random(len(image["scores"])) < 0.4
        image["bboxes"][small, 2:] = image["bboxes"][small, :2] + 25
    return found, [
        {
            "instances": [
                {"bbox": box.tolist(), "bbox_label": int(label), "is_group_of": bool(rng.random() < 0.3)}
                for box, label in zip(image["bboxes"], image["labels"], strict=True)
            ],
            **({"image_level_labels": rng.integers(0, 5, 2)} if image["img_id"] % 2 else {}),
        }
        for image in wanted
    ]


def rotated_boxes(rng):
    """The angle follows the position, so that a detection's is near its target's."""
    found, wanted = boxes(rng)
    for image in found + wanted:
        for key in {"bboxes", "bboxes_ignore"} & image.keys():
            corner, size = image[key][:, :2], image[key][:, 2:] - image[key][:, :2]
            image[key] = np.hstack([corner, size * [1, 0.5], (corner[:, :1] - 55) / 35])
    return found, wanted


def quadrilaterals(rng):
    """Whole numbers, and one detection for each target, since MMEval truncates them and loses their order."""

    def parallelograms():
        """With unequal sides, so that only one rectangle around each is the smallest."""
        start, long, short = rng.integers(-4, 5, (3, 4, 2)) + np.array([[[0, 0]], [[40, 12]], [[-6, 20]]])
        corners = np.hstack([start, start + long, start + long + short, start + short])
        return corners + 200 * np.arange(4)[:, None]

    found, wanted = [], []
    for _ in range(N):
        guesses, truth = parallelograms(), parallelograms()
        labels = rng.integers(0, 2, 4)
        found.append({"bboxes": guesses, "labels": labels, "scores": rng.random(4)})
        ignored = {"bboxes_ignore": truth[3:], "labels_ignore": labels[3:]}
        wanted.append({"bboxes": truth[:3], "labels": labels[:3], **ignored})
    return found, wanted


#: Class 0 is a kind of 1, and 0, 1 and 3 are kinds of 4.
HIERARCHY = np.eye(5)
HIERARCHY[[0, 0, 1, 3], [1, 4, 4, 4]] = 1


def masks(rng):
    return boxes(rng, masks=True)


ALL_ITEMS = ("precision", "recall", "f1-score", "support")
AVERAGES = [{"average": average, "items": ALL_ITEMS} for average in ("macro", "micro", None)]
ALL_SIZES = {"norm_item": ["torso", "head", "bbox"], "thr": 0.3}
QUALITY = [
    (images(3, 16, 17, dtype=np.uint8), [{}, {"crop_border": 2, "convert_to": "Y", "channel_order": "bgr"}]),
    (images(2, 14, 13, 3), [{"input_order": "HWC", "convert_to": "Y"}, {"input_order": "HWC"}]),
    (images(14, 13), [{}]),
    (lambda rng: [*images(3, 12, 13)(rng), "bgr"], [{"convert_to": "Y"}]),
]
ERRORS = [
    (images(3, 4, 5, dtype=np.uint8), [{}]),
    (images(4, 5, 3, mask=(4, 5, 3)), [{}]),
    (images(2, 4, 5, 3, mask=(2, 4, 5, 3)), [{}]),
]

#: For each class: inputs, each with the options to try.
TABLE = {
    "Accuracy": [
        (
            class_scores,
            [{}, {"topk": (3, 1)}, {"topk": 2, "thrs": None}, {"topk": (1, 2), "thrs": (None, 0.5, 1.0)}],
        ),
        (class_labels, [{}, {"topk": (1, 2)}]),
    ],
    "F1Score": [
        (
            label_arrays,
            [
                {"num_classes": 6, "mode": ["macro", "micro"], **each}
                for each in ({}, {"cared_classes": [1, 3]}, {"ignored_classes": [0]})
            ],
        ),
    ],
    "SingleLabelPrecisionRecallF1score": [
        (class_scores, [{}, {"thrs": 1.0}, *({"thrs": (None, 1.2), **each} for each in AVERAGES)]),
        (class_labels, [{"num_classes": 6, "thrs": (0.1, 0.2), **each} for each in AVERAGES]),
        (python_scores, [{"num_classes": 6, "items": ("recall",)}]),
    ],
    "MultiLabelPrecisionRecallF1score": [
        (flags, [{"num_classes": 5, "thr": 0.3, **each} for each in AVERAGES]),
        (
            label_lists,
            [{"num_classes": 5}, {"num_classes": 5, "topk": 2}, {"num_classes": 5, "topk": 2, "thr": 0.7}],
        ),
        (two_label_lists, [{"num_classes": 5}]),
    ],
    "PrecisionRecallF1score": [
        (class_scores, [{"thrs": 0.5}]),
        (flags, [{"task": "multilabel", "num_classes": 5, "topk": 1}]),
    ],
    "AveragePrecision": [(flags, [{}, {"average": None}]), (label_lists, [{}])],
    "Perplexity": [
        (make, [{}, {"ignore_labels": 2}, {"ignore_labels": [0, 3]}]) for make in (tokens, ragged_tokens)
    ],
    "BLEU": [
        (
            sentences,
            [
                {},
                {"n_gram": 9},
                {"n_gram": 3, "smooth": True, "ngram_weights": [0.5, 0.3, 0.2]},
                {"n_gram": 2, "tokenizer_fn": lambda text: text.lower().split()},
            ],
        ),
        (chinese, [{}, {"tokenizer_fn": "cn"}]),
    ],
    "ROUGE": [
        (
            sentences,
            [
                {"rouge_keys": (1, 2, 5), **each}
                for each in (
                    {},
                    {"accumulate": "avg", "lowercase": False},
                    {"use_stemmer": True},
                    {"normalizer": str.upper},
                    {"tokenizer": "cn"},
                )
            ],
        ),
        (chinese, [{"rouge_keys": 2}]),
        (abridged, [{}, {"rouge_keys": "L", "accumulate": "avg"}]),
    ],
    "WordAccuracy": [
        (words, [{}, {"mode": ["exact", "ignore_case", "ignore_case_symbol"], "invalid_symbol": "[a!]"}])
    ],
    "CharRecallPrecision": [
        (words, [{}, {"letter_case": "upper"}, {"letter_case": "lower", "invalid_symbol": "!"}])
    ],
    "HmeanIoU": [
        (
            polygons,
            [
                {},
                {"strategy": "max_matching", "match_iou_thr": 0.2, "ignore_precision_thr": 0.8},
                {"pred_score_thrs": {"start": 0.5, "stop": 0.6, "step": 0.2}},
            ],
        ),
    ],
    "MeanIoU": [
        (
            label_maps,
            [
                {"num_classes": 5, "classwise_results": True, "beta": 2},
                {"dataset_meta": CLASSES},
                {"dataset_meta": {"num_classes": 6}, "nan_to_num": 1},
            ],
        ),
    ],
    "PeakSignalNoiseRatio": QUALITY,
    "SignalNoiseRatio": QUALITY,
    "StructuralSimilarity": QUALITY,
    "MeanAbsoluteError": [
        *ERRORS,
        (images(3, 4, 5, mask=(4, 5)), [{}]),
        (images(2, 4, 5, 3, mask=(2, 4, 5, 1)), [{}]),
    ],
    "MeanSquaredError": ERRORS,
    "SumAbsoluteDifferences": [
        (lambda rng: mattes(rng)[:2], [{}, {"norm_const": 7}]),
        (images(4, 5, 3), [{}]),
        (images(9), [{}]),
    ],
    "MattingMeanSquaredError": [(mattes, [{}])],
    "GradientError": [(mattes, [{}, {"sigma": 0.9, "norm_const": 1}])],
    "ConnectivityError": [(mattes, [{}, {"step": 0.25, "norm_const": 1}])],
    "EndPointError": [(flows, [{}]), (lambda rng: flows(rng)[:2], [{}])],
    "PCKAccuracy": [(persons(5, flat=True), [{}, ALL_SIZES, {"thr": 1}])],
    "MpiiPCKAccuracy": [(persons(16), [{}, ALL_SIZES, {"norm_item": "bbox"}])],
    "JhmdbPCKAccuracy": [(persons(15), [{}, ALL_SIZES])],
    "KeypointAUC": [(persons(5), [{}, {"norm_factor": 12, "num_thrs": 7}])],
    "KeypointEndPointError": [(persons(5), [{}])],
    "KeypointNME": [
        (
            persons(10, flat=True),
            [
                {"norm_mode": "use_norm_item", "norm_item": "span"},
                {"norm_mode": "keypoint_distance", "dataset_meta": {"dataset_name": "cofw"}},
                {
                    "norm_mode": "keypoint_distance",
                    "keypoint_indices": [1, 3],
                    "dataset_meta": {"dataset_name": "own", "keypoint_id2name": dict.fromkeys(range(10))},
                },
            ],
        )
    ],
    "VOCMeanAP": [
        (
            boxes,
            [
                {"nproc": 1, "dataset_meta": CLASSES},
                {
                    "nproc": 1,
                    "num_classes": 5,
                    "iou_thrs": [0.5, 0.8],
                    "scale_ranges": [(None, 80), (80, 500)],
                    "classwise": True,
                },
                {
                    "nproc": 1,
                    "num_classes": 4,
                    "iou_thrs": 0.8,
                    "eval_mode": "11points",
                    "use_legacy_coordinate": True,
                    "drop_class_ap": False,
                },
            ],
        )
    ],
    "OIDMeanAP": [
        (
            open_images,
            [
                {"nproc": 1, "num_classes": 5, "dataset_meta": {"relation_matrix": HIERARCHY}, **each}
                for each in (
                    {"get_supercategory": False},
                    {"filter_labels": False, "iof_thrs": 0.8, "use_legacy_coordinate": True},
                    {"use_group_of": False, "classwise": True, "class_relation_matrix": HIERARCHY.T},
                    {},
                )
            ],
        )
    ],
    "DOTAMeanAP": [
        (quadrilaterals, [{"nproc": 1, "num_classes": 2, "iou_thrs": [0.5, 0.7]}]),
        (
            rotated_boxes,
            [
                {"nproc": 1, "num_classes": 4, **each}
                for each in (
                    {},
                    {"iou_thrs": [0.5, 0.8], "scale_ranges": [(None, 60)], "eval_mode": "area"},
                    {"classwise": True},
                )
            ],
        ),
    ],
    "ProposalRecall": [
        (
            boxes,
            [
                {"nproc": 1},
                {"nproc": 1, "iou_thrs": [0.5, 0.8], "proposal_nums": 3, "use_legacy_coordinate": True},
            ],
        )
    ],
    "COCODetection": [
        (
            boxes,
            [
                {"dataset_meta": CLASSES, **each}
                for each in (
                    {"classwise": True},
                    {"metric": "proposal", "proposal_nums": (2, 5, 100)},
                    {"iou_thrs": [0.5, 0.6], "metric_items": ["mAP", "AR@1", "AR_l@100"]},
                )
            ],
        ),
        (
            masks,
            [
                {"dataset_meta": CLASSES, "metric": ["bbox", "segm", "proposal"], "gt_mask_area": each}
                for each in (True, False)
            ],
        ),
    ],
}
#: These are compared in test_mmeval_datasets.py.
WITH_FILES = ("AVAMeanAP", "NaturalImageQualityEvaluator")
CASES = [
    pytest.param(name, make, options, id=f"{name}-{group}-{number}")
    for name, groups in TABLE.items()
    for group, (make, tried) in enumerate(groups)
    for number, options in enumerate(tried)
]
#: These round to four decimals, after arithmetic in float32.
ROUNDED = ("AveragePrecision", "PrecisionRecallF1score")


def assert_close(found, expected, *, rel=2e-6, abs=1e-12):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_close(found[key], expected[key], rel=rel, abs=abs)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, rel=rel, abs=abs)
    else:
        assert np.ndim(found) == 0 or found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rel, abs)


def their_scores(theirs, name, options, arguments):
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        return getattr(theirs, name)(**copy.deepcopy(options), logger=QUIET)(*copy.deepcopy(arguments))


def part(arguments, rows):
    return [each if isinstance(each, str) else [each[row] for row in rows] for each in arguments]


@pytest.mark.parametrize(("name", "make", "options"), CASES)
def test_the_scores_are_mmevals(theirs, name, make, options):
    arguments = make(np.random.default_rng(0))
    found = getattr(ours, name)(**options, logger=QUIET)(*arguments)
    expected = their_scores(theirs, name, options, arguments)
    assert_close(found, expected, abs=1.01e-4 if name.endswith(ROUNDED) else 1e-12)


@pytest.mark.parametrize(("name", "make", "options"), CASES)
def test_batches_ranks_and_padding_change_no_bit(name, make, options):
    """The steps of `compute`, for three ranks of which the last two end with padding."""
    arguments = make(np.random.default_rng(1))
    size, shares = len(arguments[0]), []
    metric = getattr(ours, name)(**options, logger=QUIET)
    for rank in range(3):
        metric.reset()
        rows = [*range(rank, size, 3), *range(rank)]
        for batch in (rows[:1], [], rows[1:]):
            metric.add(*part(arguments, batch))
        shares.append(decode(encode(share=metric._share()))["share"])
    found = metric.compute_metric(metric._collected(shares, np.arange(size) % 3))
    assert_close(decode(encode(found=found))["found"], metric(*arguments), rel=0, abs=0)


def test_all_classes_are_there_and_tested(theirs):
    assert set(theirs.metrics.__all__) == set(ours.metrics.__all__) == {*TABLE, *WITH_FILES}
    for old, new in theirs.metrics.__deprecated_metric_names__.items():
        with pytest.warns(DeprecationWarning, match=new):
            assert getattr(ours, old) is getattr(ours, new)


@pytest.mark.parametrize("name", [*TABLE, *WITH_FILES])
def test_the_arguments_have_mmevals_names_order_and_defaults(theirs, name):
    def described(function):
        parameters = [
            each
            for each in inspect.signature(function).parameters.values()
            if each.kind == each.POSITIONAL_OR_KEYWORD
        ]
        return {each.name: () if each.default == [] else each.default for each in parameters}

    mine, other = getattr(ours, name), getattr(theirs, name)
    expected = described(other) if other.__init__ is not theirs.BaseMetric.__init__ else {}
    found = described(mine)
    if name == "HmeanIoU":
        found["pred_score_thrs"] = mine().pred_score_thrs
    assert list(found.items()) == list(expected.items())
    if hasattr(other, "add"):
        assert list(described(mine.add).items()) == list(described(other.add).items())


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("name", TABLE)
def test_tensors_score_as_arrays_do(name, on_device, monkeypatch):
    torch = importlib.import_module("torch")

    def tensors(value):
        if isinstance(value, dict):
            return {key: tensors(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [tensors(each) for each in value]
        return torch.from_numpy(value) if isinstance(value, np.ndarray) else value

    for make, tried in TABLE[name]:
        arguments, metric = make(np.random.default_rng(2)), getattr(ours, name)(**tried[-1], logger=QUIET)
        expected = metric(*arguments)
        with monkeypatch.context() as patch:
            if on_device:  # CPU tensors then take the path of an accelerator's.
                patch.setattr("samescore._arrays.convert._is_on_host", lambda tensor: False)
            assert_close(metric(*tensors(arguments)), expected, rel=1e-12)


def coco_file(path, groundtruths):
    """Category ids that are not the labels, and a category that is not among the classes."""
    names = ["cat", "other", "dog", "emu", "fox"]
    objects = [
        {
            "image_id": image["img_id"],
            "category_id": 3 + 2 * label,
            "bbox": [x, y, right - x, bottom - y],
            "area": (right - x) * (bottom - y) / 2,
            "iscrowd": 0,
            "segmentation": [[x, y, right, y, x, bottom]],
        }
        for image in groundtruths
        for (x, y, right, bottom), label in zip(
            image["bboxes"].tolist(), image["labels"].tolist(), strict=True
        )
    ]
    tree = {
        "info": {},
        "images": [{"id": image["img_id"], "height": 300, "width": 300} for image in groundtruths],
        "categories": [{"id": 3 + 2 * place, "name": name} for place, name in enumerate(names)],
        "annotations": [each | {"id": id} for id, each in enumerate(objects, 1)],
    }
    path.write_text(json.dumps(tree))
    return str(path)


def test_an_annotation_file_counts_unseen_images_and_the_same_files_are_written(theirs, tmp_path, caplog):
    found, wanted = masks(np.random.default_rng(3))
    options = {
        "ann_file": coco_file(tmp_path / "truth.json", wanted),
        "metric": ["bbox", "segm", "proposal"],
        "classwise": True,
    }
    metric = ours.COCODetection(**options, outfile_prefix=tmp_path / "new" / "ours")
    metric.dataset_meta = CLASSES
    metric.add_predictions(found[2:])
    options |= {"dataset_meta": CLASSES, "outfile_prefix": str(tmp_path / "theirs")}
    assert_close(
        metric.compute(), their_scores(theirs, "COCODetection", options, (found[2:], [{}] * (N - 2)))
    )
    assert "2 images of" in caplog.text

    tree = json.loads((tmp_path / "truth.json").read_text())
    del tree["annotations"]
    (tmp_path / "truth.json").write_text(json.dumps(tree))
    options |= {"format_only": True, "outfile_prefix": tmp_path / "new" / "only"}
    assert ours.COCODetection(**options)(found[2:], [{}] * (N - 2)) == {}
    for kind in ("bbox", "segm"):
        expected = sorted(
            json.loads((tmp_path / f"theirs.{kind}.json").read_text()), key=lambda each: each["image_id"]
        )
        for name in ("ours", "only"):
            assert json.loads((tmp_path / "new" / f"{name}.{kind}.json").read_text()) == expected


BOX = {"bboxes": np.array([[0.0, 0, 9, 9]]), "labels": np.array([0]), "width": 9, "height": 9}
ONES = np.ones((1, 2, 2, 3))


@pytest.mark.parametrize(
    ("name", "options", "arguments", "key", "right", "wrong"),
    [
        # "a a a" is common to both, while difflib settles for the block "b c".
        ("ROUGE", {"rouge_keys": "L"}, (["b c a x a x a"], [["a a a b c"]]), "rougeL_recall", 3 / 5, 2 / 5),
        # The lengths 4 and 2 are equally close to 3, and the shorter brings no penalty.
        ("BLEU", {"n_gram": 1}, (["a b c"], [["a b c d", "a b"]]), "bleu", 1, math.exp(1 - 4 / 3)),
        ("MeanSquaredError", {}, (255 * ONES, 0 * ONES, ONES[..., :1]), "mse", 1, 3),
        (
            "MeanAbsoluteError",
            {},
            ([255 * ONES[0]] * 2, [0 * ONES[0]] * 2, [ONES[0], 0 * ONES[0]]),
            "mae",
            1,
            1 / 2,
        ),
        (
            "SumAbsoluteDifferences",
            {"norm_const": 1},
            (np.uint8([[[0]]]), np.uint8([[[51]]])),
            "sad",
            51 / 255,
            256 - 51,
        ),
        # Class 0 has the F-score 2/3, and class 1 is missed.
        (
            "MeanIoU",
            {"num_classes": 2},
            (np.array([[[0, 0]]]), np.array([[[0, 1]]])),
            "mFscore",
            1 / 3,
            2 / 3,
        ),
        (
            "MeanIoU",
            {"num_classes": 2, "ignore_index": 0},
            (np.array([[[0, 1]]]), np.array([[[1, 1]]])),
            "mIoU",
            1 / 2,
            1 / 4,
        ),
        ("AveragePrecision", {}, (np.full((2, 3), 0.5), np.array([[1, 1, 1], [0, 0, 0]])), "mAP", 50, 100),
        (
            "MultiLabelPrecisionRecallF1score",
            {"num_classes": 2},
            (np.array([[0.1, 0.9]]), [np.array([1])]),
            "recall",
            50,
            0,
        ),
        (
            "Perplexity",
            {"ignore_labels": 0},
            (np.zeros((1, 1, 2)), np.zeros((1, 1), int)),
            "perplexity",
            math.nan,
            0,
        ),
        (
            "COCODetection",
            {"dataset_meta": CLASSES},
            ([BOX | {"scores": np.ones(1)}], [BOX]),
            "bbox_mAP_l",
            math.nan,
            -1,
        ),
        (
            "COCODetection",
            {"dataset_meta": CLASSES, "proposal_nums": (1, 2, 3)},
            ([BOX | {"scores": np.ones(1)}], [BOX]),
            "bbox_mAP",
            1,
            -1,
        ),
    ],
)
def test_the_listed_differences_are_real(theirs, name, options, arguments, key, right, wrong):
    assert_close(getattr(ours, name)(**options)(*arguments)[key], right)
    assert_close(their_scores(theirs, name, options, arguments)[key], wrong)
