"""The back end for OpenAI-compatible endpoints."""

from dataclasses import replace
from typing import Any, Self

from samescore._errors import InputError
from samescore._models.backend import Backend, hashed
from samescore._models.endpoint.address import checked_url
from samescore._models.endpoint.bodies import extra_fields, is_chat, shown
from samescore._models.requests import Model, ModelInput, Request
from samescore._models.spec import ModelSpec


class EndpointBackend(Backend):
    description = "an endpoint, given by `url`"
    keys = ("chat", "key_variable", "concurrency", "timeout", "retries", "extra_body", "chat_template_kwargs")
    requests = frozenset({Request.CONTINUATION, Request.WHOLE_TEXT, Request.GENERATION})
    has_one_worker = True
    fixed_device = "endpoint"

    @classmethod
    def recognises(cls, spec: ModelSpec) -> bool:
        return bool(spec.url)

    @classmethod
    def find(cls, spec: ModelSpec, *, download: bool) -> Self:
        spec = replace(spec, url=checked_url(spec.url or ""))
        extra = extra_fields(spec)  # Left out when empty, as in the first release's fingerprints.
        return cls(
            spec, hashed("endpoint", spec.url, spec.path, spec.chat, spec.revision, *filter(None, [extra]))
        )

    def open(self, device: str) -> Model:
        from samescore._models.endpoint.model import Endpoint

        return Endpoint(self.spec, self.answers)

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
        return super().settings(model_input) | {
            "url": self.spec.url,
            "chat_template": "the server's" if is_chat(self.spec, model_input) else None,
            "extra_body": extra_fields(self.spec) or None,
        }

    def render(self, model_input: ModelInput) -> list[str]:
        return [shown(self.spec, model_input, row) for row in range(model_input.size)]

    @property
    def batches_at_once(self) -> int:
        """Each may be down to one slow request, while one more starts."""
        return self.spec.concurrency + 1

    @property
    def gives_likelihoods(self) -> bool:
        return self.spec.chat is False
