import pytest

from samescore._files import source


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Write a file into the working directory, so that messages show its bare name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """Run once as for a small file, and once through the code that reads large ones."""
    if request.param == "large":
        monkeypatch.setattr(source, "LARGE_BYTES", 0)
