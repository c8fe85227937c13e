"""Per-sample scores from `bert-score` and `sentence-transformers`."""

import numpy as np


def bertscore(model, layer, outputs, references):
    """F1, precision and recall. `bert-score` defines them as 0 for an empty text, but fails on one."""
    import bert_score

    rows = [row for row, pair in enumerate(zip(outputs, references, strict=True)) if all(pair)]
    # With more than one pair to a batch, its padding would raise a token's best cosine to at least 0.
    precision, recall, f1 = bert_score.score(
        [outputs[row] for row in rows],
        [references[row] for row in rows],
        model_type=model,
        num_layers=layer,
        batch_size=1,
        device="cpu",
    )
    scores = np.zeros((3, len(outputs)))
    scores[:, rows] = f1.tolist(), precision.tolist(), recall.tolist()
    return scores


def similarity(model, outputs, references):
    from sentence_transformers import SentenceTransformer

    embedder = SentenceTransformer(str(model), device="cpu")
    ours, theirs = (
        embedder.encode(list(texts), normalize_embeddings=True) for texts in (outputs, references)
    )
    return (ours * theirs).sum(1)
