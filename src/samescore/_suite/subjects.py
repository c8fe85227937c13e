"""What a worker can load (a model, a scorer or plain metrics), and how each turns a work item into a saved batch."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from samescore._arrays import to_host
from samescore._comm import choose_device
from samescore._engine.batch import Batch
from samescore._engine.scorer import Scorer
from samescore._errors import InputError, RowError
from samescore._loop.placement import scorers_on
from samescore._models.backends import open_model
from samescore._models.requests import ModelInput
from samescore._models.spec import ModelSpec
from samescore._specs import resolve
from samescore._stats.samples import Samples
from samescore._suite.code_dependencies.origin import metric_fingerprint
from samescore._suite.work import with_repeats

Compute = Callable[[dict[str, Any]], dict[str, Any]]


def open_subject(subject: Mapping[str, Any], request: str) -> tuple[str, Compute]:
    """Load a workload's subject on a device such as "auto". Returns the device taken, and the function of a batch."""
    if "model" in subject:
        return _open_model(ModelSpec(**subject["model"]), request, subject.get("answers"))
    if "scorer" in subject:
        return _open_scorer(subject["scorer"], request, subject["pinned"], subject["repeats"])
    return "cpu", _open_metrics(subject["metrics"], subject["repeats"])


def _open_model(spec: ModelSpec, request: str, answers: str | None) -> tuple[str, Compute]:
    device = choose_device(request if spec.gpus else "cpu")
    model = base = open_model(spec, device, answers=Path(answers) if answers else None)
    adapted = None

    def compute(item: dict[str, Any]) -> dict[str, Any]:
        nonlocal model, adapted
        if item["adapted"] != adapted:
            model, adapted = base, None  # One adapter is held at a time, and the next may fail to load.
            if wanted := item["adapted"]:
                model, adapted = open_model(ModelSpec(**wanted), device, base=base), wanted
        output = model(ModelInput(**item["questions"]))
        if not item["allows_missing"]:
            _refuse_missing(output.prediction)
        return output.fields()

    return model.device, compute


def _refuse_missing(prediction: Any) -> None:
    """Before the batch is saved, so that a model which failed once is asked again."""
    for row, value in enumerate(prediction):
        values: Any = value if isinstance(value, list) else [value]
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind == "f":
            values = value[np.isnan(value)]
        for each in values:
            if each is None or (isinstance(each, float | np.floating) and each != each):
                verb = "holds" if isinstance(value, list | np.ndarray) else "is"
                raise RowError("prediction", row, f"{verb} {'None' if each is None else 'NaN'}.")


def _open_scorer(spec: str, request: str, pinned: str | None, repeats: Sequence[int]) -> tuple[str, Compute]:
    ((label, scorer),) = resolve(spec)
    assert isinstance(scorer, Scorer)
    if pinned and metric_fingerprint(spec, scorer, download=False) != pinned:
        raise InputError(f"The files of {spec} have changed since this run began. Run it again.")
    metric_set = with_repeats([(label, scorer)], repeats)
    with scorers_on(request):
        device = scorer._load_once()

    def compute(item: dict[str, Any]) -> dict[str, Any]:
        batch = Batch(item["prediction"], item["target"], item["inputs"])
        with scorers_on(request):
            statistics = metric_set.members[0].own(metric_set.measure(batch))
        return {"samples": Samples(batch.size, statistics).map(to_host).encode()}

    return device, compute


def _open_metrics(specs: Sequence[str], repeats: Sequence[int]) -> Compute:
    metric_set = with_repeats(resolve(specs), repeats)

    def compute(item: dict[str, Any]) -> dict[str, Any]:
        batch = Batch(item["prediction"], item["target"], item["inputs"])
        return {"samples": Samples(batch.size, metric_set.measure(batch)).encode()}

    return compute
