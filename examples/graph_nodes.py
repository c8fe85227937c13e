"""A GraphSAGE model's accuracy on a graph's test nodes, shared out over any number of ranks.

torchrun --nproc-per-node 2 examples/graph_nodes.py
"""

import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import samescore as ss
from samescore.integrations.graph import Neighbourhoods, evaluate_nodes


def communities(size=500, classes=4):
    """Noisy features, and edges that mostly stay within a class."""
    y = torch.arange(size) % classes
    x = torch.eye(classes)[y] + 1.5 * torch.randn(size, classes)
    pairs = torch.randint(size, (2, 30 * size))
    kept = (y[pairs[0]] == y[pairs[1]]) | (torch.rand(pairs.shape[1]) < 0.05)
    return Data(x=x, y=y, edge_index=pairs[:, kept], test_mask=torch.arange(size) >= 199)


def fit(model, graph, nodes, steps=30):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(graph.x, graph.edge_index)[nodes], graph.y[nodes]).backward()
        optimizer.step()
    return model


def main():
    world = ss.init()
    torch.manual_seed(0)
    graph = communities()
    model = fit(GraphSAGE(4, 16, num_layers=2, out_channels=4), graph, ~graph.test_mask)

    for num_neighbors in ([-1, -1], [3, 2]):
        neighbourhoods = Neighbourhoods(graph, num_neighbors)
        result = evaluate_nodes(model, neighbourhoods, graph.test_mask, ["accuracy", "f1"], batch_size=64)
        if world.rank == 0:
            print(num_neighbors, repr(result))


if __name__ == "__main__":
    main()
