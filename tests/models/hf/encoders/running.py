"""Runs a suite's entry through the command, on one worker and on two."""

import json
import subprocess
import sys

from tests.ranks import clean_environment

NER, READER = "dslim/bert-base-NER", "distilbert/distilbert-base-cased-distilled-squad"
MINILM, WHISPER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"


def run(folder, models, datasets, workers=1):
    """For each dataset, its result, and its table of samples as columns."""
    from pyarrow import parquet

    (folder / "suite.yaml").write_text(json.dumps({"models": models, "datasets": datasets}))
    out = folder / f"on-{workers}"
    where = ["--executor", "inline"] if workers == 1 else ["--workers", str(workers)]
    flags = [*where, "--threads", "1", "--out", str(out), "--json"]
    command = [sys.executable, "-m", "samescore", "run", "suite.yaml", *flags]
    done = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads((out / "results.json").read_text())["results"]
    return {
        each["dataset"]: (each, parquet.read_table(out / each["samples"]["file"]).to_pydict())
        for each in results
    }


def on_one_and_two_workers(folder, models, datasets):
    one, two = (run(folder, models, datasets, workers) for workers in (1, 2))
    assert one.keys() == datasets.keys()
    for name, (result, samples) in one.items():
        assert (result["scores"], samples) == (two[name][0]["scores"], two[name][1])
    return one
