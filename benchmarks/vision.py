"""Segmentation and image quality on CPU tensors: from a new metric object, through every image, to the score."""

from collections.abc import Iterator
from functools import partial

import mmeval
import numpy as np
import torch
from skimage.metrics import structural_similarity
from torchmetrics import classification, detection, image, segmentation
from torchmetrics.image.fid import FrechetInceptionDistance

from benchmarks.arrays import Batches, _beside, _ours, _theirs
from benchmarks.race import Race

_CLASSES = 19
_IGNORED = 255


def races() -> Iterator[Race]:
    torch.manual_seed(0)
    maps = _label_maps(region=50, patch=7)
    yield miou("ten 1024 x 2048 int64 tensors of regions", maps)
    yield miou("the same with random pixels", _label_maps(region=1, patch=1))
    # MMEval has separate code for NumPy, which is much faster than that for torch.
    yield miou("the regions as NumPy arrays", [(x.numpy(), y.numpy()) for x, y in maps])
    yield ssim()
    yield ms_ssim()
    yield from cases()
    yield panoptic_quality(maps[:2])
    yield fid()


def miou(title: str, batches: Batches) -> Race:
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
        target=12,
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


def ms_ssim() -> Race:
    target = torch.rand(4, 3, 512, 512)
    batches = [((target + 0.1 * torch.randn_like(target)).clip(0, 1), target)]
    peer = partial(image.MultiScaleStructuralSimilarityIndexMeasure, data_range=1.0)
    # torchmetrics pads the last scale, and averages the channels at each.
    return _beside("MS-SSIM, four 3 x 512 x 512 images", "ms_ssim", peer, batches, tolerance=1e-3)


def cases() -> Iterator[Race]:
    """Nested discs, each shifted in the prediction."""

    def discs(side: int) -> Batches:
        places = torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2).reshape(side, side, 2)
        radii = (places - 0.1 * torch.rand(2, 4, 1, 1, 2)).norm(dim=-1)
        return [tuple((3.5 - 4 * radii).clip(0).long())]

    options = {"num_classes": 4, "include_background": False, "input_format": "index"}
    peer = partial(segmentation.DiceScore, **options)
    yield _beside("Dice for each case, four 512 x 512 maps", "case_dice(num_classes=4)", peer, discs(512))
    # torchmetrics holds the distances between all pairs of pixels, so the maps must be small.
    peer = partial(segmentation.HausdorffDistance, **options)
    yield _beside("Hausdorff distance, four 96 x 96 maps", "hausdorff(num_classes=4)", peer, discs(96))


def panoptic_quality(maps: Batches) -> Race:
    """Each label map becomes 4 classes of up to 5 instances."""

    def split(labels: torch.Tensor) -> torch.Tensor:
        labels = labels[:, :256, :512] % _CLASSES
        return torch.stack([labels % 4, labels // 4], -1)

    return _beside(
        "panoptic quality, two 256 x 512 maps",
        "panoptic_quality(things=[1, 2, 3], stuff=[0])",
        partial(detection.PanopticQuality, things={1, 2, 3}, stuffs={0}),
        [tuple(map(split, batch)) for batch in maps],
    )


def fid() -> Race:
    made, real = torch.randn(2, 8192, 2048).abs() / 2
    batches = list(zip((made + 0.1).split(128), real.split(128), strict=True))

    def with_torchmetrics() -> list[float]:
        network = torch.nn.Identity()
        network.num_features = made.shape[1]
        metric = FrechetInceptionDistance(network)
        for generated, true in batches:
            metric.update(generated, real=False)
            metric.update(true, real=True)
        return [metric.compute().item()]

    return Race(
        "exact FID, twice 8,192 x 2,048 features in batches of 128",
        lambda: _ours("fid", batches),
        {"torchmetrics": with_torchmetrics},
        target=1,
        inputs=batches,
        tolerance=1e-6,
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
