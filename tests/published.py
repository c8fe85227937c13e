"""Usage: make published. Runs whole benchmarks, prints our scores beside the published ones, and fails on a gap.

gpt2's figures are from lm-evaluation-harness's tracker, and Pythia's from its authors' repository.
"""

import sys
from pathlib import Path

import samescore as ss

ROOT = Path(__file__).resolve().parents[1]
PUBLISHED = {
    "EleutherAI/pythia-70m": {
        "lambada": {"accuracy": 0.18455, "perplexity": 142.43},
        "piqa": {"accuracy": 0.59467, "accuracy_norm": 0.59140},
        "arc_easy": {"accuracy": 0.37374, "accuracy_norm": 0.35017},
        "arc_challenge": {"accuracy": 0.18089, "accuracy_norm": 0.22099},
        "winogrande": {"accuracy": 0.52802},
    },
    "openai-community/gpt2": {"lambada": {"accuracy": 0.3256, "perplexity": 40.0554}},
}
#: What lm-eval gives in float32, where Pythia's own figure is far from that. docs/performance.md explains why.
IN_FLOAT32 = {
    ("pythia-70m", "lambada", "accuracy"): 0.2272,
    ("pythia-70m", "lambada", "perplexity"): 130.9624,
    ("pythia-70m", "arc_challenge", "accuracy"): 0.1749,
}


def main():
    gaps = 0
    print("| model | benchmark | score | published | samescore |\n|---|---|---|---|---|")
    for model, benchmarks in PUBLISHED.items():
        name = model.partition("/")[2]
        out = ROOT / "runs" / "published" / name
        run = ss.run(
            list(benchmarks), models={name: model}, data_dir=ROOT.parent / "shared/data/hub", out=out
        )
        for benchmark, scores in benchmarks.items():
            for key, published in scores.items():
                ours = run[name][benchmark][key]
                is_far = abs(ours - IN_FLOAT32.get((name, benchmark, key), published)) > 0.005 * max(
                    1, published
                )
                gaps += is_far
                print(
                    f"| {name} | {benchmark} | {key} | {published:.4f} | {ours:.4f}{' (gap)' * is_far} |",
                    flush=True,
                )
    return int(gaps > 0)


if __name__ == "__main__":
    sys.exit(main())
