"""Hold a metric, a built-in one or your own, to samescore's promises."""

import importlib.util
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from samescore._arrays import adopt, is_array, take, to_host
from samescore._engine.metric import Metric
from samescore._engine.state import State
from samescore._errors import InputError
from samescore._loop.evaluator import Evaluator
from samescore._results.result import Result
from samescore._specs import resolve

__all__ = ["check_metric"]

_Rows = np.ndarray


def check_metric(
    metric: Metric | str,
    prediction: Any,
    target: Any = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    expected: Mapping[str, Any] | None = None,
    tolerance: float = 1e-12,
    seed: int = 0,
) -> Result:
    """Raise `AssertionError` unless the metric gives these samples the same bits however they reach it.

    It tries other batch sizes, orders and merge trees, an empty rank, masks, repeated ids, slices, weights,
    saving and loading, buffers that are overwritten after `add`, and lists, NumPy, torch and JAX where installed.
    `expected` maps result keys to reference values, to be met within `tolerance`, relative or absolute.
    A few dozen varied samples are enough. Returns the result.

    >>> check_metric("mae", [1.0, 2.5, 4.0], [1.0, 2.0, 5.0], expected={"mae": 0.5})
    Result(mae=0.5, count=3)
    """
    (_, instance), *others = resolve(metric)
    if others:
        raise InputError("check_metric takes one metric at a time.")
    columns = {"prediction": prediction, "target": target, **(inputs or {})}
    trial = _Trial(
        instance, {name: _plain(column, name) for name, column in columns.items() if column is not None}
    )
    if trial.size < 2:
        raise InputError("check_metric needs at least two samples to split.")

    whole = trial.run([np.arange(trial.size)]).compute()
    for key, value in (expected or {}).items():
        if key not in whole or not _close(whole[key], value, tolerance):
            raise AssertionError(f"{key} should be {value!r}, but is {whole.get(key, 'missing')!r}.")
    for situation, got, wanted in _situations(trial, whole, np.random.default_rng(seed)):
        for key in wanted.keys() | got.keys():
            if key not in got or key not in wanted or not _close(got[key], wanted[key], 0):
                raise AssertionError(
                    f"{situation}, {key} is {got.get(key)!r} instead of {wanted.get(key)!r}."
                )
        for field in ("count", "notes", "details", "signatures"):
            if repr(getattr(got, field)) != repr(getattr(wanted, field)):
                raise AssertionError(
                    f"{situation}, .{field} is {getattr(got, field)} instead of {getattr(wanted, field)}."
                )
    if instance.accepts_weights:
        _check_weights(trial, np.random.default_rng(seed))
    return whole


@dataclass(frozen=True)
class _Trial:
    metric: Metric
    columns: dict[str, Any]

    @property
    def size(self) -> int:
        return len(self.columns["prediction"])

    def evaluator(self) -> Evaluator:
        return Evaluator(self.metric, comm="local")

    def add(
        self, evaluator: Evaluator, rows: _Rows, convert: Callable[[Any], Any] = lambda x: x, **tags: Any
    ) -> None:
        batch = {name: take(column, rows) for name, column in self.columns.items()}
        inputs = {name: convert(column) for name, column in batch.items()}
        evaluator.add(inputs.pop("prediction"), inputs.pop("target", None), inputs=inputs, **tags)
        for column in batch.values():  # As a loop that reuses its buffers would.
            if isinstance(column, np.ndarray):
                column[...] = column.flat[0] if column.size else 0

    def run(
        self, batches: Sequence[_Rows], convert: Callable[[Any], Any] = lambda x: x, **tags: Any
    ) -> Evaluator:
        """An evaluator that was fed these batches. Each tag has one entry for each sample of the trial."""
        evaluator = self.evaluator()
        for rows in batches:
            given = {name: tag[rows] for name, tag in tags.items() if tag is not None}
            own = {name: {"part": tag} if name == "slices" else tag for name, tag in given.items()}
            self.add(evaluator, rows, convert, **own)
        return evaluator

    def merged(self, states: Sequence[State]) -> Result:
        evaluator = self.evaluator()
        for state in states:
            evaluator.merge(state)
        return evaluator.compute()


