"""A distributed evaluation as it is written for MMEval. Only the import of `Accuracy` has changed.

torchrun --nproc-per-node 3 examples/mmeval_tutorial.py
"""

import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from samescore.integrations.mmeval import Accuracy  # It was: from mmeval import Accuracy


def make_task():
    """A classifier and 1,001 samples, a number that the sampler must pad for 2, 3 or 4 ranks."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 10), torch.nn.Softmax(dim=1))
    features = 4 * torch.randn(1001, 16)
    return model, TensorDataset(features, torch.multinomial(model(features), 1)[:, 0])


def main():
    if "RANK" in os.environ and not dist.is_initialized():
        dist.init_process_group("gloo")
    model, dataset = make_task()
    sampler = DistributedSampler(dataset) if dist.is_initialized() else None

    accuracy = Accuracy(topk=(1, 3), dist_backend="torch_cpu")
    with torch.no_grad():
        for features, labels in DataLoader(dataset, batch_size=64, sampler=sampler):
            accuracy.add(model(features), labels)
    print(accuracy.compute(size=len(dataset)))
    accuracy.reset()


if __name__ == "__main__":
    main()
