"""What a page takes its reader to have already: a model, a dataset, a file.

Each generator is named after its topic. Before it yields, it puts into `names` what the page's Python may use.
Afterwards it checks what the page has put there, and uses what the page only sets up.
"""

import json
from pathlib import Path

import pytest

import samescore as ss


def _classifier(size=9):
    import torch

    torch.manual_seed(0)
    return torch.nn.Linear(4, 3), [(torch.randn(4), label % 3) for label in range(size)]


def launching(names):
    names["model"], names["dataset"] = _classifier()
    yield
    assert names["result"].count == 9


def model_parallelism(names):
    import torch

    model, labelled = _classifier()
    names |= {
        "ss": ss,
        "model": model,
        "datasets": {"cola": labelled, "sst2": labelled, "stsb": [(x, y / 2) for x, y in labelled]},
        "steps": dict.fromkeys(["cola", "sst2"], lambda model, batch: (model(batch[0]), batch[1]))
        | {"stsb": lambda model, batch: (model(batch[0])[:, 0], batch[1])},
        "shard": (0, 1),
    }
    yield
    assert names["counts"]["total"] == 9
    questions = [(torch.eye(4)[:3].roll(answer, 0), answer) for answer in range(3)]
    assert (
        ss.evaluate(lambda tokens: tokens[:, 0], questions, "accuracy", step=names["choose"])["accuracy"] == 1
    )


def torchmetrics(names):
    import torch
    from torchmetrics.regression import ConcordanceCorrCoef
    from torchmetrics.retrieval import RetrievalMRR

    dataset = [
        (torch.tensor(x), torch.tensor(y)) for x, y in [(1.0, 1.5), (2.0, 1.0), (3.0, 3.5), (5.0, 4.0)]
    ]
    names |= {
        "ConcordanceCorrCoef": ConcordanceCorrCoef,
        "RetrievalMRR": RetrievalMRR,
        "model": torch.nn.Identity(),
        "dataset": dataset,
        "loader": torch.utils.data.DataLoader(dataset, batch_size=2),
        "scores": [0.9, 0.2, 0.4, 0.6],
        "relevant": [1, 0, 1, 0],
        "queries": [0, 0, 1, 1],
    }
    yield
    assert names["result"]["concordance_corr_coef"] == pytest.approx(names["metric"].compute().item())
    assert names["evaluator"].compute()["retrieval_mrr"] == (1 + 1 / 2) / 2


def lightning(names):
    import torch
    from lightning import LightningModule, Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint

    names |= {
        "Trainer": lambda **options: Trainer(accelerator="cpu", **options),
        "ModelCheckpoint": ModelCheckpoint,
        "cross_entropy": torch.nn.functional.cross_entropy,
        "mse_loss": torch.nn.functional.mse_loss,
    }
    yield

    class Module(LightningModule):
        validation_step = names["validation_step"]

        def forward(self, x):
            return x

    loader = torch.utils.data.DataLoader([(1, 1), (0, 0), (0, 1), (1, 1)], batch_size=3)
    alone = Trainer(accelerator="cpu", devices=1, logger=False, callbacks=[names["scoring"]])
    assert (
        alone.validate(Module(), loader)[0]["val_accuracy"] == names["scoring"].results[0]["accuracy"] == 0.75
    )

    class TwoHeads(LightningModule):
        training_step = names["training_step"]

        def __init__(self):
            super().__init__()
            self.shift = torch.nn.Parameter(torch.ones(()))

        def forward(self, x):
            return x, x[:, 0] + self.shift

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    people = torch.utils.data.DataLoader([(torch.tensor([1.0, 0.0]), 0, torch.tensor(5.0))] * 3, batch_size=2)
    alone = Trainer(accelerator="cpu", max_epochs=1, logger=False, callbacks=[names["training"]])
    alone.fit(TwoHeads(), people)
    assert set(alone.callback_metrics) == {"train/kind_accuracy", "train/kind_f1", "train/age", "train/loss"}
    assert alone.callback_metrics["train/age"] == names["training"].train_result["age"] == 5 - (1 + 1)


