"""The classes that follow one dataset's rules or need a file, against the installed MMEval and by arithmetic."""

import importlib
import math
from pathlib import Path

import numpy as np
import pytest

from samescore import InputError
from samescore.integrations import mmeval as ours
from samescore.integrations.mmeval._wire import decode, encode
from tests.integrations.test_mmeval_classes import QUIET, assert_close, their_scores

pytestmark = pytest.mark.slow

SQUARE = [0, 0, 10, 10]


@pytest.fixture(scope="module")
def theirs():
    return importlib.import_module("mmeval")


@pytest.fixture(scope="module")
def params_file(theirs):
    return Path(theirs.__file__).parent / "extra_data/niqe_pris_params.npz"


def on_three_ranks(metric, samples):
    """The steps of `compute`, for ranks of which the last two end with padding."""
    shares = []
    for rank in range(3):
        metric.reset()
        metric.add([*samples[rank::3], *samples[:rank]])
        shares.append(decode(encode(share=metric._share()))["share"])
    return metric.compute_metric(metric._collected(shares, np.arange(len(samples)) % 3))


def test_a_group_is_one_object_at_each_threshold():
    """Two detections lie wholly in the group. The best lies half in it, and is a false alarm where 0.75 is needed."""
    found = {"bboxes": [[5, 0, 15, 5], [1, 1, 2, 2], [3, 3, 4, 4]], "scores": [3, 2, 1], "labels": [0] * 3}
    group = {"bbox": SQUARE, "bbox_label": 0, "is_group_of": True}
    single = {"bbox": [50, 50, 60, 60], "bbox_label": 0, "is_group_of": False}
    metric = ours.OIDMeanAP([0.5, 0.75], get_supercategory=False, iou_thrs=[0.5, 0.6], num_classes=1)
    assert metric([found], [{"instances": [group, single]}]) == {"AP50": 1 / 2, "AP60": 1 / 4, "mAP": 3 / 8}


def test_quadrilaterals_are_matched_in_the_order_of_their_scores():
    diamond = np.array([5, 0, 10, 5, 5, 10, 0, 5])
    found = {"bboxes": [diamond + 0.5, diamond], "scores": [0.1, 0.9], "labels": [0, 0]}
    wanted = {"bboxes": [[5, 5, 50**0.5, 50**0.5, math.pi / 4]], "labels": [0]}
    assert ours.DOTAMeanAP(num_classes=1)([found], [wanted])["mAP"] == 1


@pytest.mark.parametrize(
    ("name", "box", "label", "message"),
    [
        ("DOTAMeanAP", SQUARE, 0, r"\[0\] has 'bboxes' of the shape \(1, 4\)"),
        ("DOTAMeanAP", [0, 0, -1, 1, 0], 0, "negative size"),
        ("DOTAMeanAP", [0, 0, 1, 1, math.nan], 0, "not finite"),
        ("OIDMeanAP", SQUARE, 2, "has the label 2, but there are 2 classes"),
    ],
)
def test_a_bad_detection_is_named(name, box, label, message):
    metric = getattr(ours, name)(num_classes=2, dataset_meta={"relation_matrix": np.eye(2)})
    wanted = {"instances": [], "bboxes": [], "labels": []}
    with pytest.raises(InputError, match=message):
        metric.add([{"bboxes": [box], "scores": [1], "labels": [label]}], [wanted])


@pytest.fixture
def ava(tmp_path, monkeypatch):
    """Its files and predictions. One annotated frame is never predicted, and one predicted frame has no action."""
    monkeypatch.chdir(tmp_path)  # MMEval writes a file here.
    rng, rows, predictions = np.random.default_rng(0), [], []
    scores = iter(rng.permutation(1000) / 1000)  # No two are equal after rounding.
    for frame in range(13):
        video, timestamp = f"-clip{frame % 3}", 900 + frame
        corners = rng.uniform(0.1, 0.4, (3, 2))
        people = np.hstack([corners, corners + rng.uniform(0.2, 0.5, (3, 2))])
        for person, box in enumerate(people if frame else ()):
            for action in rng.permutation(4)[:2] + 1:
                rows.append(f"{video},{timestamp:04},{','.join(f'{x:.3f}' for x in box)},{action},{person}")
        boxes = [*people, [0.5, 0.5, 0.4, 0.6]]
        outputs = [
            np.array([[*box + rng.normal(0, 0.03, 4), next(scores)] for box in boxes]) for _ in range(4)
        ]
        predictions.append({"video_id": video, "timestamp": timestamp, "outputs": outputs})
    Path("truth.csv").write_text("\n".join(rows) + "\n")
    Path("actions.pbtxt").write_text(
        "".join(f'item {{\n  name: "a{id}"\n  id: {id}\n}}\n' for id in (1, 2, 4))
    )
    Path("excluded.csv").write_text("-clip2,0902\n")
    Path("empty.csv").write_text("")
    return {"ann_file": "truth.csv", "label_file": "actions.pbtxt"}, predictions[:-1]


