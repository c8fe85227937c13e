import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GCN, GraphSAGE
from torch_geometric.utils import k_hop_subgraph

import samescore as ss
from samescore.integrations.graph import Neighbourhoods, evaluate_nodes
from tests.integrations.running import example, run_example
from tests.ranks import run_ranks


@pytest.fixture
def graph():
    """With repeated edges, self loops, and nodes that no edge reaches."""
    torch.manual_seed(0)
    return Data(
        x=torch.randn(60, 4).double(),
        y=torch.randint(3, (60,)),
        edge_index=torch.randint(55, (2, 240)),
        edge_weight=torch.rand(240).double(),
    )


def sage():
    return GraphSAGE(4, 8, num_layers=2, out_channels=3).double()


def outputs_for(model, batch):
    return model(batch.x, batch.edge_index)[: batch.batch_size]


@pytest.mark.parametrize("hops", [0, 1, 2, 3])
def test_full_neighbourhoods_hold_the_nodes_that_pyg_finds_with_the_seeds_first(graph, hops):
    seeds = [57, 9, 2]
    batch = Neighbourhoods(graph, [-1] * hops)(seeds)
    assert batch.n_id[: batch.batch_size].tolist() == seeds
    assert (
        sorted(batch.n_id.tolist()) == k_hop_subgraph(seeds, hops, graph.edge_index, num_nodes=60)[0].tolist()
    )
    assert torch.equal(batch.n_id[batch.edge_index], graph.edge_index[:, batch.e_id])
    assert torch.equal(batch.x, graph.x[batch.n_id])
    assert torch.equal(batch.edge_weight, graph.edge_weight[batch.e_id])


def test_full_neighbourhoods_give_the_outputs_of_the_whole_graph(graph):
    model, seeds = sage(), torch.tensor([3, 58, 20])
    expected = model(graph.x, graph.edge_index)[seeds]
    torch.testing.assert_close(outputs_for(model, Neighbourhoods(graph, [-1, -1])(seeds)), expected)


def test_a_gcn_needs_one_hop_more_than_it_has_layers(graph):
    model = GCN(4, 8, num_layers=2, out_channels=3).double()
    expected = model(graph.x, graph.edge_index)[[3]]
    torch.testing.assert_close(outputs_for(model, Neighbourhoods(graph, [-1] * 3)([3])), expected)
    assert not torch.allclose(outputs_for(model, Neighbourhoods(graph, [-1] * 2)([3])), expected)


@pytest.mark.parametrize("num_neighbors", [[2, 2], [3, 1], [1, -1]])
def test_a_sampled_seed_gets_the_same_output_in_any_batch(graph, num_neighbors):
    model, neighbourhoods = sage(), Neighbourhoods(graph, num_neighbors)
    alone = torch.cat([outputs_for(model, neighbourhoods([node])) for node in range(60)])
    torch.testing.assert_close(outputs_for(model, neighbourhoods(list(range(60)))), alone)
    assert not torch.allclose(alone, model(graph.x, graph.edge_index))


