"""Node-level evaluation of PyTorch Geometric models. It needs neither pyg-lib nor torch-sparse."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samescore._arrays import as_array, kind, to_host
from samescore._errors import DeviceError, InputError
from samescore._loop.evaluate import evaluate
from samescore._loop.shard import is_count
from samescore._results.result import Result
from samescore._specs import Metrics
from samescore.integrations._libraries import library

_Data = library("torch_geometric.data", extra="graph").Data
_torch = library("torch", extra="graph")

__all__ = ["Neighbourhoods", "evaluate_nodes"]

_ALL = -1
_WORD = 2**32 - 1


class Neighbourhoods:
    """Cuts the subgraph that some seed nodes need out of a graph, at a cost that follows the subgraph's size.

    Called with seed nodes, it returns a `Data` like those of PyG's `NeighborLoader`: the first `batch_size`
    nodes are the seeds, `n_id` and `e_id` give the original nodes and edges, and all tensors of nodes and edges
    come along. What a seed sees within `len(num_neighbors)` hops does not depend on the other seeds.

    >>> import torch
    >>> from torch_geometric.data import Data
    >>> chain = Data(edge_index=torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]]), num_nodes=5)
    >>> Neighbourhoods(chain, [-1, -1])([4]).n_id.tolist()
    [4, 3, 2]

    Args:
        graph: A `Data` with an `edge_index`. Sampling happens on that tensor's device, and each attribute is
            read on its own. The edges are indexed once, here.
        num_neighbors: For each hop, how many incoming edges of a node to follow; -1 for all.
        seed: Decides, together with a node's number, which of its edges are followed.
    """

    def __init__(self, graph: Any, num_neighbors: Sequence[int], *, seed: int = 0) -> None:
        if not isinstance(graph, _Data) or graph.edge_index is None:
            raise InputError(
                f"The graph is a {type(graph).__name__} without an edge_index of its own. Pass a "
                "torch_geometric.data.Data that has one; for a HeteroData, its to_homogeneous()."
            )
        if not (
            isinstance(num_neighbors, Sequence)
            and all(is_count(each) or each == _ALL for each in num_neighbors)
        ):
            raise InputError(
                f"num_neighbors is {num_neighbors!r}, but it must list a number for each hop, such as [10, 5], "
                "or [-1, -1] for all neighbours."
            )
        if not (is_count(seed) and seed <= _WORD):
            raise InputError(f"seed is {seed!r}, but it must be an integer from 0 to 2**32 - 1.")
        self._graph, self._size = graph, int(graph.num_nodes)
        self._fan_outs, self._seed = [int(each) for each in num_neighbors], int(seed)
        edges = graph.edge_index
        edges = (
            edges.as_tensor() if hasattr(edges, "as_tensor") else edges
        ).long()  # It may be an EdgeIndex.
        if edges.numel() and not 0 <= edges.min() <= edges.max() < self._size:
            raise InputError(
                f"edge_index names nodes outside 0 to {self._size - 1:,}. Set the graph's num_nodes."
            )
        self._sources = edges[0]
        # A stable order lets each node add up its messages as it would in the whole graph.
        self._by_target = edges[1].argsort(stable=True)
        self._starts = _torch.nn.functional.pad(edges[1].bincount(minlength=self._size).cumsum(0), (1, 0))

    def __call__(self, seeds: Any) -> Any:
        return _Data(**self._cut(self._checked(seeds)))

    def _checked(self, nodes: Any) -> np.ndarray:
        """Node numbers on the host, from numbers or a mask."""
        array: np.ndarray = to_host(as_array(nodes, "nodes"))
        if kind(array) == "b" and array.shape == (self._size,):
            return np.flatnonzero(array)
        if array.ndim != 1 or (len(array) and kind(array) != "i"):
            raise InputError(
                f"nodes holds {array.dtype} in the shape {array.shape}. "
                f"Pass node numbers, or one bool for each of the {self._size:,} nodes."
            )
        outside = array[(array < 0) | (array >= self._size)]
        if len(outside):
            raise InputError(f"nodes holds {outside[0]}, but the graph's nodes are 0 to {self._size - 1:,}.")
        distinct, counts = np.unique(array, return_counts=True)
        if len(distinct) < len(array):
            raise InputError(f"nodes holds {distinct[counts > 1][0]} more than once. List each node once.")
        return array.astype(np.int64)

    def _cut(self, seeds: Any) -> dict[str, Any]:
        nodes, edges, edge_index = self._explore(_torch.as_tensor(seeds, device=self._starts.device))
        cut = {"edge_index": edge_index, "n_id": nodes, "e_id": edges}
        for name, value in self._graph:
            if name not in cut and _torch.is_tensor(value):
                rows = (
                    nodes
                    if self._graph.is_node_attr(name)
                    else edges
                    if self._graph.is_edge_attr(name)
                    else None
                )
                axis = self._graph.__cat_dim__(name, value)
                cut[name] = value if rows is None else value.index_select(axis, rows.to(value.device))
        return cut | {"num_nodes": len(nodes), "batch_size": len(seeds)}

    def _explore(self, seeds: Any) -> tuple[Any, Any, Any]:
        """The nodes and the edges within reach, and those edges between the places of those nodes."""
        # Where fan-outs differ, a node's edges depend on the hop at which a seed meets it. Then each seed gets
        # copies of its own, and the key of a node is its number plus a multiple of the graph's size.
        apart = self._size if len(set(self._fan_outs)) > 1 else 0
        known = frontier = seeds + apart * _torch.arange(len(seeds), device=seeds.device)
        edges, ends = [seeds.new_empty(0)], [seeds.new_empty(2, 0)]
        for fan_out in self._fan_outs:
            nodes = frontier % self._size
            owners, incoming = self._incoming(nodes, fan_out)
            sources = self._sources[incoming] + (frontier - nodes)[owners]
            edges.append(incoming)
            ends.append(_torch.stack([sources, frontier[owners]]))
            met = sources.unique()
            frontier = met[~_torch.isin(met, known, assume_unique=True)]
            known = _torch.cat([known, frontier])
        keys, places = known.sort()
        return (
            known % self._size,
            _torch.cat(edges),
            places[_torch.searchsorted(keys, _torch.cat(ends, dim=1))],
        )

    def _incoming(self, nodes: Any, fan_out: int) -> tuple[Any, Any]:
        """The edges to follow, and for each the place in `nodes` of its target."""
        starts = self._starts[nodes]
        degrees = self._starts[nodes + 1] - starts
        counts = degrees if fan_out == _ALL else degrees.clamp(max=fan_out)
        owners = _torch.repeat_interleave(counts)
        draws = _torch.arange(len(owners), device=nodes.device) - (counts.cumsum(0) - counts)[owners]
        if fan_out != _ALL:
            keys = _scrambled(_scrambled(nodes) + _scrambled(self._seed + 1))
            draws = _sampled(keys[owners], draws, counts[owners], degrees[owners])
        return owners, self._by_target[starts[owners] + draws]


def evaluate_nodes(
    model: Any,
    neighbourhoods: Neighbourhoods,
    nodes: Any,
    metrics: Metrics,
    *,
    forward: Callable[[Any, Any], Any] | None = None,
    batch_size: int = 1024,
    **options: Any,
) -> Result:
    """Score a model's output for some nodes against the graph's `y`. The nodes are shared out over all ranks.

    Args:
        model: As for `evaluate`, like `metrics`.
        neighbourhoods: The graph, and how much of it a node sees. Every rank holds all of it.
        nodes: Node numbers or a mask, on any device. A node's number is its id.
        forward: `forward(model, batch)` returns one row for each node of the subgraph, or for each seed.
            By default it is `model(batch.x, batch.edge_index)`.
        batch_size: The number of seed nodes in a batch.
        options: Further arguments of `evaluate`, such as `device`, `loader_workers` and `predictions`.
    """
    if not isinstance(neighbourhoods, Neighbourhoods):
        raise InputError(
            f"neighbourhoods is a {type(neighbourhoods).__name__}. Pass Neighbourhoods(graph, num_neighbors)."
        )
    tensors = [value for _, value in neighbourhoods._graph if _torch.is_tensor(value)]
    if options.get("loader_workers") and not all(tensor.is_cpu for tensor in tensors):
        raise DeviceError("Loader workers cannot read a graph on an accelerator. Pass loader_workers=0.")
    named = options.get("keep_samples") is not False
    if not named and options.get("predictions") is not None:
        raise InputError(
            "predictions= saves each node's id, which keep_samples=False forgets. Leave out one."
        )

    def step(model: Any, cut: dict[str, Any]) -> dict[str, Any]:
        batch, seeds = _Data(**cut), slice(cut["batch_size"])
        output = model(batch.x, batch.edge_index) if forward is None else forward(model, batch)
        if len(output) not in (cut["num_nodes"], cut["batch_size"]):
            raise InputError(
                f"The model returned {len(output):,} rows for a subgraph of {cut['num_nodes']:,} nodes and "
                f"{cut['batch_size']:,} seeds. Pass a forward= that returns one row for each node or each seed."
            )
        target = None if batch.y is None else batch.y[seeds]
        return {"prediction": output[seeds], "target": target, "ids": batch.n_id[seeds] if named else None}

    seeds = neighbourhoods._checked(nodes).tolist()
    return evaluate(
        model, seeds, metrics, batch_size=batch_size, step=step, collate=neighbourhoods._cut, **options
    )


def _sampled(keys: Any, draws: Any, counts: Any, degrees: Any) -> Any:
    """Draw number `draws` of `counts` distinct places in `range(degrees)`, at a cost that ignores the degree.

    The places form a ring, which is turned at random and cut into `counts` arcs; each arc gives one place.
    So every place has the same chance. A node that keeps all its edges keeps their order too.
    """
    low, high = draws * degrees // counts, (draws + 1) * degrees // counts
    turn = _torch.where(counts < degrees, keys, 0)
    return (turn + low + _scrambled(keys + draws + 1) % (high - low)) % degrees


def _scrambled(numbers: Any) -> Any:
    """A 32-bit hash. Its products fit an int64, so every device gives the same."""
    for _ in range(3):
        numbers = (((numbers >> 16) ^ numbers) & _WORD) * 0x45D9F3B & _WORD
    return (numbers >> 16) ^ numbers
