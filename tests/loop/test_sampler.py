from itertools import chain, product

import numpy as np
import pytest
import torch

import samescore as ss


def shards(indices, ranks, **options):
    return [ss.ShardSampler(indices, shard=(rank, ranks), **options) for rank in range(ranks)]


def seen(samplers):
    return sorted(chain.from_iterable(chain.from_iterable(samplers)))


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_ranks_together_see_each_index_once_in_the_same_batches(shuffle):
    for size, batch_size in product(range(41), (1, 3, 4, 64)):
        alone = sorted(ss.ShardSampler(size, batch_size, shuffle=shuffle))
        for ranks in range(1, 9):
            samplers = shards(size, ranks, batch_size=batch_size, shuffle=shuffle)
            assert seen(samplers) == list(range(size))
            assert sorted(chain.from_iterable(samplers)) == alone
            assert [len(sampler) for sampler in samplers] == [len(list(sampler)) for sampler in samplers]


def test_dropping_and_padding_even_out_the_ranks():
    for size, ranks, batch_size in product(range(25), range(1, 6), (1, 4)):
        dropping = shards(size, ranks, batch_size=batch_size, drop_last=True, shuffle=True)
        assert {len(list(sampler)) for sampler in dropping} == {size // (ranks * batch_size)}
        assert len(set(seen(dropping))) == len(seen(dropping)) == size - dropping[0].dropped
        padding = shards(size, ranks, batch_size=batch_size, pad=True)
        assert len({len(list(sampler)) for sampler in padding}) == 1
        assert set(seen(padding)) == set(range(size))


def test_the_order_follows_the_seed_and_the_epoch():
    def order(seed, epoch):
        sampler = ss.ShardSampler(30, 30, shuffle=True, seed=seed)
        sampler.set_epoch(epoch)
        return tuple(*sampler)

    assert order(0, 1) == order(0, 1)
    assert len({order(0, 0), order(0, 1), order(1, 0)}) == 3


def test_shuffling_keeps_samples_of_like_length_together():
    plain, shuffled = (
        list(ss.ShardSampler(21, 2, lengths=np.arange(21), shuffle=each)) for each in (False, True)
    )
    assert shuffled != plain
    assert sorted(shuffled) == sorted(plain)


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_indices_may_be_given_and_feed_a_loader_with_workers(form):
    sampler = ss.ShardSampler(form([9, 4, 7, 1, 0]), 2, shard=(0, 2))
    loader = torch.utils.data.DataLoader(
        range(100, 110), batch_sampler=sampler, num_workers=2 * (form is list)
    )
    assert [batch.tolist() for batch in loader] == [[109, 104], [100]]


def test_a_mask_is_not_taken_for_indices():
    with pytest.raises(ss.InputError, match="for a mask"):
        ss.ShardSampler(np.array([True, False]), 2)
