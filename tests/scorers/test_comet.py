import argparse
import enum
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import samescore as ss
from samescore.scorers import Comet
from tests.scorers import tiny
from tests.scorers.tiny import OUTPUTS, REFERENCES, SOURCES

INPUTS = {"source": SOURCES}


def like_upstream(kind):
    return pytest.approx(tiny.upstream_scores()[kind], abs=1e-5)


def scores(model, references=REFERENCES, inputs=INPUTS, **options):
    return Comet(model=model, **options).score(OUTPUTS, references, inputs).tolist()


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(tiny.build("da"), tmp_path / "copy")


@pytest.mark.parametrize("kind", tiny.COMETS)
def test_each_kind_of_checkpoint_gives_upstreams_scores(kind):
    assert scores(tiny.build(kind)) == like_upstream(kind)


@pytest.mark.parametrize("kind", ["qe", "kiwi-xl"])
def test_a_reference_free_model_needs_no_target(kind):
    assert scores(tiny.build(kind), None) == like_upstream(kind)


def test_a_unified_model_makes_do_with_a_source_or_a_reference():
    assert scores(tiny.build("unite"), references=None) == like_upstream("unite without references")
    assert scores(tiny.build("unite"), inputs=None) == like_upstream("unite without sources")


@pytest.mark.parametrize(
    ("kind", "absent", "complaint"),
    [
        ("da", "references", "needs the target"),
        ("da", "inputs", "needs the source"),
        ("kiwi", "inputs", "needs the source"),
    ],
)
def test_a_missing_column_is_named(kind, absent, complaint):
    with pytest.raises(ss.InputError, match=complaint):
        scores(tiny.build(kind), **{absent: None})


@pytest.mark.parametrize("kind", ["da", "unite"])
def test_several_references_give_the_mean_of_their_scores(kind):
    model = tiny.build(kind)
    first, second = np.array(scores(model)), np.array(scores(model, SOURCES))
    varying = [[REFERENCES[row], SOURCES[row] if row % 2 else None] for row in range(len(OUTPUTS))]
    expected = np.where(np.arange(len(OUTPUTS)) % 2, (first + second) / 2, first)
    assert scores(model, varying) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("kind", "rows"), [("da", [5, 6, 10]), ("qe", [5, 6]), ("kiwi", [5, 6, 7])])
def test_samples_that_were_cut_are_counted(kind, rows):
    slices = {"long": [row in rows for row in range(len(OUTPUTS))]}
    result = Comet(model=tiny.build(kind))(OUTPUTS, REFERENCES, inputs=INPUTS, slices=slices)
    assert result.notes == [
        f"comet: {len(rows)} of 12 samples had a text that is too long for the model, and was cut at its end.",
        "comet: 1 of 12 samples had an empty output, which is scored like any other.",
    ]
    assert "too long" not in str(result.by("long")[False].notes)


def test_a_model_may_be_its_checkpoint_file_and_its_encoder_may_lie_elsewhere(tmp_path):
    def move_encoder(checkpoint):
        checkpoint["hyper_parameters"]["pretrained_model"] = str(tmp_path / "gone")

    file = Path(
        tiny.write_comet(tmp_path, "da", tiny.build("encoder"), move_encoder), "checkpoints", "model.ckpt"
    )
    with pytest.raises(ss.InputError, match="encoder= can name a folder"):
        scores(file)
    assert scores(file, encoder=tiny.build("encoder")) == like_upstream("da")


def test_a_model_is_found_by_its_hub_name_in_the_cache(tmp_path, monkeypatch):
    assert scores(tiny.cached(tiny.build("kiwi"), tmp_path, monkeypatch)) == like_upstream("kiwi")
    with pytest.raises(
        ss.InputError, match=r"Cannot load the model example/absent .* No folder has that name"
    ):
        scores("example/absent")


class Stage(enum.Enum):
    FIT = "fit"


class Attributes(dict):
    pass


