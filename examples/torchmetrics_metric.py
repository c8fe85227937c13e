"""A torchmetrics metric beside a built-in one, on 101 samples and any number of ranks.

torchrun --nproc-per-node 2 examples/torchmetrics_metric.py
"""

import torch
from torchmetrics.regression import ConcordanceCorrCoef

import samescore as ss
from samescore.integrations.torchmetrics import TorchMetric


def main():
    world = ss.init()
    torch.manual_seed(0)
    x, model = torch.randn(101, 8), torch.nn.Linear(8, 1)
    noisy_targets = model(x).detach()[:, 0] + 0.3 * torch.randn(101)
    dataset = torch.utils.data.TensorDataset(x, noisy_targets)

    result = ss.evaluate(model, dataset, [TorchMetric(ConcordanceCorrCoef()), "pearson"], batch_size=16)
    if world.rank == 0:
        print(result)


if __name__ == "__main__":
    main()
