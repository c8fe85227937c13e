"""Training, validation and test under Lightning's DDP, on 101 samples that two ranks cannot share evenly.

python examples/lightning_ddp.py
"""

import tempfile

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset

from samescore.integrations.lightning import ScoringCallback


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 3)

    def training_step(self, batch):
        x, y = batch
        logits = self.layer(x)
        return {"loss": torch.nn.functional.cross_entropy(logits, y), "prediction": logits, "target": y}

    def validation_step(self, batch):
        x, y = batch
        return self.layer(x), y

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)


def loader(size):
    x = torch.randn(size, 8)
    return DataLoader(TensorDataset(x, x[:, :3].argmax(1)), batch_size=16)


def main():
    torch.manual_seed(0)
    # MCC is undefined while the model predicts one class, and EarlyStopping would end the run at a NaN.
    scoring = ScoringCallback(["accuracy", "mcc"], train=True, prog_bar=True, undefined={"mcc": 0.0})
    with tempfile.TemporaryDirectory() as folder:
        best = ModelCheckpoint(folder, monitor="val_mcc", mode="max")
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=2,
            strategy="ddp",
            max_epochs=2,
            logger=False,
            callbacks=[scoring, best, EarlyStopping("val_mcc", mode="max")],
        )
        model = Classifier()
        trainer.fit(model, loader(256), loader(101))
        trainer.test(model, loader(101))
    trainer.print(f"best val_mcc: {best.best_model_score:.4f}; test: {scoring.results[0]!r}")


if __name__ == "__main__":
    main()
