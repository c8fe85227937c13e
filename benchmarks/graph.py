"""What a batch of seed nodes costs in a large graph and in a smaller one with the same degrees."""

import time
from collections.abc import Callable, Iterator
from functools import partial

_DEGREE, _SEEDS, _FEATURES = 10, 64, 32


def report() -> Iterator[str]:
    import torch
    from torch_geometric.data import Data
    from torch_geometric.utils import k_hop_subgraph

    from samescore.integrations.graph import Neighbourhoods

    def peer(graph: Data, seeds: torch.Tensor) -> object:
        nodes, *_ = k_hop_subgraph(seeds, 2, graph.edge_index, relabel_nodes=True, num_nodes=graph.num_nodes)
        return graph.x[nodes]

    yield ""
    yield f"| graph | num_neighbors | indexing, once | edges for {_SEEDS} seeds | batch | PyG's k_hop_subgraph |"
    yield "|---|---|---|---|---|---|"
    torch.manual_seed(0)
    for size in (10_000, 1_000_000):
        graph = Data(x=torch.randn(size, _FEATURES), edge_index=torch.randint(size, (2, _DEGREE * size)))
        batches = torch.randperm(size)[: 21 * _SEEDS].split(_SEEDS)
        for num_neighbors in ([-1, -1], [10, 5]):
            start = time.process_time()
            neighbourhoods = Neighbourhoods(graph, num_neighbors)
            indexing = time.process_time() - start
            theirs = _median(partial(peer, graph), batches[:3]) if num_neighbors[0] < 0 else ""
            yield (
                f"| {size:,} nodes, {graph.num_edges:,} edges | {num_neighbors} | {indexing * 1e3:,.0f} ms "
                f"| {neighbourhoods(batches[0]).num_edges:,} | {_median(neighbourhoods, batches)} | {theirs} |"
            )


def _median(cut: Callable[..., object], batches: tuple[object, ...]) -> str:
    """Each batch has other seeds, so that none finds its neighbours in the cache."""
    times = []
    for seeds in batches:
        start = time.process_time()
        cut(seeds)
        times.append(time.process_time() - start)
    return f"{sorted(times)[len(times) // 2] * 1e3:,.1f} ms"
