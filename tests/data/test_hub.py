"""Through the real `datasets` library, on local folders."""

import io
import json
import os
import sys
import zipfile
from pathlib import Path

import pytest

from samescore import InputError
from samescore._data.hub import saved_split
from samescore._data.keys import Hub
from tests.tasks.datasets import asked, dataset, graded, rows

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "library")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    Path("set").mkdir()
    return datasets


def from_hub(task, split="test", **keys):
    return dataset(task, None, hub={"name": "set", "split": split}, **keys)


def png(shade):
    from PIL import Image

    Image.new("L", (2, 2), shade).save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_splits_nested_fields_and_the_same_version_as_a_file(monkeypatch):
    options = [{"text": ["x", "y"]}, {"text": ["x", "y", "z"]}]
    rows("set/test.jsonl", q=["a", "b"], choices=options, right=["A", "C"])
    rows("set/train.jsonl", q=["c", "d"], choices=options, right=["B", "C"])
    keys = {"prompt": "{q}?", "choices": "choices.text", "target": "right"}
    found = from_hub("multiple_choice", few_shot={"count": 2, "split": "train"}, **keys)
    assert sorted(asked(found).shots[0]) == [["c?", "y"], ["d?", "z"]]
    few_shot = {"count": 2, "data": "set/train.jsonl"}
    assert found.version == dataset("multiple_choice", "set/test.jsonl", few_shot=few_shot, **keys).version
    with pytest.raises(InputError, match=r"Cannot load the split 'dev' of .*train"):
        from_hub("multiple_choice", "dev", **keys)

    with monkeypatch.context() as without:
        without.setitem(sys.modules, "datasets", None)
        assert from_hub("multiple_choice", **keys).size == 2
        with pytest.raises(InputError, match="Install the extra `datasets`"):
            from_hub("multiple_choice", "test[:1]", **keys)

    before = Path("set/test.jsonl").stat()
    rows("set/test.jsonl", q=["a", "b"], choices=options, right=["A", "D"])
    os.utime("set/test.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match=r"set \(test\), row 2: column 'right' is 'D'"):
        from_hub("multiple_choice", **keys)


def test_images_are_written_once_and_classes_are_matched_by_name(datasets):
    features = datasets.Features(
        {"image": datasets.Image(), "label": datasets.ClassLabel(names=["dark", "light"])}
    )
    columns = {"image": [{"bytes": png(shade), "path": None} for shade in (0, 255, 0)], "label": [0, 1, 0]}
    datasets.Dataset.from_dict(columns, features).to_parquet("set/test.parquet")
    found = from_hub("classification", image="image", target="label")
    files = [Path(path) for path, _ in asked(found).images]
    assert [file.read_bytes() for file in files] == [png(0), png(255), png(0)]
    assert len(set(files)) == 2
    assert all(file.is_relative_to(Path("cache").absolute()) for file in files)
    written = files[0].stat().st_mtime_ns
    assert from_hub("classification", image="image", target="label").version == found.version
    assert files[0].stat().st_mtime_ns == written
    for labels, target in ((["LIGHT", "DARK"], [1, 0, 1]), (["LABEL_0", "LABEL_1"], [0, 1, 0])):
        assert graded(found, [[0.0, 1.0]] * 3, labels).target.tolist() == target


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_folder_of_images(is_packed):
    with zipfile.ZipFile("set/test.zip" if is_packed else "test.zip", "w") as archive:
        archive.writestr("a.png", png(0))
        archive.writestr("b.png", png(255))
        archive.writestr("metadata.csv", "file_name,shade\na.png,0\nb.png,255\n")
        if not is_packed:
            archive.extractall("set/test")
    found = from_hub("regression", image="image", target="shade")
    files = [Path(path) for path, _ in asked(found).images]
    assert [file.read_bytes() for file in files] == [png(0), png(255)]
    assert files[0].is_relative_to(Path("cache" if is_packed else "set").absolute())


def test_numbered_tags_take_the_names_that_the_dataset_gives(datasets):
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-PER"]))
    features = datasets.Features({"words": datasets.List(datasets.Value("string")), "tags": tags})
    datasets.Dataset.from_dict({"words": [["Ada", "left"]], "tags": [[1, 0]]}, features).to_parquet(
        "set/test.parquet"
    )
    found = from_hub("token_classification", input="words", target="tags")
    assert graded(found, [["O", "O"]]).target == [["B-PER", "O"]]


def test_recordings_are_saved_as_files_without_being_decoded(datasets):
    import pyarrow as pa
    from pyarrow import parquet

    features = datasets.Features({"audio": datasets.Audio(), "text": datasets.Value("string")})
    columns = {"audio": [{"bytes": b"sound", "path": "a.flac"}], "text": ["yes"]}
    parquet.write_table(pa.table(columns, features.arrow_schema), "set/test.parquet")
    [(path, _)] = asked(from_hub("speech_recognition", input="audio", target="text")).audio
    assert Path(path).read_bytes() == b"sound"


def test_a_config():
    configs = [
        {"config_name": name, "data_files": [{"split": "test", "path": f"{name}.jsonl"}]} for name in "ab"
    ]
    Path("set/README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    rows("set/a.jsonl", text=["first"])
    rows("set/b.jsonl", text=["second"])
    for config, text in (("a", "first"), ("b", "second")):
        found = dataset("perplexity", None, hub={"name": "set", "config": config, "split": "test"})
        assert asked(found).texts == [[text]]
    with pytest.raises(InputError, match="Config name is missing"):
        from_hub("perplexity")


@pytest.mark.parametrize("revision", [None, "0123456789" * 4])
def test_a_branch_is_asked_for_each_time_and_a_commit_once(revision):
    """A relative name takes the way of a hub name here, while the library finds the folder."""
    from pyarrow import parquet

    hub = Hub.model_construct(name="set", revision=revision)
    rows("set/test.jsonl", text=["first", "second"])
    saved = saved_split(hub, "test[1:]")
    assert parquet.read_table(saved).to_pydict() == {"text": ["second"]}
    assert saved_split(hub, "test[1:]") == saved
    rows("set/test.jsonl", text=["first", "changed"])
    assert (saved_split(hub, "test[1:]") == saved) == bool(revision)
