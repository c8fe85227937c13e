"""The files of a folder or a hub repository that make a model, downloaded if need be, and a hash of each."""

import contextlib
import errno
import fnmatch
import importlib.util
import json
import re
import threading
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from logging import WARNING
from pathlib import Path, PurePosixPath
from typing import Any

from samescore._cluster.notices import say_once
from samescore._errors import InputError, install
from samescore._models.backend import hashed
from samescore._models.hf.hub import located, not_found
from samescore._store.digests import digests

#: What transformers and sentence-transformers read beside the weights. A trainer's logs and states are not among them.
SETTINGS = (
    *("config.json", "generation_config.json", "*processor_config.json", "chat_template.*"),
    *("modules.json", "sentence_*_config.json", "config_sentence_transformers.json", "adapter_config.json"),
    *("tokenizer*", "*.tokenizer", "special_tokens_map.json", "added_tokens.json", "*vocab*", "merges.txt"),
    *("*.model", "*.spm", "*.codes", "*.tiktoken", "tekken.json", "dict.txt", "emoji.json"),
    *("normalizer.json", "byte_maps.json", "word_*.json"),
)
#: In the order in which transformers looks for them.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_COMET = ("checkpoints/model.ckpt", "hparams.yaml")
_SHA256 = re.compile("[0-9a-f]{64}")
_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR)
#: Every kind of model or tokenizer has one of these, so a snapshot is found by them.
_ANCHORS = ("config.json", "hparams.yaml", "adapter_config.json", "modules.json", "tokenizer_config.json")
#: How long to wait for the hub if the cache has the weights, and if not. The second is the hub client's own time.
SHORT_WAIT_SECONDS, LONG_WAIT_SECONDS = 1.0, 10.0
#: The longest wait that the hub has outlasted. A suite of many models waits only once.
_waited_in_vain = {"seconds": 0.0}


class AbsentError(Exception):
    """Weights are not in the cache, and downloads were not asked for."""