def trainer_and_accelerate(names):
    import torch
    import transformers as hf
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState
    from sklearn.metrics import matthews_corrcoef

    class Gathered(list):
        def add_batch(self, predictions, labels):
            self.extend((predictions == labels).tolist())

    torch.manual_seed(0)
    config = {"vocab_size": 7, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    rows = torch.randint(1, 7, (9, 4))
    dev = [{"input_ids": tokens, "labels": tokens[0] % 2} for tokens in rows]
    names |= {
        "Trainer": hf.Trainer,
        "matthews_corrcoef": matthews_corrcoef,
        "args": hf.TrainingArguments("trained", use_cpu=True),
        "model": hf.BertForSequenceClassification(hf.BertConfig(**config)),
        "language_model": hf.LlamaForCausalLM(hf.LlamaConfig(intermediate_size=8, **config)),
        "dev": dev,
        "texts": [{"input_ids": tokens, "labels": tokens} for tokens in rows],
        "accelerator": (accelerator := Accelerator(cpu=True)),
        "loader": accelerator.prepare(torch.utils.data.DataLoader(dev, batch_size=4)),
        "metric": Gathered(),
    }
    try:
        yield
        assert names["result"].details["accuracy"] == {"correct": sum(names["metric"]), "total": 9}
        # An untrained model spreads its bets evenly over the seven tokens.
        assert names["trainer"].evaluate()["eval_perplexity"] == pytest.approx(7, rel=0.1)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def graphs(names):
    import torch
    from torch_geometric.data import Data

    nodes = torch.arange(12)
    edges = torch.stack([nodes, nodes.roll(1)])
    data = Data(torch.eye(3)[nodes % 3], edges, torch.ones(12, 1), y=nodes % 3, test_mask=nodes >= 5)
    names |= {"data": data, "model": lambda x, *edges: x, "test_nodes": nodes[5:], "device": "cpu"}
    yield
    assert names["result"].details["accuracy"] == {"correct": 7, "total": 7}


def suite_files():
    """The files that the examples of suites name, beyond those in examples/."""
    import soundfile
    from PIL import Image

    def lines(name, *rows):
        Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    sums = [{"question": f"What is {n} + 1?", "answer": str(n + 1)} for n in range(5)]
    lines("test.jsonl", *sums[:2])
    lines("train.jsonl", *sums[2:])
    lines("valid.jsonl", {"goal": "To dry a plate,", "sol1": "wipe it.", "sol2": "rinse it."})
    lines("valid-labels.lst", 0)
    lines("articles.jsonl", {"text": "The old bridge will be closed in May."})
    Path("pairs.tsv").write_text("first\tsecond\tscore\nA red kite.\tA kite.\t4.2\nSoup.\tA hill.\t0.4\n")
    lines("sentences.jsonl", {"tokens": ["Ada", "left"], "ner_tags": ["B-PER", "O"]})
    lines("squad.jsonl", {"question": "Who left?", "context": "Ada left.", "answers": {"text": ["Ada"]}})
    Path("calls.csv").write_text("file,transcript\ncall.wav,good morning\n")
    soundfile.write("call.wav", [0.0] * 1600, 16000)
    for folder in ("annotations", "val2017", "tables"):
        Path(folder).mkdir(exist_ok=True)
    Image.new("RGB", (8, 8)).save("val2017/street.png")
    objects = {
        "images": [{"id": 1, "file_name": "street.png", "width": 8, "height": 8}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 4, "bbox": [1, 1, 4, 4], "area": 16}],
        "categories": [{"id": 4, "name": "motorcycle"}],
    }
    lines("annotations/instances_val2017.json", objects)
    Path("weights.onnx").touch()
    Path("model.py").write_text("class Classifier: ...\nclass Net: ...\n")
