"""`--log-to`: scores and settings sent to Weights & Biases, MLflow or TensorBoard.

Each library is set up by its own environment variables. A model is one run, and so is a sweep over checkpoints.
"""

import contextlib
import importlib.util
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from samescore._cluster import log
from samescore._errors import InputError, install
from samescore._report.document import MODES, Document, Scores
from samescore._report.sweeps import sweeps_of
from samescore._results.display import printable

_PROJECT = "samescore"


@dataclass
class _Run:
    name: str
    #: For each step, the values by name: DATASET/KEY, and its interval as DATASET/KEY_low and DATASET/KEY_high.
    steps: dict[int, dict[str, float]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


def check_trackers(names: Sequence[str]) -> None:
    """Refuse an unknown tracker, or one whose library is missing. Call it before the work starts."""
    for name in names:
        if name not in _TRACKERS:
            raise InputError(f"--log-to {name} is unknown. Give one of {', '.join(_TRACKERS)}.")
        if importlib.util.find_spec(name) is None:
            raise InputError(f"--log-to {name} needs its library. {install(name)}")


def log_results(document: Document, names: Sequence[str], out: Path | None) -> None:
    """Call it once the results are printed and saved. A tracker's failure is a warning, and the others go on."""
    sys.stdout.flush()
    for name in dict.fromkeys(names):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                for run in _runs(document):
                    _TRACKERS[name](run, out)
        except Exception as error:
            remedy = (
                "Run the same command to send them again."
                if out
                else "With --out, a second try would cost no work."
            )
            log.warning(printable(f"The results did not reach {name}: {str(error).rstrip('.')}. {remedy}"))


def _runs(document: Document) -> list[_Run]:
    places = {
        model: (name, step)
        for name, steps in sweeps_of(document.models).items()
        for model, step in steps.items()
    }
    runs: dict[str, _Run] = {}

    def enter(model: str, prefix: str, scored: Scores) -> _Run:
        name, step = places.get(model, (model, 0))
        run = runs.setdefault(name, _Run(name))
        for key, score in scored.scores.items():
            low, high = scored.intervals.get(key, (math.nan, math.nan))
            values = {f"{prefix}/{key}": score, f"{prefix}/{key}_low": low, f"{prefix}/{key}_high": high}
            run.steps.setdefault(step, {}).update(
                {each: x for each, x in values.items() if not math.isnan(x)}
            )
        return run

    for result in document.results:
        settings = {**result.settings, "data_version": result.version, "count": result.count}
        settings |= {f"{key}_signature": signature for key, signature in result.signatures.items()}
        enter(result.model, result.dataset, result).settings |= {
            f"{result.dataset}/{name}": value for name, value in settings.items()
        }
    for group in document.groups:
        for mode in MODES:
            enter(group.model, f"{group.group}/{mode}", group.tested(mode))
    return list(runs.values())


def _to_wandb(run: _Run, out: Path | None) -> None:
    import wandb

    project = wandb.setup().settings.project or _PROJECT
    # A run that the caller has open, as in a training script, stays open.
    with wandb.init(
        project=project, name=run.name, job_type="eval", config=run.settings, reinit="create_new"
    ) as opened:
        for step, values in sorted(run.steps.items()):
            opened.log(values, step=step)


def _to_mlflow(run: _Run, out: Path | None) -> None:
    import mlflow

    with mlflow.start_run(run_name=run.name, nested=mlflow.active_run() is not None):
        spelled = {
            name: each if isinstance(each, str) else json.dumps(each) for name, each in run.settings.items()
        }
        mlflow.log_params(dict(zip(_path_names(spelled), spelled.values(), strict=True)))
        for step, values in sorted(run.steps.items()):
            mlflow.log_metrics(dict(zip(_path_names(values), values.values(), strict=True)), step=step)


def _to_tensorboard(run: _Run, out: Path | None) -> None:
    from tensorboard.summary import Writer

    folder = (out or Path()) / "tensorboard" / _path_names([run.name])[0]
    with contextlib.closing(Writer(str(folder))) as writer:
        for step, values in sorted(run.steps.items()):
            for name, value in values.items():
                writer.add_scalar(name, value, step)


def _path_names(names: Iterable[str]) -> list[str]:
    """Distinct relative paths of plain characters, as MLflow's names and TensorBoard's folders must be.

    >>> _path_names(["../wmt24:cs-uk/pass@1", "a:b", "a;b"])
    ['wmt24_cs-uk/pass_at_1', 'a_b', 'a_b_']
    """
    found: dict[str, None] = {}
    for name in names:
        parts = re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_")).split("/")
        path = "/".join(part.lstrip(".") for part in parts if part.strip("."))[-240:].lstrip("./") or "_"
        while path in found:
            path += "_"
        found[path] = None
    return list(found)


_TRACKERS: dict[str, Callable[[_Run, Path | None], None]] = {
    "wandb": _to_wandb,
    "mlflow": _to_mlflow,
    "tensorboard": _to_tensorboard,
}
