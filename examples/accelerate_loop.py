"""An evaluation loop under Accelerate, on 101 samples and without `gather_for_metrics`.

torchrun --nproc-per-node 2 examples/accelerate_loop.py
"""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

from samescore.integrations.accelerate import LoaderEvaluator


def main():
    accelerator = Accelerator(cpu=True)
    torch.manual_seed(0)
    x, model = torch.randn(101, 8), torch.nn.Linear(8, 3)
    noisy_labels = (model(x) + 0.3 * torch.randn(101, 3)).argmax(1)
    model, loader = accelerator.prepare(model, DataLoader(TensorDataset(x, noisy_labels), batch_size=16))

    evaluator = LoaderEvaluator(["accuracy", "mcc"], loader)
    with torch.no_grad():
        for features, labels in loader:
            evaluator.add(model(features), labels)
    result = evaluator.compute()
    accelerator.print(repr(result))


if __name__ == "__main__":
    main()
