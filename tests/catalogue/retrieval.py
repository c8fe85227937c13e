from functools import partial

import numpy as np
import pytrec_eval
from sklearn import metrics as sk

from tests.catalogue import Case

N = 17
MEASURES = {
    "mrr": {"mrr": "recip_rank"},
    "ndcg": {"ndcg": "ndcg"},
    "ndcg(top_k=(1, 5))": {"ndcg@1": "ndcg_cut_1", "ndcg@5": "ndcg_cut_5"},
    "retrieval_map": {"retrieval_map": "map"},
    "retrieval_map(top_k=3)": {"retrieval_map@3": "map_cut_3"},
    "retrieval_recall(top_k=(2, 50))": {"retrieval_recall@2": "recall_2", "retrieval_recall@50": "recall_50"},
}


def graded(random):
    """Scores tie, and the first query has no relevant document."""
    grades = random.choice([0, 0, 0, 1, 2, 3], (N, 9))
    grades[0] = 0
    return random.integers(0, 6, (N, 9)).astype(np.float32), grades


def ragged(random):
    lengths = random.integers(1, 10, N)
    return tuple([row[:length] for row, length in zip(side, lengths, strict=True)] for side in graded(random))


def positions(random):
    return graded(random)[0], random.integers(0, 9, N)


def ids(random):
    retrieved = np.array([random.permutation(12)[:6] for _ in range(N)])
    return retrieved, [random.permutation(12)[: random.integers(0, 5)].tolist() for _ in range(N)]


def runs(random):
    def documents(values):
        return {f"d{each}": values(random.integers(0, 4)) for each in random.permutation(12)[:7]}

    return [documents(float) for _ in range(N)], [documents(int) for _ in range(N)]


def as_run(prediction, target):
    """One query as trec_eval takes it. It gives a tie to the higher name, so the names descend."""
    if isinstance(prediction, dict):
        return prediction, target
    if isinstance(target, list):
        return {str(each): -float(rank) for rank, each in enumerate(prediction)}, dict.fromkeys(
            map(str, target), 1
        )
    names = [str(99 - index) for index in range(len(prediction))]
    grades = target if target.ndim else (np.arange(len(names)) == target).astype(int)
    return dict(zip(names, prediction.tolist(), strict=True)), dict(zip(names, grades.tolist(), strict=True))


def trec_eval(measures, prediction, target, sample_weight=None):
    queries = {str(row): as_run(*query) for row, query in enumerate(zip(prediction, target, strict=True))}
    judged = {name: grades for name, (_, grades) in queries.items() if any(grades.values())}
    scores = pytrec_eval.RelevanceEvaluator(judged, set(measures.values())).evaluate(
        {name: queries[name][0] for name in judged}
    )
    weights = None if sample_weight is None else sample_weight[list(map(int, scores))]
    return {
        key: np.average([each[name] for each in scores.values()], weights=weights)
        for key, name in measures.items()
    }


def untied(random):
    return random.normal(size=(N, 9)), random.permuted(np.tile(np.arange(9) // 2, (N, 1)), axis=1)


def first_relevant_of_two(scores, grades):
    best = np.take_along_axis(grades, np.argsort(-scores)[:, :2], 1) > 0
    return {"mrr@2": np.where(best[:, 0], 1, best[:, 1] / 2).mean()}


def trec(spec, data, **options):
    return Case(spec, data, partial(trec_eval, MEASURES[spec]), weighted=True, **options)


CASES = [
    *(trec(spec, graded) for spec in MEASURES),
    *(trec(spec, runs, on_device=False) for spec in MEASURES),
    *(trec(spec, data) for spec in ("mrr", "ndcg(top_k=(1, 5))") for data in (ragged, positions)),
    trec("retrieval_map", ids, on_device=False),
    *(
        Case(f"{name}(top_k=3)", graded, partial(trec_eval, {f"{name}@3": theirs}), weighted=True)
        for name, theirs in [("retrieval_precision", "P_3"), ("hit_rate", "success_3")]
    ),
    Case("mrr(top_k=2)", untied, first_relevant_of_two),
    Case("ndcg(gain=exponential)", untied, lambda scores, grades: sk.ndcg_score(2**grades - 1, scores)),
]
