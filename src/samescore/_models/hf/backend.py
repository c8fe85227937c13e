"""The back end for Hugging Face models: finding, checking and fingerprinting them before any weights load."""

import contextlib
import functools
import importlib.util
import json
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import safetensors

from samescore._errors import InputError, install
from samescore._models.backend import hashed
from samescore._models.hf.chat import Chat, ChatBackend
from samescore._models.hf.heads import (
    EMBEDDING,
    Head,
    has_timm_backbone,
    head_of,
    is_timm,
    labels_of,
    unsupported,
)
from samescore._models.hf.snapshots import SETTINGS, AbsentError, Snapshot, cached_snapshot, open_snapshot
from samescore._models.requests import Model, ModelInput, Request
from samescore._models.spec import ModelSpec

#: What may not be among `model_kwargs`, and the setting that decides it. The fingerprint must know the files.
_RESERVED = {
    **dict.fromkeys(["dtype", "torch_dtype"], "dtype"),
    **dict.fromkeys(["device_map", "max_memory", "tp_plan", "distributed_config"], "gpus"),
    **dict.fromkeys(["variant", "subfolder", "gguf_file", "use_safetensors", "config"], "path"),
    **{name: name for name in ("revision", "trust_remote_code")},
}
_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_NOT_FOR_EMBEDDINGS = ("adapter", "tokenizer", "model_kwargs", "trust_remote_code")


