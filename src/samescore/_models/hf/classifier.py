"""Classification and regression: the outputs of a head for one text, a pair, or an image."""

import hashlib
import io
from pathlib import Path
from typing import Any

from samescore._errors import RowError
from samescore._models.hf.hf_model import HFModel
from samescore._models.requests import ModelInput, ModelOutput


def classifier_logits(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    if model_input.images is not None:
        return _image_logits(hf_model, model_input)
    tokenizer, config = hf_model.tokenizer, hf_model.module.config.get_text_config()
    if config.pad_token_id is not None:
        return _text_logits(hf_model, model_input)
    config.pad_token_id = tokenizer.eos_token_id if tokenizer.pad_token is None else tokenizer.pad_token_id
    try:
        return _text_logits(hf_model, model_input)
    finally:
        config.pad_token_id = None


def _text_logits(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """A text that is too long loses its end; of a pair, the longer one does."""
    assert model_input.texts is not None
    tokenizer, limit, config = hf_model.tokenizer, hf_model.limit, hf_model.module.config.get_text_config()
    if tokenizer.pad_token is None:
        tokenizer.pad_token_id = config.pad_token_id
    tokenizer.truncation_side = "right"

    columns = [list(column) for column in zip(*model_input.texts, strict=True)]
    tokens = tokenizer(*columns, verbose=False)
    lengths = [len(ids) for ids in tokens["input_ids"]]
    if 0 in lengths:
        raise RowError("input", lengths.index(0), "is empty, and this model needs at least one token.")
    cut = [length > (limit or length) for length in lengths]
    if any(cut):
        tokens = tokenizer(*columns, truncation=True, max_length=limit)
    # Padding on the left would shift the positions, unless the head reads the last one, as XLNet's does.
    side = "left" if getattr(config, "summary_type", None) == "last" else "right"
    tokens = tokenizer.pad(tokens, padding_side=side, return_attention_mask=True, return_tensors="pt")
    # A causal model's head finds a text's end by the config's padding id, whatever the tokenizer's is.
    if config.pad_token_id >= 0:
        tokens["input_ids"][tokens["attention_mask"] == 0] = config.pad_token_id
    logits = hf_model.module(**tokens.to(hf_model.device)).logits
    remark = f"were cut to the model's limit of {limit or 0:,} tokens"
    return ModelOutput(logits.float().cpu().numpy(), {remark: cut})


def _image_logits(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    assert model_input.images is not None
    images = [open_image(row, *image) for row, image in enumerate(model_input.images)]
    pixels = hf_model.tokenizer(images, return_tensors="pt").to(hf_model.device, hf_model.module.dtype)
    return ModelOutput(hf_model.module(**pixels).logits.float().cpu().numpy())


def open_image(row: int, path: str, digest: str) -> Any:
    """In RGB, and as stored: like torchvision's and timm's loaders, it ignores an EXIF orientation."""
    from PIL import Image, UnidentifiedImageError

    try:
        return Image.open(io.BytesIO(unchanged_content(row, path, digest))).convert("RGB")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        reason = (
            "it is in no format that Pillow knows" if isinstance(error, UnidentifiedImageError) else error
        )
        raise RowError("input", row, f"is {path}, which cannot be read as an image: {reason}.") from None


def unchanged_content(row: int, path: str, digest: str) -> bytes:
    content = Path(path).read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise RowError("input", row, f"is {path}, which has changed since this run began. Run it again.")
    return content