def _situations(
    trial: _Trial, whole: Result, random: np.random.Generator
) -> Iterator[tuple[str, Result, Result]]:
    """Each way to feed the samples, its result, and the result that it must equal."""
    everything = np.arange(trial.size)
    yield "With one sample at a time", trial.run(list(everything[:, None])).compute(), whole
    yield "In reverse order", trial.run([everything[::-1]]).compute(), whole
    for _ in range(3):
        yield "With shuffled batches", trial.run(_cut(everything, random)).compute(), whole

    evaluator = trial.run(_cut(everything, random))
    evaluator.compute()
    yield "When computed a second time", evaluator.compute(), whole

    for ids in (None, everything):
        states = [trial.run([rows], ids=ids).state() for rows in _cut(everything, random)]
        states.append(trial.evaluator().state())
        yield "With an empty rank among others", trial.merged(states), whole
        yield "After saving and loading", trial.merged([_reloaded(state) for state in states]), whole
        while len(states) > 1:
            first, second = (states.pop(random.integers(len(states))) for _ in range(2))
            states.append(first.merge(second))
        yield "Merged as a tree", trial.merged(states), whole

    repeated = np.append(everything, random.choice(everything, trial.size // 2 + 1))
    yield "With repeated ids", trial.run(_cut(repeated, random), ids=everything).compute(), whole

    chosen = random.permutation(trial.size) < (trial.size + 1) // 2
    alone = trial.run([everything[chosen]]).compute()
    yield "With a mask", trial.run(_cut(everything, random), mask=chosen).compute(), alone
    sliced = trial.run(_cut(everything, random), slices=chosen.astype(int)).compute()
    # Notes about the input as a whole stand with the whole result.
    alone.notes = [note for note in alone.notes if note.partition(": ")[0] in alone]
    yield "As a slice", sliced.by("part")[1], alone

    for library, convert in _libraries():
        yield f"With {library} as input", trial.run(_cut(everything, random), convert).compute(), whole


def _check_weights(trial: _Trial, random: np.random.Generator) -> None:
    everything, weight = np.arange(trial.size), random.random(trial.size) * 3
    at_once = trial.run([everything], weight=weight).compute()
    states = [_reloaded(trial.run([rows], weight=weight).state()) for rows in _cut(everything, random)]
    if trial.merged(states) != at_once:
        raise AssertionError(f"With weights, batches give {trial.merged(states)} instead of {at_once}.")


def _cut(rows: _Rows, random: np.random.Generator) -> list[_Rows]:
    """The rows shuffled, in uneven batches of which one is empty."""
    return np.split(random.permutation(rows), [0, *sorted(random.integers(1, len(rows), 3))])


def _reloaded(state: State) -> State:
    with tempfile.TemporaryDirectory() as folder:
        state.save(Path(folder, "state"))
        return State.load(Path(folder, "state"))


def _libraries() -> Iterator[tuple[str, Callable[[Any], Any]]]:
    def on_numbers(convert: Callable[[np.ndarray], Any]) -> Callable[[Any], Any]:
        def converted(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: converted(item) for key, item in value.items()}
            if isinstance(value, list):
                return [converted(item) for item in value]
            return convert(value) if isinstance(value, np.ndarray) and value.dtype.kind != "U" else value

        return converted

    yield "lists", lambda column: column.tolist() if isinstance(column, np.ndarray) else column
    yield "strided NumPy arrays", on_numbers(lambda array: np.stack([array, array], -1)[..., 0])
    if importlib.util.find_spec("torch"):
        import torch

        yield (
            "torch tensors",
            on_numbers(lambda array: torch.from_numpy(array).requires_grad_(array.dtype.kind == "f")),
        )
    if importlib.util.find_spec("jax"):
        import jax

        def to_jax(array: np.ndarray) -> Any:
            converted = jax.numpy.array(array)  # JAX narrows 64-bit values unless it is told otherwise.
            return converted if np.array_equal(converted, array) else array

        yield "JAX arrays", on_numbers(to_jax)


def _plain(column: Any, name: str) -> Any:
    column = adopt(column, name)
    return to_host(column) if is_array(column) else list(column)


def _close(got: Any, wanted: Any, tolerance: float) -> bool:
    if np.shape(got) != np.shape(wanted):
        return False
    pairs = zip(np.ravel(got).tolist(), np.ravel(wanted).tolist(), strict=True)
    return all(
        math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) or (a != a and b != b) for a, b in pairs
    )
