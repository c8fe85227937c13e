"""Two ranks under Lightning's DDP. A sample is a number, so the mean tells which samples were counted."""

import subprocess
import sys

import pytest

import samescore as ss
from tests.integrations.running import as_under_torchrun, refusal, run_example
from tests.ranks import clean_environment, run_ranks

pytestmark = pytest.mark.slow


def on_two_ranks(folder):
    as_under_torchrun()
    import lightning
    import torch
    from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
    from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

    from samescore.integrations.lightning import ScoringCallback

    class Module(lightning.LightningModule):
        def __init__(self, step):
            super().__init__()
            self.weight, self.step, self.seen = torch.nn.Parameter(torch.zeros(())), step, []

        def training_step(self, batch):
            output = self.step(self, batch)
            return (output if isinstance(output, dict) else {}) | {"loss": self.weight * 0}

        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            return self.step(self, batch)

        test_step = validation_step

        def on_validation_epoch_end(self):
            self.seen.append(
                [[each.count, len(each.notes)] for each in self.trainer.callbacks[0].results.values()]
            )

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(7))

    def trainer(*callbacks, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        quiet["enable_checkpointing"] = any(isinstance(each, ModelCheckpoint) for each in callbacks)
        return lightning.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", callbacks=list(callbacks), **quiet, **options
        )

    def loader(size, batch_size=2, **options):
        return DataLoader(range(size), batch_size, **options)

    def plain(module, batch):
        return {"prediction": batch.double(), "loss": 0}

    def named(module, batch):
        return {"prediction": batch.double(), "ids": batch}

    def scored(loaders, step=plain, metrics="mean", stage="validate", **options):
        scoring = ScoringCallback(metrics)
        logged = getattr(trainer(scoring, **options), stage)(Module(step), loaders, verbose=False)
        return {"counts": [each.count for each in scoring.results.values()], "logged": logged[0]}

    found = {"printed": run_example("lightning_ddp.py")}
    found["sizes"] = scored([loader(size, batch_size) for size in range(1, 10) for batch_size in (1, 3)])
    found["test"] = scored(loader(7), lambda _, batch: (batch / 1, batch * 0), "mse", "test")
    found["some loaders"] = scored({"a": loader(4), "b": loader(7)}, metrics={1: "mean"})
    found["masked"] = scored(loader(7), lambda _, batch: {"prediction": batch / 1, "mask": batch != 6})
    found["limited"] = scored(loader(11), limit_val_batches=2)
    found["limit not reached"] = scored(loader(7), limit_val_batches=2)
    found["shuffled"] = scored(loader(7, sampler=DistributedSampler(range(7), shuffle=True)))
    found["subset"] = scored(loader(20, sampler=[2, 4, 12]))
    found["stream"] = scored(DataLoader(Stream(), 2), named)
    sharded = DataLoader(range(7), batch_sampler=ss.ShardSampler(7, 2))
    found["sharded"] = scored(sharded, use_distributed_sampler=False)

    module = Module(lambda module, batch: {"prediction": batch.double() + [0, 5, 1][module.current_epoch]})
    best = ModelCheckpoint(folder, monitor="val_mean", mode="max")
    trainer(ScoringCallback("mean"), best, max_epochs=3).fit(module, loader(4), loader(11))
    found["fit"] = {"seen": module.seen, "score": best.best_model_score.item(), "path": best.best_model_path}
    found["fit"]["last"] = module.trainer.callback_metrics["val_mean"].item()
    found["undefined"] = str(scored(loader(7), lambda _, batch: (batch * 0, batch % 2), "mcc")["logged"])

    def fitted(step, scoring, *others, train=None, resume=None, **options):
        fit = trainer(scoring, *others, num_sanity_val_steps=0, **{"max_epochs": 2} | options)
        fit.fit(Module(step), loader(7) if train is None else train, loader(5), ckpt_path=resume)
        return {
            "logged": {key: value.item() for key, value in fit.callback_metrics.items()},
            "bar": sorted(fit.progress_bar_metrics),
            "epochs": fit.current_epoch,
            "count": scoring.train_result and scoring.train_result.count,
        }

    def heads(module, batch):
        prediction = {"number": batch.double() + module.current_epoch, "loss": torch.tensor(3.0)}
        return {"prediction": prediction}

    def one_class_at_first(module, batch):
        return {"prediction": batch % 2 * (module.current_epoch > 0), "target": batch % 2}

    def sliced(module, batch):
        return {"prediction": batch * 0, "target": batch % 2, "slices": {"low": batch < 1}}

    both = {"number": "mean", "loss": "mean"}
    found["training"] = fitted(heads, ScoringCallback(both, train=True, prefix="{stage}/"))
    found["dropping"] = fitted(plain, ScoringCallback("mean", train=True), train=loader(10, drop_last=True))
    stepwise = ScoringCallback({"loss": "mean"}, train=True, on_step=True, prog_bar=True)
    found["steps"] = fitted(heads, stepwise, train=loader(8), limit_val_batches=0)
    every = ModelCheckpoint(f"{folder}/steps", "{step}", every_n_train_steps=1, save_top_k=-1)
    fitted(plain, ScoringCallback("mean", train=True), every, max_epochs=1)
    found["resumed"] = [
        fitted(plain, ScoringCallback("mean", train=True), resume=f"{folder}/steps/step={step}.ckpt")["count"]
        for step in (1, 2)
    ]
    found["parts"] = fitted(sliced, ScoringCallback("recall", slices=True, per_class=True, prog_bar=True))
    found["stopping"] = [
        fitted(
            one_class_at_first,
            ScoringCallback("mcc", **options),
            EarlyStopping("val_mcc", mode="max"),
            max_epochs=3,
        )["epochs"]
        for options in ({}, {"undefined": 0}, {"undefined": {"mcc": -1}})
    ]

    found["refusals"] = [
        refusal(scored, loader(9, drop_last=True)),
        refusal(scored, DataLoader(Stream(), 2)),
        refusal(scored, loader(7), use_distributed_sampler=False),
        refusal(scored, loader(7), lambda _, batch: {"prediction": batch.repeat(3) / 1}),
        refusal(scored, loader(7), lambda _, batch: {"logits": batch}),
        refusal(fitted, plain, ScoringCallback("mean", undefined={"val_mean": 0})),
        refusal(ScoringCallback, "mean", on_step=True),
        refusal(ScoringCallback, "mean", train=True, prefix="val/"),
        refusal(ScoringCallback, "mean", undefined=None),
    ]
    return found


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("checkpoints"))
    first, second = run_ranks(on_two_ranks, 2, init=False, limit=400, folder=folder).values
    assert first | {"printed": ""} == second | {"printed": ""}
    return first


