"""lm-eval's tasks and groups as datasets."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._benchmarks.lm_eval import isolation
from samescore._benchmarks.lm_eval.aggregation import (
    POSITION,
    SUMMED,
    Aggregation,
    FromDocuments,
    FromSums,
    Grades,
    Weighting,
)
from samescore._benchmarks.lm_eval.index import version
from samescore._benchmarks.lm_eval.requests import Requests, requests_of
from samescore._data.dataset import Dataset, Graded, Predicted
from samescore._engine.declaration import Columns
from samescore._engine.metric import name_of
from samescore._errors import InputError
from samescore._models.backend import Backend
from samescore._models.requests import ModelInput, Request
from samescore._store.fingerprint import fingerprint
from samescore._tasks._draws import LM_EVAL_SEED

_SHOWN = ("model_input", "output", "reasoning", "finish_reason")


@dataclass(frozen=True)
class _Outcome:
    """One model on one task."""

    #: Where its documents are in `Grades.documents`.
    positions: range
    predictions: list[str]
    targets: list[str]


class _Source(Dataset):
    task = "lm-eval"
    batch_by_text = True

    def _aggregate(self, grades: Grades, task_version: Any, weighting: Weighting = lambda _: True) -> None:
        self._protocol = {"benchmark": f"lm-eval:{self.name}", "protocol": f"lm-eval {version()}"}
        signature = f"lm-eval:{version()}|task:{self.name}|version:{task_version}"
        self.metrics = [
            (None, kind(self.version, grades, signature, weighting)) for kind in (FromSums, FromDocuments)
        ]
        self.specs = [name_of(metric) for _, metric in self.metrics]

    def _batch(self, outcomes: Sequence[_Outcome], **more: Any) -> Graded:
        """All documents at once, since which keys a task gives is known only when all are graded."""
        predictions = [each for outcome in outcomes for each in outcome.predictions]
        targets = [each for outcome in outcomes for each in outcome.targets]
        return Graded(
            rows=range(self.size),
            columns={Columns(): (predictions, targets)},
            inputs={POSITION: np.concatenate([outcome.positions for outcome in outcomes])},
            restate=self.restate,
            **more,
        )


class TaskDataset(_Source):
    """Its requests are built in this process alone, so they equal lm-eval's on one process."""

    def __init__(
        self,
        name: str,
        task: Any,
        grades: Grades,
        states: isolation.GeneratorStates,
        *,
        limit: int | None,
        seed: int,
        notes: list[str],
    ) -> None:
        """`states` are the generators as loading left them, from which lm-eval goes on to build the requests."""
        self.name, self._task, self._grades, self._limit, self._seed = name, task, grades, limit, seed
        #: By the model's name.
        self.outcomes: dict[str, _Outcome] = {}
        self._states = states
        self._plain = self._build(None)
        self._chats: dict[str, Requests] = {}
        self.size = len(self._plain.documents)
        documents = json.dumps([each[0].doc for each in self._plain.documents], default=str)
        self.digest = fingerprint(version(), documents, self._plain.model_input.fields())
        self.version = fingerprint(documents, self._plain.model_input.fields())[:6]
        self.notes = list(notes)
        if self.size == limit and (total := len(task.eval_docs)) > limit:
            self.notes.append(
                f"Only the first {limit:,} of {total:,} documents were used, because of the limit."
            )
        self._aggregate(grades, task.VERSION)

    def settings(self, model: Backend | None) -> dict[str, Any]:
        config = self._task.config
        decoding = config.generation_kwargs if self._plain.model_input.request == Request.GENERATION else {}
        return self._protocol | {
            "few_shot": config.num_fewshot or 0,
            "limit": self._limit,
            **({"seed": self._seed} if self._seed else {}),
            **(decoding or {}),
        }

    def metrics_for(self, name: str, model: Backend | None) -> Any:
        if model:
            model.check(self._plain.model_input.request, task=self._protocol["benchmark"])
        return self.metrics

    def model_input(self, model: Backend) -> ModelInput:
        return self._requests(model).model_input

    def graded(self, name: str, model: Backend | None, outputs: Iterable[Predicted]) -> Iterator[Graded]:
        requests = self._requests(model)
        # lm-eval's own grading of multiple choice always converts the greedy flag, but only exact_match uses it.
        is_plain = self._task.OUTPUT_TYPE == "multiple_choice" and not self._task.config.process_results
        replies = requests.answer(
            outputs, reads_greedy=not is_plain or "exact_match" in self._task.aggregation()
        )
        start = len(self._grades.documents)
        with isolation.isolated(self.name, "grade"):
            self._grade(requests)
            shown = [self._in_words(*each) for each in zip(requests.documents, replies, strict=True)]
        predictions, targets = map(list, zip(*shown, strict=True))
        self.outcomes[name] = outcome = _Outcome(range(start, start + self.size), predictions, targets)
        yield self._batch(
            [outcome],
            texts={title: [reply.get(title) for reply in replies] for title in _SHOWN if title in replies[0]},
        )

    def _requests(self, model: Backend | None) -> Requests:
        """lm-eval applies the chat template as it builds them, so they then depend on the model."""
        if not (model and model.spec.chat):
            return self._plain
        if (key := repr(model.spec)) not in self._chats:
            self._chats[key] = self._build(model)
        return self._chats[key]

    def _build(self, model: Backend | None) -> Requests:
        template = None if model is None else getattr(model, "chat_text", _as_json)
        with (
            isolation.isolated(self.name, "build the requests of"),
            isolation.without_progress_bars(),
        ):
            isolation.set_generator_states(self._states)
            self._task.set_fewshot_seed(self._seed or LM_EVAL_SEED)
            self._task.build_all_requests(
                limit=self._limit,
                apply_chat_template=model is not None,
                fewshot_as_multiturn=model is not None,
                chat_template=template,
            )
            return requests_of(self._task.instances, seed=self._seed, as_messages=template is _as_json)

    def _grade(self, requests: Requests) -> None:
        task = self._task
        # Filters see all of `task.instances`, which are those that were built last.
        task.instances[:] = [instance for document in requests.documents for instance in document]
        isolation.seed_generators(0, isolation.DEFAULT_SEED)
        task.apply_filters()
        keys: dict[str, tuple[str, str]] = {}
        for number, instances in enumerate(requests.documents):
            grades = {}
            for filter_name in instances[0].filtered_resps:
                isolation.seed_generators(number, number)  # Some checkers draw at random.
                # A task may shuffle its options at each reading, so this must be the document that was asked.
                results = task.process_results(
                    instances[0].doc, [each.filtered_resps[filter_name] for each in instances]
                )
                for metric, grade in results.items():
                    key = metric if filter_name == "none" else f"{metric},{filter_name}"
                    keys[key], grades[key] = (metric, filter_name), grade
            self._grades.documents.append((self.name, grades))
        for key, (metric, filter_name) in keys.items():
            self._grades.aggregations.setdefault(key, {})[self.name] = _aggregation(task, metric, filter_name)

    def _in_words(self, instances: Sequence[Any], reply: dict[str, Any]) -> tuple[str, str]:
        """A document's prediction and target, for the per-sample table."""
        task, document = self._task, instances[0].doc
        if task.OUTPUT_TYPE == "multiple_choice" and getattr(task.config, "doc_to_choice", None):
            options = task.doc_to_choice(document)
            right = task.doc_to_text(document) if task.multiple_input else task.doc_to_target(document)
            chosen = options[int(np.argmax(reply["prediction"][: len(options)]))]
            return str(chosen), str(options[right] if right in range(len(options)) else right)
        responses = [each.resps[0] for each in instances]
        return str(responses[0] if len(responses) == 1 else responses), str(task.doc_to_target(document))


