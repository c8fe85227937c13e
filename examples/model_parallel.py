"""GLUE-style scores from a model that is split over ranks, equal to those of one process.

    torchrun --nproc-per-node 4 examples/model_parallel.py [--glue FOLDER] [--piqa FOLDER] [--out FOLDER]

Splitting a matrix product changes the order of its additions, and so in general its last bits. This model's
weights are small random integers and its features are word counts, so float32 holds every partial sum exactly
and the order cannot matter. The model is untrained: its scores are near chance.
"""

import argparse
import json
import random
import tempfile
import zlib
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import samescore as ss

FEATURES, WIDTH = 64, 16
METRICS = {
    "cola": ["accuracy", "mcc"],
    "sst2": ["accuracy"],
    "stsb": ["pearson", "spearman"],
    "choice": ["accuracy"],
}


class Model(nn.Module):
    """Gives each text two numbers."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(FEATURES, WIDTH, bias=False), nn.Linear(WIDTH, 2, bias=False)
        generator = torch.Generator().manual_seed(0)
        for weight in self.parameters():
            weight.data = torch.randint(-3, 4, weight.shape, generator=generator).float()

    def forward(self, features):
        return self.down(self.up(features).relu())


class Stage(nn.Module):
    """One half of the model in a pipeline of two. The first half has no output."""

    def __init__(self, model, mesh):
        super().__init__()
        self.group, self.is_first = mesh.get_group(), mesh.get_local_rank() == 0
        self.layer = model.up if self.is_first else model.down

    def forward(self, features):
        if self.is_first:
            dist.send(self.layer(features).relu(), dist.get_global_rank(self.group, 1), self.group)
            return None
        hidden = features.new_empty(len(features), WIDTH)
        dist.recv(hidden, dist.get_global_rank(self.group, 0), self.group)
        return self.layer(hidden)


def classify(model, batch):
    features, label = batch
    output = model(features)
    return None if output is None else (output, label)


def regress(model, batch):
    features, score = batch
    output = model(features)
    return None if output is None else (output[:, 0], score)


def choose(model, batch):
    """The options fold into the batch for the model, and unfold again so that a question is one sample."""
    features, label = batch
    output = model(features.flatten(0, 1))
    return None if output is None else (output[:, 0].reshape(features.shape[:2]), label)


def score(model, datasets, **where):
    steps = {"cola": classify, "sst2": classify, "stsb": regress, "choice": choose}
    return ss.evaluate(
        model, datasets, METRICS, step=steps, batch_size=16, device="cpu", progress=False, **where
    )


def data_by(other, datasets, out):
    mesh = init_device_mesh("cpu", (dist.get_world_size() // 2, 2), mesh_dim_names=("data", other))
    if other == "tensor":
        model = parallelize_module(Model(), mesh[other], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    else:
        model = Stage(Model(), mesh[other])
    shard = mesh["data"].get_local_rank(), mesh["data"].size()
    return score(model, datasets, shard=shard, lockstep=True, predictions=out / f"{other}.jsonl")


def report(result):
    parts = result.by("dataset")
    counts = {name: part.details["accuracy"] for name, part in parts.items() if "accuracy" in part}
    counts["overall"] = {key: sum(each[key] for each in counts.values()) for key in ("correct", "total")}
    for name, each in counts.items():
        print(
            f"{name}: correct / total = {each['correct']} / {each['total']} = {each['correct'] / each['total']:.2%}"
        )
    pearson, spearman = parts["stsb"]["pearson"], parts["stsb"]["spearman"]
    print(f"cola: mcc = {parts['cola']['mcc']:.4f}")
    print(f"stsb: pearson = {pearson:.4f}, spearman = {spearman:.4f}, mean = {(pearson + spearman) / 2:.4f}")


def counted(text):
    buckets = [zlib.crc32(word.encode()) % FEATURES for word in text.lower().split()]
    return torch.tensor(buckets, dtype=torch.int64).bincount(minlength=FEATURES).float()


def lines(path):
    return path.read_text(encoding="utf-8").rstrip("\n").split("\n")


def load(glue=None, piqa=None):
    """The real development sets where a folder is given, and else random text."""
    draw = random.Random(0)

    def text():
        return counted(" ".join(f"word{draw.randrange(200)}" for _ in range(8)))

    datasets = {
        "cola": [(text(), draw.randrange(2)) for _ in range(101)],
        "sst2": [(text(), draw.randrange(2)) for _ in range(37)],
        "stsb": [(text(), draw.uniform(0, 5)) for _ in range(75)],
        "choice": [(torch.stack([text() for _ in range(4)]), draw.randrange(4)) for _ in range(13)],
    }
    if glue:
        cola, sst2, stsb = (
            [line.split("\t") for line in lines(glue / task / "dev.tsv")]
            for task in ("CoLA", "SST-2", "STS-B")
        )
        datasets["cola"] = [(counted(row[3]), int(row[1])) for row in cola]
        datasets["sst2"] = [(counted(row[0]), int(row[1])) for row in sst2[1:]]
        datasets["stsb"] = [(counted(f"{row[7]} {row[8]}"), float(row[9])) for row in stsb[1:]]
    if piqa:
        questions = map(json.loads, lines(piqa / "valid.jsonl"))
        datasets["choice"] = [
            (
                torch.stack([counted(f"{each['goal']} {each[option]}") for option in ("sol1", "sol2")]),
                int(label),
            )
            for each, label in zip(questions, lines(piqa / "valid-labels.lst"), strict=True)
        ]
    return datasets


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--glue", type=Path, help="a folder with CoLA, SST-2 and STS-B")
    parser.add_argument("--piqa", type=Path, help="a folder with valid.jsonl and valid-labels.lst")
    parser.add_argument("--out", type=Path, default=tempfile.gettempdir(), help="where the predictions go")
    options = parser.parse_args()
    world = ss.init(device="cpu")
    if world.size % 2:
        parser.error("the model is split in two, so start an even number of ranks")
    datasets = load(options.glue, options.piqa)

    alone = score(Model(), datasets, comm="local")
    for other in ("tensor", "pipeline"):
        result = data_by(other, datasets, options.out)
        assert result == alone
        if world.rank == 0:
            print(f"{world.size // 2} x 2, data by {other}: the same result as one process")
            report(result)


if __name__ == "__main__":
    main()