def test_each_of_many_loaders_counts_its_samples_once(found):
    sizes = [size for size in range(1, 10) for _ in range(2)]
    logged = {f"val_mean/dataloader_idx_{number}": (size - 1) / 2 for number, size in enumerate(sizes)}
    assert found["sizes"] == {"counts": sizes, "logged": logged}


@pytest.mark.parametrize(
    ("case", "count", "logged"),
    [
        ("test", 7, {"test_mse": (1 + 4 + 9 + 16 + 25 + 36) / 7}),
        ("some loaders", 7, {"val_mean/dataloader_idx_1": 3}),
        ("masked", 6, {"val_mean": 2.5}),
        ("limited", 8, {"val_mean": 3.5}),
        ("limit not reached", 7, {"val_mean": 3}),
        ("shuffled", 7, {"val_mean": 3}),
        ("subset", 3, {"val_mean": 6}),
        ("stream", 7, {"val_mean": 3}),
        ("sharded", 7, {"val_mean": 3}),
    ],
)
def test_padding_is_left_out(found, case, count, logged):
    assert found[case] == {"counts": [count], "logged": logged}


def test_the_sanity_check_is_noted_as_partial_and_leaks_into_no_epoch(found):
    assert found["fit"]["seen"] == [[[8, 1]], [[11, 0]], [[11, 0]], [[11, 0]]]


def test_model_checkpoint_keeps_the_best_epoch(found):
    assert (found["fit"]["score"], found["fit"]["last"]) == (5 + 5, 5 + 1)
    assert "epoch=1" in found["fit"]["path"]


def test_an_undefined_score_is_logged_as_nan(found):
    assert found["undefined"] == "{'val_mcc': nan}"


def test_a_stand_in_keeps_early_stopping_from_ending_a_run_whose_first_epoch_has_one_class(found):
    assert found["stopping"] == [1, 3, 3]


def test_training_scores_heads_and_a_loss_for_each_epoch_without_the_padding(found):
    logged = {"train/number": 3 + 1, "train/loss": 3, "val/number": 2 + 1, "val/loss": 3}
    assert found["training"] == {"logged": logged, "bar": [], "epochs": 2, "count": 7}


def test_training_may_drop_its_last_batch_and_resume_within_an_epoch(found):
    assert (found["dropping"]["count"], found["resumed"]) == (8, [7, 7])


def test_the_progress_bar_shows_each_training_step(found):
    assert found["steps"]["logged"] == {"train_loss": 3, "train_loss_step": 3}
    assert found["steps"]["bar"] == ["train_loss", "train_loss_step"]


def test_slices_and_classes_are_logged_but_stay_off_the_progress_bar(found):
    assert found["parts"]["bar"] == ["val_recall"]
    assert found["parts"]["logged"] == {
        "val_recall": 0.5,
        "val_recall_low_False": 0.5,
        "val_recall_low_True": 1,
        "val_recall_class_0": 1,
        "val_recall_class_1": 0,
    }


def test_the_callback_works_under_lightnings_other_name():
    script = """
import pytorch_lightning as pl, torch
from samescore.integrations.lightning import ScoringCallback

class Module(pl.LightningModule):
    def test_step(self, batch):
        return batch, batch % 2

trainer = pl.Trainer(accelerator="cpu", logger=False, callbacks=ScoringCallback("accuracy"))
assert trainer.test(Module(), torch.utils.data.DataLoader(range(5), 2)) == [{"test_accuracy": 2 / 5}]
"""
    subprocess.run([sys.executable, "-c", script], env=clean_environment(), check=True, timeout=300)


def test_bad_options_and_what_could_miscount_are_refused(found):
    words = [
        "drop_last=True",
        "sample's ids",
        "sample's ids",
        "2 items but the prediction has 6",
        "keys ['logits']",
        "undefined has 'val_mean'",
        "needs train=True",
        "tells training from validation",
        "undefined is None",
    ]
    for message, expected in zip(found["refusals"], words, strict=True):
        assert expected in message


def test_the_example_counts_each_sample_once(found):
    assert "count=101" in found["printed"]