@dataclass(frozen=True)
class HFBackend(ChatBackend):
    description = "a Hugging Face model"
    keys = (
        "dtype",
        "trust_remote_code",
        "max_length",
        "chat",
        "chat_template_kwargs",
        "adapter",
        "tokenizer",
        "model_kwargs",
    )

    _: KW_ONLY
    config: Mapping[str, Any] = field(repr=False)
    files: Snapshot = field(repr=False)
    tokenizer_files: Snapshot = field(repr=False)
    adapter_files: Snapshot | None = field(repr=False)

    @classmethod
    def recognises(cls, spec: ModelSpec) -> bool:
        return True

    @classmethod
    def find(cls, spec: ModelSpec, *, download: bool) -> Self:
        if reserved := [name for name in spec.model_kwargs or () if name in _RESERVED]:
            raise InputError(
                f"{spec.path}: model_kwargs cannot set {reserved[0]}. Use the model's {_RESERVED[reserved[0]]}."
            )
        # A worker need not ask the hub if its cache has the same files.
        if spec.pinned and spec.revision:
            with contextlib.suppress(InputError):
                cached = cached_snapshot(spec.path, spec.revision, download=False)
                if cached and (found := cls._read(spec, cached)).fingerprint == spec.pinned:
                    return found
        return cls._read(spec, open_snapshot(spec.path, spec.revision, download=download))

    def open(self, device: str) -> Model:
        from samescore._models.hf.encoders.similarity import load_embedding_model
        from samescore._models.hf.loading import load
        from samescore._models.hf.pretrained import Pretrained

        if (head := self._checked_head()) is EMBEDDING:
            return Pretrained(load_embedding_model(self.spec, self.files.folder, device))
        hf_model = load(
            self.spec,
            head,
            device,
            weights=self.files.folder,
            tokenizer=self.tokenizer_files.folder,
            adapter=self.adapter_files.folder if self.adapter_files else None,
        )
        return Pretrained(hf_model)

    def open_on(self, base: Model) -> Model:
        from samescore._models.hf.loading import with_adapter
        from samescore._models.hf.pretrained import Pretrained

        assert isinstance(base, Pretrained)
        assert self.adapter_files
        return Pretrained(with_adapter(self.spec, base.hf_model, self.adapter_files.folder))

    def check(self, request: Request, *, images: bool = False, task: str | None = None) -> None:
        _require("torch", "transformers", extra="models")
        self._checked_head().check(self.spec.path, request, images=images, task=task)

    def settings(self, model_input: ModelInput) -> dict[str, Any]:
        given = {
            key: value
            for key in ("adapter", "tokenizer", "model_kwargs")
            if (value := getattr(self.spec, key))
        }
        return super().settings(model_input) | {"dtype": self.spec.dtype} | given

    @property
    def memory(self) -> int | None:
        """Going by the size of its files, and by the dtype that its config states."""
        if self.fingerprint is None:
            return None
        size = sum((self.files.folder / name).stat().st_size for name in self.files.weights())
        if self.spec.dtype == "auto" or "quantization_config" in self.config:
            return size
        stored = str(self.config.get("dtype") or self.config.get("torch_dtype"))
        return size * _BYTES[self.spec.dtype] // _BYTES.get(stored, 4)

    @functools.cached_property
    def base_model(self) -> ModelSpec | None:
        """Quantised layers and remote code may hold state that a copy of the module cannot share."""
        spec, adapter = self.spec, self.adapter_files
        is_quantised = "quantization_config" in {*self.config, *(spec.model_kwargs or ())}
        if not self.fingerprint or is_quantised or spec.trust_remote_code:
            return None
        if adapter is None:
            return spec
        if not _is_plain_lora(adapter):
            return None
        base = replace(self, spec=replace(spec, adapter=None), adapter_files=None)
        return replace(base.spec, pinned=base._fingerprint())

    @functools.cached_property
    def chat_template(self) -> str | None:
        """Read from the files, since importing transformers takes seconds."""
        files = self.tokenizer_files
        if "chat_template.jinja" in files.names:
            return (files.folder / "chat_template.jinja").read_text("utf-8", "replace")
        template = files.read("tokenizer_config.json").get("chat_template")
        return str(template) if template else None

    @functools.cached_property
    def chat(self) -> Chat:
        from samescore._models.hf.loading import load_tokenizer

        return Chat(self.spec, load_tokenizer(self.spec, self.tokenizer_files.folder))

    @classmethod
    def _read(cls, spec: ModelSpec, files: Snapshot) -> Self:
        if spec.revision and not files.commit:
            raise InputError(
                f"{spec.path} is a folder, which has no revision {spec.revision!r}. Leave that out."
            )
        if "adapter_config.json" in files.names:
            base = files.read("adapter_config.json").get("base_model_name_or_path") or "BASE_MODEL"
            raise InputError(
                f"{spec.path} is an adapter. Merge it into its base model, or give "
                f"{{path: {base}, adapter: {spec.path}}}."
            )
        if "config.json" not in files.names:
            raise InputError(f"Cannot load the model {spec.path!r}: it has no config.json.")
        tokenizer, adapter = (
            open_snapshot(name, download=files.download) if name else None
            for name in (spec.tokenizer, spec.adapter)
        )
        spec = replace(
            spec,
            path=_place(files),
            revision=files.commit,
            tokenizer=_place(tokenizer) if tokenizer else None,
            adapter=_place(adapter) if adapter else None,
        )
        config = files.read("config.json")
        found = cls(
            spec,
            None,
            labels_of(config),
            config=config,
            files=files,
            tokenizer_files=tokenizer or files,
            adapter_files=adapter,
        )
        if files.download and files.commit and not files.has_weights:
            found._checked_head()  # Before gigabytes are fetched for nothing.
        try:
            fingerprint = found._fingerprint()
        except AbsentError:
            return found
        return replace(found, spec=replace(spec, pinned=fingerprint), fingerprint=fingerprint)

    def _fingerprint(self) -> str:
        """This fetches the files. The weights come last, so that a cache which has them has the rest."""
        spec, files = self.spec, self.files
        code = dict(_remote_code(files)) if spec.trust_remote_code else {}
        settings = files.digests(_settings(files))
        # These count only when they are set, so that the first release's fingerprints still hold.
        later: dict[str, Any] = {
            "chat_template_kwargs": spec.chat_template_kwargs,
            "model_kwargs": spec.model_kwargs,
        }
        if spec.tokenizer:
            own_code = dict(_remote_code(self.tokenizer_files)) if spec.trust_remote_code else {}
            later["tokenizer"] = self.tokenizer_files.digests(_settings(self.tokenizer_files)), own_code
        if adapter := self.adapter_files:
            weights = [name for name in _ADAPTER_WEIGHTS if name in adapter.names] or _ADAPTER_WEIGHTS
            later["adapter"] = adapter.digests(["adapter_config.json", weights[0]])
        if self._head is EMBEDDING:
            later["modules"] = files.digests(_module_files(files))
        digests = settings | files.digests(files.weights())
        return hashed(
            "hub",
            digests,
            code,
            spec.dtype,
            spec.chat,
            spec.max_length,
            *(each for each in later.items() if each[1]),
        )

    @property
    def _head(self) -> Head | None:
        return head_of(self.config) or (EMBEDDING if "modules.json" in self.files.names else None)

    def _checked_head(self) -> Head:
        spec, config = self.spec, self.config
        if config.get("auto_map") and not spec.trust_remote_code:
            _require("transformers", extra="models")
            from transformers import CONFIG_MAPPING

            # Many repositories still carry code for an architecture that transformers now has.
            if config.get("model_type") not in CONFIG_MAPPING:
                raise InputError(
                    f"{spec.path} runs code of its own. If you trust that, set trust_remote_code: true for it."
                )
        if (head := self._head) is None:
            raise unsupported(spec.path, str(config["architectures"][0]))
        if head is EMBEDDING and (given := [key for key in _NOT_FOR_EMBEDDINGS if getattr(spec, key)]):
            raise InputError(f"{spec.path} {head.description}, which takes no {given[0]}. Leave that out.")
        if head.reads == "images":
            _require("PIL", extra="models")
        if head.reads == "audio":
            _require("soundfile", "soxr", extra="speech")
        if is_timm(config) or has_timm_backbone(config):
            _require("timm", "torchvision", extra="timm")
        if spec.adapter:
            _require("peft", extra="peft")
        return head


def _place(files: Snapshot) -> str:
    """A name by which any worker finds these files."""
    return files.name if files.commit else str(files.folder)


def _is_plain_lora(adapter: Snapshot) -> bool:
    """Whether it only adds layers. Others, such as PiSSA or one with trained biases, change the base's weights."""
    config = adapter.read("adapter_config.json")
    if config.get("peft_type") != "LORA" or config.get("layer_replication"):
        return False
    if config.get("init_lora_weights", True) not in (True, False, "gaussian"):
        return False
    try:
        with safetensors.safe_open(adapter.folder / _ADAPTER_WEIGHTS[0], "numpy") as file:
            return all(".lora_" in name for name in file.keys())  # noqa: SIM118
    except (OSError, safetensors.SafetensorError):
        return False


def _settings(snapshot: Snapshot) -> list[str]:
    return snapshot.matching(SETTINGS) + snapshot.matching(["*"], "additional_chat_templates")


def _module_files(snapshot: Snapshot) -> Iterator[str]:
    """Those of a sentence-transformers model's pooling and dense layers."""
    for module in snapshot.read("modules.json", list):
        if under := module.get("path"):
            yield from snapshot.matching(SETTINGS, under)
            yield from snapshot.weights(under) if module.get("type", "").endswith("Dense") else ()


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
