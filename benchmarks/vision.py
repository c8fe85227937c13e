"""Segmentation and image quality on CPU tensors: from a new metric object, through every image, to the score."""

from collections.abc import Iterator

import mmeval
import numpy as np
import torch
from skimage.metrics import structural_similarity
from torchmetrics import classification

from benchmarks.arrays import Batches, _ours, _theirs
from benchmarks.race import Race

_CLASSES = 19
_IGNORED = 255


def races() -> Iterator[Race]:
    torch.manual_seed(0)
    maps = _label_maps(region=50, patch=7)
    yield miou("ten 1024 x 2048 int64 tensors of regions", maps)
    yield miou("the same with random pixels", _label_maps(region=1, patch=1))
    # MMEval has separate code for NumPy, which is much faster than that for torch. 12 times that would be less
    # than the time to read the arrays.
    yield miou("the regions as NumPy arrays", [(x.numpy(), y.numpy()) for x, y in maps], target=None)
    yield ssim()


def miou(title: str, batches: Batches, target: float | None = 12) -> Race:
    def with_mmeval() -> list[float]:
        metric = mmeval.MeanIoU(num_classes=_CLASSES, ignore_index=_IGNORED)
        for prediction, labels in batches:
            metric.add(prediction, labels)
        return [metric.compute()["mIoU"]]

    def with_torchmetrics() -> list[float]:
        metric = classification.MulticlassJaccardIndex(_CLASSES, ignore_index=_IGNORED, validate_args=False)
        return _theirs([metric], [tuple(map(torch.as_tensor, batch)) for batch in batches])

    return Race(
        f"mIoU, {title}",
        lambda: _ours(f"miou(num_classes={_CLASSES}, ignore_index={_IGNORED})", batches)[:1],
        {"MMEval": with_mmeval, "torchmetrics": with_torchmetrics},
        target=target,
        inputs=batches,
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
        inputs=(prediction, target),
    )


def _label_maps(*, region: int, patch: int) -> Batches:
    """Square regions, of which a tenth is ignored. In the prediction, a fifth of the patches is random."""

    def squares(high: int, side: int) -> torch.Tensor:
        coarse = torch.randint(high, (1, -(-1024 // side), -(-2048 // side)))
        return coarse.repeat_interleave(side, 1).repeat_interleave(side, 2)[:, :1024, :2048].contiguous()

    batches = []
    for _ in range(10):
        target = squares(_CLASSES, region)
        prediction = torch.where(squares(5, patch) == 0, squares(_CLASSES, patch), target)
        batches.append((prediction, target.masked_fill(squares(10, region) == 0, _IGNORED)))
    return batches
