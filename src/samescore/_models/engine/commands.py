"""The command that starts each engine on loopback, with the model's own sampling defaults switched off."""

import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from samescore._errors import InputError, suggestion
from samescore._models.spec import ModelSpec

HOST = "127.0.0.1"
#: In place of an endpoint's. A server of our own takes more requests at once, so each may wait longer.
ENGINE_DEFAULTS = {"concurrency": 64, "timeout": 3600.0}


@dataclass(frozen=True)
class Engine:
    name: str
    program: str
    #: Given the spec, the model's folder or file, and the number of GPUs. The host and the port are added.
    arguments: Callable[[ModelSpec, str, int], list[str]] | None
    #: Whether it gives the log-probabilities of a prompt's tokens.
    echoes: bool = True
    #: Whether it runs together the requests that happen to be in flight.
    batches: bool = True
    environment: Mapping[str, str] = field(default_factory=dict)


def _vllm(spec: ModelSpec, model: str, gpus: int) -> list[str]:
    flags = ["--tensor-parallel-size", str(max(1, gpus)), "--generation-config", "vllm"]
    return ["serve", model, *flags, *_loading_flags(spec, "--max-model-len")]


def _sglang(spec: ModelSpec, model: str, gpus: int) -> list[str]:
    flags = ["--tp-size", str(max(1, gpus)), "--sampling-defaults", "openai"]
    return ["serve", "--model-path", model, *flags, *_loading_flags(spec, "--context-length")]


def _llama_cpp(spec: ModelSpec, model: str, gpus: int) -> list[str]:
    flags = ["--n-gpu-layers", "999" if gpus else "0", "--ctx-size", str(spec.max_length or 0), "--jinja"]
    threads = ["--threads", count] if (count := os.environ.get("OMP_NUM_THREADS")) else []
    return ["--model", model, *flags, *threads, "--top-k", "0", "--top-p", "1", "--min-p", "0"]


def _transformers(spec: ModelSpec, model: str, gpus: int) -> list[str]:
    return ["serve", model, "--device", "auto" if gpus else "cpu", *_loading_flags(spec, "--max-model-len")]


def _loading_flags(spec: ModelSpec, length_flag: str) -> list[str]:
    length = [length_flag, str(spec.max_length)] if spec.max_length else []
    return ["--dtype", spec.dtype, *length, *(["--trust-remote-code"] if spec.trust_remote_code else [])]


ENGINES = (
    Engine("vllm", "vllm", _vllm, environment={"VLLM_HOST_IP": HOST, "VLLM_NO_USAGE_STATS": "1"}),
    Engine("sglang", "sglang", _sglang),
    Engine("llama.cpp", "llama-server", _llama_cpp, echoes=False),
    Engine("transformers", "transformers", _transformers, echoes=False, batches=False),
)


def engine_of(text: str) -> tuple[Engine, list[str]]:
    """The engine that `engine:` names, and its words: the program, and then the user's own arguments.

    >>> engine, words = engine_of("/envs/fast/bin/vllm --enforce-eager")
    >>> engine.name, words, engine_of("llama.cpp")[1]
    ('vllm', ['/envs/fast/bin/vllm', '--enforce-eager'], ['llama-server'])
    """
    try:
        first, *rest = shlex.split(text)
    except ValueError:
        raise InputError(f"engine is {text!r}, which is empty or has an unclosed quote.") from None
    first = os.path.expanduser(first)  # noqa: PTH111 (a Path would drop the ./ of ./serve.sh)
    if "{port}" in text:
        return Engine(Path(first).name, first, None), [first, *rest]
    for engine in ENGINES:
        if first == engine.name or Path(first).name == engine.program:
            return engine, [engine.program if first == engine.name else first, *rest]
    names = [each.name for each in ENGINES]
    raise InputError(
        f"There is no engine {first!r}.{suggestion(first, names)} Give {', '.join(names)}, or a command of your own "
        "with {model} and {port} in it."
    )


def command_of(spec: ModelSpec, model: str, gpus: int, port: int) -> list[str]:
    """The user's arguments come last, so that they override ours."""
    engine, words = engine_of(str(spec.engine))
    if engine.arguments is None:
        return [each.replace("{port}", str(port)).replace("{model}", model) for each in words]
    return [words[0], *engine.arguments(spec, model, gpus), "--host", HOST, "--port", str(port), *words[1:]]