@pytest.mark.parametrize(
    "options",
    [{}, {"exclude_file": "excluded.csv"}, {"exclude_file": "empty.csv"}, {"custom_classes": [4, 2]}],
)
def test_ava_scores_as_mmeval_does_on_any_ranks(theirs, ava, options):
    files, predictions = ava
    if "custom_classes" in options:
        predictions = [each | {"outputs": each["outputs"][:2]} for each in predictions]
    metric = ours.AVAMeanAP(**files, **options, logger=QUIET)
    found = metric(predictions)
    assert_close(found, their_scores(theirs, "AVAMeanAP", files | options, [predictions]))
    assert 0.1 < found["mAP@0.5IOU"] < 0.9
    assert on_three_ranks(metric, predictions) == found == metric(predictions + predictions[:2])


def test_avas_bad_files_and_predictions_are_named(ava):
    files, predictions = ava
    with pytest.raises(InputError, match="custom_classes has 3"):
        ours.AVAMeanAP(**files, custom_classes=[3])
    with pytest.raises(InputError, match="has no line such as 'id: 1'"):
        ours.AVAMeanAP("truth.csv", __file__.replace("test_mmeval_datasets", "running"))
    with pytest.raises(InputError, match=r"predictions\[1\] has outputs of the shape \(1, 4\)"):
        ours.AVAMeanAP(**files).add([predictions[0], predictions[1] | {"outputs": [[SQUARE]]}])
    Path("truth.csv").write_text("a,902,0,0,1,1,1\na,903,0,zero,1,1,1\n")
    with pytest.raises(InputError, match="line 2"):
        ours.AVAMeanAP(**files)


def pictures(count, *shape):
    """Noise with detail at several scales, (count, 3, H, W)."""
    from scipy.ndimage import gaussian_filter

    noise = np.random.default_rng(0).normal(size=(count, 3, *shape))
    smooth = sum(sigma * gaussian_filter(noise, (0, 0, sigma, sigma)) for sigma in (0.7, 2, 6))
    return (128 + 45 * smooth).clip(0, 255)


@pytest.mark.parametrize(
    ("options", "arrange"),
    [
        ({}, list),
        ({"convert_to": "y", "channel_order": "bgr", "crop_border": 4}, list),
        ({"input_order": "HWC"}, lambda images: [np.moveaxis(images, 1, -1).astype(np.uint8)]),
    ],
)
def test_niqe_is_mmevals_on_any_ranks(theirs, params_file, options, arrange):
    samples = arrange(pictures(3, 205, 300))
    metric = ours.NaturalImageQualityEvaluator(**options, params_file=params_file)
    found = metric(samples)
    # MMEval rounds to grey levels in float32, so a few pixels go the other way.
    assert_close(found, their_scores(theirs, metric.name, options, [samples]), rel=1e-3)
    assert on_three_ranks(metric, samples * 3) == metric(samples * 3)


def test_niqe_refuses_what_it_cannot_score(params_file, tmp_path):
    metric = ours.NaturalImageQualityEvaluator(params_file=params_file)
    for image, message in [
        (pictures(1, 100, 100)[0], "fewer than two blocks"),
        (np.zeros((3, 192, 192)), "not flat"),
        (np.zeros((192, 192, 3)), "input_order='CHW'"),
        (np.full((192, 192), math.nan), "not finite"),
    ]:
        with pytest.raises(InputError, match=message):
            metric.add([image])
    np.savez(tmp_path / "other.npz", mu_pris_param=np.array([{}]))
    for path, message in [
        (None, "needs params_file"),
        (tmp_path / "other.npz", "cov_pris"),
        (tmp_path, "Cannot"),
    ]:
        with pytest.raises(InputError, match=message):
            ours.NaturalImageQualityEvaluator(params_file=path)
