"""What can be known of a model without loading it. Nothing here imports torch or transformers."""

import contextlib
import hashlib
import importlib.util
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from samescore._errors import InputError, install
from samescore._models.endpoint.address import checked_url
from samescore._models.hf.heads import Head, head_of, is_timm, labels_of, needs_remote_code
from samescore._models.hf.hub import located
from samescore._models.hf.snapshots import SETTINGS, AbsentError, Snapshot, cached_snapshot, open_snapshot
from samescore._models.python.imports import with_neighbours
from samescore._models.requests import Task
from samescore._models.spec import ModelSpec
from samescore._store.digests import digests

_COMET = ("checkpoints/model.ckpt", "hparams.yaml")
_PURPOSES: dict[Head, str] = {
    "text": "classifies text",
    "image": "classifies images",
    "causal": "is a language model",
    "seq2seq": "is a sequence-to-sequence model",
}


@dataclass(frozen=True)
class ModelInfo:
    #: Pinned, so that any worker loads the files that were fingerprinted.
    spec: ModelSpec
    #: A hash of all in the model that determines its answers. None if its files are yet to be downloaded.
    fingerprint: str | None
    #: The names of a classification or regression head's outputs.
    labels: list[str] | None = None
    #: A Hugging Face model's config, unless that is yet to be downloaded.
    config: Mapping[str, Any] | None = field(default=None, repr=False)

    def check(self, task: Task, *, images: bool) -> None:
        """Raise an `InputError` if the model cannot do this."""
        spec = self.spec
        if spec.kind == "endpoint":
            _check_endpoint(spec, task)
        elif spec.kind == "hub":
            _require("torch", "transformers", extra="models")
            if self.config is not None:
                check_config(spec, self.config)
                check_head(spec.path, head_of(self.config), task, images=images)


def read_model_info(spec: ModelSpec, *, download: bool) -> ModelInfo:
    _check_numbers(spec)
    if spec.url:
        spec = replace(spec, url=checked_url(spec.url))
        return ModelInfo(spec, _hashed("endpoint", spec.url, spec.path, spec.chat, spec.revision))
    if spec.kind == "own":
        file, _, name = spec.path.rpartition(":")
        if not (path := Path(file).expanduser()).is_file():
            raise InputError(f"There is no file {path}, which {spec.path} names.")
        fingerprint = _hashed("own", name, source_fingerprint(path), spec.revision)
        return ModelInfo(replace(spec, path=f"{path.absolute()}:{name}", pinned=fingerprint), fingerprint)
    if spec.pinned and spec.revision:  # A worker, which need not ask the hub if its cache has the same files.
        with contextlib.suppress(InputError):
            cached = cached_snapshot(spec.path, spec.revision, download=False)
            if cached and (model_info := _hub_model_info(spec, cached)).fingerprint == spec.pinned:
                return model_info
    try:
        return _hub_model_info(spec, open_snapshot(spec.path, spec.revision, download=download))
    except AbsentError:
        return ModelInfo(spec, None)


def source_fingerprint(path: str | Path) -> str:
    """A hash of a Python file and of the modules beside it that it imports. Its own name and place do not count."""
    path = Path(path).expanduser().resolve()
    return _hashed(
        {
            "" if file == path else _relative(file, path.parent): hashlib.sha256(source).hexdigest()
            for file, source in with_neighbours(path).items()
        }
    )


def files_fingerprint(
    name_or_folder: str, *, download: bool, weights: bool = True, encoder: bool = True
) -> str | None:
    """A hash of a scorer's model: a transformer, a sentence-transformers model or a COMET checkpoint.

    None if it is yet to be downloaded. Of COMET's encoder only the settings count: pass `weights=False`. With
    `encoder`, those of the encoder that a COMET checkpoint names are fetched and covered too.
    """
    if (path := Path(located(name_or_folder)).absolute()).is_file():
        listing = path.parent.parent / "hparams.yaml"
        found = digests([path, listing] if listing.is_file() else [path])
        return _with_encoder(found, listing, download=download) if encoder else _hashed(found)
    try:
        snapshot = open_snapshot(name_or_folder, download=download)
        if "hparams.yaml" in snapshot.names and "config.json" not in snapshot.names:
            found = [*map(snapshot.digests(_COMET).__getitem__, _COMET)]
            listing = snapshot.folder / "hparams.yaml"
            return _with_encoder(found, listing, download=download) if encoder else _hashed(found)
        names = []
        for module in snapshot.read("modules.json", list) or [{}]:
            under, kind = module.get("path", ""), module.get("type", "Transformer")
            names += snapshot.matching(SETTINGS, under)
            names += snapshot.weights(under) if weights and kind.endswith(("Transformer", "Dense")) else []
        return _hashed(snapshot.digests([*snapshot.matching(SETTINGS), *names]))
    except AbsentError:
        return None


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


