"""Saved batches, loose and packed."""

import hashlib
import random
from pathlib import Path

import pytest

from samescore._store.batch_cache import BatchCache

KEYS = [hashlib.sha256(bytes([number])).hexdigest() for number in range(6)]


def values(folder):
    return [record and record.data["value"] for record in map(BatchCache(folder).get, KEYS)]


@pytest.fixture
def cache(tmp_path):
    cache = BatchCache(tmp_path)
    for number, key in enumerate(KEYS):
        cache.put(key, {"value": number})
    return cache


def test_packing_leaves_one_file_and_the_same_records(cache, tmp_path):
    digests = [cache.get(key).digest for key in KEYS]
    for _ in range(2):
        cache.pack(KEYS)
        assert [path.suffix for path in (tmp_path / "batches").rglob("*")] == [".zip"]
        assert [each.get(key).digest for each in (cache, BatchCache(tmp_path)) for key in KEYS] == digests * 2


def test_a_new_record_replaces_a_packed_one_and_a_discarded_one_is_gone(cache, tmp_path):
    cache.pack(KEYS)
    cache.put(KEYS[0], {"value": "new"})
    cache.discard(KEYS[4:])
    assert values(tmp_path) == ["new", 1, 2, 3, None, None]
    cache.pack(KEYS)
    assert values(tmp_path) == ["new", 1, 2, 3, None, None]


@pytest.mark.parametrize("steps", range(4))
def test_a_crash_while_packing_loses_nothing_and_revives_nothing(cache, tmp_path, monkeypatch, steps):
    cache.pack(KEYS)
    cache.put(KEYS[0], {"value": "new"})
    left, unlink = iter(range(steps)), Path.unlink

    def crashing(path, **options):
        if next(left, None) is None:
            raise KeyboardInterrupt
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", crashing)
        with pytest.raises(KeyboardInterrupt):
            cache.pack(KEYS)
    assert values(tmp_path) == ["new", 1, 2, 3, 4, 5]
    BatchCache(tmp_path).discard(KEYS[:2])
    assert values(tmp_path) == [None, None, 2, 3, 4, 5]


def test_a_damaged_pack_gives_right_records_or_none(cache, tmp_path):
    cache.pack(KEYS)
    (path,) = (tmp_path / "batches").iterdir()
    whole, chance = path.read_bytes(), random.Random(0)
    for _ in range(300):
        damaged = bytearray(whole[: chance.choice([len(whole)] * 3 + [chance.randrange(1, len(whole))])])
        for _ in range(3):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        for each in path.parent.iterdir():
            each.unlink()
        path.write_bytes(damaged)
        assert all(value in (number, None) for number, value in enumerate(values(tmp_path)))
        BatchCache(tmp_path).discard(KEYS[:1])
        assert values(tmp_path)[0] is None
