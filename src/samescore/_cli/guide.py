"""For each built-in metric: what it takes, and the reference that the tests hold it to."""

from typing import NamedTuple


class Guide(NamedTuple):
    family: str
    inputs: str
    reference: str


_LABELS = "labels, class scores or binary scores; labels"
_SCORES = "class scores or binary scores; labels"
_NUMBERS = "numbers; numbers"
_TEXT = "text; one or more references"
_IMAGES = "images; images"
_MATTES = "mattes; mattes; optionally `trimap`"
_POINTS = "keypoints; keypoints; optionally `valid` and `scale`"

# Inputs are the prediction, the target, and any further ones by name.
_ROWS = {
    "classification": [
        ("accuracy precision recall f1 mcc kappa confusion", _LABELS, "scikit-learn"),
        ("auroc average_precision log_loss", _SCORES, "scikit-learn"),
        ("perplexity", "token scores, or token losses; token ids", "SciPy's log_softmax"),
    ],
    "regression": [
        ("mean", "numbers", "NumPy"),
        ("mse rmse mae r2", _NUMBERS, "scikit-learn"),
        ("pearson spearman kendall", _NUMBERS, "SciPy"),
    ],
    "text": [
        ("bleu chrf ter", _TEXT, "sacreBLEU"),
        ("rouge", _TEXT, "rouge-score"),
        ("wer cer", _TEXT, "jiwer"),
        ("exact_match token_f1", _TEXT, "torchmetrics' SQuAD"),
    ],
    "model-backed": [
        ("comet", f"{_TEXT}, if the model needs them; `source`", "unbabel-comet"),
        ("bertscore", _TEXT, "bert-score"),
        ("similarity", _TEXT, "sentence-transformers"),
    ],
    "detection": [
        ("coco", "a mapping of detections; a mapping of objects", "pycocotools"),
        ("voc proposal_recall", "a mapping of detections; a mapping of objects", "MMEval"),
    ],
    "vision": [
        ("miou", "label maps or class scores; label maps", "scikit-learn"),
        ("psnr ssim", _IMAGES, "scikit-image"),
        ("snr", _IMAGES, "MMEval"),
        ("masked_mae masked_mse", f"{_IMAGES}; `valid`", "NumPy"),
        ("sad matting_mse gradient_error connectivity_error", _MATTES, "MMEval"),
        ("pck mpii_pck jhmdb_pck keypoint_auc nme", _POINTS, "MMEval"),
        ("epe", "flows or keypoints; the same; optionally `valid`", "MMEval"),
        ("word_accuracy char_overlap", _TEXT, "MMEval"),
        ("hmean", "a mapping of polygons; a mapping of polygons", "MMEval"),
    ],
    "uncertainty": [
        ("ece", "scores, or labels with `confidence`; labels", "torchmetrics"),
        ("brier", _SCORES, "scikit-learn"),
        ("temperature", _SCORES, "SciPy's minimiser"),
        ("ood ood_threshold", "class scores or one score; whether a sample is an outsider", "scikit-learn"),
    ],
    "retrieval": [
        (
            "mrr ndcg retrieval_map retrieval_recall",
            "a query's scores or ranking; its relevance",
            "trec_eval",
        ),
    ],
}

GUIDES = {
    name: Guide(family, inputs, reference)
    for family, rows in _ROWS.items()
    for names, inputs, reference in rows
    for name in names.split()
}
