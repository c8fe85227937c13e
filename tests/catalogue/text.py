from functools import partial

import jiwer
import numpy as np
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from tests.catalogue import Case
from tests.metrics.text.corpora import ENGLISH, awkward_corpus, streams

N = 40


def several_references(random):
    return awkward_corpus(int(random.integers(2**32)), N)


def one_reference(random):
    hypotheses, references = awkward_corpus(int(random.integers(2**32)), N, most_references=1)
    return hypotheses, [text for [text] in references]


def english(random):
    return awkward_corpus(int(random.integers(2**32)), N, ENGLISH)


def sacre(peer, **options):
    return lambda prediction, target: peer(**options).corpus_score(prediction, streams(target)).score


def rouge(prediction, target, sample_weight=None, types=("rouge1", "rouge2", "rougeL")):
    samples = list(map(RougeScorer(types).score_multi, target, prediction))
    return {key: np.average([each[key].fmeasure for each in samples], weights=sample_weight) for key in types}


def squad(key, prediction, target):
    from torchmetrics.functional.text import squad

    predictions = [{"prediction_text": text, "id": str(row)} for row, text in enumerate(prediction)]
    targets = [{"answers": {"text": texts}, "id": str(row)} for row, texts in enumerate(target)]
    return squad(predictions, targets)[key].item() / 100


def equal(prediction, target, sample_weight=None):
    return np.average(
        [text in texts for text, texts in zip(prediction, target, strict=True)], weights=sample_weight
    )


case = partial(Case, on_device=False)

CASES = [
    case("bleu", several_references, sacre(sacrebleu.BLEU)),
    case(
        "bleu(language=zh, lowercase=True)",
        several_references,
        sacre(sacrebleu.BLEU, trg_lang="zh", lowercase=True),
    ),
    case("chrf", several_references, sacre(sacrebleu.CHRF)),
    case("chrf(word_order=2)", several_references, sacre(sacrebleu.CHRF, word_order=2)),
    case("ter", several_references, sacre(sacrebleu.TER)),
    case("rouge", english, rouge, weighted=True),
    case("rouge(types=rougeLsum)", english, partial(rouge, types=["rougeLsum"]), weighted=True),
    case("wer", one_reference, lambda prediction, target: jiwer.wer(target, prediction)),
    case("cer", one_reference, lambda prediction, target: jiwer.cer(target, prediction)),
    case("exact_match", several_references, equal, weighted=True),
    # torchmetrics computes in float32.
    case("exact_match(normalized=True)", several_references, partial(squad, "exact_match"), tolerance=1e-6),
    case("token_f1", several_references, partial(squad, "f1"), tolerance=1e-6),
]
