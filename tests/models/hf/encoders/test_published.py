"""Published models through the command, against the way that their own libraries run them."""

import json
import subprocess

import numpy as np
import pytest

from samescore._errors import InputError, RowError
from samescore._models.requests import ModelInput, Request
from samescore._store.digests import digests
from tests.models import tiny
from tests.models.hf.encoders.running import MINILM, NER, READER, WHISPER, on_one_and_two_workers, run

SENTENCES = {
    "Wolfgang Schäuble flew from Düsseldorf to New York .": "B-PER I-PER O O B-LOC O B-LOC I-LOC O",
    "Siemens won't hire Okonkwo .": "B-ORG O O B-PER O",
    "It rained .": "O O O",
}
QUESTIONS = [
    ("Who built the mill?", "The mill was built by Anna Berg in 1820.", "Anna Berg"),
    (" When was it built?", "The mill was built by Anna Berg in 1820.", "1820"),
    ("What does the baker sell?", "It rained all day. " * 18 + "The baker sells rye bread.", "rye bread"),
]
PAIRS = [
    ("A man plays the guitar.", "Someone is making music.", 3.0),
    ("A cat sleeps.", "The cat is asleep.", 5.0),
    ("Shares fell sharply.", "A child eats an apple.", 0.0),
]
SPOKEN = [
    "Good morning, how are you today?",
    "The colour of the house is green.",
    "I have twenty five books.",
]


def write(path, names, rows):
    path.write_text("".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows))


def speak(path, text):
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, text], check=True)
    return path


