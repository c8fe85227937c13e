"""A Hugging Face `Trainer` that scores each batch on the rank that predicted it."""

from collections.abc import Callable
from typing import Any

from samescore._errors import InputError
from samescore._loop.evaluator import metric_set_of
from samescore._results.result import Result
from samescore._specs import Metrics
from samescore.integrations._libraries import library
from samescore.integrations._padding import arguments_of
from samescore.integrations.accelerate import LoaderEvaluator

_Trainer: Any = library("transformers", extra="accelerate").Trainer

__all__ = ["ScoringTrainer"]


class ScoringTrainer(_Trainer):  # type: ignore[misc]
    """A `Trainer` whose `evaluate` neither gathers nor keeps logits, and counts each sample once.

    Scores join the Trainer's metrics as `eval_accuracy` and so on, so `metric_for_best_model` can name them.
    To extend another trainer, put this class first: `class Mine(ScoringTrainer, Seq2SeqTrainer)`.

    Args:
        metrics: As for `Evaluator`, like `keep_samples`.
        read: `read(logits, labels, inputs)` returns `(prediction, target)` or a mapping of `Evaluator.add`'s
            arguments, with one row for each sample. By default the logits are scored against the labels.
    """

    def __init__(
        self,
        *arguments: Any,
        metrics: Metrics,
        read: Callable[[Any, Any, Any], Any] | None = None,
        keep_samples: bool | None = None,
        **options: Any,
    ) -> None:
        metric_set_of(metrics)  # A mistake is better found now than after the first epoch.
        super().__init__(*arguments, **options)
        #: The latest result for each prefix, such as "eval", "eval_mnli" or "test".
        self.results: dict[str, Result] = {}
        self._scored_metrics, self._read, self._keep_samples = metrics, read, keep_samples
        self._evaluator: LoaderEvaluator | None = None
        self._may_lack_labels = False

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        self._evaluator = LoaderEvaluator(self._scored_metrics, dataloader, keep_samples=self._keep_samples)
        self._may_lack_labels = description == "Prediction"
        self.results.pop(metric_key_prefix, None)
        try:
            output = super().evaluation_loop(
                dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )
            if self._evaluator is not None:
                result = self.results[metric_key_prefix] = self._evaluator.compute()
                for key, score in result.items():
                    if isinstance(score, float):
                        output.metrics[f"{metric_key_prefix}_{key}"] = score
            return output
        finally:
            self._evaluator = None

    def prediction_step(
        self, model: Any, inputs: Any, prediction_loss_only: bool, *arguments: Any, **options: Any
    ) -> Any:
        if self._evaluator is None:
            return super().prediction_step(model, inputs, prediction_loss_only, *arguments, **options)
        loss, logits, labels = super().prediction_step(model, inputs, False, *arguments, **options)
        if labels is None and self._may_lack_labels:
            self._evaluator = None
        else:
            self._evaluator.add(**self._arguments(logits, labels, inputs))
        return (loss, None, None) if prediction_loss_only else (loss, logits, labels)

    def _arguments(self, logits: Any, labels: Any, inputs: Any) -> dict[str, Any]:
        if self.preprocess_logits_for_metrics is not None:
            logits = self.preprocess_logits_for_metrics(logits, labels)
        if self._read is not None:
            return arguments_of(self._read(logits, labels, inputs), "read")
        if isinstance(logits, tuple) or isinstance(labels, tuple):
            raise InputError(
                "The model has several outputs or labels. Choose among them, as in "
                "read=lambda logits, labels, inputs: (logits[0], labels)."
            )
        return {"prediction": logits, "target": labels}
