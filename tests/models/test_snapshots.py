"""Hub models, against a hub of our own on loopback."""

import hashlib
import json
import threading

import pytest

from samescore._errors import InputError
from samescore._models.backends import find_model
from samescore._models.hf import snapshots
from samescore._models.spec import ModelSpec
from tests.models.server import Reply, serving
from tests.models.test_backends import FILES, found, write

huggingface_hub = pytest.importorskip("huggingface_hub")
constants = pytest.importorskip("huggingface_hub.constants")


class Hub:
    """The repository a/b, whose branch holds `files`."""

    def __init__(self):
        self.files, self.delay, self.over, self.downloads = dict(FILES), 0, threading.Event(), []

    def __call__(self, request):
        if self.over.wait(self.delay):
            return None
        if "/a/b" not in request.path:
            return Reply({"error": "Repository not found"}, 401)
        commit = hashlib.sha1(json.dumps(self.files).encode()).hexdigest()
        if request.path.startswith("/api/models/"):
            return Reply(
                {"id": "a/b", "sha": commit, "siblings": [{"rfilename": name} for name in self.files]}
            )
        name = request.path.split("/", 5)[5]
        self.downloads += [name] if request.method == "GET" else []
        content = self.files[name].encode()
        return Reply(content, headers={"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()})


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub()
    with serving(hub) as (address, _):
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(snapshots, "SHORT_WAIT_SECONDS", 60)
        monkeypatch.setattr(snapshots, "LONG_WAIT_SECONDS", 60)
        monkeypatch.setattr(snapshots, "_waited_in_vain", {"seconds": 0})
        yield hub
        hub.over.set()


def fetched(name="a/b"):
    return find_model(ModelSpec(path=name), download=True)


def test_a_model_is_fetched_once_and_has_the_fingerprint_of_its_files(hub, tmp_path):
    assert fetched().fingerprint == fetched().fingerprint == found(write(tmp_path / "m", FILES)).fingerprint
    assert sorted(hub.downloads) == ["config.json", "model.safetensors", "tokenizer.json"]


def test_a_moved_branch_is_followed_and_outlasts_the_hub(hub, monkeypatch):
    first = fetched()
    hub.files["model.safetensors"] = "better weights"
    later = fetched()
    assert (later.fingerprint, later.spec.revision) != (first.fingerprint, first.spec.revision)
    hub.delay = 600
    monkeypatch.setattr(snapshots, "SHORT_WAIT_SECONDS", 0.01)
    assert fetched().spec == later.spec


def test_a_slow_hub_is_waited_for_when_the_cache_lacks_the_weights(hub, monkeypatch):
    huggingface_hub.hf_hub_download("a/b", "config.json")
    hub.delay = 0.05
    monkeypatch.setattr(snapshots, "SHORT_WAIT_SECONDS", 0.001)
    assert fetched().fingerprint


def test_a_dry_run_refuses_what_a_run_would_and_fetches_no_weights(hub):
    backend = found("a/b")
    assert (backend.fingerprint, sorted(hub.downloads)) == (None, ["config.json", "tokenizer.json"])
    with pytest.raises(InputError, match="is a language model, so it cannot do classification"):
        backend.check("classification")
    with pytest.raises(InputError, match="Cannot load the model 'no/such'"):
        found("no/such")
    hub.files = {"config.json": FILES["config.json"]}
    with pytest.raises(InputError, match="has no weights"):
        found("a/b")


def test_a_dry_run_leaves_the_cached_branch_on_its_weights(hub, monkeypatch):
    first = fetched()
    hub.files["model.safetensors"] = "better weights"
    assert found("a/b").fingerprint is None
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetched().spec == first.spec


@pytest.mark.usefixtures("hub")
def test_a_missing_checkpoint_is_called_a_missing_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"ckpt/step-1000/config.json": "{}"}))
    with pytest.raises(InputError, match=r"no such folder .* Did you mean 'ckpt/step-1000'") as caught:
        fetched("ckpt/step-100")
    assert "auth login" not in str(caught.value)


@pytest.mark.usefixtures("hub")
def test_a_cache_that_cannot_be_written_is_told_apart_from_a_wrong_name(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", f"{__file__}/below")
    with pytest.raises(InputError, match="Set HF_HOME"):
        fetched()
