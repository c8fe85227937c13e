"""Counting each id once: by dropping repeats from kept samples, or by one bit for each id."""

from typing import Any, Self

import numpy as np

from samescore._arrays import kind
from samescore._errors import CoverageError, InputError, RowError
from samescore._stats.samples import Samples
from samescore._stats.strings import factorize


def distinct(samples: Samples) -> tuple[Samples, list[str]]:
    """The samples in id order, each id once, and a note if repeats disagreed.

    Of the versions of one id, the one with the lowest digest counts. That ignores the order of arrival
    and, unlike keeping the lowest value, favours neither good nor bad outputs.
    """
    ids = samples.ids
    assert ids is not None
    if (ids[1:] > ids[:-1]).all():
        return samples, []
    order = _ascending(ids)
    first = _differs_from_previous(ids[order])
    if first.all():
        return samples.take(order), []

    repeated = np.flatnonzero(~(first & np.append(first[1:], True)))
    versions = samples.take(order[repeated])
    digests, groups = digest(versions), np.cumsum(first[repeated])
    ranking = np.lexsort([digests, groups])
    order[repeated], digests = order[repeated][ranking], digests[ranking]
    differs = (digests[1:] != digests[:-1]) & (groups[1:] == groups[:-1])
    disputed = np.unique(ids[order[repeated[1:][differs]]]).tolist()
    note = (
        f"Repeats disagree for {len(disputed):,} of the ids (the first is {disputed[0]!r}). "
        "One version of each counts, chosen by its content."
        if disputed
        else None
    )
    return samples.take(order[first]), [note] if note else []


def _ascending(ids: np.ndarray) -> np.ndarray:
    """Row numbers in id order. Sorting merges long runs quickly. Shuffled ids that nearly fill a range skip it."""
    in_runs = 256 * np.count_nonzero(ids[1:] < ids[:-1]) < len(ids)
    if in_runs or ids.dtype.kind != "i" or (span := int(ids.max()) - int(ids.min()) + 1) > 2 * len(ids):
        return np.argsort(ids, kind="stable")
    places = np.full(span, -1)
    places[ids - ids.min()] = np.arange(len(ids))
    order = places if span == len(ids) and places.min() >= 0 else places[places >= 0]
    if len(order) == len(ids):
        return order
    displaced = np.ones(len(ids), bool)
    displaced[order] = False
    repeats = np.flatnonzero(displaced)
    return np.insert(order, np.searchsorted(ids[order], ids[repeats]), repeats)


def _differs_from_previous(ids: np.ndarray) -> np.ndarray:
    return np.append(True, ids[1:] != ids[:-1])


def digest(samples: Samples) -> np.ndarray:
    """A 64-bit hash of everything that each sample holds, the same in any batch and at any width of dtype."""
    digests = np.zeros(samples.size, np.uint64)
    weight = np.ones(samples.size) if samples.weight is None else samples.weight
    for column in (samples.ids, weight, *(samples.slices[name] for name in sorted(samples.slices))):
        if column is not None:
            digests = _mix(digests + _digest_rows(column))
    for _, statistic in sorted(samples.statistics.items()):
        lengths = np.ones(samples.size, np.int64) if statistic._lengths is None else statistic._lengths
        rows = _places_in_runs(lengths)
        for column in statistic._columns.values():
            rows = _mix(rows + _digest_rows(column))
        digests = _mix(digests + _run_sums(rows, lengths))
    return digests


def _digest_rows(column: np.ndarray) -> np.ndarray:
    if not column.size:
        return np.zeros(len(column), np.uint64)
    if kind(column) == "U":
        strings, places = factorize(column.ravel())
        words = _digest_strings(strings.tolist())[places]
    else:
        words = column.astype(np.float64 if column.dtype.kind == "f" else np.int64).view(np.uint64)
    words = words.reshape(len(column), -1)
    return _salted(words, np.arange(words.shape[1], dtype=np.uint64)).sum(axis=1, dtype=np.uint64)  # type: ignore[no-any-return]


