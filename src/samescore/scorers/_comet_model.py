"""COMET's networks: an encoder, a mix of its layers, and a small regression head."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import yaml
from torch import Tensor, nn

from samescore._errors import InputError
from samescore._models.hf.encoders.encoder import (
    Encoded,
    Encoder,
    Memory,
    Padded,
    Tokens,
    open_tokenizer,
    refuse_gaps,
)
from samescore._models.hf.hub import find, located, opening, require
from samescore.metrics._text.references import References
from samescore.scorers._base import Flags, Floats
from samescore.scorers._comet_settings import REFERENCE_BASED, REFERENCE_FREE, UNIFIED, Settings, settings_of
from samescore.scorers._lightning import Checkpoint, read_checkpoint

_WIDTHS = {REFERENCE_BASED: 6, REFERENCE_FREE: 4, UNIFIED: 1}  # Of the head's input, in sentence vectors.


@dataclass(frozen=True, eq=False)
class CometModel:
    settings: Settings
    encoder: Encoder
    #: The weight of each layer that counts. The embeddings are layer 0.
    mix: dict[int, float]
    head: nn.Module
    memory: Memory = field(default_factory=Memory)

    def score(
        self,
        translations: Sequence[str],
        sources: Sequence[str] | None,
        references: References | None,
        size: int,
    ) -> tuple[Floats, Flags]:
        """A score, and whether a text was cut, for each reference; without any, for each translation."""
        rows = np.arange(len(translations)) if references is None else references.owners
        columns = [(translations, rows)] if sources is None else [(translations, rows), (sources, rows)]
        if references is not None:
            columns.append((references.texts, np.arange(len(rows))))
        scores, cut = (self._joined if self.settings.kind == UNIFIED else self._apart)(columns, size)
        return scores.cpu().numpy().astype(np.float64), cut

    def _apart(self, columns: list[tuple[Sequence[str], Any]], size: int) -> tuple[Tensor, Flags]:
        """Each text is encoded alone, and the head compares the vectors."""
        vectors, cuts = [], []
        for place, (texts, rows) in enumerate(columns):
            encoded = self.memory.recall(self._encode, texts, size) if place else self._encode(texts, size)
            vectors.append(torch.split(encoded.vectors[rows.tolist()], size))
            cuts.append(encoded.cut[rows])
        scores = []
        for translation, *others in zip(*vectors, strict=True):
            features = [translation, others[-1]]
            for other in reversed(others):
                features += translation * other, (translation - other).abs()
            scores.append(self.head(torch.cat(features, 1))[:, 0])
        return torch.cat(scores), np.logical_or.reduce(cuts)

    def _joined(self, columns: list[tuple[Sequence[str], Any]], size: int) -> tuple[Tensor, Flags]:
        """The translation is encoded in one sequence with each other text and, if there are two, with both."""
        tokenized, cuts, pad = [], [], self.encoder.pad
        for texts, rows in columns:
            tokens, cut = self.encoder.tokenize(texts)
            tokenized.append([[token for token in tokens[row] if token != pad] for row in rows])
            cuts.append(cut[rows])
        translations, *others = tokenized
        scores, limit = [], self.encoder.limit + 2
        for company in [others] if len(others) == 1 else [others[:1], others[1:], others]:
            sequences = [_join(*parts) for parts in zip(translations, *company, strict=True)]
            cuts.append(np.array([len(each) > limit for each in sequences]))
            shortened = [each[:limit] for each in sequences]
            scores.append(self.encoder.vectors(shortened, size, lambda batch: self.head(self._embed(batch))))
        return torch.cat(scores, 1).mean(1), np.logical_or.reduce(cuts)

    def _encode(self, texts: Sequence[str], size: int) -> Encoded:
        tokens, cut = self.encoder.tokenize(texts)
        return Encoded(self.encoder.vectors(tokens, size, self._embed), [], cut)

    def _embed(self, batch: Padded) -> Tensor:
        output = self.encoder.network(
            input_ids=batch.ids, attention_mask=batch.mask, output_hidden_states=True
        )
        pooling, normalise = self.settings.pooling, self.settings.normalise and self.settings.layer is None
        needed = slice(1 if pooling == "cls" else None)
        mixed = torch.zeros((), device=batch.ids.device)
        for layer, weight in self.mix.items():
            states = output.hidden_states[layer]
            states = _standardised(states.float(), batch.mask) if normalise else states
            mixed = mixed + weight * states[:, needed].float()
        if pooling == "cls":
            return mixed[:, 0]
        # As upstream, padding goes by its id. A "<pad>" in the text adds nothing, yet counts towards the length.
        padding = (batch.ids == self.encoder.pad)[..., None]
        if pooling == "max":
            return mixed.masked_fill(padding, -torch.inf).amax(1)
        return mixed.masked_fill(padding, 0).sum(1) / batch.mask.sum(1, keepdim=True)


def open_comet(model: str, encoder: str | None, dtype: str, device: str) -> CometModel:
    model = located(model)
    with opening(model, device):
        single = Path(model).is_file()
        listing = require(str(Path(model).absolute().parents[1]) if single else model, "hparams.yaml")
        listed = yaml.load(listing.read_bytes(), _PlainLoader)
        settings_of(model, listed, {})  # A kind that cannot run is refused before gigabytes are downloaded.
        with read_checkpoint(
            Path(model) if single else require(model, "checkpoints/model.ckpt")
        ) as checkpoint:
            settings = settings_of(model, listed, checkpoint.settings)
            network, tokenizer = _empty_encoder(
                model, encoder or settings.encoder, settings.architecture, device
            )
            config = network.config
            _fill(model, network, checkpoint, "encoder.model.", getattr(torch, dtype), device)
            return CometModel(
                settings,
                Encoder(network.eval(), tokenizer, config.max_position_embeddings - 4, device),
                _mix(model, checkpoint, settings, config.num_hidden_layers + 1),
                _head(model, checkpoint, settings, config.hidden_size, device),
            )


def sparsemax(values: Tensor) -> Tensor:
    """The nearest point whose coordinates are at least 0 and sum to 1 (Martins and Astudillo, 2016).

    >>> sparsemax(torch.tensor([1.0, 0.5, -1.0])).tolist()
    [0.75, 0.25, 0.0]
    """
    thresholds = (values.sort(descending=True).values.cumsum(0) - 1) / torch.arange(1, len(values) + 1)
    return (values - thresholds.max()).clamp(min=0)


class _PlainLoader(yaml.SafeLoader):
    """Lightning may write Python objects into `hparams.yaml`. They read as None."""


_PlainLoader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)


def _join(first: Tokens, *others: Tokens) -> Tokens:
    """<s> first </s></s> other </s>, from sequences that each have their own <s> and </s>."""
    return first + [token for other in others for token in (other[-1], *other[1:])]


def _standardised(states: Tensor, mask: Tensor) -> Tensor:
    """To mean 0 and variance 1 over all of a text's tokens and dimensions together."""
    real = mask[..., None].float()
    count = real.sum((1, 2), keepdim=True) * states.shape[2]
    centred = states - (states * real).sum((1, 2), keepdim=True) / count
    return centred / ((centred * real).square().sum((1, 2), keepdim=True) / count + 1e-12).sqrt()