@dataclass(frozen=True)
class Snapshot:
    """A folder, or one commit of a repository in the hub's cache."""

    name: str
    folder: Path
    #: Every file's name. Where the hub is out of reach, only those of the cached ones.
    names: Collection[str]
    commit: str | None = None
    #: Whether weights are downloaded. Settings and tokenizers always are, for a dry run's checks and prompts.
    download: bool = False

    @property
    def has_weights(self) -> bool:
        try:
            names = _COMET if _COMET[1] in self.names else self.weights()
        except InputError:
            return False
        return all((self.folder / name).is_file() for name in names)

    def matching(self, patterns: Iterable[str], under: str = "") -> list[str]:
        """The files directly in the subfolder `under` whose names match."""
        pattern = re.compile("|".join(map(fnmatch.translate, patterns)))
        paths = map(PurePosixPath, sorted(self.names))
        return [
            str(each) for each in paths if each.parent == PurePosixPath(under) and pattern.match(each.name)
        ]

    def fetch(self, names: Iterable[str]) -> None:
        for name in names:
            if (self.folder / name).is_file():
                continue
            if self.commit is None:
                raise InputError(f"The model {self.name} has no file {name}.")
            if not self.download and name.endswith((".safetensors", ".bin", ".ckpt")):
                raise AbsentError
            from huggingface_hub import hf_hub_download

            if self.download:
                say_once(f"Downloading {self.name}.")
            with _explained(self.name):
                hf_hub_download(self.name, name, revision=self.commit)

    def read(self, name: str, kind: type = dict) -> Any:
        """A JSON file. An absent one reads as empty."""
        if name not in self.names:
            return kind()
        self.fetch([name])
        try:
            found = json.loads((self.folder / name).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {name} of the model {self.name}: {error}.") from None
        if not isinstance(found, kind):
            raise InputError(f"{name} of the model {self.name} does not hold a JSON {kind.__name__}.")
        return found

    def weights(self, under: str = "") -> list[str]:
        """The one set of weights that transformers would load, of the several that a repository may have."""
        own = self.read(str(PurePosixPath(under, "config.json"))).get("transformers_weights")
        for each in (own,) if own else _WEIGHTS:
            if (name := str(PurePosixPath(under, each))) in self.names:
                shards = self.read(name).get("weight_map", {}).values() if name.endswith(".json") else ()
                return [name, *sorted({str(PurePosixPath(under, shard)) for shard in shards})]
        raise InputError(
            f"The model {self.name} has no weights: neither model.safetensors nor pytorch_model.bin is "
            + ("there or, with the hub out of reach, in the cache." if self.commit else "in that folder.")
        )

    def digests(self, names: Iterable[str]) -> dict[str, str]:
        """Each file's SHA-256. The cache names each large file by its hash, so those are not read."""
        names = list(dict.fromkeys(names))
        self.fetch(names)
        found = {}
        for name in names:
            path = self.folder / name
            if path.is_symlink() and (blob := path.readlink()).parent.name == "blobs":
                found[name] = blob.name
        found = {name: digest for name, digest in found.items() if _SHA256.fullmatch(digest)}
        rest = [name for name in names if name not in found]
        return found | dict(zip(rest, digests([self.folder / name for name in rest]), strict=True))


def open_snapshot(model: str, revision: str | None = None, *, download: bool) -> Snapshot:
    """A branch is looked up on the hub, where it may have moved. If the hub does not answer, the cache is used."""
    model = located(model)
    if (folder := Path(model)).exists():
        if not folder.is_dir():
            raise InputError(f"{model} is a file. A model is a folder, a hub name or file.py:name.")
        return Snapshot(model, folder.absolute(), _Files(folder), None, download)
    if importlib.util.find_spec("huggingface_hub") is None:
        raise InputError(
            f"There is no folder {model}, and hub names need huggingface_hub. {install('models')}"
        )
    cached = cached_snapshot(model, revision, download=download)
    with _explained(model):
        try:
            seconds = SHORT_WAIT_SECONDS if cached and cached.has_weights else LONG_WAIT_SECONDS
            commit, names = _look_up(model, revision, seconds)
        except Exception as error:  # Which error a failed connection is depends on the client's release.
            if cached is None:
                raise
            from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

            if isinstance(error, HfHubHTTPError):
                say_once(f"The hub refuses to describe {model}, so the cached copy is used.", WARNING)
            elif not isinstance(error, OfflineModeIsEnabled):
                say_once("The hub does not answer, so cached models are used as they are.")
            return cached
        if cached and cached.commit == commit:
            return replace(cached, names=names)
        from huggingface_hub import hf_hub_download

        # Given a branch, the client moves the cached one. That must wait for a run that downloads the weights.
        anchor = next((name for name in _ANCHORS if name in names), _ANCHORS[0])
        folder = Path(hf_hub_download(model, anchor, revision=revision if download else commit)).parent
    return Snapshot(model, folder, names, folder.name, download)


def cached_snapshot(model: str, revision: str | None, *, download: bool) -> Snapshot | None:
    """What the cache has of a branch or a commit, without asking the hub."""
    from huggingface_hub import try_to_load_from_cache

    for anchor in _ANCHORS:
        with _explained(model):
            file = try_to_load_from_cache(model, anchor, revision=revision)
        if isinstance(file, str):
            folder = Path(file).absolute().parent
            return Snapshot(model, folder, _Files(folder), folder.name, download)
    return None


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
        return _with_encoder(found, listing, download=download) if encoder else hashed(found)
    try:
        snapshot = open_snapshot(name_or_folder, download=download)
        if "hparams.yaml" in snapshot.names and "config.json" not in snapshot.names:
            found = [*map(snapshot.digests(_COMET).__getitem__, _COMET)]
            listing = snapshot.folder / "hparams.yaml"
            return _with_encoder(found, listing, download=download) if encoder else hashed(found)
        names = []
        for module in snapshot.read("modules.json", list) or [{}]:
            under, kind = module.get("path", ""), module.get("type", "Transformer")
            names += snapshot.matching(SETTINGS, under)
            names += snapshot.weights(under) if weights and kind.endswith(("Transformer", "Dense")) else []
        return hashed(snapshot.digests([*snapshot.matching(SETTINGS), *names]))
    except AbsentError:
        return None


def _with_encoder(found: list[str], listing: Path, *, download: bool) -> str | None:
    """An encoder that cannot be found is left out here, since loading it gives the better message."""
    with contextlib.suppress(OSError, InputError):
        if named := re.search(rb"(?m)^pretrained_model: *(.+?)\s*$", listing.read_bytes()):
            name = named[1].decode(errors="replace").strip("'\"")
            settings = files_fingerprint(name, download=download, weights=False, encoder=False)
            return settings and hashed(found, settings)
    return hashed(found)


@dataclass(frozen=True)
class _Files(Collection[str]):
    """The files of a folder. Only two levels are listed, since a trainer's output may lie below."""

    folder: Path

    def __contains__(self, name: object) -> bool:
        return (self.folder / str(name)).is_file()

    def __iter__(self) -> Iterator[str]:
        paths = (*self.folder.glob("*"), *self.folder.glob("*/*"))
        return (path.relative_to(self.folder).as_posix() for path in paths if path.is_file())

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _look_up(model: str, revision: str | None, seconds: float) -> tuple[str, list[str]]:
    """The commit, and the names of its files."""
    from huggingface_hub import HfApi

    if seconds <= _waited_in_vain["seconds"]:
        raise TimeoutError("the hub does not answer")
    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            answer.set_result(HfApi().model_info(model, revision=revision, timeout=2 * seconds))
        except Exception as error:
            answer.set_exception(error)

    # In a thread, since the client's timeout does not cover looking up the host's name.
    threading.Thread(target=ask, daemon=True).start()
    if not wait([answer], seconds).done:
        _waited_in_vain["seconds"] = seconds
        raise TimeoutError(f"the hub did not answer within {seconds:g} s")
    info = answer.result()
    return str(info.sha), [file.rfilename for file in info.siblings or ()]


@contextlib.contextmanager
def _explained(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Which error a failed connection is depends on the client's release.
        reason = (str(error) or type(error).__name__).splitlines()[0][:300].rstrip(".")
        if isinstance(error, OSError) and error.errno in _UNWRITABLE:
            raise InputError(
                f"Cannot download the model {model!r} into the cache ({reason}). Set HF_HOME to a folder that is "
                "writable and has room."
            ) from None
        raise InputError(f"Cannot load the model {model!r}. {not_found(model)} The hub: {reason}.") from None
