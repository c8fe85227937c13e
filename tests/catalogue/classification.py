import warnings
from functools import partial

import numpy as np
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics as sk

from tests.catalogue import Case

N = 61
NAMES = np.array(["owl", "cat", "newt", "ant"])


def labels(random):
    """Class 2 occurs nowhere, 5 is never predicted and 6 is never the target."""
    return random.choice([0, 1, 3, 4, 6], N), random.choice([0, 1, 3, 4, 5], N)


def sparse_labels(random):
    return random.choice([-7, 3, 10**12], N), random.choice([-7, 3, 10**12], N)


def strings(random):
    return random.choice(NAMES, N).tolist(), random.choice(NAMES, N).tolist()


def two_labels(random):
    return random.random(N) < 0.4, random.integers(0, 2, N).astype(np.uint16)


def logits(random):
    return (3 * random.normal(size=(N, 4))).astype(np.float32), random.permutation(N) % 4


def options(random):
    scores, target = logits(random)
    return -abs(scores), target, {"choices": [random.permutation(NAMES).tolist() for _ in target]}


def right_per_character(scores, target, inputs):
    return np.mean((scores.astype(float) / np.char.str_len(inputs["choices"])).argmax(1) == target)


def several_right(random):
    scores = -abs(logits(random)[0])
    scores[::3, -1] = -np.inf
    return scores, None, {"right": random.random((N, 4)) < 0.4}


def mc2(scores, _, inputs):
    return (softmax(scores.astype(float), axis=1) * inputs["right"]).sum(1).mean()


def documents(random):
    """Each word is one token, and takes 7 bytes with its space. The last space makes lm-eval count a word more."""
    sizes = random.integers(1, 9, N)
    return [random.random(size) for size in sizes], None, {"text": ["naïve " * size for size in sizes]}


def loss_per(units):
    return lambda losses, *_: np.concatenate(losses).sum() / sum(units(len(each)) for each in losses)


per_word, per_byte = loss_per(lambda tokens: tokens + 1), loss_per(lambda tokens: 7 * tokens)


def tags(random):
    """Every entity is one token long, so entities count as tokens do."""
    sizes = random.integers(0, 6, N)
    return [[random.choice(["O", "B-PER", "B-LOC"], size).tolist() for size in sizes] for _ in range(2)]


def f1_of_tokens(prediction, target):
    return sk.f1_score(
        np.concatenate(target), np.concatenate(prediction), labels=["B-PER", "B-LOC"], average="micro"
    )


def named_logits(random):
    scores, target = logits(random)
    return scores, NAMES[target]


def probabilities(random):
    scores, target = logits(random)
    return softmax(scores.astype(float), axis=1), target


def two_logits(random):
    return 3 * random.normal(size=(N, 2)), random.integers(0, 2, N)


def tied_scores(random):
    return random.integers(1, 10, N) / 10, random.integers(0, 2, N).astype(float)


def spam_scores(random):
    return random.random(N), random.choice(["spam", "ham"], N)


def label_sets(random):
    return random.random((N, 3)), random.integers(0, 2, (N, 3))


def tokens(random):
    target = np.where(random.random((N, 5)) < 0.3, -100, random.integers(0, 4, (N, 5)))
    return random.normal(size=(N, 5, 4)).astype(np.float32), target


def ragged_tokens(random):
    """Some sentences are empty."""
    scores, target = tokens(random)
    lengths = random.integers(0, 6, 9)
    return tuple(
        [row[:length] for row, length in zip(side, lengths, strict=False)] for side in (scores, target)
    )


def joined(reference):
    return lambda *sides: reference(*map(np.concatenate, sides))


def specificity(target, prediction, **weight):
    (rejections, alarms), _ = sk.multilabel_confusion_matrix(target, prediction, **weight).transpose(1, 2, 0)
    return np.mean(rejections / (rejections + alarms))


def mean_recall(target, prediction, **weight):
    with warnings.catch_warnings(action="ignore"):  # It warns of a class that is only predicted.
        return sk.balanced_accuracy_score(target, prediction, **weight)


def losses(random):
    return [random.random(length) * 5 for length in random.integers(0, 6, N)], None


