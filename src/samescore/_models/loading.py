"""A spec becomes a loaded model."""

from samescore._errors import InputError
from samescore._models.model_info import read_model_info
from samescore._models.requests import Model
from samescore._models.spec import ModelSpec


def open_model(spec: ModelSpec, device: str) -> Model:
    """`device` is "cpu", "mps" or "cuda:N". With several `gpus`, it is the first of them."""
    if spec.kind == "endpoint":
        from samescore._models.endpoint.backend import Endpoint

        return Endpoint(spec)
    model: Model
    if spec.kind == "own":
        from samescore._models.python.python_model import PythonModel

        model = PythonModel(spec.path, device)
    else:
        from samescore._models.hf.pretrained import Pretrained

        model = Pretrained(spec, device)
    # Only now, since a training job may save over a folder while it is being read.
    if spec.pinned and read_model_info(spec, download=False).fingerprint != spec.pinned:
        raise InputError(f"The files of {spec.path} have changed since this run began. Run it again.")
    return model
