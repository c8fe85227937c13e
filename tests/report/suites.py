"""A small suite whose models are right on known samples, so that every figure can be worked out by hand."""

from pathlib import Path

import yaml

from tests.report.folders import write_csv

SIZE = 40
MODELS = """
def right_below(limit):
    return lambda batch: [int(int(row) < limit + int(shift)) for row, shift in zip(batch["row"], batch["shift"])]

{definitions}
"""


def write_suite(limits, shifts=(0, -4), metrics=("accuracy", "accuracy"), name="suite"):
    """On the dataset `dN`, a model is right on the first `limit + shifts[N]` of 40 samples."""
    definitions = "\n".join(f"m{limit} = right_below({limit})" for limit in limits.values())
    Path(f"{name}_models.py").write_text(MODELS.format(definitions=definitions))
    datasets = {}
    for number, (shift, metric) in enumerate(zip(shifts, metrics, strict=True)):
        texts = [f"question {row}" for row in range(SIZE)]
        write_csv(f"d{number}.csv", row=range(SIZE), shift=[shift] * SIZE, text=texts, label=[1] * SIZE)
        entry = {"task": "classification", "data": f"d{number}.csv", "input": "text", "target": "label"}
        datasets[f"d{number}"] = entry | {"metrics": [metric]}
    models = {model: {"path": f"{name}_models.py:m{limit}"} for model, limit in limits.items()}
    tree = {"models": models, "datasets": datasets, "groups": {"all": list(datasets)}}
    Path(f"{name}.yaml").write_text(yaml.safe_dump(tree, sort_keys=False))
    return ["run", f"{name}.yaml", "--executor", "inline", "--device", "cpu"]
