"""The back end for OpenAI-compatible endpoints."""

from dataclasses import replace
from typing import Any, Self

from samescore._errors import InputError
from samescore._models.backend import Backend, hashed
from samescore._models.endpoint.address import checked_url
from samescore._models.requests import Model, ModelInput, Request
from samescore._models.spec import ModelSpec


class EndpointBackend(Backend):
    description = "an endpoint, given by `url`"
    keys = ("chat", "key_variable", "concurrency", "timeout", "retries")
    requests = frozenset({Request.CONTINUATION, Request.WHOLE_TEXT, Request.GENERATION})
    has_one_worker = True
    fixed_device = "endpoint"

    @classmethod
    def recognises(cls, spec: ModelSpec) -> bool:
        return bool(spec.url)

    @classmethod
    def find(cls, spec: ModelSpec, *, download: bool) -> Self:
        spec = replace(spec, url=checked_url(spec.url or ""))
        return cls(spec, hashed("endpoint", spec.url, spec.path, spec.chat, spec.revision))

    def open(self, device: str) -> Model:
        from samescore._models.endpoint.model import Endpoint

        return Endpoint(self.spec)

    def check(self, request: Request, *, images: bool = False, task: str | None = None) -> None:
        name, work = self.spec.path, (task or request).replace("_", " ")
        if request not in self.requests:
            raise InputError(
                f"The endpoint's model {name} has no head for {work}. Use generation, with a prompt."
            )
        if request == Request.CONTINUATION and self.spec.chat:
            raise InputError(
                f"An endpoint gives no likelihoods within a chat. For {work}, leave chat out of {name}."
            )

    def settings(self, model_input: ModelInput) -> dict[str, Any]:
        return super().settings(model_input) | {"url": self.spec.url}