def _empty_encoder(model: str, source: str, architecture: str, device: str) -> tuple[Any, Any]:
    """The encoder without weights, and its tokenizer. The weights that it was trained from are never fetched."""
    try:
        with opening(source := located(source), device):
            config = getattr(transformers, f"{architecture}Config").from_json_file(
                require(source, "config.json")
            )
            # Newer transformers rebuild a tokenizer by their own rules. The file is what the model learned with.
            file = find(source, "tokenizer.json")
            tokenizer = (
                transformers.PreTrainedTokenizerFast(tokenizer_file=str(file))
                if file
                else open_tokenizer(source)
            )
    except InputError as error:
        raise InputError(
            f"{model} needs the config.json and tokenizer of its encoder; encoder= can name a folder with them. {error}"
        ) from error
    config.use_cache = False
    with torch.device("meta"):
        network = getattr(transformers, f"{architecture}Model")(config, add_pooling_layer=False)
    positions = torch.arange(config.max_position_embeddings, device=device)[None]
    network.embeddings.position_ids, network.embeddings.token_type_ids = (
        positions,
        torch.zeros_like(positions),
    )
    return network, tokenizer


def _fill(
    model: str, module: nn.Module, checkpoint: Checkpoint, prefix: str, dtype: torch.dtype, device: str
) -> None:
    names = list(module.state_dict())
    refuse_gaps(model, [prefix + name for name in names if prefix + name not in checkpoint])
    module.load_state_dict(
        {name: checkpoint.weight(prefix + name, dtype, device) for name in names}, assign=True
    )


def _mix(model: str, checkpoint: Checkpoint, settings: Settings, layers: int) -> dict[int, float]:
    if f"encoder.model.encoder.layer.{layers - 1}.output.dense.weight" in checkpoint:
        raise InputError(
            f"The model {model} has more layers than the {layers - 1} of its encoder's config.json."
        )
    if settings.layer is not None:
        return {range(layers)[settings.layer]: 1.0}
    names = [
        f"layerwise_attention.{each}"
        for each in ("gamma", *(f"scalar_parameters.{n}" for n in range(layers)))
    ]
    refuse_gaps(model, [name for name in names if name not in checkpoint])
    values = torch.cat([checkpoint.weight(name, torch.float64, "cpu") for name in names])
    weights = values[0] * (sparsemax(values[1:]) if settings.sparse else values[1:].softmax(0))
    return {layer: weight for layer, weight in enumerate(weights.tolist()) if weight}


def _head(model: str, checkpoint: Checkpoint, settings: Settings, width: int, device: str) -> nn.Module:
    """Blocks of Linear, activation and dropout, under the numbers that they have in the checkpoint."""
    biases = [f"estimator.ff.{3 * block}.bias" for block in range(settings.hidden_layers + 1)]
    refuse_gaps(model, [name for name in biases if name not in checkpoint])
    sizes = [len(checkpoint.weight(name, torch.float32, "cpu")) for name in biases[:-1]]
    activations = [settings.activation] * len(sizes) + [settings.final_activation or "Identity"]
    head = nn.Sequential()
    for before, after, activation in zip(
        [width * _WIDTHS[settings.kind], *sizes], [*sizes, 1], activations, strict=True
    ):
        for module in (
            nn.Linear(before, after, device="meta"),
            getattr(nn, activation.title())(),
            nn.Identity(),
        ):
            head.append(module)
    _fill(model, head, checkpoint, "estimator.ff.", torch.float32, device)
    return head.eval()
