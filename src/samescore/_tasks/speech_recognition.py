"""Speech recognition: a model transcribes a recording, and both that and the reference are normalised."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import Field

from samescore._arrays import take
from samescore._data.dataset import Predicted
from samescore._data.keys import Text
from samescore._data.task import Answers, Samples, Source, Wanted
from samescore._engine.declaration import Declaration
from samescore._errors import InputError, install
from samescore._models.requests import Request
from samescore._tasks._head import hashed_files
from samescore._tasks._unprompted import UnpromptedTask, checked_texts


def _usual_normalizer(fields: dict[str, Any]) -> Literal["english", "basic"]:
    return "english" if (fields.get("language") or "").lower() in ("en", "english") else "basic"


class SpeechRecognition(UnpromptedTask):
    request = Request.TRANSCRIPT
    usual_metrics = ("wer", "cer")
    suits = ("text",)
    asks_with = ("language",)
    reads_audio = True
    inputs_hold = ("audio files",)
    target_holds = "their transcripts"

    language: Text | None = None
    normalize: Literal["english", "basic", "none"] = Field(default_factory=_usual_normalizer)

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        return self.wanted("text", "cells")

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"normalize": self.normalize}

    def samples(self, source: Source) -> Samples:
        targets = self._normalized(take(source.values["target"], source.kept))
        notes = []
        if empty := targets.count(""):
            notes.append(
                f"{empty:,} of the references have no word, so any word transcribed there is an error."
            )
        if self.language is None and self.normalize == "basic":
            notes.append(
                "The basic normaliser was used. For English figures like the published ones, set `language: en`."
            )
        return Samples(
            model_input=self.model_input(len(targets), audio=hashed_files(source, "input 0", self.input[0])),
            targets={None: targets},
            shown=self.titled(source),
            file_column=self.input[0],
            notes=notes,
        )

    def answers(self, samples: Samples, output: Predicted, readings: Sequence[Any]) -> Answers:
        texts = checked_texts(output.prediction, self.task)
        pair = self._normalized(texts), take(samples.targets[None], np.asarray(output.rows))
        return Answers(dict.fromkeys(readings, pair), texts={"output": texts})

    def _normalized(self, texts: Sequence[str]) -> list[str]:
        return [self._normalizer(text).strip() for text in texts]

    @cached_property
    def _normalizer(self) -> Callable[[str], str]:
        """Those of Whisper's paper, whichever model is run."""
        if self.normalize == "none":
            return str
        try:
            from whisper_normalizer.basic import BasicTextNormalizer
            from whisper_normalizer.english import EnglishTextNormalizer
        except ImportError:
            raise InputError(
                f"Normalising transcripts needs whisper-normalizer. {install('speech')}"
            ) from None
        normalizer: Callable[[str], str] = (
            EnglishTextNormalizer() if self.normalize == "english" else BasicTextNormalizer()
        )
        return normalizer
