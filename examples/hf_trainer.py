"""A Hugging Face Trainer that scores 101 samples batch by batch, without gathering their logits.

torchrun --nproc-per-node 2 examples/hf_trainer.py
"""

import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, TrainingArguments

from samescore.integrations.transformers import ScoringTrainer


def dataset(size):
    """The label says whether the first token is odd."""
    return [{"input_ids": tokens, "labels": tokens[0] % 2} for tokens in torch.randint(1, 7, (size, 4))]


def main():
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=7, hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer = ScoringTrainer(
            model=BertForSequenceClassification(config),
            args=TrainingArguments(
                folder,
                learning_rate=0.01,
                num_train_epochs=2,
                eval_strategy="epoch",
                save_strategy="no",
                use_cpu=True,
            ),
            train_dataset=dataset(256),
            eval_dataset=dataset(101),
            metrics=["accuracy", "mcc"],
        )
        trainer.train()
    trainer.accelerator.print(repr(trainer.results["eval"]))


if __name__ == "__main__":
    main()
