"""A model's files, from a folder or the Hugging Face hub, and what to say when they cannot be used."""

import contextlib
import functools
import json
from collections.abc import Iterator
from logging import WARNING
from pathlib import Path
from typing import Any

from samescore._cluster.notices import say_once
from samescore._errors import DeviceError, InputError, SameScoreError, suggestion


def located(model: str) -> str:
    """A path with `~` expanded, or a hub name. What can only be a path must exist."""
    path = Path(model).expanduser()
    if path.exists() and model:
        return str(path)
    if not model or model.startswith(("/", ".", "~")) or model.count("/") > 1:
        raise InputError(
            f"There is no folder {model!r}. A model is a folder, or a name on the Hugging Face hub."
        )
    return model


def not_found(model: str) -> str:
    """What to say of a name that is no folder, and that the hub did not give either."""
    path = Path(model)
    if len(path.parts) > 1 and path.parent.is_dir():
        folders = [str(each) for each in path.parent.iterdir() if each.is_dir()]
        return f"There is no such folder in {path.parent.absolute()}.{suggestion(model, folders)}"
    return (
        "No folder has that name. Give a hub name, a folder or file.py:name. Where the hub is out of reach, "
        "download the model beforehand; a gated model needs `hf auth login`."
    )


@functools.cache
def offline(model: str) -> bool:
    """Whether to use only the cache. Where the hub is out of reach, as on many compute nodes, its client
    would retry for about 20 seconds on each optional file that the model lacks."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    names = () if Path(model).exists() else ("config.json", "hparams.yaml")
    cached = [name for name in names if isinstance(try_to_load_from_cache(model, name), str)]
    try:
        if cached:
            get_hf_file_metadata(hf_hub_url(model, cached[0]))
    except Exception as error:  # Which error a failed connection is depends on the client's release.
        return not isinstance(error, errors.HfHubHTTPError)
    return False


def find(model: str, name: str) -> Path | None:
    """One of the model's files, downloaded if need be; None if it has no such file."""
    if Path(model).exists():
        return path if (path := Path(model, name)).is_file() else None
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(model, name, local_files_only=offline(model)))
    except errors.LocalEntryNotFoundError:
        # Offline, only the cache's record tells a file that does not exist from one that was never fetched.
        if try_to_load_from_cache(model, name) is None:
            if not offline(model):
                raise
            say_once(
                f"The hub is out of reach, so {model} is used without a {name}, which is not cached.", WARNING
            )
    except errors.EntryNotFoundError:
        pass
    return None


def require(model: str, name: str) -> Path:
    path = find(model, name)
    if path is None:
        raise InputError(f"The model {model} has no file {name}.")
    return path


def read_json(path: Path | None) -> Any:
    """An absent file reads as no settings."""
    return {} if path is None else json.loads(path.read_bytes())


@contextlib.contextmanager
def opening(model: str, device: str) -> Iterator[None]:
    """Keep transformers' reports off the terminal, leave the random state alone, and explain any failure."""
    import torch
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    set_hook = getattr(logging, "set_tqdm_hook", lambda _: None)  # Older releases draw no bar for weights.
    hook = set_hook(_hidden_bar)
    try:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            yield
    except SameScoreError:
        raise
    except torch.cuda.OutOfMemoryError as error:
        raise DeviceError(f"The model {model} does not fit on {device}. Try dtype=bfloat16.") from error
    except Exception as error:  # Each library and file format has errors of its own.
        reason = " ".join(str(error).split())[:400].rstrip(".")
        advice = "Are its files complete?" if Path(model).exists() else not_found(model)
        raise InputError(
            f"Cannot load the model {model} ({type(error).__name__}: {reason}). {advice}"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        set_hook(hook)


def _hidden_bar(factory: Any, arguments: Any, options: Any) -> Any:
    return factory(*arguments, **options | {"disable": True})
