"""Regression: a model's head gives one number, or several, for a text, a pair of texts or an image."""

import math

import numpy as np

from samescore._data.dataset import Metrics
from samescore._data.task import Samples
from samescore._engine.declaration import COLUMNS
from samescore._errors import InputError
from samescore._models.backend import Backend
from samescore._models.requests import Request
from samescore._tasks._head import HeadTask


class Regression(HeadTask):
    request = Request.VALUES
    usual_metrics = ("mse", "pearson", "spearman")
    suits = ("numbers",)
    reading = COLUMNS["numbers"]

    def fitted(
        self, samples: Samples, metrics: Metrics, name: str, model: Backend
    ) -> tuple[Samples, Metrics]:
        super().fitted(samples, metrics, name, model)
        if model.labels is not None:
            outputs = math.prod(np.shape(next(iter(samples.targets.values())))[1:])
            if outputs != len(model.labels):
                raise InputError(
                    f"{name} has {len(model.labels)} outputs, but the target has {outputs}. "
                    "If they are classes, pass `task: classification`."
                )
        return samples, metrics