def via(function, read=lambda prediction: prediction, **options):
    """A scikit-learn score, with the prediction as `read` gives it."""
    return lambda prediction, target, **weight: function(target, read(prediction), **options, **weight)


def on_tokens(reference):
    def flattened(scores, target, sample_weight=None):
        kept = target != -100
        weight = None if sample_weight is None else np.repeat(sample_weight, kept.sum(1))
        return reference(scores[kept], target[kept], sample_weight=weight)

    return flattened


def best(scores):
    return scores.argmax(-1)


def best_name(scores):
    return NAMES[scores.argmax(-1)]


def half_or_more(scores):
    return (scores >= 0.5).astype(int)


def normalised(scores):
    return softmax(scores.astype(float), axis=-1)


def top_k(scores, target, **weight):
    return {
        "accuracy": sk.accuracy_score(target, best(scores), **weight),
        "accuracy@3": sk.top_k_accuracy_score(target, scores, k=3, **weight),
    }


def one_hot(function, **options):
    return lambda scores, target, **weight: function(
        np.eye(4)[target], normalised(scores), **options, **weight
    )


def token_perplexity(scores, target, sample_weight=None):
    surprise = -log_softmax(scores.astype(float), axis=1)[np.arange(len(target)), target]
    return np.exp(np.average(surprise, weights=sample_weight))


def elementwise_log_loss(scores, target, sample_weight=None):
    weight = None if sample_weight is None else np.repeat(sample_weight, 3)
    return sk.log_loss(target.ravel(), scores.ravel(), sample_weight=weight)


case = partial(Case, weighted=True)
RATIOS = {"precision": sk.precision_score, "recall": sk.recall_score, "f1": sk.f1_score}
CLASSES = "classes=[owl, cat, newt, ant]"
MULTILABEL = "multilabel=True, threshold=0.5"

