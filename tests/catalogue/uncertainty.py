from functools import partial

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, log_softmax, logsumexp, softmax
from sklearn import metrics as sk

from tests.catalogue import Case

N = 41


def logits(random, shape=(N,), classes=4):
    target = random.integers(0, classes, shape)
    return (3 * (random.normal(size=(*shape, classes)) + np.eye(classes)[target])).astype(np.float32), target


def two_logits(random):
    return logits(random, classes=2)


def probabilities(random):
    scores, target = logits(random)
    return softmax(scores.astype(float), -1), target


def tokens(random):
    scores, target = logits(random, (N, 3))
    return scores, np.where(random.random(target.shape) < 0.3, -100, target)


def binary_logits(random):
    target = random.integers(0, 2, N)
    return 3 * random.normal(size=N) + 4 * target - 2, target


def named_binary_probabilities(random):
    scores, target = binary_logits(random)
    return expit(scores), np.array(["ham", "spam"])[target]


def confident_labels(random):
    scores, target = probabilities(random)
    return scores.argmax(1), target, {"confidence": scores.max(1)}


def flattened(scores, target, weight):
    """One row for each target that is not ignored."""
    weight = np.ones(N) if weight is None else weight
    if target.ndim == 2:
        kept = target != -100
        return scores[kept].astype(float), target[kept], weight.repeat(kept.sum(1))
    return scores.astype(float), target == "spam" if target.dtype.kind == "U" else target, weight


def binned(confidence, correct, weight, bins=15):
    weight = np.ones(len(correct)) if weight is None else weight
    count, gap = (
        np.histogram(confidence, bins, (0, 1), weights=weight * each)[0] for each in (1, correct - confidence)
    )
    return {"ece": abs(gap).sum() / count.sum(), "mce": max(abs(gap[count > 0]) / count[count > 0])}


def ece(convert):
    def reference(scores, target, sample_weight=None):
        scores, target, weight = flattened(scores, target, sample_weight)
        scores = convert(scores)
        return (
            binned(scores, target, weight)
            if scores.ndim == 1
            else binned(scores.max(1), scores.argmax(1) == target, weight)
        )

    return reference


def torchmetrics_ece(scores, target):
    import torch
    from torchmetrics.functional.classification import multiclass_calibration_error

    error = partial(multiclass_calibration_error, torch.tensor(scores), torch.tensor(target), 4, n_bins=7)
    return {"ece": error(norm="l1").item(), "mce": error(norm="max").item()}


def brier(convert):
    def reference(scores, target, sample_weight=None):
        scores, target, weight = flattened(scores, target, sample_weight)
        return sk.brier_score_loss(target, convert(scores), sample_weight=weight)

    return reference


def temperature(convert):
    def reference(scores, target, sample_weight=None):
        scores, target, weight = flattened(scores, target, sample_weight)
        scores, rows = convert(scores), np.arange(len(target))

        def loss(value):
            return -np.average(log_softmax(scores / value, 1)[rows, target], weights=weight)

        return optimize.minimize_scalar(loss, bounds=(0.1, 20), options={"xatol": 1e-10}).x

    return reference


def strangers(random):
    out = random.random(N) < 0.4
    return logits(random)[0] * np.float32(np.where(out, 0.5, 1))[:, None], out


def stranger_probabilities(random):
    scores, out = strangers(random)
    return softmax(scores.astype(float), 1), out


def tied_scores(random):
    out = random.integers(0, 2, N)
    return random.integers(0, 6, N) + out, out


def ood(measure, threshold=None):
    def reference(scores, out, sample_weight=None):
        score, out = measure(scores.astype(float)), out.astype(bool)
        false, true, _ = sk.roc_curve(~out, -score, sample_weight=sample_weight, drop_intermediate=False)
        expected = {
            "ood_auroc": sk.roc_auc_score(out, score, sample_weight=sample_weight),
            "ood_fpr@95": false[true >= 0.95][0],
        }
        if threshold is not None:
            rates = sk.confusion_matrix(out, score > threshold, normalize="true", sample_weight=sample_weight)
            expected |= zip(["in_as_in", "in_as_out", "out_as_in", "out_as_out"], rates.ravel(), strict=True)
        return expected

    return reference


def kept_share(scores, out, sample_weight=None):
    weight = None if sample_weight is None else sample_weight[~out]
    return np.quantile(entropy(scores[~out].astype(float)), 0.8, method="inverted_cdf", weights=weight)


def best_threshold(scores, out):
    false, true, thresholds = sk.roc_curve(~out, logsumexp(scores.astype(float), 1), drop_intermediate=False)
    return -thresholds[(true - false).argmax()]


def entropy(scores):
    return stats.entropy(softmax(scores, 1), axis=1)


def gap(scores):
    return 1 - np.diff(np.sort(softmax(scores, 1))[:, -2:])[:, 0]


case, fitted = partial(Case, weighted=True), partial(Case, weighted=True, tolerance=1e-6)
plain, normalised = np.asarray, partial(softmax, axis=1)

CASES = [
    Case("ece(scores=probabilities, bins=7)", probabilities, torchmetrics_ece, tolerance=1e-6),
    case("ece(scores=logits)", logits, ece(normalised)),
    case(
        "ece(scores=probabilities, temperature=2)",
        probabilities,
        ece(lambda p: p**0.5 / (p**0.5).sum(1)[:, None]),
    ),
    case("ece(scores=logits, ignore_index=-100)", tokens, ece(normalised)),
    case("ece(scores=logits)", binary_logits, ece(expit)),
    case(
        "ece",
        confident_labels,
        lambda x, y, inputs, sample_weight=None: binned(inputs["confidence"], x == y, sample_weight),
    ),
    case("brier(scores=probabilities)", probabilities, brier(plain)),
    case("brier(scores=logits, temperature=3)", two_logits, brier(lambda z: normalised(z / 3))),
    case("brier(scores=logits, ignore_index=-100)", tokens, brier(normalised)),
    case("brier(scores=probabilities, positive=spam)", named_binary_probabilities, brier(plain)),
    fitted("temperature(scores=logits, ignore_index=-100)", tokens, temperature(plain)),
    fitted("temperature(scores=probabilities)", probabilities, temperature(np.log)),
    fitted("temperature(scores=logits)", binary_logits, temperature(lambda z: np.stack([0 * z, z], 1))),
    case("ood(threshold=3)", tied_scores, ood(plain, 3)),
    case("ood(measure=entropy, scores=logits, threshold=0.6)", strangers, ood(entropy, 0.6)),
    case(
        "ood(measure=largest, scores=probabilities, threshold=0.2)",
        stranger_probabilities,
        ood(lambda p: 1 - p.max(1), 0.2),
    ),
    case(
        "ood(measure=gap, scores=logits, temperature=2, threshold=0.5)",
        strangers,
        ood(lambda z: gap(z / 2), 0.5),
    ),
    case("ood(measure=logsumexp, threshold=-3)", strangers, ood(lambda z: -logsumexp(z, 1), -3)),
    case("ood_threshold(measure=entropy, scores=logits, keep=0.8)", strangers, kept_share),
    Case("ood_threshold(measure=logsumexp, keep=best)", strangers, best_threshold),
]