def check_head(name: str, head: Head | None, task: Task, *, images: bool) -> None:
    if task in ("classification", "regression"):
        able: tuple[Head, ...] = ("image",) if images else ("text",)
        work = f"{task} of {'images' if images else 'text'}"
    else:
        able = ("causal",) if task == "perplexity" else ("causal", "seq2seq")
        work = task.replace("_", " ")
    if head is not None and head not in able:
        hint = (
            " It can choose among the labels as multiple_choice."
            if able == ("text",) and head != "image"
            else ""
        )
        raise InputError(f"{name} {_PURPOSES[head]}, so it cannot do {work}.{hint}")


def _with_encoder(found: list[str], listing: Path, *, download: bool) -> str | None:
    """Workers may be out of the hub's reach. If the encoder cannot be had, loading says what to do about it."""
    with contextlib.suppress(OSError, InputError):
        if named := re.search(rb"(?m)^pretrained_model: *(.+?)\s*$", listing.read_bytes()):
            name = named[1].decode(errors="replace").strip("'\"")
            settings = files_fingerprint(name, download=download, weights=False, encoder=False)
            return settings and _hashed(found, settings)
    return _hashed(found)


def _hub_model_info(spec: ModelSpec, snapshot: Snapshot) -> ModelInfo:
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
        if snapshot.download and snapshot.commit and not (snapshot.folder / snapshot.weights()[0]).exists():
            check_config(spec, config)  # Before gigabytes are fetched for nothing.
        names = snapshot.matching(SETTINGS) + snapshot.matching(["*"], "additional_chat_templates")
        code = dict(_remote_code(snapshot)) if spec.trust_remote_code else {}
        # The weights come last, so that a cache which has them has the rest.
        files = snapshot.digests(names + snapshot.weights())
    except AbsentError:
        return ModelInfo(spec, None, labels, config)
    fingerprint = _hashed("hub", files, code, spec.dtype, spec.chat, spec.max_length)
    return ModelInfo(replace(spec, pinned=fingerprint), fingerprint, labels, config)


def _remote_code(snapshot: Snapshot) -> Iterator[tuple[str, dict[str, str]]]:
    """The repository's Python, and that of any other which it names as `owner/name--module.Class`."""
    maps = [each.get("auto_map") for each in map(snapshot.read, snapshot.matching(["*config.json"]))]
    if any(maps):
        yield "", snapshot.digests(snapshot.matching(["*.py"]))
    for other in sorted({word.partition("--")[0] for word in json.dumps(maps).split('"') if "--" in word}):
        source = open_snapshot(other, download=snapshot.download)
        yield other, source.digests(source.matching(["*.py"]))


def _check_endpoint(spec: ModelSpec, task: Task) -> None:
    if task in ("classification", "regression"):
        raise InputError(
            f"The endpoint's model {spec.path} has no head for {task}. Use generation, with a prompt."
        )
    if task == "multiple_choice" and spec.chat:
        raise InputError(
            f"An endpoint gives no likelihoods within a chat. For multiple choice, leave chat out of {spec.path}."
        )


def _check_numbers(spec: ModelSpec) -> None:
    for name, least in (("gpus", 0), ("concurrency", 1), ("retries", 0), ("max_length", 2)):
        if (value := getattr(spec, name)) is not None and value < least:
            raise InputError(f"{spec.path}: {name} is {value}, but it must be {least} or more.")
    if not spec.timeout > 0:
        raise InputError(f"{spec.path}: timeout is {spec.timeout}, but it must be more than 0 seconds.")
    if spec.max_length and spec.kind != "hub":
        raise InputError(f"{spec.path}: max_length needs a tokenizer, which only Hugging Face models have.")


def _require(*packages: str, extra: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise InputError(f"This Hugging Face model needs {package}. {install(extra)}")


def _relative(file: Path, folder: Path) -> str:
    return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()


def _hashed(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
