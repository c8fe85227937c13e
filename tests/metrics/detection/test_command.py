"""`samescore score results.json --references instances.json --metrics coco`, as a real process."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.metrics.detection import scenes
from tests.metrics.detection.test_files import real_files, reference, small, written
from tests.ranks import clean_environment

pytestmark = pytest.mark.slow


def score(*arguments, cwd=None):
    command = [sys.executable, "-m", "samescore", "score", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=clean_environment(), cwd=cwd, timeout=200
    )


def results_of(*arguments):
    done = score(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["results"]


@pytest.mark.parametrize(("iou_type", "workers"), [("bbox", 1), ("segm", 3)])
def test_the_command_gives_pycocotools_figures(data, iou_type, workers):
    files = real_files(data, iou_type)
    flags = ["--metrics", f"coco(iou_type={iou_type})", "--workers", workers, "--batch-size", 16]
    (result,) = results_of(files[0], "--references", files[1], *flags)
    assert result["scores"] == reference(files, iou_type)
    assert result["count"] == 100
    assert result["notes"] == [f"{files[0]} has no detections for 1 of the 100 images."]


def test_systems_are_compared_and_sliced_by_what_the_images_say(tmp_path):
    results, annotations = scenes.as_coco(*scenes.boxes(np.random.default_rng(10)))
    for number, image in enumerate(annotations["images"]):
        image["weather"] = "rain" if number % 3 else "sun"
    new, instances = written(tmp_path, results, annotations)
    old = tmp_path / "old.json"
    old.write_text("[]")
    flags = ["--metrics", "coco,voc,proposal_recall", "--baseline", old, "--by", "weather", "--intervals"]
    _, result = results_of(new, "--references", instances, *flags, "--resamples", 20)

    assert result["comparisons"]["map"]["difference"] == result["scores"]["map"] > 0
    assert {"map", "voc", "proposal_recall@100"} <= result["intervals"].keys()
    sunny = scenes.summary(results, annotations, imgIds=[image["id"] for image in annotations["images"][::3]])
    assert result["slices"]["weather"]["sun"]["scores"]["map"] == pytest.approx(sunny["map"], abs=1e-12)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (
            {"bbox": [1, 2, -3, 4]},
            [],
            "results.json (image 42) has the box [1.0, 2.0, -3.0, 4.0], whose width",
        ),
        ({"image_id": 43}, [], "results.json, detection 2 (image 43): instances.json has no such image."),
        ({}, ["--metrics", "accuracy"], "coco reads COCO's JSON files, which accuracy cannot."),
        ({}, ["--prediction", "bbox"], "Leave out --prediction."),
        ({}, ["--references", "instances.json"], "coco needs one file of COCO annotations"),
        ({}, ["--by", "weather"], "No image of instances.json has 'weather'. They have: id."),
    ],
)
def test_bad_input_gets_one_message_and_the_status_2(tmp_path, change, flags, message):
    results, annotations = small()
    written(tmp_path, [results[0], results[1] | change], annotations)
    done = score("results.json", "--references", "instances.json", "--metrics", "coco", *flags, cwd=tmp_path)
    lines = [line for line in done.stderr.splitlines() if "Compiling kernels" not in line]
    assert (done.returncode, done.stdout, len(lines)) == (2, "", 1)
    assert message in done.stderr
