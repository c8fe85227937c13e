"""The back end for Hugging Face models. Nothing here imports torch or transformers."""

import contextlib
import importlib.util
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from samescore._errors import InputError, install
from samescore._models.backend import Backend, hashed
from samescore._models.hf.heads import Head, head_of, is_timm, labels_of, needs_remote_code
from samescore._models.hf.snapshots import SETTINGS, AbsentError, Snapshot, cached_snapshot, open_snapshot
from samescore._models.requests import Model, ModelInput, Request
from samescore._models.spec import ModelSpec

_PURPOSES: dict[Head, str] = {
    "text": "classifies text",
    "image": "classifies images",
    "causal": "is a language model",
    "seq2seq": "is a sequence-to-sequence model",
}


@dataclass(frozen=True)
class HFBackend(Backend):
    description = "a Hugging Face model"
    keys = ("dtype", "trust_remote_code", "max_length", "chat")

    #: None if it is yet to be downloaded.
    config: Mapping[str, Any] | None = field(default=None, repr=False)

    @classmethod
    def recognises(cls, spec: ModelSpec) -> bool:
        return True

    @classmethod
    def find(cls, spec: ModelSpec, *, download: bool) -> Self:
        if (
            spec.pinned and spec.revision
        ):  # A worker, which need not ask the hub if its cache has the same files.
            with contextlib.suppress(InputError):
                cached = cached_snapshot(spec.path, spec.revision, download=False)
                if cached and (found := cls._read(spec, cached)).fingerprint == spec.pinned:
                    return found
        try:
            return cls._read(spec, open_snapshot(spec.path, spec.revision, download=download))
        except AbsentError:
            return cls(spec, None)

    def open(self, device: str) -> Model:
        from samescore._models.hf.pretrained import Pretrained

        return Pretrained(self.spec, device)

    def check(self, request: Request, *, images: bool = False, task: str | None = None) -> None:
        _require("torch", "transformers", extra="models")
        if self.config is not None:
            check_config(self.spec, self.config)
            check_head(self.spec.path, head_of(self.config), request, images=images, task=task)

    def settings(self, model_input: ModelInput) -> dict[str, Any]:
        return super().settings(model_input) | {"dtype": self.spec.dtype}

    @classmethod
    def _read(cls, spec: ModelSpec, snapshot: Snapshot) -> Self:
        config = labels = None
        try:
            if snapshot.commit:
                spec = replace(spec, revision=snapshot.commit)
            elif spec.revision:
                raise InputError(
                    f"{spec.path} is a folder, which has no revision {spec.revision!r}. Leave that out."
                )
            else:
                spec = replace(spec, path=str(snapshot.folder))
            if "adapter_config.json" in snapshot.names:
                raise InputError(
                    f"{spec.path} is an adapter. Merge it into its base model, and give that folder."
                )
            if "config.json" not in snapshot.names:
                raise InputError(f"Cannot load the model {spec.path!r}: it has no config.json.")
            config = snapshot.read("config.json")
            labels = labels_of(config) if head_of(config) in ("text", "image") else None
            if (
                snapshot.download
                and snapshot.commit
                and not (snapshot.folder / snapshot.weights()[0]).exists()
            ):
                check_config(spec, config)  # Before gigabytes are fetched for nothing.
            names = snapshot.matching(SETTINGS) + snapshot.matching(["*"], "additional_chat_templates")
            code = dict(_remote_code(snapshot)) if spec.trust_remote_code else {}
            # The weights come last, so that a cache which has them has the rest.
            files = snapshot.digests(names + snapshot.weights())
        except AbsentError:
            return cls(spec, None, labels, config)
        fingerprint = hashed("hub", files, code, spec.dtype, spec.chat, spec.max_length)
        return cls(replace(spec, pinned=fingerprint), fingerprint, labels, config)


def check_config(spec: ModelSpec, config: Mapping[str, Any]) -> None:
    if needs_remote_code(config) and not spec.trust_remote_code:
        raise InputError(
            f"{spec.path} runs code of its own. If you trust that, set trust_remote_code: true for this model."
        )
    if head_of(config) is None:
        raise InputError(
            f"{spec.path} is a {config['architectures'][0]}: it has no weights for a head that answers, so its "
            "scores would be random. Give a language model, or one that was fine-tuned with a classification or "
            "regression head."
        )
    if head_of(config) == "image":
        _require("PIL", extra="models")
    if is_timm(config):
        _require("timm", "torchvision", extra="timm")


def check_head(name: str, head: Head | None, request: str, *, images: bool, task: str | None = None) -> None:
    work = (task or request).replace("_", " ")
    if request in (Request.LOGITS, Request.VALUES):
        able: tuple[Head, ...] = ("image",) if images else ("text",)
        work += " of images" if images else " of text"
    else:
        able = ("causal",) if request == Request.WHOLE_TEXT else ("causal", "seq2seq")
    if head is not None and head not in able:
        hint = (
            " It can choose among the labels as multiple_choice."
            if able == ("text",) and head != "image"
            else ""
        )
        raise InputError(f"{name} {_PURPOSES[head]}, so it cannot do {work}.{hint}")


def _remote_code(snapshot: Snapshot) -> Iterator[tuple[str, dict[str, str]]]:
    """The repository's Python, and that of any other which it names as `owner/name--module.Class`."""
    maps = [each.get("auto_map") for each in map(snapshot.read, snapshot.matching(["*config.json"]))]
    if any(maps):
        yield "", snapshot.digests(snapshot.matching(["*.py"]))
    for other in sorted({word.partition("--")[0] for word in json.dumps(maps).split('"') if "--" in word}):
        source = open_snapshot(other, download=snapshot.download)
        yield other, source.digests(source.matching(["*.py"]))


def _require(*packages: str, extra: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise InputError(f"This Hugging Face model needs {package}. {install(extra)}")
