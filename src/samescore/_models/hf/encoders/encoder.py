"""A transformer and its tokenizer: cutting texts, batching them by length, and remembering what recurs."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from samescore._errors import InputError
from samescore._models.hf.hub import offline
from samescore._models.hf.passes import by_length, spare_tokens

Tokens = list[int]

_MEMORY_BYTES = 256 * 2**20
_USUAL_LIMIT = 512
_NO_LIMIT = 10**9  # A tokenizer that knows no limit gives a huge one.


class Padded(NamedTuple):
    """The sequences numbered `rows`, padded on the right: (B, T) each."""

    rows: list[int]
    ids: Tensor
    mask: Tensor


@dataclass(frozen=True, eq=False)
class Encoder:
    network: Any
    tokenizer: Any
    #: The most tokens of one text, the special ones included.
    limit: int
    device: str

    @property
    def pad(self) -> int:
        ids = (self.tokenizer.pad_token_id, getattr(self.network.config, "pad_token_id", None), 0)
        return int(next(each for each in ids if each is not None))

    def tokenize(self, texts: Sequence[str]) -> tuple[list[Tokens], NDArray[np.bool_]]:
        """Each text's ids, without those of its end if they exceed the limit, and whether they did."""
        tokens = self._ids(texts, self.limit + 1)
        cut = np.array([len(each) > self.limit for each in tokens])
        if rows := np.flatnonzero(cut).tolist():
            for row, shorter in zip(rows, self._ids([texts[row] for row in rows], self.limit), strict=True):
                tokens[row] = shorter
        return tokens, cut

    def batches(self, tokens: Sequence[Tokens], size: int) -> Iterator[Padded]:
        """They depend on these sequences alone, so the same call always gives the same bits."""
        lengths = [max(len(each), 1) for each in tokens]  # Without special tokens, "" is one of padding.
        for rows in by_length(lengths, size, spare_tokens(self.device)):
            ids = np.full((len(rows), lengths[rows[0]]), self.pad, np.int64)
            for place, row in enumerate(rows):
                ids[place, : len(tokens[row])] = tokens[row]
            mask = np.arange(ids.shape[1]) < np.array([lengths[row] for row in rows])[:, None]
            yield Padded(rows, *(torch.from_numpy(each).to(self.device).long() for each in (ids, mask)))

    def vectors(self, tokens: Sequence[Tokens], size: int, embed: Callable[[Padded], Tensor]) -> Tensor:
        """`embed` of each batch, as one row for each sequence in their own order."""
        parts = [(batch.rows, embed(batch).clone()) for batch in self.batches(tokens, size)]
        order = np.argsort([row for rows, _ in parts for row in rows])
        return torch.cat([part for _, part in parts])[torch.from_numpy(order).to(self.device)]

    def last_layer(self, batch: Padded) -> Tensor:
        """(B, T, D), in float32."""
        states: Tensor = self.network(input_ids=batch.ids, attention_mask=batch.mask)[0]
        return states.float()

    def _ids(self, texts: Sequence[str], limit: int) -> list[Tokens]:
        return list(self.tokenizer(list(texts), truncation=True, max_length=limit)["input_ids"])


class Encoded(NamedTuple):
    """What a model made of some texts: a row for each text, or for each of their `tokens`."""

    vectors: Tensor
    tokens: list[Tokens]
    cut: NDArray[np.bool_]


class Memory:
    """The latest columns of sources and references, which recur when several systems are scored.

    A whole column is the key, never a single text, whose last bits would depend on the batch that it first came in.
    """

    def __init__(self) -> None:
        self._columns: OrderedDict[Hashable, tuple[Encoded, int]] = OrderedDict()
        self._bytes = 0

    def recall(
        self, encode: Callable[[Sequence[str], int], Encoded], texts: Sequence[str], size: int
    ) -> Encoded:
        key = (encode, tuple(texts), size, torch.get_num_threads())
        if key in self._columns:
            self._columns.move_to_end(key)
            return self._columns[key][0]
        encoded = encode(texts, size)
        # Python's own objects count too: about 36 bytes for a token, and 2 for a character.
        weight = encoded.vectors.nbytes + 36 * sum(map(len, encoded.tokens)) + 2 * sum(map(len, texts))
        self._columns[key] = encoded, weight
        self._bytes += weight
        while self._bytes > _MEMORY_BYTES:
            self._bytes -= self._columns.popitem(last=False)[1][1]
        return encoded


def open_tokenizer(model: str, **where: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, **_sources(model), **where)
    # Where the files are missing, transformers makes up a tokenizer to which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 2:
        raise InputError(f"The model {model} has no tokenizer. Save that into the same folder.")
    tokenizer.truncation_side = "right"
    return tokenizer


def open_encoder(
    model: str, dtype: str, device: str, *, layers: int | None = None, limit: int | None = None, **where: str
) -> Encoder:
    """A Hugging Face model without its head or decoder, and without any layers after the first `layers`."""
    config = transformers.AutoConfig.from_pretrained(model, **_sources(model), **where)
    if layers is not None:
        if layers > config.num_hidden_layers:
            raise InputError(f"layer is {layers}, but {model} has only {config.num_hidden_layers}.")
        config.num_hidden_layers = layers
    config.use_cache = False
    network, report = transformers.AutoModel.from_pretrained(
        model,
        config=config,
        dtype=dtype,
        output_loading_info=True,
        **_sources(model),
        **where,
    )
    refuse_gaps(model, [key for key in report["missing_keys"] if not key.startswith(("pooler.", "decoder."))])
    network = network.get_encoder() if hasattr(network, "decoder") else network
    tokenizer = open_tokenizer(model, **where)
    limits = (limit or tokenizer.model_max_length, _positions(network))
    limit = min((each for each in limits if 0 < each < _NO_LIMIT), default=_USUAL_LIMIT)
    return Encoder(network.to(device).eval(), tokenizer, limit, device)


def refuse_gaps(model: str, missing: Sequence[str]) -> None:
    if missing:
        raise InputError(
            f"The model {model} lacks {len(missing):,} of its weights (the first is {min(missing)}), "
            "which would be left random."
        )


def _sources(model: str) -> dict[str, bool]:
    return {"trust_remote_code": False, "local_files_only": offline(model)}


def _positions(network: Any) -> int:
    """RoBERTa and its kin number their positions from after the padding id."""
    table = getattr(getattr(network, "embeddings", None), "position_embeddings", None)
    unused = getattr(table, "padding_idx", None)
    return int(getattr(network.config, "max_position_embeddings", 0)) - (0 if unused is None else unused + 1)
