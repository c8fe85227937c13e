"""Which metrics suit which task, and what they read beside the prediction and the target."""

from collections.abc import Iterator, Sequence

from samescore._engine.metric import BuiltIn, Metric
from samescore._engine.scorer import Scorer
from samescore._suite.config.schema import DatasetEntry

_LABELS = ["accuracy", "precision", "recall", "f1", "mcc", "kappa", "confusion"]
_SCORES = ["auroc", "average_precision", "log_loss", "ece", "brier", "temperature", "mrr", "ndcg"]
_SCORES += ["retrieval_map", "retrieval_recall"]
_TEXT = ["exact_match", "token_f1", "bleu", "chrf", "ter", "rouge", "wer", "cer", "comet", "bertscore"]
_TEXT += ["similarity", "word_accuracy", "char_overlap"]
_SUITED = {
    "classification": [*_LABELS, *_SCORES, "ood", "ood_threshold"],
    "regression": ["mean", "mse", "rmse", "mae", "r2", "pearson", "spearman", "kendall"],
    "generation": [*_TEXT, *_LABELS],
    "multiple_choice": ["accuracy_norm", *_LABELS, *_SCORES],
    "perplexity": ["perplexity"],
}


def built_in_name(metric: Metric) -> str | None:
    """None for a user's metric, even one that derives from ours."""
    return (
        metric.name
        if isinstance(metric, BuiltIn) and type(metric).__module__.startswith("samescore.")
        else None
    )


def reads_text(metric: Metric) -> bool:
    return isinstance(metric, Scorer) or (isinstance(metric, BuiltIn) and metric.name in _TEXT)


def reads_labels(metric: Metric) -> bool:
    return built_in_name(metric) in _LABELS


def misfits(metrics: Sequence[Metric], entry: DatasetEntry, *, own_models: bool) -> Iterator[str]:
    """What is wrong with these metrics for the task. In place of a head, a user's model may predict anything."""
    task = entry.task
    for metric in metrics:
        name = built_in_name(metric)
        is_free = own_models and task in ("classification", "regression") and name != "accuracy_norm"
        if name is None or is_free:
            continue
        if name not in _SUITED[task]:
            home = next((f" It is for `task: {each}`." for each in _SUITED if name in _SUITED[each]), "")
            yield f"{name} does not suit {task}.{home} Those that do are {', '.join(_SUITED[task])}."
        elif task == "perplexity" and metric != type(metric)():
            yield "Here perplexity gets each token's loss, and takes no options."
        elif task == "generation" and not entry.target and _needs_target(metric):
            yield f"{name} needs the right answers. Give `target`."


def _needs_target(metric: Metric) -> bool:
    """Only its files tell whether a COMET model other than the usual one reads references."""
    return built_in_name(metric) != "comet" or vars(metric)["model"] == vars(type(metric))["model"]