def test_sampling_takes_distinct_edges_and_gives_each_the_same_chance():
    # 3,000 hubs each draw 3 of their 7 edges. Each place expects 1,286 draws, with a deviation of 27.
    edges = torch.arange(21_000)
    stars = Data(edge_index=torch.stack([edges + 3000, edges // 7]), num_nodes=24_000)
    first, second = (
        Neighbourhoods(stars, [3], seed=seed)(torch.arange(3000)).e_id.tolist() for seed in (0, 1)
    )
    assert Counter(edge // 7 for edge in set(first)) == dict.fromkeys(range(3000), 3)
    assert all(abs(count - 1286) < 110 for count in Counter(edge % 7 for edge in first).values())
    assert len(set(first) & set(second)) / 9000 == pytest.approx(3 / 7, abs=0.03)


def test_a_mask_or_numbers_score_as_the_whole_graph_and_are_saved_by_node(graph, tmp_path):
    model, mask, path = sage(), torch.arange(60) % 3 == 1, tmp_path / "nodes.jsonl"
    correct = (model(graph.x, graph.edge_index).argmax(1) == graph.y)[mask].sum().item()
    numbers = mask.nonzero()[:, 0]
    for nodes, options in [(mask, {"predictions": path}), (numbers.numpy(), {"keep_samples": False})]:
        result = evaluate_nodes(
            model, Neighbourhoods(graph, [-1, -1]), nodes, "accuracy", batch_size=7, **options
        )
        assert result.details["accuracy"] == {"correct": correct, "total": 20}
    assert [json.loads(line)["id"] for line in path.read_text().splitlines()] == numbers.tolist()


def test_forward_can_pass_a_model_the_attributes_of_edges(graph):
    model = GCN(4, 8, num_layers=1, out_channels=3).double()

    def forward(model, batch):
        return model(batch.x, batch.edge_index, batch.edge_weight)

    result = evaluate_nodes(
        model,
        Neighbourhoods(graph, [-1, -1]),
        range(60),
        "log_loss(scores=logits)",
        forward=forward,
        batch_size=9,
    )
    assert result["log_loss"] == pytest.approx(
        torch.nn.functional.cross_entropy(forward(model, graph), graph.y).item()
    )


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([1, 60], "holds 60, but the graph's nodes are 0 to 59"),
        ([-1], "holds -1"),
        ([4, 2, 4], "holds 4 more than once"),
        ([True, False], "one bool for each of the 60 nodes"),
        ([0.5], "Pass node numbers"),
    ],
)
def test_bad_nodes_are_refused(graph, nodes, message):
    with pytest.raises(ss.InputError, match=message):
        Neighbourhoods(graph, [-1])(nodes)


def test_bad_graphs_and_fan_outs_are_refused(graph):
    with pytest.raises(ss.InputError, match="to_homogeneous"):
        Neighbourhoods(HeteroData(), [-1])
    with pytest.raises(ss.InputError, match="a number for each hop"):
        Neighbourhoods(graph, 2)
    with pytest.raises(ss.InputError, match="outside 0 to 9"):
        Neighbourhoods(Data(edge_index=graph.edge_index, num_nodes=10), [-1])
    with pytest.raises(ss.InputError, match=r"Pass Neighbourhoods\(graph"):
        evaluate_nodes(sage(), graph, [0], "accuracy")


def test_loader_workers_are_refused_for_features_on_a_device(graph):
    graph.x = graph.x.to("meta")
    with pytest.raises(ss.DeviceError, match="loader_workers=0"):
        evaluate_nodes(sage(), Neighbourhoods(graph, [-1]), [0], "accuracy", loader_workers=1)


def read_cora(folder):
    def rows(name):
        return [line.split() for line in Path(folder, f"{name}.txt").read_text().splitlines()]

    def table(name):
        return torch.tensor([[int(cell) for cell in row] for row in rows(name)]).T

    x, y = torch.zeros(2708, 1433), torch.full((2708,), -1)
    for node, *words in rows("feature"):
        x[int(node), [int(word.partition(":")[0]) for word in words]] = 1
    labelled, labels = table("label")
    y[labelled] = labels
    return Data(x=x, y=y, edge_index=table("net")[:2]), table("train")[0], table("test")[0]


def on_three_ranks(cora):
    import torch.distributed as dist

    torch.manual_seed(0)
    graph, train, test = read_cora(cora)
    model = example("graph_nodes.py")["fit"](
        GraphSAGE(1433, 16, num_layers=2, out_channels=7), graph, train, 10
    )
    logits = model(graph.x, graph.edge_index).detach()
    found = {"whole": (logits.argmax(1) == graph.y)[test].sum().item()}
    for size in (1, 2, 3):
        group = dist.new_group(range(size))
        if dist.get_rank() < size:
            for name, num_neighbors in {"full": [-1, -1], "sampled": [3, 2]}.items():
                result = evaluate_nodes(
                    model,
                    Neighbourhoods(graph, num_neighbors),
                    test,
                    ["accuracy", "log_loss(scores=logits)"],
                    batch_size=96,
                    comm=group,
                    loader_workers=2 if size == 2 else 0,
                )
                found[f"{name} {size}"] = [result.details["accuracy"], result["log_loss"]]

    # As DGL's loader does under use_ddp=True: shuffle, repeat nodes up to a multiple of the ranks, and cut.
    order = test[torch.randperm(1000)]
    own = torch.cat([order, order[:2]]).chunk(3)[dist.get_rank()]
    evaluator = ss.Evaluator("accuracy", size=1000)
    for output_nodes in reversed(own.split(64)):
        evaluator.add(logits[output_nodes], graph.y[output_nodes], ids=output_nodes)
    return found | {"dgl": evaluator.compute().details["accuracy"], "printed": run_example("graph_nodes.py")}


@pytest.fixture(scope="module")
def ranks(data):
    return run_ranks(on_three_ranks, 3, limit=400, cora=str(data / "cora")).values


@pytest.mark.slow
def test_graphsage_scores_its_full_graph_accuracy_on_cora_on_one_two_and_three_ranks(ranks):
    first = ranks[0]
    assert first["whole"] > 700
    assert first["full 1"][0] == {"correct": first["whole"], "total": 1000}
    assert [first["full 2"], *(rank["full 3"] for rank in ranks)] == [first["full 1"]] * 4


@pytest.mark.slow
def test_sampled_scores_have_the_same_bits_on_one_two_and_three_ranks(ranks):
    first = ranks[0]
    assert first["sampled 1"] == first["sampled 2"] == first["sampled 3"] != first["full 1"]


@pytest.mark.slow
def test_ids_remove_the_unmarked_repeats_of_a_loader_like_dgls(ranks):
    assert [rank["dgl"] for rank in ranks] == [{"correct": ranks[0]["whole"], "total": 1000}] * 3


@pytest.mark.slow
def test_the_example_scores_each_test_node_once(ranks):
    assert ranks[0]["printed"].count("count=301") == 2


def test_rows_that_are_neither_the_nodes_nor_the_seeds_are_refused(graph):
    def without_the_first(model, batch):
        return model(batch.x, batch.edge_index)[1:]

    with pytest.raises(ss.InputError, match="one row for each node or each seed"):
        evaluate_nodes(sage(), Neighbourhoods(graph, [-1, -1]), [2, 9], "accuracy", forward=without_the_first)
