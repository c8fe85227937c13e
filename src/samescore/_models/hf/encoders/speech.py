"""Speech recognition with Whisper, by greedy decoding."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers

from samescore._errors import InputError, RowError
from samescore._models.hf.classifier import unchanged_content
from samescore._models.hf.hf_model import HFModel
from samescore._models.requests import ModelInput, ModelOutput


def transcripts(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """Clips that fit Whisper's 30 seconds share a pass. A longer one is transcribed alone, in Whisper's long form."""
    assert model_input.audio is not None
    extractor = hf_model.tokenizer.feature_extractor
    options = _language(hf_model, model_input.language)
    rate = extractor.sampling_rate
    clips = [_open_audio(row, path, digest, rate) for row, (path, digest) in enumerate(model_input.audio)]
    short = [row for row, clip in enumerate(clips) if len(clip) <= extractor.n_samples]
    texts = {}
    if short:
        found = _transcribe(hf_model, [clips[row] for row in short], options, is_long=False)
        texts = dict(zip(short, found, strict=True))
    for row in sorted(set(range(len(clips))) - texts.keys()):
        [texts[row]] = _transcribe(hf_model, [clips[row]], options, is_long=True)
    return ModelOutput([texts[row].strip() for row in range(len(clips))])


def _transcribe(
    hf_model: HFModel, clips: list[np.ndarray], options: dict[str, str], *, is_long: bool
) -> list[str]:
    processor, module = hf_model.tokenizer, hf_model.module
    features = processor.feature_extractor(
        clips,
        sampling_rate=processor.feature_extractor.sampling_rate,
        truncation=False,
        padding="longest" if is_long else "max_length",
        return_attention_mask=True,
        return_tensors="pt",
    )
    with _quiet():
        tokens = module.generate(
            **features.to(hf_model.device, module.dtype),
            **options,
            num_beams=1,
            return_timestamps=is_long,
            logits_processor=transformers.LogitsProcessorList([_refuse_nan]),
        )
        return list(processor.batch_decode(tokens, skip_special_tokens=True))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Whisper's `generate` and tokenizer warn of settings that come from the model's own files."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def _refuse_nan(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    if scores.isnan().any():
        raise FloatingPointError
    return scores


def _language(hf_model: HFModel, language: str | None) -> dict[str, str]:
    """The options of `generate`. Without a language, a multilingual model detects that of each clip."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    config = hf_model.module.generation_config
    is_multilingual = getattr(config, "is_multilingual", False)
    known = [token.strip("<|>") for token in config.lang_to_id] if is_multilingual else ["en"]
    code = language and TO_LANGUAGE_CODE.get(language.lower(), language.lower())
    if code and code not in known:
        raise InputError(
            f"language is {language!r}, but {hf_model.spec.path} knows only {', '.join(sorted(known))}."
        )
    return {"task": "transcribe", **({"language": code} if code else {})} if is_multilingual else {}


def _open_audio(row: int, path: str, digest: str, rate: int) -> Any:
    """The mean of the channels, resampled as librosa does."""
    import soundfile
    import soxr

    try:
        samples, own_rate = soundfile.read(
            io.BytesIO(unchanged_content(row, path, digest)), dtype="float32", always_2d=True
        )
    except (OSError, soundfile.SoundFileError) as error:
        reason = str(getattr(error, "error_string", error)).rstrip(".")
        raise RowError(
            "input", row, f"is {path}, which cannot be read as audio: {reason}. Give WAV, FLAC, Ogg or MP3."
        ) from None
    if not (len(samples) and np.isfinite(samples).all()):
        raise RowError("input", row, f"is {path}, which is empty or holds samples that are not finite.")
    mono = samples.mean(1)
    return mono if own_rate == rate else soxr.resample(mono, own_rate, rate)