CASES = [
    Case("entity_f1", tags, f1_of_tokens, on_device=False),
    Case("right_probability", several_right, mc2, on_device=False),
    Case("word_perplexity", documents, lambda *data: np.exp(per_word(*data)), on_device=False),
    Case("byte_perplexity", documents, lambda *data: np.exp(per_byte(*data)), on_device=False),
    Case("bits_per_byte", documents, lambda *data: per_byte(*data) / np.log(2), on_device=False),
    Case("accuracy_norm", options, right_per_character, on_device=False),
    case("accuracy", labels, via(sk.accuracy_score)),
    case("accuracy", strings, via(sk.accuracy_score), on_device=False),
    case("accuracy", logits, via(sk.accuracy_score, best)),
    case("accuracy(top_k=(1, 3))", logits, top_k),
    case(f"accuracy({CLASSES})", named_logits, via(sk.accuracy_score, best_name)),
    case("accuracy(threshold=0.5)", tied_scores, via(sk.accuracy_score, half_or_more)),
    case(f"accuracy({MULTILABEL})", label_sets, via(sk.accuracy_score, half_or_more)),
    case("accuracy(top_k=(1, 3), ignore_index=-100)", tokens, on_tokens(top_k)),
    *(
        case(f"{name}(average={average})", data, via(function, average=average, zero_division=0))
        for name, function in RATIOS.items()
        for average, data in [
            ("macro", labels),
            ("weighted", labels),
            ("micro", labels),
            ("binary", two_labels),
        ]
    ),
    *(
        case(
            f"{name}(average={average}, {MULTILABEL})",
            label_sets,
            via(RATIOS[name], half_or_more, average=average, zero_division=0),
        )
        for name, average in [*((name, "samples") for name in RATIOS), ("f1", "macro"), ("recall", "micro")]
    ),
    case("f1", sparse_labels, via(sk.f1_score, average="macro")),
    case("f1", strings, via(sk.f1_score, average="macro"), on_device=False),
    case("f1(ignore_index=-100)", tokens, on_tokens(via(sk.f1_score, best, average="macro"))),
    case("f1(average=binary, positive=0)", two_logits, via(sk.f1_score, best, pos_label=0)),
    case(
        "f1(average=binary, positive=spam, threshold=0.5)",
        spam_scores,
        via(sk.f1_score, lambda scores: np.where(scores >= 0.5, "spam", "ham"), pos_label="spam"),
    ),
    case(
        "recall(average=binary, positive=0, threshold=0.5)",
        tied_scores,
        via(sk.recall_score, lambda scores: 1 - half_or_more(scores), pos_label=0),
    ),
    Case(
        "accuracy(top_k=(1, 3), ignore_index=-100)", ragged_tokens, joined(on_tokens(top_k)), on_device=False
    ),
    Case("f1", tags, joined(via(sk.f1_score, average="macro")), on_device=False),
    case("fbeta(beta=2)", labels, via(sk.fbeta_score, beta=2, average="macro", zero_division=0)),
    case("specificity", labels, via(specificity)),
    case(f"specificity({MULTILABEL})", label_sets, via(specificity, half_or_more)),
    case("balanced_accuracy", labels, via(mean_recall)),
    case("hamming_loss", labels, via(sk.hamming_loss)),
    case(f"hamming_loss({MULTILABEL})", label_sets, via(sk.hamming_loss, half_or_more)),
    case("roc_curve", tied_scores, via(sk.roc_auc_score)),
    case("precision_recall_curve", tied_scores, via(sk.average_precision_score)),
    case("mcc", labels, via(sk.matthews_corrcoef)),
    case("mcc", two_logits, via(sk.matthews_corrcoef, best)),
    case("mcc(classes=[-7, 1000000000000, 3])", sparse_labels, via(sk.matthews_corrcoef)),
    case("kappa", labels, via(sk.cohen_kappa_score)),
    case("kappa(weights=linear)", labels, via(sk.cohen_kappa_score, weights="linear")),
    case("kappa(weights=quadratic)", labels, via(sk.cohen_kappa_score, weights="quadratic")),
    case("confusion", labels, via(sk.confusion_matrix)),
    case(f"confusion({CLASSES})", named_logits, via(sk.confusion_matrix, best_name, labels=NAMES)),
    case(f"confusion({MULTILABEL})", label_sets, via(sk.multilabel_confusion_matrix, half_or_more)),
    case("auroc", tied_scores, via(sk.roc_auc_score)),
    case("auroc(positive=spam)", spam_scores, via(sk.roc_auc_score)),
    case("auroc(scores=logits)", two_logits, via(sk.roc_auc_score, lambda scores: normalised(scores)[:, 1])),
    case("auroc(scores=logits)", logits, via(sk.roc_auc_score, normalised, multi_class="ovr")),
    case("auroc(scores=logits, average=micro)", logits, one_hot(sk.roc_auc_score, average="micro")),
    case(
        "auroc(scores=probabilities, average=weighted)",
        probabilities,
        via(sk.roc_auc_score, multi_class="ovr", average="weighted"),
    ),
    case("auroc(multilabel=True)", label_sets, via(sk.roc_auc_score)),
    case("auroc(scores=logits, ignore_index=-100)", tokens, on_tokens(one_hot(sk.roc_auc_score))),
    case("average_precision", tied_scores, via(sk.average_precision_score)),
    case(
        "average_precision(scores=logits, positive=0)",
        two_logits,
        via(sk.average_precision_score, lambda scores: normalised(scores)[:, 0], pos_label=0),
    ),
    case("average_precision(scores=logits)", logits, one_hot(sk.average_precision_score)),
    case(
        "average_precision(multilabel=True, average=micro)",
        label_sets,
        via(sk.average_precision_score, average="micro"),
    ),
    case("log_loss(scores=logits)", logits, via(sk.log_loss, normalised)),
    case("log_loss(scores=probabilities)", probabilities, via(sk.log_loss)),
    case("log_loss(scores=probabilities)", tied_scores, via(sk.log_loss)),
    case("log_loss(scores=logits)", tied_scores, via(sk.log_loss, expit)),
    case("log_loss(scores=probabilities, multilabel=True)", label_sets, elementwise_log_loss),
    case("perplexity(scores=logits, ignore_index=-100)", tokens, on_tokens(token_perplexity)),
    Case("perplexity", losses, lambda each, _: np.exp(np.concatenate(each).mean())),
]
