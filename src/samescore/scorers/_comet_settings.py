"""What a COMET checkpoint says about itself, read as the `unbabel-comet` package reads it."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

from samescore._errors import InputError

REFERENCE_BASED, REFERENCE_FREE, UNIFIED = (
    "regression_metric",
    "referenceless_regression_metric",
    "unified_metric",
)
#: The name of each encoder's classes in transformers.
_ARCHITECTURES = {"XLM-RoBERTa": "XLMRoberta", "XLM-RoBERTa-XL": "XLMRobertaXL"}
_POOLINGS = ("avg", "max", "cls", "default")
_COLUMNS = {"src": "source", "ref": "target"}


@dataclass(frozen=True, kw_only=True)
class Settings:
    kind: str
    architecture: str
    encoder: str
    #: None mixes all layers.
    layer: int | None
    sparse: bool
    normalise: bool
    pooling: str
    hidden_layers: int
    activation: str
    final_activation: str | None
    #: What the model can read beside the translation: "source", "target" or both.
    columns: tuple[str, ...]

    def segments(self, given: Set[str]) -> tuple[str, ...]:
        """The columns to read. A unified model that knows both makes do with either."""
        usable = tuple(column for column in self.columns if column in given)
        return usable if usable and self.kind == UNIFIED else self.columns


def settings_of(model: str, listed: Mapping[str, Any], stored: Mapping[str, Any]) -> Settings:
    """From `hparams.yaml` and the checkpoint's own settings. The latter win, but for the kind and one repair.

    >>> listed = {"class_identifier": UNIFIED, "layer_transformation": "sparsemax_patch"}
    >>> kiwi = settings_of("kiwi", listed, {"layer_transformation": "sparsemax", "input_segments": ["mt", "src"]})
    >>> kiwi.sparse, kiwi.columns, kiwi.encoder
    (False, ('source',), 'microsoft/infoxlm-large')
    """
    kind = _one_of(
        model, "class_identifier", listed.get("class_identifier"), (REFERENCE_BASED, REFERENCE_FREE, UNIFIED)
    )
    unified, given = kind == UNIFIED, stored or listed
    family = _one_of(model, "encoder_model", given.get("encoder_model", "XLM-RoBERTa"), tuple(_ARCHITECTURES))
    layer = given.get("sent_layer" if unified else "layer", "mix")
    pooling = "cls" if unified else _one_of(model, "pool", given.get("pool", "avg"), _POOLINGS)
    # CometKiwi was trained with softmax although its checkpoints say sparsemax. Their hparams.yaml mends that.
    mended = listed.get("layer_transformation") == "sparsemax_patch"
    transformation = given.get("layer_transformation", "sparsemax" if unified else "softmax")
    read = (
        given.get("input_segments", _COLUMNS) if unified else ["src"] if kind == REFERENCE_FREE else _COLUMNS
    )
    return Settings(
        kind=kind,
        architecture=_ARCHITECTURES[family],
        encoder=given.get("pretrained_model", "microsoft/infoxlm-large" if unified else "xlm-roberta-large"),
        layer=-1 if pooling == "default" else None if layer == "mix" else int(layer),
        sparse=transformation == "sparsemax" and not mended,
        normalise=bool(given.get("layer_norm", True)),
        pooling="cls" if pooling == "default" else pooling,
        hidden_layers=len(given["hidden_sizes"]) if "hidden_sizes" in given else 2,
        activation=given.get("activations", "Tanh"),
        final_activation=given.get("final_activation"),
        columns=tuple(column for segment, column in _COLUMNS.items() if segment in read),
    )


def _one_of(model: str, setting: str, value: Any, known: tuple[str, ...]) -> str:
    if value not in known:
        raise InputError(
            f"The model {model} has {setting} {value!r}, but comet runs only {', '.join(known)}."
        )
    return str(value)
