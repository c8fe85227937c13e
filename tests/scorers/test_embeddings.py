"""BERTScore and similarity."""

import json
import shutil

import numpy as np
import pytest

import samescore as ss
from samescore.scorers import BertScore, Similarity
from tests.scorers import oracles, tiny
from tests.scorers.tiny import OUTPUTS, REFERENCES, SOURCES

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def parts(model, layer, outputs, references):
    return np.array(list(BertScore(model=model, layer=layer, parts=True).score(outputs, references).values()))


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(tiny.build("encoder"), tmp_path / "copy")


@pytest.mark.parametrize(("encoder", "layer"), [("encoder", 2), ("encoder-xl", 1)])
def test_bertscore_agrees_with_bert_score(encoder, layer):
    model = tiny.build(encoder)
    expected = oracles.bertscore(model, layer, OUTPUTS, REFERENCES)
    assert parts(model, layer, OUTPUTS, REFERENCES) == pytest.approx(expected, abs=1e-5)


def test_each_part_of_bertscore_takes_its_best_reference():
    model = tiny.build("encoder")
    several = [
        [text for text in (REFERENCES[row], SOURCES[row], "soup")[: 1 + row % 3] if text] for row in range(12)
    ]
    expected = oracles.bertscore(model, 2, OUTPUTS, several)
    assert parts(model, 2, OUTPUTS, several) == pytest.approx(expected, abs=1e-5)


def test_blank_texts_have_a_bertscore_of_zero():
    assert parts(tiny.build("encoder"), 2, ["", " \t", "a"], ["a", "", " "]).tolist() == [[0, 0, 0]] * 3


def test_the_layer_is_signed_if_known_and_noted_if_not():
    assert BertScore(model="models/roberta-base/").layer == 10
    result = BertScore(model=tiny.build("encoder"), layer=2)(["a"], ["a"])
    assert ("|layer:2|" in result.signatures["bertscore"], result.notes) == (True, [])
    assert "its last one is used" in BertScore(model=tiny.build("encoder"))(["a"], ["a"]).notes[0]
    with pytest.raises(ss.InputError, match=r"layer is 4, but .* has only 3"):
        BertScore(model=tiny.build("encoder"), layer=4)(["a"], ["a"])


def test_a_model_of_english_gets_a_note_on_another_script(copy):
    scorer = Similarity(model=copy.rename(copy.with_name("all-MiniLM-L6-v2")))
    assert scorer(["déjà vu", "42"], ["a", "b"]).notes == []
    assert "1 of 2 samples had an output in another script" in scorer(["кот спит", "a"], ["a", "b"]).notes[0]


@pytest.mark.parametrize(
    "pooling", ["cls", "max", "weightedmean", "lasttoken", ("mean_sqrt_len_tokens", "mean")]
)
def test_similarity_runs_a_model_as_sentence_transformers_saved_it(tmp_path, pooling):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    pool = modules.Pooling(tiny.WIDTH, pooling)
    dense = tiny.reseed(modules.Dense(pool.get_embedding_dimension(), 8))
    steps = [modules.Transformer(tiny.build("encoder"), max_seq_length=30), pool, modules.Normalize(), dense]
    SentenceTransformer(modules=steps, prompts={"query": "about "}, default_prompt_name="query").save(
        str(tmp_path), create_model_card=False
    )
    expected = oracles.similarity(tmp_path, OUTPUTS, REFERENCES)
    assert Similarity(model=tmp_path).score(OUTPUTS, REFERENCES) == pytest.approx(expected, abs=1e-5)


def write_modules(folder, *kinds):
    modules = [
        {"name": kind, "path": kind if place else "", "type": f"sentence_transformers.models.{kind}"}
        for place, kind in enumerate(kinds)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))


