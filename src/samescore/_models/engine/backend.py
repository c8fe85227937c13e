"""Finding and fingerprinting a model that an engine is to serve."""

import contextlib
import glob
import re
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Self

from samescore._errors import InputError
from samescore._models.backend import Backend, hashed
from samescore._models.endpoint.bodies import extra_fields, is_chat, shown
from samescore._models.engine.commands import Engine, engine_of
from samescore._models.hf.backend import HFBackend
from samescore._models.reasoning import closing
from samescore._models.requests import Model, ModelInput, Request
from samescore._models.spec import ModelSpec
from samescore._store.digests import digests

_SHARD = re.compile(r"-00001-of-(\d{5})\.gguf$")
_GENERATION_TAG = re.compile(r"\{%-?\s*(?:end)?generation\s*-?%\}")  # transformers' own addition to Jinja.


@dataclass(frozen=True)
class EngineBackend(Backend):
    description = "a model with an `engine`"
    keys = (
        *("engine", "dtype", "trust_remote_code", "max_length", "chat", "chat_template_kwargs"),
        *("extra_body", "concurrency", "timeout", "retries"),
    )
    requests = frozenset({Request.CONTINUATION, Request.WHOLE_TEXT, Request.GENERATION})

    _: KW_ONLY
    engine: Engine
    #: None for a GGUF file.
    weights: HFBackend | None

    @classmethod
    def recognises(cls, spec: ModelSpec) -> bool:
        return spec.engine is not None and not spec.url

    @classmethod
    def find(cls, spec: ModelSpec, *, download: bool) -> Self:
        """The fingerprint starts with that of the weights, by which a worker finds them in its cache."""
        engine, _ = engine_of(str(spec.engine))
        weights = None
        if spec.path.endswith(".gguf"):
            file = Path(spec.path).expanduser().absolute()
            shards = sorted(file.parent.glob(_SHARD.sub(r"-?????-of-\1.gguf", glob.escape(file.name))))
            content: str | None = hashed(digests(shards or [file]), spec.chat, spec.max_length, spec.revision)
            spec = replace(spec, path=str(file))
        elif engine.name == "llama.cpp":
            raise InputError(f"llama.cpp serves a .gguf file, which {spec.path} is not. Give one as `path`.")
        else:
            pinned = spec.pinned and spec.pinned.partition("-")[0]
            weights = HFBackend.find(replace(spec, pinned=pinned), download=download)
            spec, content = weights.spec, weights.fingerprint
            if spec.chat and not weights.chat_template:
                raise InputError(f"{spec.path} has no chat template. Leave out chat: true.")
        fingerprint = content and f"{content}-{hashed(spec.engine, extra_fields(spec))[:16]}"
        return cls(replace(spec, pinned=fingerprint), fingerprint, engine=engine, weights=weights)

    def open(self, device: str) -> Model:
        from samescore._models.engine.server import Server

        model = str(self.weights.files.folder) if self.weights else self.spec.path
        template = self.weights.chat_template if self.weights else None
        opening = _opening(template or "", extra_fields(self.spec).get("chat_template_kwargs") or {})
        return Server(self._served, model, device, self.answers, opening)

    def check(self, request: Request, *, images: bool = False, task: str | None = None) -> None:
        work = (task or request).replace("_", " ")
        if request != Request.GENERATION and not (request in self.requests and self.engine.echoes):
            raise InputError(
                f"The engine {self.engine.name} cannot do {work}. Leave `engine` out of {self.spec.path}, or use "
                "generation."
            )
        if request == Request.CONTINUATION and self.spec.chat:
            raise InputError(
                f"An engine gives no likelihoods within a chat. For {work}, leave chat or engine out of "
                f"{self.spec.path}."
            )

    def render(self, model_input: ModelInput) -> list[str]:
        return [shown(self._served, model_input, row) for row in range(model_input.size)]

    def settings(self, model_input: ModelInput) -> dict[str, Any]:
        return super().settings(model_input) | {
            "engine": self.spec.engine,
            "dtype": self.spec.dtype if self.weights and self.engine.arguments else None,
            "chat_template": "the server's" if is_chat(self._served, model_input) else None,
            "extra_body": extra_fields(self.spec) or None,
        }

    @property
    def batches_at_once(self) -> int:
        """Enough to fill the server, and few enough to leave batches to its replicas."""
        return self.spec.concurrency // 16 + 2

    @property
    def gives_likelihoods(self) -> bool:
        return self.engine.echoes and not self.spec.chat

    @property
    def memory(self) -> int | None:
        return self.weights.memory if self.weights else Path(self.spec.path).stat().st_size

    @property
    def _served(self) -> ModelSpec:
        """As with loaded weights, a model without a chat template continues its prompts."""
        return (
            replace(self.spec, chat=False) if self.weights and not self.weights.chat_template else self.spec
        )


def _opening(template: str, variables: dict[str, Any]) -> str:
    """The template's prompt for one message if that ends by opening reasoning, or else "".

    It is rendered without transformers, which only the engine's own environment needs to have.
    """
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    chat = {"messages": [{"role": "user", "content": "Hello"}], "add_generation_prompt": True, "tools": None}
    given = {"bos_token": "", "eos_token": "", "strftime_now": lambda _: ""}
    with contextlib.suppress(Exception):  # The server may still be able to use the template.
        prompt = environment.from_string(_GENERATION_TAG.sub("", template)).render(chat | given | variables)
        return prompt if closing(prompt) else ""
    return ""