class Marker:
    """Unpickling it writes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_foreign_classes_in_a_checkpoint_are_neither_run_nor_in_the_way(tmp_path):
    import torch

    def add_foreign(checkpoint):
        checkpoint["hyper_parameters"] = Attributes(
            checkpoint["hyper_parameters"], train_data=[Path("train.csv")]
        )
        checkpoint["callbacks"] = {
            Stage.FIT: argparse.Namespace(best=torch.ones(1)),
            Attributes: {np.float64(1)},
        }
        checkpoint["loops"] = [Marker(tmp_path / "ran"), np.arange(3), torch.nn.Linear(2, 2), torch.arange(3)]

    model = tiny.write_comet(tmp_path, "da", tiny.build("encoder"), add_foreign)
    with (tmp_path / "hparams.yaml").open("a") as listing:
        listing.write(f"train_data: !!python/object/apply:os.mkdir [{tmp_path / 'ran'}]\n")
    assert scores(model) == like_upstream("da")
    assert not (tmp_path / "ran").exists()


def test_settings_come_from_the_listing_if_the_checkpoint_has_none(tmp_path):
    model = tiny.write_comet(
        tmp_path, "kiwi", tiny.build("encoder"), lambda found: found.pop("hyper_parameters")
    )
    assert scores(model) == like_upstream("kiwi")


def flip_a_weight(data):
    at = data.index(tiny.seeded("estimator.ff.0.weight", (12, 96)).numpy().tobytes())
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("file", "damage", "complaint"),
    [
        ("checkpoints/model.ckpt", lambda data: data[: len(data) // 2], "download cut short"),
        ("checkpoints/model.ckpt", flip_a_weight, "Bad CRC"),
        ("checkpoints/model.ckpt", None, "has no file checkpoints/model.ckpt"),
        ("hparams.yaml", None, "has no file hparams.yaml"),
        ("hparams.yaml", lambda data: b"[" + data, "Cannot load the model"),
        (
            "hparams.yaml",
            lambda data: data.replace(b"regression_", b"xcomet_"),
            "'xcomet_metric', but comet runs only",
        ),
    ],
)
def test_a_damaged_model_is_refused(copy, file, damage, complaint):
    data = (copy / file).read_bytes()
    (copy / file).unlink()
    if damage:
        (copy / file).write_bytes(damage(data))
    with pytest.raises(ss.InputError, match=complaint):
        scores(copy)


@pytest.mark.parametrize(
    "name",
    ["encoder.model.encoder.layer.1.output.dense.bias", "layerwise_attention.gamma", "estimator.ff.3.weight"],
)
def test_a_missing_weight_is_never_left_random(tmp_path, name):
    model = tiny.write_comet(
        tmp_path, "da", tiny.build("encoder"), lambda found: found["state_dict"].pop(name)
    )
    with pytest.raises(ss.InputError, match=f"lacks 1 of its weights .the first is {name}"):
        scores(model)


def test_the_config_of_a_smaller_encoder_is_refused(tmp_path):
    with pytest.raises(ss.InputError, match="more layers than the 2"):
        scores(tiny.build("da"), encoder=tiny.write_encoder(tmp_path / "small", num_hidden_layers=2))


def test_a_score_that_overflows_is_an_error(tmp_path):
    def inflate(checkpoint):
        checkpoint["state_dict"]["encoder.model.embeddings.word_embeddings.weight"] *= 1e6

    model = tiny.write_comet(tmp_path, "da", tiny.build("encoder"), inflate)
    with pytest.raises(ss.InputError, match=r"prediction\[0\] has no finite score: .* overflows in float16"):
        scores(model, dtype="float16")


def test_tensors_that_are_views_of_one_buffer_read_it_once(tmp_path, monkeypatch):
    import torch

    from samescore.scorers._lightning import read_checkpoint

    weights = dict(zip("abc", torch.arange(6.0).split(2), strict=True))
    torch.save({"state_dict": weights}, tmp_path / "model.ckpt")
    reads, read = [], zipfile.ZipFile.read
    monkeypatch.setattr(zipfile.ZipFile, "read", lambda *given: reads.append(given) or read(*given))
    with read_checkpoint(tmp_path / "model.ckpt") as checkpoint:
        found = [checkpoint.weight(name, torch.float32, "cpu").tolist() for name in weights]
    assert (found, len(reads)) == ([[0, 1], [2, 3], [4, 5]], 1)
