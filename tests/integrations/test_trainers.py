"""Against the real DGL and megatron-core, on four gloo ranks. `make test-trainers` installs them."""

import os

import pytest
import torch
import torch.distributed as dist

import samescore as ss
from tests.ranks import run_ranks

pytestmark = pytest.mark.frameworks

SIZE = 101


def dgl_loader():
    os.environ["DGLBACKEND"] = "pytorch"
    import dgl

    nodes = torch.arange(SIZE)
    graph, sampler = dgl.graph((nodes, nodes.roll(1))), dgl.dataloading.MultiLayerFullNeighborSampler(1)
    evaluator, rows = ss.Evaluator("accuracy", size=SIZE), 0
    for _, output_nodes, _ in dgl.dataloading.DataLoader(graph, nodes, sampler, batch_size=8, use_ddp=True):
        evaluator.add(output_nodes % 3 == 0, torch.ones_like(output_nodes), ids=output_nodes)
        rows += len(output_nodes)
    return {"rows": rows, **evaluator.compute().details["accuracy"]}


def megatron_groups(tensor, pipeline):
    """The model is a column-parallel identity, so each rank of a tensor group has half of the classes."""
    from megatron.core import ModelParallelConfig, parallel_state, tensor_parallel

    parallel_state.initialize_model_parallel(tensor, pipeline)
    config = ModelParallelConfig(tensor_model_parallel_size=tensor, use_cpu_initialization=True)
    layer = tensor_parallel.ColumnParallelLinear(
        4, 4, config=config, init_method=torch.nn.init.eye_, bias=False
    )

    def step(chunks, batch):
        part, _ = chunks[0](batch[0])
        parts = [torch.empty_like(part) for _ in range(tensor)]
        dist.all_gather(parts, part, group=parallel_state.get_tensor_model_parallel_group())
        return (torch.cat(parts, -1), batch[1]) if parallel_state.is_pipeline_last_stage() else None

    dataset = [(torch.eye(4)[number % 4], 0) for number in range(SIZE)]
    shard = parallel_state.get_data_parallel_rank(), parallel_state.get_data_parallel_world_size()
    result = ss.evaluate([layer], dataset, "accuracy", batch_size=8, step=step, shard=shard, lockstep=True)
    parallel_state.destroy_model_parallel()
    return result.details["accuracy"]


def megatron_layouts():
    return [megatron_groups(*layout) for layout in [(2, 1), (1, 2), (2, 2)]]


def test_the_nodes_that_dgls_loader_repeats_count_once():
    values = run_ranks(dgl_loader, 4, limit=300).values
    assert sum(each.pop("rows") for each in values) == 104
    assert values == [{"correct": len(range(0, SIZE, 3)), "total": SIZE}] * 4


def test_each_sample_counts_once_under_megatrons_tensor_and_pipeline_groups():
    right = {"correct": len(range(0, SIZE, 4)), "total": SIZE}
    assert run_ranks(megatron_layouts, 4, limit=300).values == [[right] * 3] * 4