def _digest_strings(strings: list[str]) -> np.ndarray:
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    points = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), "<u4").astype(np.uint64)
    return _run_sums(_salted(points, _places_in_runs(lengths)), lengths)


def _salted(words: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A hash of each word and its place. Zeros add nothing, so padding plays no part."""
    return np.where(words == 0, 0, _mix(words ^ _mix(places + np.uint64(1))))


def _places_in_runs(lengths: np.ndarray) -> np.ndarray:
    """For the lengths 2 and 3, the places 0, 1, 0, 1, 2."""
    return (np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)).astype(np.uint64)  # type: ignore[no-any-return]


def _run_sums(words: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    running, ends = np.append(np.uint64(0), np.cumsum(words)), np.cumsum(lengths)
    return running[ends] - running[ends - lengths]  # type: ignore[no-any-return]


def _mix(words: np.ndarray) -> np.ndarray:
    """One step of SplitMix64."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))  # type: ignore[no-any-return]


class SeenIds:
    """One bit for each id in `range(size)`."""

    _REMEDY = "keep_samples=False cannot drop repeats: mask them, or leave keep_samples unset."

    def __init__(self, size: int) -> None:
        self.size = size
        self.bits = np.zeros((size + 7) // 8, np.uint8)
        #: Which bytes of the whole bitmap `bits` holds. A partial bitmap can only be merged into a whole one.
        self._places: np.ndarray | slice = slice(None)

    def mark(self, ids: np.ndarray) -> None:
        """Set the bits of all these ids, or raise and set none."""
        if kind(ids) == "U":
            raise InputError("keep_samples=False needs integer ids in range(size), but the ids are strings.")
        outside = np.flatnonzero((ids < 0) | (ids >= self.size))
        if len(outside):
            problem = f"is {ids[outside[0]]}, but keep_samples=False needs ids from 0 to {self.size - 1}."
            raise RowError("ids", int(outside[0]), problem)
        ordered = np.sort(ids)
        places, bits = ordered >> 3, (1 << (ordered & 7)).astype(np.uint8)
        repeats = ordered[(self.bits[places] & bits > 0) | np.append(False, ordered[1:] == ordered[:-1])]
        if len(repeats):
            raise CoverageError(f"The id {repeats[0]} came twice. {self._REMEDY}")
        np.bitwise_or.at(self.bits, places, bits)

    def merge(self, other: Self) -> None:
        """Set the other's bits, or raise and set none."""
        if other.size != self.size:
            raise InputError(f"One state has size={self.size} and the other size={other.size}.")
        ours = self.bits[other._places]
        if (ours & other.bits).any():
            shared = np.zeros_like(self.bits)
            shared[other._places] = ours & other.bits
            place = int(np.flatnonzero(shared)[0])
            first = 8 * place + (int(shared[place]) & -int(shared[place])).bit_length() - 1
            count = int(np.bitwise_count(shared).sum())
            raise CoverageError(f"{count:,} of the ids came twice (the first is {first}). {self._REMEDY}")
        self.bits[other._places] = ours | other.bits

    def encode(self, *, as_share: bool) -> dict[str, Any]:
        """One rank of many has few bits set, and sends only the bytes that hold them."""
        index = np.min_scalar_type(len(self.bits))
        if not as_share or (1 + index.itemsize) * np.count_nonzero(self.bits) >= len(self.bits):
            return {"size": self.size, "bits": self.bits}
        places = np.flatnonzero(self.bits)
        return {"size": self.size, "bits": self.bits[places], "places": places.astype(index)}

    @classmethod
    def decode(cls, tree: dict[str, Any], *, as_share: bool) -> Self:
        if as_share:
            self = cls(0)
            self.size, self.bits, self._places = tree["size"], tree["bits"], tree.get("places", slice(None))
        else:
            self = cls(min(int(tree["size"]), 8 * len(tree["bits"])))
            self.bits[:] = tree["bits"]
        return self
