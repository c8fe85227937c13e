"""Exact scores inside your own loop. Run it alone, or with `torchrun --nproc-per-node 3 examples/own_loop.py`."""

import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import samescore as ss

world = ss.init()

torch.manual_seed(0)
labels = torch.randint(10, (1043,))
dataset = TensorDataset(torch.randn(1043, 10) + 2 * torch.eye(10)[labels], labels)
model = torch.nn.Identity().to(world.device)

# This sampler pads 1,043 samples to a multiple of the ranks. The evaluator knows which rows those are.
sampler = DistributedSampler(dataset, world.size, world.rank, shuffle=False)
evaluator = ss.Evaluator(["accuracy(top_k=(1, 5))", "f1", "mcc"], size=len(dataset), padding="interleaved")

with torch.inference_mode():
    for features, target in DataLoader(dataset, batch_size=64, sampler=sampler):
        evaluator.add(model(features.to(world.device)), target)

result = evaluator.compute()
if world.rank == 0:
    print(result.to_json())
