"""Two ranks under Accelerate and under the Trainer."""

import itertools

import pytest

from tests.integrations.running import as_under_torchrun, refusal, run_example
from tests.ranks import run_ranks

pytestmark = pytest.mark.slow

SIZES = range(1, 14)
SETTINGS = {
    "default": {},
    "split": {"split_batches": True},
    "uneven": {"even_batches": False},
    "dispatched": {"dispatch_batches": True},
    "dispatched and split": {"dispatch_batches": True, "split_batches": True},
}


def stream_of(items):
    from torch.utils.data import IterableDataset

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(items)

    return Stream()


def under_accelerate():
    """A sample is a number, so the mean tells which samples were counted."""
    import torch
    from accelerate.data_loader import prepare_data_loader
    from torch.utils.data import DataLoader, DistributedSampler

    from samescore.integrations.accelerate import LoaderEvaluator

    def scored(loader, *, named=False, epochs=1, steps=None, repeat=1, **settings):
        loader = prepare_data_loader(loader, torch.device("cpu"), put_on_device=True, **settings)
        evaluator = LoaderEvaluator("mean", loader)
        for _ in range(epochs):
            for batch in itertools.islice(loader, steps):
                evaluator.add(batch.repeat(repeat).double(), ids=batch if named else None)
        result = evaluator.compute()
        return [result.count, result["mean"], *result.notes]

    found = {
        name: [scored(DataLoader(range(size), 4), **settings) for size in SIZES]
        for name, settings in SETTINGS.items()
    }
    return found | {
        "stream": [scored(DataLoader(stream_of(range(size)), 4)) for size in SIZES],
        "named stream": [
            scored(DataLoader(stream_of(range(size)), 4), named=True, dispatch_batches=False)
            for size in SIZES
        ],
        "subset": [scored(DataLoader(range(99), 4, sampler=range(size))) for size in SIZES],
        "left early": scored(DataLoader(range(13), 2), steps=1),
        "refusals": [
            refusal(scored, DataLoader(range(11), 4, drop_last=True)),
            refusal(scored, DataLoader(stream_of(range(5)), 4), dispatch_batches=False),
            refusal(scored, DataLoader(range(5), batch_sampler=[[0], [1, 2], [3, 4]])),
            refusal(scored, DataLoader(range(5), 4), epochs=2),
            refusal(scored, DataLoader(range(5), 4), repeat=2),
            refusal(LoaderEvaluator, "mean", DataLoader(range(5))),
            refusal(scored, DataLoader(range(9), 2, sampler=DistributedSampler(range(9)))),
        ],
    }


