"""`samescore.run`: a suite or benchmarks from Python, also with a model in memory and on the ranks of a running job."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from samescore._benchmarks.catalogue import is_benchmark
from samescore._comm import Communicator, exchange
from samescore._comm import resolve as resolve_comm
from samescore._errors import InputError, RankError, SameScoreError
from samescore._loop.evaluate import patience
from samescore._loop.model_hash import weights_hashes
from samescore._loop.shard import is_count
from samescore._models.hf.in_memory import in_memory
from samescore._results.result import Result
from samescore._store.codec import pack, unpack
from samescore._store.fingerprint import fingerprint
from samescore._suite.launch import launch, run_stages
from samescore._suite.options import RunOptions
from samescore._suite.request import Request
from samescore._suite.stages import Outcome


class Run(Mapping[str, Mapping[str, Result]]):
    """What `run` returns: `run[model][dataset]` is a `Result`."""

    def __init__(self, results: Mapping[str, Mapping[str, Result]], json: str) -> None:
        self._results, self._json = results, json

    def __getitem__(self, model: str) -> Mapping[str, Result]:
        return self._results[model]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return f"Run({self._results!r})"

    def to_json(self) -> str:
        """What `samescore run --json` prints, with intervals, settings and groups."""
        return self._json


def run(
    suite: str | os.PathLike[str] | Sequence[str] | Mapping[str, Any],
    *,
    models: Mapping[str, Any] | None = None,
    limit: int | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    allow_code: bool = False,
    comm: Any = None,
) -> Run:
    """Run models on benchmarks or on a suite's datasets, and score them, as `samescore run` does.

    In a job of several ranks, every rank calls it, takes a share of the batches, and gets the scores. If a model or a
    metric fails, the others finish, and then it raises.

    Args:
        suite: A list of benchmarks' names, the path of a suite file, or a mapping of the same form as that file.
        models: By name: a path, a mapping of a suite's keys, or a transformers `(model, tokenizer)` in memory. That
            runs in this process, and its mode, its device and the random generators are left as they were. Beside a
            suite, these run in place of its own.
        limit: Use only this many rows of each dataset.
        data_dir: Read the hub dataset OWNER/NAME from this folder's OWNER/NAME.
        out: A folder for the results, the samples and the report. The same call resumes from it.
        allow_code: Let metrics such as `code_tests` run the programs that a model writes, in a sandbox.
        comm: As for `Evaluator`. Pass "local" to run on one rank alone.
    """
    if limit is not None and not (is_count(limit) and limit):
        raise InputError(f"limit is {limit!r}, but it must be a positive number of rows.")
    if not (isinstance(models, Mapping | None) and all(isinstance(name, str) for name in models or ())):
        raise InputError("models must map names to models, as in models={'step-500': (model, tokenizer)}.")
    is_file = isinstance(suite, str | os.PathLike)
    if isinstance(suite, str) and is_benchmark(suite) and not Path(suite).is_file():
        raise InputError(f"There is no suite file {suite}. Give benchmarks as a list: {suite.split(',')!r}.")
    if not (models or is_file or isinstance(suite, Mapping)):
        raise InputError("Benchmarks need models, as in models={'small': 'distilgpt2'}.")
    communicator = resolve_comm(comm)
    is_here = communicator.size > 1 or any(isinstance(each, tuple) for each in (models or {}).values())
    torch = sys.modules.get("torch")
    options = RunOptions(
        executor="inline" if is_here else None,
        threads=torch.get_num_threads() if torch and is_here else 1,
        out=None if out is None else Path(out),
        allow_code=allow_code,
        reuses_results=False,
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(_generators_restored())
        entries: dict[str, Mapping[str, Any]] = {}

        def register() -> bytes:
            for name, model in (models or {}).items():
                entries[name] = stack.enter_context(_entry_of(name, model, is_saved=out is not None))
            return b""

        exchange(communicator, register, b"".join, deadline=patience(communicator))
        request = Request(
            suite=Path(suite)
            if isinstance(suite, str | os.PathLike)
            else suite
            if isinstance(suite, Mapping)
            else None,
            benchmarks=suite if isinstance(suite, Sequence) and not is_file else (),
            models=entries,
            data_dir=None if data_dir is None else Path(data_dir),
            limit=limit,
        )
        outcome: Outcome | Exception | None
        try:
            outcome = launch(request.work, options, run_stages, communicator)
        except RankError:
            raise
        except Exception as error:  # The other ranks have been dismissed, and wait to hear why.
            outcome = error
    return _shared(outcome, communicator)


@contextlib.contextmanager
def _entry_of(name: str, model: Any, *, is_saved: bool) -> Iterator[Mapping[str, Any]]:
    if isinstance(model, Mapping):
        yield model
    elif isinstance(model, str | os.PathLike):
        yield {"path": os.fspath(model)}
    elif isinstance(model, tuple) and len(model) == 2 and hasattr(model[0], "state_dict"):
        # Reading all the weights takes long, and serves only to find saved batches.
        weights_hash = fingerprint(weights_hashes(model[0])) if is_saved else "not saved"
        with in_memory(name, *model, weights_hash=weights_hash) as path:
            yield {"path": path}
    else:
        raise InputError(
            f"The model {name} is a {type(model).__name__}. Give (model, tokenizer), a path, or a mapping of a "
            "suite's keys."
        )


def _shared(outcome: Outcome | Exception | None, comm: Communicator) -> Run:
    """Rank 0's results, or its error, on every rank. Each sample's statistics stay on rank 0."""
    results: dict[str, dict[str, Result]] = {}

    def contribute() -> bytes:
        if isinstance(outcome, Exception):
            raise outcome
        if outcome is None:
            return b""
        _raise_failures(outcome)
        for entry in outcome.entries:
            results.setdefault(entry.model, {})[entry.dataset] = entry.result
        encoded = [[each.model, each.dataset, each.result._encode()] for each in outcome.entries]
        return pack("run", {"results": encoded, "json": outcome.document.to_json()})

    tree = unpack("run", exchange(comm, contribute, b"".join, deadline=patience(comm)))
    for model, dataset, encoded in tree["results"] if comm.rank else ():
        results.setdefault(model, {})[dataset] = Result._decode(encoded)
    return Run(results, tree["json"])


def _raise_failures(outcome: Outcome) -> None:
    if outcome.unsaved:
        raise outcome.unsaved
    lines = [f"{each.model} on {each.dataset}: {each.error}" for each in outcome.document.failures]
    if all(each.is_bad_input for each in outcome.failures) and lines:
        raise InputError("\n".join(lines))
    if lines:
        raise SameScoreError("\n".join([*lines, f"The log is {outcome.document.failures[-1].log}"]))


@contextlib.contextmanager
def _generators_restored() -> Iterator[None]:
    """Each batch seeds the global generators, which must not change the training that goes on afterwards."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
            stack.enter_context(torch.random.fork_rng(list(gpus)))
        yield
