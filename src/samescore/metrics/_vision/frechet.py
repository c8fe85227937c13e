"""The Fréchet distance between generated and real features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from samescore._engine.batch import Batch
from samescore._engine.declaration import Declaration
from samescore._engine.metric import BuiltIn, Measurement, Score, undefined
from samescore._errors import InputError
from samescore._stats.statistics import Gram, Statistic

_LARGEST = 1e30
_MOST_FEATURES = 2**14


@dataclass(frozen=True, kw_only=True)
class Fid(BuiltIn):
    """The Fréchet distance between Gaussians fitted to two sets of features: |m1 - m2|^2 + tr(C1 + C2 - 2 sqrt(C1 C2)).

    It is FID for Inception's features, and works for those of any network. The prediction is generated features
    (N, D), and the target real ones (N, D). For sets of different sizes, the prediction holds features of either
    kind, and the target (N,) is 1 for real and 0 for generated. Memory grows with D^2, and not with N.

    >>> Fid()([[0, 0], [1, 0], [2, 0]], [[3, 0], [5, 0], [7, 0]])  # (5 - 1)^2 + (1 + 4 - 2 sqrt(4))
    Result(fid=17, count=3)
    """

    name = "fid"
    takes = "numbers"
    _aliases = ("frechet_inception_distance", "frechet_distance")
    _family = "vision"
    _inputs = "features; real features, or 1 for each real sample"
    _reference = "torchmetrics"
    higher_is_better = False
    accepts_weights = False

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), biased_bootstrap=True)

    def _measurements(self) -> list[Measurement]:
        return [FeatureMoments()]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        (made, mean, covariance), (real, real_mean, real_covariance) = (
            totals[side].moments() for side in ("generated", "real")
        )
        details = {"generated": made, "real": real}
        if min(made, real) < 2:
            return {"fid": undefined("it needs two generated samples and two real ones", details)}
        if len(mean) != len(real_mean):
            raise InputError(
                f"Generated samples have {len(mean):,} features, but real ones {len(real_mean):,}. "
                "Pass both through the same network."
            )
        with threadpool_limits(1):  # LAPACK's last bits depend on its number of threads.
            variances, axes = np.linalg.eigh(covariance)
            root = axes * np.sqrt(variances.clip(0))
            shared = np.sqrt(np.linalg.eigvalsh(root.T @ real_covariance @ root).clip(0)).sum()
        distance = ((mean - real_mean) ** 2).sum() + covariance.trace() + real_covariance.trace() - 2 * shared
        note = f"{min(made, real):,} samples are too few for the covariance of {len(mean):,} features."
        return {"fid": Score(max(0.0, distance), details, [note] if min(made, real) <= len(mean) else [])}


@dataclass(frozen=True)
class FeatureMoments(Measurement):
    host_only = True

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        features, target = batch.numbers("prediction"), batch.numbers("target")
        if features.ndim != 2 or not 1 < features.shape[1] <= _MOST_FEATURES:
            raise InputError(
                f"The prediction has the shape {features.shape}, but fid needs features (N, D), with D from 2 to "
                f"{_MOST_FEATURES:,}. Pass what a network such as Inception makes of the images."
            )
        for name, values in (("prediction", features), ("target", target)):
            batch.refuse(
                name, ~(abs(values) < _LARGEST), f"is {{}}, but a number below {_LARGEST} is needed.", values
            )
        if target.shape == features.shape:
            everyone = np.ones(batch.size, bool)
            return {"generated": Gram(features, everyone), "real": Gram(target, everyone)}
        if target.ndim != 1:
            raise InputError(
                f"The target has the shape {target.shape}, but fid needs real features {features.shape}, "
                "or for each sample 1 (real) or 0 (generated)."
            )
        batch.refuse(
            "target", (target != 0) & (target != 1), "is {}, but 1 is real and 0 is generated.", target
        )
        return {"generated": Gram(features, target == 0), "real": Gram(features, target == 1)}
