"""Detectors through the command, against transformers' own post-processing and pycocotools."""

import json

import numpy as np
import pytest

from tests.models.hf.encoders.running import on_one_and_two_workers


def proposals(model, paths):
    """Every box of each image, by the pipeline's steps. The pipeline itself rounds the corners to whole pixels."""
    import torch
    import transformers
    from PIL import Image

    module = transformers.AutoModelForObjectDetection.from_pretrained(model)
    processor = transformers.AutoImageProcessor.from_pretrained(model, backend="pil")
    for number, path in enumerate(paths):
        image = Image.open(path).convert("RGB")
        with torch.inference_mode():
            outputs = module(**processor(image, return_tensors="pt"))
        [found] = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        for (x, y, right, bottom), score, label in zip(
            *(found[key].tolist() for key in ("boxes", "scores", "labels")), strict=True
        ):
            name = module.config.id2label[label]
            yield {"image_id": number, "name": name, "bbox": [x, y, right - x, bottom - y], "score": score}


def compared(folder, model, paths, objects, found):
    """Our scores, once they are seen to be pycocotools'. The categories are not numbered as the model's labels."""
    from PIL import Image
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    ids = {name: 500 - place for place, name in enumerate(sorted({each["name"] for each in objects}))}
    sizes = [dict(zip(["width", "height"], Image.open(path).size, strict=True)) for path in paths]
    annotations = {
        "images": [{"id": id, "file_name": path.name, **sizes[id]} for id, path in enumerate(paths)],
        "categories": [{"id": id, "name": name} for name, id in ids.items()],
        "annotations": [
            each
            | {
                "id": id,
                "category_id": ids[each["name"]],
                "area": each["bbox"][2] * each["bbox"][3],
                "iscrowd": 0,
            }
            for id, each in enumerate(objects, 1)
        ],
    }
    (folder / "instances.json").write_text(json.dumps(annotations))
    entry = {
        "task": "object_detection",
        "data": "instances.json",
        "images": str(paths[0].parent),
        "batch_size": 2,
    }
    result, _ = on_one_and_two_workers(folder, {"m": str(model)}, {"d": entry})["d"]

    truth = COCO(str(folder / "instances.json"))
    results = [each | {"category_id": ids[each["name"]]} for each in found if each["name"] in ids]
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    scores = list(result["scores"].values())
    assert scores[:3] == pytest.approx(theirs.stats[:3], abs=1e-9)
    return scores


@pytest.mark.slow
def test_a_small_detector_has_the_score_of_pycocotools(tmp_path):
    import torch
    import transformers
    from PIL import Image

    torch.manual_seed(0)
    config = transformers.YolosConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        image_size=[64, 64],
        num_detection_tokens=8,
        initializer_range=0.3,
        id2label=dict(enumerate(["cat", "dog", "cow"])),
    )
    module = transformers.YolosForObjectDetection(config)
    torch.nn.init.normal_(module.vit.embeddings.detection_tokens)
    module.save_pretrained(model := tmp_path / "model")
    transformers.YolosImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 128}).save_pretrained(
        model
    )
    (tmp_path / "images").mkdir()
    paths, random = [tmp_path / f"images/{number}.png" for number in range(3)], np.random.default_rng(0)
    for path, shape in zip(paths, [(60, 90), (120, 70), (80, 80)], strict=True):
        Image.fromarray(random.integers(256, size=(*shape, 3), dtype=np.uint8)).save(path)
    found = list(proposals(model, paths))
    objects = [each | {"bbox": (each["bbox"] * random.uniform(0.9, 1.1, 4)).tolist()} for each in found[::2]]
    assert 0.1 < compared(tmp_path, model, paths, objects, found)[0] < 0.9


@pytest.mark.upstream
def test_detr_finds_the_main_object_of_three_photographs(tmp_path):
    """The photographs come with scikit-image. Their boxes are model-labelled."""
    import importlib.resources

    pytest.importorskip("timm")
    model, photographs = "facebook/detr-resnet-50", importlib.resources.files("skimage") / "data"
    paths = [photographs / name for name in ("chelsea.png", "astronaut.png", "coffee.png")]
    objects = [
        {"image_id": 0, "name": "cat", "bbox": [0, 0, 410, 300]},
        {"image_id": 1, "name": "person", "bbox": [20, 15, 345, 497]},
        {"image_id": 2, "name": "cup", "bbox": [170, 18, 240, 290]},
    ]
    assert compared(tmp_path, model, paths, objects, list(proposals(model, paths)))[1] > 0.9
