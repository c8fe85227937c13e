import pytest
import torch

from tests.gpu.devices import ON_CPU, ON_GPU


@pytest.fixture(params=[ON_CPU, ON_GPU])
def device(request):
    """Each test runs twice: with the CPU standing in for a GPU, and under `make test-gpu` on a real one."""
    return request.param


@pytest.fixture(autouse=True)
def _no_gpu_is_no_pass(request):
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.exit(f"These tests need a GPU, and torch {torch.__version__} finds none.", returncode=1)