def test_similarity_reads_the_older_files_too(copy):
    write_modules(copy, "Transformer", "Pooling")
    (copy / "sentence_bert_config.json").write_text('{"max_seq_length": 20, "do_lower_case": true}')
    (copy / "Pooling").mkdir()
    (copy / "Pooling/config.json").write_text(
        '{"word_embedding_dimension": 16, "pooling_mode_max_tokens": true}'
    )
    expected = oracles.similarity(copy, OUTPUTS, REFERENCES)
    assert Similarity(model=copy).score(OUTPUTS, REFERENCES) == pytest.approx(expected, abs=1e-5)


def test_similarity_refuses_a_module_that_it_would_have_to_skip(copy):
    write_modules(copy, "Transformer", "LSTM", "Pooling")
    with pytest.raises(ss.InputError, match=r"LSTM.* cannot run"):
        Similarity(model=copy)(["a"], ["a"])


def test_a_cached_model_works_offline_and_says_what_it_does_without(tmp_path, monkeypatch, caplog):
    name = tiny.cached(tiny.build("encoder"), tmp_path, monkeypatch)
    expected = Similarity(model=tiny.build("encoder")).score(OUTPUTS, REFERENCES).tolist()
    assert Similarity(model=name).score(OUTPUTS, REFERENCES).tolist() == expected
    assert "used without a modules.json" in caplog.text


def test_similarity_takes_the_closest_reference():
    model = tiny.build("encoder")
    expected = np.maximum(*(oracles.similarity(model, OUTPUTS, texts) for texts in (REFERENCES, SOURCES)))
    both = list(zip(REFERENCES, SOURCES, strict=True))
    assert Similarity(model=model).score(OUTPUTS, both) == pytest.approx(expected, abs=1e-5)


def drop_a_weight(folder):
    from safetensors.torch import load_file, save_file

    weights = load_file(folder / "model.safetensors")
    del weights["encoder.layer.0.output.dense.bias"]
    save_file(weights, folder / "lacking")
    (folder / "lacking").replace(folder / "model.safetensors")


@pytest.mark.parametrize("kind", [BertScore, Similarity])
@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (shutil.rmtree, "There is no folder"),
        (lambda folder: (folder / "config.json").unlink(), "Are its files complete"),
        (lambda folder: (folder / "model.safetensors").write_text("version 1"), "Are its files complete"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer"),
        (drop_a_weight, "lacks 1 of its weights"),
    ],
)
def test_a_missing_or_damaged_model_is_refused(copy, kind, damage, complaint):
    damage(copy)
    with pytest.raises(ss.InputError, match=complaint):
        kind(model=copy)(["a"], ["a"])


@pytest.fixture(scope="module")
def sts(data):
    rows = [line.split("\t") for line in (data / "glue/STS-B/dev.tsv").read_text().split("\n")[1:] if line]
    return [row[7] for row in rows], [row[8] for row in rows], [float(row[9]) for row in rows]


@pytest.mark.slow
def test_similarity_correlates_with_the_gold_scores_of_sts_b(sts):
    first, second, gold = sts
    cosines = Similarity(model=MINILM).score(first, second)
    assert round(ss.metrics.Pearson()(cosines, gold)["pearson"], 4) == 0.8697
    assert round(ss.metrics.Spearman()(cosines, gold)["spearman"], 4) == 0.8673


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["distilbert/distilbert-base-uncased", "FacebookAI/roberta-base", "google-t5/t5-small"]
)
def test_bertscore_agrees_with_bert_score_on_real_models(sts, model):
    from bert_score.utils import model2layers

    first, second, _ = sts
    outputs, references = [*first[::150], " ".join(first[:100])], [*second[::150], second[0]]
    expected = oracles.bertscore(model, model2layers[model.partition("/")[2]], outputs, references)
    assert parts(model, None, outputs, references) == pytest.approx(expected, abs=1e-5)


def test_the_customary_layers_are_those_of_bert_score():
    from bert_score.utils import model2layers

    layers = {name: (BertScore(model=name).layer, layer) for name, layer in model2layers.items()}
    known = {name: pair for name, pair in layers.items() if pair[0] is not None}
    assert "roberta-large" in known
    assert [name for name, (ours, theirs) in known.items() if ours != theirs] == []
