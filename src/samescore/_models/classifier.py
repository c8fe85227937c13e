"""Hugging Face models with a classification or regression head, for one text or a pair."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from samescore._core.metric import BuiltIn, Metric
from samescore._core.options import spell
from samescore._errors import InputError, RowError, install
from samescore._models.model import Model, Task

_TOKENIZED_AT_ONCE = 1024


class SequenceClassifier(Model):
    """Predicts logits. A text that is too long loses its end; of a pair, the longer one does."""

    def __init__(self, name: str, texts: Sequence[list[str]], task: Task, device: str) -> None:
        self._name, self._texts, self._task, self._device = name, texts, task, device
        self._tokenizer, self._module = _load(name)
        self._module.to(device).eval()
        config = self._module.config
        self._labels = [str(config.id2label[place]) for place in range(config.num_labels)]
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token
        if config.pad_token_id is None:
            config.pad_token_id = self._tokenizer.pad_token_id
        self._limit = _token_limit(self._tokenizer, self._module)

        lengths = []
        for start in range(0, len(texts[0]), _TOKENIZED_AT_ONCE):
            part = (column[start : start + _TOKENIZED_AT_ONCE] for column in texts)
            lengths += [len(ids) for ids in self._tokenizer(*part, verbose=False)["input_ids"]]
        self.lengths = lengths
        if cut := sum(length > (self._limit or length) for length in lengths):
            self.notes = [
                f"{cut:,} of {len(lengths):,} inputs were cut to the model's limit of {self._limit:,} tokens."
            ]

    def __call__(self, rows: Sequence[int]) -> Any:
        texts = ([column[row] for row in rows] for column in self._texts)
        tokens = self._tokenizer(
            *texts,
            padding=True,
            truncation=self._limit is not None,
            max_length=self._limit,
            return_tensors="pt",
        )
        return self._module(**tokens.to(self._device)).logits

    def fit(self, metrics: list[Metric], target: Any) -> tuple[list[Metric], Any]:
        """Tell the metrics that the scores are logits, and turn the model's label names into positions."""
        if self._task == "regression":
            outputs = int(np.prod(np.shape(target)[1:]))
            if outputs != len(self._labels):
                raise InputError(
                    f"{self._name} has {len(self._labels)} outputs, but the target has {outputs}. "
                    "If they are classes, pass --task classification."
                )
            return metrics, target
        named = isinstance(target, list)
        fitted = [self._fitted(metric, named) for metric in metrics]
        if np.ndim(target) > 1 or any(getattr(metric, "classes", None) for metric in metrics):
            return fitted, target  # Several labels for each row, or the user has named the classes.
        return fitted, self._positions(target, {getattr(metric, "ignore_index", None) for metric in metrics})

    def _fitted(self, metric: Metric, named: bool) -> Metric:
        if not isinstance(metric, BuiltIn) or not dataclasses.is_dataclass(metric):
            return metric
        options: dict[str, Any] = {
            field.name: getattr(metric, field.name) for field in dataclasses.fields(metric)
        }
        changes: dict[str, Any] = {}
        if options.get("scores") == "probabilities":
            raise InputError(
                f"{self._name} gives logits, but {metric.name} has scores=probabilities. Leave that out."
            )
        if options.get("scores", "") is None:
            changes["scores"] = "logits"
        one_each = len(self._labels) == 1 or options.get("multilabel")
        if one_each and options.get("threshold", "") is None:
            changes["threshold"] = 0.0
        positive = options.get("positive")
        if (
            options.get("classes", "") is None
            and len(self._labels) > 1
            and (named or isinstance(positive, str))
        ):
            place = positive if isinstance(positive, int) else self._places().get(str(positive).casefold())
            if place not in range(len(self._labels)):
                raise InputError(
                    f"{metric.name} has positive={positive}, but the model's labels are {spell(self._labels)}."
                )
            changes |= {"classes": self._labels, "positive": self._labels[place]}
        if isinstance(options.get("ignore_index"), str) and options["classes"] is None:
            changes["ignore_index"] = -1
        return dataclasses.replace(metric, **changes)

    def _places(self) -> dict[str, int]:
        return {label.casefold(): place for place, label in enumerate(self._labels)}

    def _positions(self, target: Any, ignored: set[Any]) -> np.ndarray:
        """Numbers are positions among the labels, unless the labels are named by numbers themselves."""
        numerals = all(label.lstrip("-").isdecimal() for label in self._labels) and len(self._labels) > 1
        if isinstance(target, list) or numerals:
            known = self._places()
        else:
            known = {str(place): place for place in range(max(2, len(self._labels)))}
        known |= {
            str(label).casefold(): label if isinstance(label, int) else -1 for label in ignored - {None}
        }
        labels = target if isinstance(target, list) else target.tolist()
        for row, label in enumerate(labels):
            if str(label).casefold() not in known:
                listing = ", ".join(f"{place} ({name})" for place, name in enumerate(self._labels[:20]))
                raise RowError("target", row, f"is {label!r}, but the model's labels are {listing}.")
        return np.array([known[str(label).casefold()] for label in labels])


def _load(name: str) -> tuple[Any, Any]:
    try:
        import torch  # noqa: F401
        import transformers
    except ImportError as error:
        raise InputError(f"Hugging Face models need {error.name}. {install('models')}") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        module, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # The hub, the file formats and the configs each have errors of their own.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model {name!r}. Give a hub name, a folder or file.py:name. ({reason})"
        ) from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{name} has no weights for {', '.join(missing[:4])}, so its scores would be random. "
            "Give a model that was fine-tuned with a classification or regression head."
        )
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
    return tokenizer, module


def _token_limit(tokenizer: Any, module: Any) -> int | None:
    positions = getattr(module.config, "max_position_embeddings", None) or 0
    # RoBERTa and its kin number their positions from just above the padding token's id.
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    if getattr(table, "padding_idx", None) is not None:
        positions -= table.padding_idx + 1  # type: ignore[union-attr]
    return min(
        (limit for limit in (tokenizer.model_max_length, positions) if 0 < limit < 10**9), default=None
    )
