"""The back end for Hugging Face models: finding, checking and fingerprinting them before any weights load."""

import contextlib
import functools
import importlib.util
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from samescore._errors import InputError, install
from samescore._models.backend import hashed
from samescore._models.hf.chat import Chat, ChatBackend
from samescore._models.hf.heads import IMAGE, Head, head_of, is_timm, labels_of
from samescore._models.hf.snapshots import SETTINGS, AbsentError, Snapshot, cached_snapshot, open_snapshot
from samescore._models.requests import Model, ModelInput, Request
from samescore._models.spec import ModelSpec

#: These enter the fingerprint only when they are set, so that the first release's fingerprints still hold.
_LATER_KEYS = ("chat_template_kwargs",)


@dataclass(frozen=True)
class HFBackend(ChatBackend):
    description = "a Hugging Face model"
    keys = ("dtype", "trust_remote_code", "max_length", "chat", *_LATER_KEYS)

    #: None if it is yet to be downloaded.
    config: Mapping[str, Any] | None = field(default=None, repr=False)
    snapshot: Snapshot | None = field(default=None, repr=False)

    @classmethod
    def recognises(cls, spec: ModelSpec) -> bool:
        return True

    @classmethod
    def find(cls, spec: ModelSpec, *, download: bool) -> Self:
        # A worker need not ask the hub if its cache has the same files.
        if spec.pinned and spec.revision:
            with contextlib.suppress(InputError):
                cached = cached_snapshot(spec.path, spec.revision, download=False)
                if cached and (found := cls._read(spec, cached)).fingerprint == spec.pinned:
                    return found
        try:
            return cls._read(spec, open_snapshot(spec.path, spec.revision, download=download))
        except AbsentError:
            return cls(spec, None)

    def open(self, device: str) -> Model:
        from samescore._models.hf.loading import load
        from samescore._models.hf.pretrained import Pretrained

        assert self.config is not None
        assert self.snapshot is not None
        return Pretrained(
            load(self.spec, str(self.snapshot.folder), _checked_head(self.spec, self.config), device)
        )

    def check(self, request: Request, *, images: bool = False, task: str | None = None) -> None:
        _require("torch", "transformers", extra="models")
        if self.config is not None:
            _checked_head(self.spec, self.config).check(self.spec.path, request, images=images, task=task)

    def settings(self, model_input: ModelInput) -> dict[str, Any]:
        return super().settings(model_input) | {"dtype": self.spec.dtype}

    @functools.cached_property
    def chat_template(self) -> str | None:
        """Read from the files, since importing transformers takes seconds."""
        files = self._tokenizer_files
        if "chat_template.jinja" in files.names:
            return (files.folder / "chat_template.jinja").read_text("utf-8")
        template = files.read("tokenizer_config.json").get("chat_template")
        return str(template) if template else None

    @functools.cached_property
    def chat(self) -> Chat:
        from samescore._models.hf.loading import load_tokenizer

        return Chat(self.spec, load_tokenizer(self.spec, str(self._tokenizer_files.folder)))

    @functools.cached_property
    def _tokenizer_files(self) -> Snapshot:
        """Downloaded if need be, but without the weights."""
        files = self.snapshot or open_snapshot(self.spec.path, self.spec.revision, download=True)
        files.fetch(_settings(files))
        return files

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
            labels = labels_of(config)
            if snapshot.download and not (snapshot.folder / snapshot.weights()[0]).exists():
                _checked_head(spec, config)  # Before gigabytes are fetched for nothing.
            code = dict(_remote_code(snapshot)) if spec.trust_remote_code else {}
            # The weights come last, so that a cache which has them has the rest.
            files = snapshot.digests(_settings(snapshot) + snapshot.weights())
        except AbsentError:
            return cls(spec, None, labels, config, snapshot)
        later = [(key, value) for key in _LATER_KEYS if (value := getattr(spec, key))]
        fingerprint = hashed("hub", files, code, spec.dtype, spec.chat, spec.max_length, *later)
        return cls(replace(spec, pinned=fingerprint), fingerprint, labels, config, snapshot)


def _checked_head(spec: ModelSpec, config: Mapping[str, Any]) -> Head:
    if config.get("auto_map") and not spec.trust_remote_code:
        _require("transformers", extra="models")
        from transformers import CONFIG_MAPPING

        # Many repositories still carry code for an architecture that transformers now has.
        if config.get("model_type") not in CONFIG_MAPPING:
            raise InputError(
                f"{spec.path} runs code of its own. If you trust that, set trust_remote_code: true for this model."
            )
    if (head := head_of(config)) is None:
        raise InputError(
            f"{spec.path} is a {config['architectures'][0]}: it has no weights for a head that generates, classifies "
            "or regresses. Give a language model, or one that was fine-tuned for classification or regression."
        )
    if head is IMAGE:
        _require("PIL", extra="models")
    if is_timm(config):
        _require("timm", "torchvision", extra="timm")
    return head


def _settings(snapshot: Snapshot) -> list[str]:
    return snapshot.matching(SETTINGS) + snapshot.matching(["*"], "additional_chat_templates")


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
