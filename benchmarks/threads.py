"""Large batches on every core, beside the same on one thread. The scores must agree to the bit."""

from collections.abc import Iterator

import torch

from benchmarks.arrays import Batches, _batched, _class_scores, _ours
from benchmarks.race import ALL_CORES, Race, on_cores
from benchmarks.text import _gpt_4
from benchmarks.vision import _label_maps


def races() -> Iterator[Race]:
    torch.manual_seed(0)
    scores = _class_scores(50_000, 1000, batch_size=10_000)
    yield _race("top-1 and top-5, 50,000 x 1,000 in batches of 10,000", "accuracy(top_k=(1, 5))", scores)
    yield _race("log loss, 10,000 x 1,000", "log_loss(scores=logits)", scores[:1])
    target = torch.randn(10_000_000)
    prediction = target + torch.randn(len(target))
    yield _race("Pearson, 10M", "pearson", [(prediction, target)])
    yield _race("AUROC, 5M", "auroc", _batched(prediction[:5_000_000], target[:5_000_000] > 0, 65_536))
    yield _race(
        "mIoU, ten 1024 x 2048", "miou(num_classes=19, ignore_index=255)", _label_maps(region=50, patch=7)
    )
    images = torch.rand(2, 8, 3, 512, 512)
    yield _race("SSIM, eight 3 x 512 x 512", "ssim", [(images[0], images[1])])
    hypotheses, references = _gpt_4("cs-uk")
    yield _race(
        "BLEU, chrF and TER, WMT24 cs-uk ten times", "bleu, chrf, ter", [(hypotheses * 10, references * 10)]
    )


def _race(title: str, specs: str, batches: Batches) -> Race:
    def alone() -> list[float]:
        return _ours(specs, batches)

    return Race(
        f"on {len(ALL_CORES)} cores: {title}", on_cores(ALL_CORES)(alone), {"one thread": alone}, tolerance=0
    )
