"""Which files of a folder or a hub repository make a model, fetched if need be, and a digest of each.

The hub's client takes a third of a second to import, so it is only used when something has to be fetched.
"""

import contextlib
import errno
import fnmatch
import json
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from logging import WARNING
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from samescore._cluster.notices import say_once
from samescore._errors import InputError, install
from samescore._models.backend import hashed
from samescore._models.endpoint.address import strict_opener
from samescore._models.hf.hub import located
from samescore._store.digests import cache_folder, digests
from samescore._store.writing import atomically

#: What transformers and sentence-transformers read beside the weights. A trainer's logs and states are not among them.
SETTINGS = (
    *("config.json", "generation_config.json", "*processor_config.json", "chat_template.*"),
    *("modules.json", "sentence_*_config.json", "config_sentence_transformers.json", "adapter_config.json"),
    *("tokenizer*", "*.tokenizer", "special_tokens_map.json", "added_tokens.json", "*vocab*", "merges.txt"),
    *(
        "*.model",
        "*.spm",
        "*.codes",
        "*.tiktoken",
        "tekken.json",
        "dict.txt",
        "emoji.json",
        "normalizer.json",
    ),
    *("byte_maps.json", "word_*.json"),
)
#: In the order in which transformers looks for them.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_COMET = ("checkpoints/model.ckpt", "hparams.yaml")
_COMMIT, _SHA256 = re.compile("[0-9a-f]{40}"), re.compile("[0-9a-f]{64}")
_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR)
PATIENCE_SECONDS = 1.0

_silent_hubs: set[str] = set()


class AbsentError(Exception):
    """A file is on the hub but not in the cache, and downloads were not asked for."""


@dataclass(frozen=True)
class Snapshot:
    """A folder, or one commit of a repository in the hub's cache."""

    name: str
    folder: Path
    #: Every file's name. Where the hub is out of reach, only those of the cached ones.
    names: Collection[str]
    commit: str | None = None
    download: bool = False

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
            if not self.download:
                raise AbsentError
            from huggingface_hub import hf_hub_download

            say_once(f"Downloading {self.name}.")
            with _asking(self.name):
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
        if self.commit and not self.download:
            raise AbsentError
        raise InputError(
            f"The model {self.name} has no weights: neither model.safetensors nor pytorch_model.bin is "
            + ("there or, with the hub out of reach, in the cache." if self.commit else "in that folder.")
        )

    def digests(self, names: Iterable[str]) -> dict[str, str]:
        """Each file's SHA-256. The cache names its large files by theirs, so those are not read."""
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
    """A branch is looked up on the hub, where it may have moved. If the hub is silent, the cache has the say."""
    model = located(model)
    if (folder := Path(model)).exists():
        if not folder.is_dir():
            raise InputError(f"{model} is a file. A model is a folder, a hub name or file.py:name.")
        return Snapshot(model, folder.absolute(), _Files(folder), None, download)
    try:
        from huggingface_hub import constants
    except ImportError:
        raise InputError(
            f"{model} is no folder, and hub names need huggingface_hub. {install('models')}"
        ) from None

    revision = revision or "main"
    commit = revision if _COMMIT.fullmatch(revision) else _read(_repository(model) / "refs" / revision)
    cached = cached_snapshot(model, commit, download=download)
    if cached or not download:
        latest = None if constants.HF_HUB_OFFLINE else _latest_commit(model, revision)
        if latest is None:
            if cached is None:
                raise AbsentError
            return cached
        if cached and latest == commit and (listing := _listing(commit)):
            return replace(cached, names=listing)
    try:
        with _asking(model):
            commit, names = _look_up(model, revision, remember=download)
    except InputError:
        if cached is None:
            raise
        say_once(f"The hub does not tell about {model}, so the cached copy is used.", WARNING)
        return cached
    return Snapshot(model, cached_folder(model, commit), names, commit, download)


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
    """Workers may be out of the hub's reach. If the encoder cannot be had, loading says what to do about it."""
    with contextlib.suppress(OSError, InputError):
        if named := re.search(rb"(?m)^pretrained_model: *(.+?)\s*$", listing.read_bytes()):
            name = named[1].decode(errors="replace").strip("'\"")
            settings = files_fingerprint(name, download=download, weights=False, encoder=False)
            return settings and hashed(found, settings)
    return hashed(found)


def cached_snapshot(model: str, commit: str, *, download: bool) -> Snapshot | None:
    """What the cache has of a commit, without asking the hub."""
    folder = cached_folder(model, commit)
    return Snapshot(model, folder, _Files(folder), commit, download) if commit and folder.is_dir() else None


def cached_folder(model: str, commit: str) -> Path:
    return _repository(model) / "snapshots" / commit


def _repository(model: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "--".join(["models", *model.split("/")])).absolute()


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


def _look_up(model: str, revision: str, *, remember: bool) -> tuple[str, list[str]]:
    from huggingface_hub import HfApi

    answer = HfApi().model_info(model, revision=revision, timeout=10)
    commit, names = str(answer.sha), [file.rfilename for file in answer.siblings or ()]
    _write(cache_folder() / "listings" / commit, "\n".join(names))
    if remember and revision != commit:
        _write(
            _repository(model) / "refs" / revision, commit
        )  # As the client would, had it been given the branch.
    return commit, names


def _listing(commit: str) -> list[str]:
    return _read(cache_folder() / "listings" / commit).splitlines()


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8").strip()
    except (OSError, ValueError):
        return ""


def _write(path: Path, text: str) -> None:
    with contextlib.suppress(InputError), atomically(path) as file:  # The cache may be read-only.
        file.write(text.encode())


def _latest_commit(model: str, revision: str) -> str | None:
    """None if the hub is out of reach, and "" if it wants more than this anonymous question."""
    import ssl
    import urllib.request as web
    from http.client import HTTPException

    from huggingface_hub.constants import ENDPOINT

    if ENDPOINT in _silent_hubs:
        return None
    url = f"{ENDPOINT}/{quote(model)}/resolve/{quote(revision, safe='')}/config.json"
    opener = strict_opener()  # Errors and redirects name the commit too.

    def ask() -> str | None:
        try:
            with opener.open(web.Request(url, method="HEAD"), timeout=PATIENCE_SECONDS) as response:
                return str(response.headers.get("X-Repo-Commit", ""))
        except (OSError, HTTPException) as error:
            # The hub's client may trust other certificates.
            return "" if isinstance(getattr(error, "reason", None), ssl.SSLError) else None

    if (commit := _within(PATIENCE_SECONDS, ask)) is None:
        _silent_hubs.add(ENDPOINT)
        say_once("The hub does not answer, so cached models are used as they are.")
    return commit


def _within(seconds: float, ask: Callable[[], str | None]) -> str | None:
    """A socket's time-out does not cover looking up the host's name."""
    answers: list[str | None] = []
    thread = threading.Thread(target=lambda: answers.append(ask()), daemon=True)
    thread.start()
    thread.join(seconds)
    return answers[0] if answers else None


@contextlib.contextmanager
def _asking(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Which error a failed connection is depends on the client's release.
        reason = " ".join(str(error).split())[:300].rstrip(".")
        if isinstance(error, OSError) and error.errno in _UNWRITABLE:
            raise InputError(
                f"Cannot download the model {model!r} into the cache ({reason}). Set HF_HOME to a folder that is "
                "writable and has room."
            ) from None
        raise InputError(
            f"Cannot load the model {model!r}. Give a hub name, a folder or file.py:name. Where the hub is out of "
            f"reach, download it beforehand; a gated model needs `hf auth login`. ({type(error).__name__}: {reason})"
        ) from None
