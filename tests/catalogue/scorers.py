"""One text to a forward pass, since a model's last bits depend on what it is batched with."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.catalogue import Case
from tests.scorers import oracles, tiny

N = 6


@dataclass(frozen=True)
class ModelCase(Case):
    def __str__(self):
        return f"{self.spec.partition('(')[0]}-{self.data.args[0]}"


def samples(model, random):
    tiny.build(model)
    return tiny.OUTPUTS[:N], tiny.REFERENCES[:N], {"source": tiny.SOURCES[:N]}


def case(name, model, scores):
    def reference(prediction, target, inputs, sample_weight=None):
        return np.average(scores(prediction, target), weights=sample_weight)

    spec = f"{name}(model={str(tiny.path(model))!r}, batch_size=1)"
    return ModelCase(spec, partial(samples, model), reference, weighted=True, on_device=False, tolerance=1e-5)


CASES = [
    case("comet", "da", lambda *_: tiny.upstream_scores()["da"][:N]),
    case(
        "bertscore",
        "encoder",
        lambda *texts: oracles.bertscore(tiny.build("encoder"), tiny.LAYERS, *texts)[0],
    ),
    case("similarity", "encoder", lambda *texts: oracles.similarity(tiny.build("encoder"), *texts)),
]
