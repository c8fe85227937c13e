"""Sentence similarity: the cosine between the embeddings of two texts."""

from dataclasses import dataclass, replace
from pathlib import Path

from samescore._errors import InputError
from samescore._models.hf.encoders.embedder import Embedder, open_embedder
from samescore._models.hf.heads import EMBEDDING
from samescore._models.hf.hf_model import HFModel, positions
from samescore._models.requests import ModelInput, ModelOutput
from samescore._models.spec import ModelSpec


@dataclass(frozen=True, eq=False)
class EmbeddingModel(HFModel):
    embedder: Embedder


def load_embedding_model(spec: ModelSpec, folder: Path, device: str) -> EmbeddingModel:
    embedder = open_embedder(str(folder), spec.dtype, device)
    encoder = replace(embedder.encoder, limit=spec.max_length or embedder.encoder.limit)
    if 0 < (most := positions(encoder.network)) < encoder.limit:
        raise InputError(f"max_length is {encoder.limit:,}, but {spec.path} has only {most:,} positions.")
    return EmbeddingModel(
        spec,
        EMBEDDING,
        encoder.network,
        encoder.tokenizer,
        encoder.limit,
        [device],
        replace(embedder, encoder=encoder),
    )


def cosines(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    assert isinstance(hf_model, EmbeddingModel)
    assert model_input.texts is not None
    texts = [text for pair in model_input.texts for text in pair]
    vectors, _, cut = hf_model.embedder.encode(texts, model_input.size)
    found = (vectors[::2] * vectors[1::2]).sum(1).clamp(-1, 1)
    remark = f"were cut to the model's limit of {hf_model.limit:,} tokens"
    return ModelOutput(found.cpu().numpy(), {remark: (cut[::2] | cut[1::2]).tolist()})
