"""The earlier interface of `_data`, until the plan has moved to the new one."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from samescore._data import reading
from samescore._data.dataset import Predicted
from samescore._report.predictions import Predictions

Graded = Any


class Dataset:
    def __init__(self, name: str, entry: Any, **options: Any) -> None:
        self._new = reading.read_dataset(name, entry, **options)
        self.has_images = self._new.samples.model_input.images is not None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._new, name)

    def model_input(self, *, own: bool) -> Any:
        model: Any = SimpleNamespace(runs_user_code=own)
        return self._new.model_input(model)

    def check_labels(self, name: str, labels: Any) -> Any:
        model: Any = SimpleNamespace(labels=labels, check=lambda *_, **__: None)
        return self._new.metrics_for(name, model)

    def graded(self, prediction: Any, *, model_name: str, labels: Any) -> Any:
        new, metrics = self._new, self.check_labels(model_name, labels)
        model: Any = SimpleNamespace(labels=labels)
        [one] = new.graded(model_name, model, [Predicted(range(new.size), prediction)])
        inputs = {**one.shown, **{key: each for key, each in one.texts.items() if key == "output"}}
        shown = Predictions(
            one.rows, one.prediction, one.target, None, one.slices, inputs, new.score_type(model)
        )
        notes = [f"{count:,} of {new.size:,} samples {each}." for each, count in one.remarks.items() if count]
        columns = {"prediction": one.prediction, "target": one.target, "inputs": one.inputs}
        slices = {key: np.array(each) for key, each in one.slices.items()}
        return SimpleNamespace(metrics=metrics, slices=slices, notes=notes, shown=shown, **columns)


read_dataset = Dataset
