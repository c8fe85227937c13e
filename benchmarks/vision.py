"""Segmentation and image quality on CPU tensors: from a new metric object, through every image, to the score."""

from collections.abc import Iterator

import mmeval
import numpy as np
import torch
from skimage.metrics import structural_similarity
from torchmetrics import classification

from benchmarks.arrays import _ours, _theirs
from benchmarks.race import Race

_CLASSES = 19
_IGNORED = 255


def races() -> Iterator[Race]:
    torch.manual_seed(0)
    yield miou("regions of 64 x 64 and a fifth of the 8 x 8 patches wrong", region=64, patch=8)
    yield miou("labels that are random for each pixel", region=1, patch=1)
    yield ssim()


def miou(kind: str, *, region: int, patch: int) -> Race:
    def blocks(high: int, side: int) -> torch.Tensor:
        coarse = torch.randint(high, (1, 1024 // side, 2048 // side))
        return coarse.repeat_interleave(side, 1).repeat_interleave(side, 2)

    batches = []
    for _ in range(10):
        target = blocks(_CLASSES, region)
        prediction = torch.where(blocks(5, patch) == 0, blocks(_CLASSES, patch), target)
        batches.append((prediction, target.masked_fill(blocks(10, region) == 0, _IGNORED)))
    arrays = [(prediction.numpy(), target.numpy()) for prediction, target in batches]

    def with_mmeval(images: list) -> list[float]:  # type: ignore[type-arg]
        metric = mmeval.MeanIoU(num_classes=_CLASSES, ignore_index=_IGNORED)
        for prediction, target in images:
            metric.add(prediction, target)
        return [metric.compute()["mIoU"]]

    return Race(
        f"mIoU, ten 1024 x 2048 int64 maps with {kind}",
        lambda: _ours(f"miou(num_classes={_CLASSES}, ignore_index={_IGNORED})", batches)[:1],
        {
            "MMEval on NumPy": lambda: with_mmeval(arrays),
            "MMEval on torch": lambda: with_mmeval(batches),
            "torchmetrics": lambda: _theirs(
                [classification.MulticlassJaccardIndex(_CLASSES, ignore_index=_IGNORED, validate_args=False)],
                batches,
            ),
        },
        target=8,
        tolerance=1e-6,
    )


def ssim() -> Race:
    target = torch.randint(256, (8, 3, 512, 512), dtype=torch.uint8).numpy()
    prediction = target // 16 * 16

    def with_skimage() -> list[float]:
        paper = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
        return [
            np.mean([structural_similarity(*pair, **paper) for pair in zip(prediction, target, strict=True)])
        ]

    return Race(
        "SSIM, eight 3 x 512 x 512 images",
        lambda: _ours("ssim", [(prediction, target)]),
        {
            "MMEval": lambda: [mmeval.StructuralSimilarity()(prediction, target)["ssim"]],
            "scikit-image": with_skimage,
        },
        target=1,
    )