def recordings(*paths, **settings):
    audio = [[str(path), digest] for path, digest in zip(paths, digests(paths), strict=True)]
    return ModelInput(task=Request.TRANSCRIPT, size=len(paths), audio=audio, **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("published")


@pytest.fixture(scope="module")
def ran(folder):
    write(folder / "ner.jsonl", "it", [(words.split(), tags.split()) for words, tags in SENTENCES.items()])
    write(folder / "qa.jsonl", "qct", QUESTIONS)
    write(folder / "sts.jsonl", "abt", PAIRS)
    write(
        folder / "asr.jsonl",
        "it",
        [(speak(folder / f"{n}.wav", each).name, each) for n, each in enumerate(SPOKEN)],
    )
    datasets = {
        "ner": {"task": "token_classification", "input": "i"},
        "qa": {"task": "question_answering", "input": ["q", "c"], "window": 48, "overlap": 16},
        "sts": {"task": "sentence_similarity", "input": ["a", "b"]},
        "asr": {"task": "speech_recognition", "input": "i", "language": "en"},
    }
    for name, entry in datasets.items():
        entry |= {"data": f"{name}.jsonl", "target": "t", "models": name, "batch_size": 2}
    return on_one_and_two_workers(folder, {"ner": NER, "qa": READER, "sts": MINILM, "asr": WHISPER}, datasets)


@pytest.mark.slow
def test_each_word_has_the_tag_that_the_pipeline_gives_its_first_token(ran):
    import transformers

    pipeline = transformers.pipeline("token-classification", NER, ignore_labels=[])
    result, samples = ran["ner"]
    for sentence, tags in zip(SENTENCES, samples["prediction"], strict=True):
        firsts = [each for each in pipeline(sentence) if f" {sentence}"[each["start"]] == " "]
        assert list(tags) == [each["entity"] for each in firsts]
    assert result["scores"]["entity_f1"] == 1


@pytest.mark.slow
def test_a_sentence_beyond_the_limit_is_tagged_to_its_end():
    words = ("It rained all day in Paris . " * 5 + "Then Angela Merkel left .").split()
    tags = ("O O O O O B-LOC O " * 5 + "O B-PER I-PER O O").split()
    output = tiny.opened(NER, max_length=24)(
        ModelInput(task=Request.TAGS, size=3, texts=[words, [], ["\u200b"]])
    )
    assert output.prediction == [tags, [], ["O"]]
    assert list(output.remarks.values()) == [[False, False, True]]


def plain_answers(questions, window, overlap):
    """Each window alone, cut by hand, and every span of up to 30 tokens."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(READER)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(READER)
    for question, context in questions:
        head = tokenizer(question)["input_ids"]
        body = tokenizer(context, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        room, offsets, spans = window - len(head) - 1, body["offset_mapping"], []
        for at in range(0, max(1, len(offsets) - overlap), room - overlap):
            part = body["input_ids"][at : at + room]
            with torch.inference_mode():
                found = model(torch.tensor([[*head, *part, tokenizer.sep_token_id]]))
            starts, ends = (
                each[0, len(head) : -1].tolist() for each in (found.start_logits, found.end_logits)
            )
            spans += [
                (starts[first] + ends[last], context[offsets[at + first][0] : offsets[at + last][1]])
                for first in range(len(part))
                for last in range(first, min(first + 30, len(part)))
            ]
        yield max(spans)[1]


@pytest.mark.slow
def test_answers_are_the_best_spans_of_all_windows(ran):
    result, samples = ran["qa"]
    assert samples["prediction"] == list(plain_answers([each[:2] for each in QUESTIONS], 48, 16))
    assert result["scores"] == {"exact_match": 1, "token_f1": 1}


@pytest.mark.slow
def test_a_window_needs_room_beside_the_question():
    model, texts = tiny.opened(READER), [["Who?", "Anna."], ["Why " * 30, "Because."]]
    with pytest.raises(RowError, match=r"input\[1\] has a question of 30 tokens"):
        model(ModelInput(task=Request.SPAN, size=2, texts=texts, window=48))
    with pytest.raises(InputError, match="sees at most 512 tokens"):
        model(ModelInput(task=Request.SPAN, size=2, texts=texts, window=600))
    assert model(ModelInput(task=Request.SPAN, size=1, texts=[["Who?", ""]])).prediction == [""]


@pytest.mark.slow
def test_cosines_are_those_of_sentence_transformers(ran):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM, device="cpu")
    first, second = (model.encode([each[side] for each in PAIRS]) for side in (0, 1))
    result, samples = ran["sts"]
    assert samples["prediction"] == pytest.approx(model.similarity_pairwise(first, second).tolist(), abs=1e-5)
    assert result["scores"]["spearman"] == pytest.approx(1)


def heard(path):
    import soundfile
    import soxr

    samples, rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, rate, 16000)


@pytest.fixture(scope="module")
def whisper():
    import transformers

    return transformers.pipeline("automatic-speech-recognition", WHISPER)


@pytest.mark.slow
def test_transcripts_are_the_pipelines_and_wer_is_jiwers_after_whispers_normaliser(ran, folder, whisper):
    import jiwer

    options = {"language": "en", "num_beams": 1}
    texts = [whisper(heard(folder / f"{n}.wav"), generate_kwargs=options)["text"].strip() for n in range(3)]
    result, samples = ran["asr"]
    assert samples["output"] == texts
    references, outputs = ([whisper.tokenizer.normalize(each) for each in side] for side in (SPOKEN, texts))
    assert result["scores"]["wer"] == pytest.approx(jiwer.wer(references, outputs))
    assert result["scores"]["wer"] < 0.5


@pytest.mark.slow
def test_a_recording_is_heard_beyond_30_seconds_and_in_both_channels(tmp_path, whisper):
    import soundfile

    first, last = (heard(speak(tmp_path / "part.wav", each)) for each in SPOKEN[:2])
    clip = np.concatenate([first, np.zeros(16000 * 29, np.float32), last])
    soundfile.write(tmp_path / "long.wav", np.stack([0 * clip, 2 * clip], 1), 16000, "FLOAT")
    model = tiny.opened(WHISPER)
    [text] = model(recordings(tmp_path / "long.wav", language="English")).prediction
    options = {"language": "en", "num_beams": 1}
    assert text == whisper(clip, return_timestamps=True, generate_kwargs=options)["text"].strip()
    assert "green" in text

    (tmp_path / "notes.wav").write_text("no sound")
    with pytest.raises(RowError, match=r"input\[1\] is .*notes\.wav, which cannot be read as audio"):
        model(recordings(tmp_path / "part.wav", tmp_path / "notes.wav"))
    with pytest.raises(InputError, match=r"language is 'elvish', but .* knows only af, "):
        model(recordings(tmp_path / "part.wav", language="elvish"))


@pytest.mark.upstream
def test_minilm_has_its_known_score_on_stsb(data, tmp_path):
    entry = {"task": "sentence_similarity", "input": ["sentence1", "sentence2"], "target": "label"}
    entry["data"] = str(data / "hub/nyu-mll/glue/stsb/validation.parquet")
    result, _ = run(tmp_path, {"m": MINILM}, {"d": entry})["d"]
    assert result["scores"]["spearman"] == pytest.approx(0.8673, abs=5e-5)


@pytest.mark.upstream
@pytest.mark.timeout(4 * 3600)
def test_distilbert_has_the_f1_of_its_card_on_squad(data, tmp_path):
    entry = {"task": "question_answering", "input": ["question", "context"], "target": "answers.text"}
    entry["data"] = str(data / "hub/rajpurkar/squad/plain_text/validation.parquet")
    result, _ = run(tmp_path, {"m": READER}, {"d": entry}, workers=2)["d"]
    assert result["scores"]["token_f1"] == pytest.approx(0.871, abs=0.003)
