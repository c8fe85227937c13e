"""Commands print what release 0.1.0 printed. Later releases may add keys and reword notes.

The files in golden/ are that release's output, with each list of notes replaced by its length. Change one only to
correct a wrong result.
"""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent

SYSTEMS = "translations/systems/new.txt --baseline translations/systems/old.txt"
REFERENCE = "--references translations/reference.txt"
HOUSES = "score houses.csv --prediction estimate --target price"
RUN = "run --device cpu --out out"
INLINE = f"{RUN} --executor inline"

COMMANDS = {
    "score-labels": "score predictions.csv --prediction guess --target label --by language --input confidence"
    " --metrics 'accuracy,f1(average=binary),mcc,kappa,confusion,ece'",
    "score-labels-by-id": "score large.csv --baseline small.csv --references truth.csv --id id --prediction guess"
    " --target label --weight weight --by language --metrics accuracy,f1,precision,recall --resamples 200",
    "score-clustered-intervals": "score large.csv --references truth.csv --id id --prediction guess --target label"
    " --metrics accuracy,f1 --intervals --cluster document --resamples 200 --seed 7",
    "score-class-scores": "score predictions.csv --prediction logit_0 --prediction logit_1 --target label"
    " --metrics 'accuracy,auroc(scores=logits),average_precision(scores=logits),log_loss(scores=logits)'"
    " --resamples 200",
    "score-regression": f"{HOUSES} --metrics mse,mae,rmse,r2,pearson,spearman,kendall --by district --resamples 200",
    "score-two-workers": f"{HOUSES} --metrics mae,r2 --workers 2 --no-intervals",
    "score-own-metric": f"{HOUSES} --metrics 'own.py:Gap(scale=2),error=mae' --resamples 200",
    "score-retrieval": "score queries.jsonl --prediction retrieved --target relevant --metrics 'mrr,ndcg(top_k=10)'",
    "score-text-systems": f"score {SYSTEMS} {REFERENCE} --references translations/reference-2.txt"
    " --metrics bleu,chrf,ter,rouge --resamples 200",
    "score-text-by-domain": f"score translations/systems/new.txt {REFERENCE} --metrics wer,cer,exact_match,token_f1"
    " --by translations/documents.tsv:domain --no-intervals",
    "score-own-scorer": f"score {SYSTEMS} {REFERENCE} --metrics own.py:Length,chrf --device cpu --resamples 200",
    "score-coco": "score detections/new.json --baseline detections/old.json --references detections/instances.json"
    " --metrics coco,voc --resamples 20",
    "run-classification": f"{RUN} --model own.py:sentiment --data reviews.tsv --target label --metrics accuracy,f1",
    "run-regression": f"{INLINE} --model own.py:Price --task regression --data houses.csv --target price"
    " --metrics mae,r2,own.py:Gap --by district --resamples 200",
    "run-generation": f"{INLINE} --model own.py:answer --task generation --data questions.jsonl --target answer"
    " --prompt 'Q: {question}' --stop ' more' --metrics exact_match,token_f1,own.py:Length",
    "run-suite": f"{INLINE} suite.yaml --resamples 200",
}


def output_of(name, tmp_path):
    folder = shutil.copytree(HERE / "inputs", tmp_path / "inputs")
    command = [sys.executable, "-m", "samescore", *shlex.split(COMMANDS[name]), "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=550)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout, object_hook=with_notes_counted)


def with_notes_counted(node):
    return node | {"notes": len(node["notes"])} if "notes" in node else node


def differences(found, golden, path="output"):
    if isinstance(golden, dict) and isinstance(found, dict):
        for key, value in golden.items():
            if key in found:
                yield from differences(found[key], value, f"{path}.{key}")
            else:
                yield f"{path}.{key} is missing"
    elif isinstance(golden, list) and isinstance(found, list) and len(found) == len(golden):
        for index, pair in enumerate(zip(found, golden, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif repr(found) != repr(golden):  # Unlike ==, repr tells 1 from 1.0 and 0.0 from -0.0.
        yield f"{path} is {found!r}, but was {golden!r}"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_prints_what_the_first_release_printed(name, tmp_path):
    golden = json.loads((HERE / "golden" / f"{name}.json").read_text(encoding="utf-8"))
    assert list(differences(output_of(name, tmp_path), golden)) == []


def test_only_an_added_key_is_no_difference():
    golden = {"scores": [0.3]}
    assert not list(differences({"scores": [0.3], "new": 1}, golden))
    for changed in ({}, {"scores": [0.1 + 0.2]}, {"scores": [0.3, 0.3]}, {"scores": None}):
        assert list(differences(changed, golden))
