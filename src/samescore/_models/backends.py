"""From a spec to its back end, and to a loaded model."""

from dataclasses import replace
from pathlib import Path

from samescore._errors import InputError
from samescore._models.backend import Backend
from samescore._models.endpoint.backend import EndpointBackend
from samescore._models.engine.backend import EngineBackend
from samescore._models.hf.backend import HFBackend
from samescore._models.hf.in_memory import InMemoryBackend
from samescore._models.python.backend import PythonBackend
from samescore._models.requests import Model
from samescore._models.spec import ModelSpec

#: The first that recognises a spec gets it.
BACKENDS: tuple[type[Backend], ...] = (
    InMemoryBackend,
    EngineBackend,
    EndpointBackend,
    PythonBackend,
    HFBackend,
)


def backend_of(spec: ModelSpec) -> type[Backend]:
    return next(each for each in BACKENDS if each.recognises(spec))


def find_model(spec: ModelSpec, *, download: bool) -> Backend:
    return backend_of(spec).find(spec, download=download)


def open_model(
    spec: ModelSpec, device: str, *, answers: str | Path | None = None, base: Model | None = None
) -> Model:
    """`base` is the spec's `base_model`, if that is loaded already."""
    backend = find_model(spec, download=True)
    backend = replace(backend, answers=Path(answers, str(backend.fingerprint)) if answers else None)
    model = backend.open_on(base) if base else backend.open(device)
    # After loading, since a training job may save over a folder while it is being read.
    if spec.pinned and find_model(spec, download=False).fingerprint != spec.pinned:
        raise InputError(f"The files of {spec.path} have changed since this run began. Run it again.")
    return model