def under_the_trainer(folder):
    import torch
    import transformers
    from sklearn.metrics import matthews_corrcoef

    from samescore.integrations.transformers import ScoringTrainer

    torch.manual_seed(0)
    small = {"vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    bert = transformers.BertConfig(intermediate_size=8, initializer_range=1.0, num_labels=3, **small)
    classifier = transformers.BertForSequenceClassification(bert).eval()
    tokens, labels = torch.randint(1, 9, (21, 5)), torch.randint(3, (21,))
    items = [{"input_ids": row, "labels": label} for row, label in zip(tokens, labels, strict=True)]
    predicted = classifier(tokens).logits.argmax(1)

    def trainer(model=classifier, settings=(), **options):
        arguments = transformers.TrainingArguments(
            folder, per_device_eval_batch_size=4, use_cpu=True, **dict(settings)
        )
        return ScoringTrainer(model=model, args=arguments, **{"metrics": ["accuracy", "mcc"]} | options)

    plain, gathered = trainer(), []
    gather = plain.gather_function
    plain.gather_function = lambda tensor: gathered.append(tensor.ndim) or gather(tensor)
    found = {"expected": [(predicted == labels).sum().item() / 21, matthews_corrcoef(labels, predicted)]}
    found |= {"plain": plain.evaluate(items)["eval_mcc"], "gathered": list(gathered)}
    found["several"] = plain.evaluate({"few": items[:3], "stream": stream_of(items)})["eval_stream_accuracy"]
    found["predict"] = plain.predict(items).predictions.argmax(1).tolist() == predicted.tolist()
    found["counts"] = {prefix: result.count for prefix, result in plain.results.items()}
    found["unlabelled"] = len(plain.predict([{"input_ids": row} for row in tokens]).predictions)
    both = trainer(compute_metrics=lambda output: {"rows": len(output.predictions)}).evaluate(items)
    found["beside compute_metrics"] = [both["eval_rows"], both["eval_accuracy"]]
    found["dropping"] = refusal(trainer(settings={"dataloader_drop_last": True}).evaluate, items)

    settings = {"eval_strategy": "epoch", "save_strategy": "best", "metric_for_best_model": "accuracy"}
    learner = trainer(settings=settings | {"num_train_epochs": 1}, train_dataset=items, eval_dataset=items)
    learner.train()
    found["best"] = learner.state.best_metric == learner.results["eval"]["accuracy"]

    language_model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **small)
    )
    targets = torch.where(torch.arange(5) <= 1 + torch.arange(21)[:, None] % 4, tokens, -100)
    loss = language_model.eval()(tokens, labels=targets).loss
    texts = [{"input_ids": row, "labels": target} for row, target in zip(tokens, targets, strict=True)]
    scores = trainer(
        language_model,
        metrics="perplexity(scores=logits, ignore_index=-100)",
        read=lambda logits, labels, inputs: (logits[:, :-1], labels[:, 1:]),
    ).evaluate(texts)

    class Generating(ScoringTrainer, transformers.Seq2SeqTrainer):
        pass

    t5 = transformers.T5Config(
        vocab_size=9, d_model=8, d_ff=8, num_layers=1, num_heads=1, decoder_start_token_id=7
    )
    generating = Generating(
        model=transformers.T5ForConditionalGeneration(t5),
        args=transformers.Seq2SeqTrainingArguments(folder, predict_with_generate=True, use_cpu=True),
        metrics="mean",
        read=lambda generated, labels, inputs: {"prediction": generated[:, 0].double()},
    )
    found["generated"] = [
        generating.evaluate(texts, max_length=4)["eval_mean"],
        generating.results["eval"].count,
    ]
    return found | {"perplexity": [scores["eval_perplexity"], loss.exp().item()]}


def on_two_ranks(folder):
    as_under_torchrun()
    printed = [run_example("accelerate_loop.py"), run_example("hf_trainer.py")]
    return {"printed": printed, "accelerate": under_accelerate(), "trainer": under_the_trainer(folder)}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("trainer"))
    first, second = run_ranks(on_two_ranks, 2, init=False, limit=400, folder=folder).values
    assert first | {"printed": ""} == second | {"printed": ""}
    return first


@pytest.mark.parametrize("case", [*SETTINGS, "stream", "named stream", "subset"])
def test_a_prepared_loader_counts_each_sample_once_at_any_size(found, case):
    assert found["accelerate"][case] == [[size, (size - 1) / 2] for size in SIZES]


def test_a_loop_that_is_left_early_gets_a_note(found):
    count, mean, note = found["accelerate"]["left early"]
    assert (count, mean) == (4, 1.5)
    assert "score of a part" in note


def test_what_could_miscount_is_refused(found):
    words = [
        "leaves out 3",
        "sample's ids",
        "sample's ids",
        "reset()",
        "4 items but",
        "plain DataLoader",
        "out again",
    ]
    for message, expected in zip(found["accelerate"]["refusals"], words, strict=True):
        assert expected in message
    assert "leaves out 5" in found["trainer"]["dropping"]


def test_the_trainer_scores_as_scikit_learn_on_one_process(found):
    trainer = found["trainer"]
    assert [trainer["several"], trainer["plain"]] == pytest.approx(trainer["expected"], abs=1e-15)
    assert trainer["counts"] == {"eval": 21, "eval_few": 3, "eval_stream": 21, "test": 21}


def test_the_trainer_gathers_only_its_losses(found):
    assert found["trainer"]["gathered"] == [1, 1, 1]  # One vector for each step; logits have two axes.


def test_predict_compute_metrics_and_the_best_model_work_as_before(found):
    trainer = found["trainer"]
    assert (trainer["predict"], trainer["unlabelled"], trainer["best"]) == (True, 21, True)
    assert trainer["beside compute_metrics"] == [21, trainer["expected"][0]]


def test_it_extends_the_trainer_that_generates(found):
    assert found["trainer"]["generated"] == [7, 21]  # Every sequence begins with the decoder's start token.


def test_perplexity_is_that_of_all_tokens_together(found):
    ours, models = found["trainer"]["perplexity"]
    assert ours == pytest.approx(models, rel=1e-5)


def test_the_examples_count_each_sample_once(found):
    assert all("count=101" in printed for printed in found["printed"])