class GroupDataset(_Source):
    """It asks the model nothing: its documents are those that its tasks have graded."""

    is_group = True

    def __init__(self, group: Any, members: Sequence[TaskDataset], grades: Grades) -> None:
        self.name, self._members = group.name, members
        self.size = sum(member.size for member in members)
        if any(member.notes for member in members):
            self.notes = ["Its tasks were limited or changed, as their notes say."]
        self.digest = fingerprint([member.digest for member in members])
        self.version = fingerprint([member.version for member in members])[:6]

        def weighting(aggregation: Aggregation) -> bool | None:
            for rule in group.aggregate_metric_list:
                if rule.metric == aggregation.metric and aggregation.filter in (
                    rule.filter_list or [aggregation.filter]
                ):
                    return bool(rule.weight_by_size)
            return None

        self._aggregate(grades, group.version, weighting)

    def settings(self, model: Backend | None) -> dict[str, Any]:
        return self._protocol | {"tasks": [member.name for member in self._members]}

    def graded(self, name: str, model: Backend | None, outputs: Iterable[Predicted]) -> Iterator[Graded]:
        if missing := [member.name for member in self._members if name not in member.outcomes]:
            raise InputError(f"The group {self.name} has no score, since its task {missing[0]} has none.")
        yield self._batch([member.outcomes[name] for member in self._members])


def _aggregation(task: Any, metric: str, filter_name: str) -> Aggregation:
    from lm_eval.api.registry import get_aggregation

    function = task.aggregation().get(metric) or get_aggregation("mean")
    name = next((name for name in SUMMED if get_aggregation(name) is function), None)
    is_higher = (task.higher_is_better() or {}).get(metric)
    return Aggregation(
        metric,
        filter_name,
        function,
        name,
        "neither" if is_higher is None else "higher" if is_higher else "lower",
    )


def _as_json(messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
    return json.dumps(messages)
