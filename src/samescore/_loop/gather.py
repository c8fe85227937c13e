"""The one exchange of an evaluation: states go to rank 0, which checks and scores them, and the result comes back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from samescore._comm import Communicator, exchange
from samescore._engine.accumulator import Accumulator
from samescore._engine.eval_state import EvalState, Settled, metrics_differ
from samescore._engine.metric_set import MetricSet
from samescore._errors import CoverageError, InputError
from samescore._loop.predictions import SavedBatch, table_of
from samescore._loop.shard import Shard
from samescore._results.pooling import pooled
from samescore._results.resampling import KeptSamples
from samescore._results.result import Result
from samescore._results.scoring import result_of
from samescore._stats.samples import Samples
from samescore._store.codec import pack, unpack


class Items(NamedTuple):
    """What `evaluate` knows of a dataset on one rank."""

    length: int
    answered: int
    #: Of some of the items; None if they are not the same on each reading.
    checksum: int | None


@dataclass(frozen=True)
class Part:
    """One dataset on this rank."""

    accumulator: Accumulator
    size: int | None = None
    padded: bool = False
    #: Further settings that all ranks must share, by the name under which an error reports them.
    terms: Mapping[str, Any] = field(default_factory=dict)
    records: Sequence[SavedBatch] = ()
    items: Items | None = None
    #: Which of how many evaluators with these metrics it is, in the order in which this rank made them.
    serial: tuple[int, int] = (1, 1)


@dataclass(frozen=True)
class _Share:
    """One dataset on any rank, as rank 0 sees it."""

    rank: int
    shard: Shard
    titles: list[str]
    terms: dict[str, Any]
    position: int
    eval_state: EvalState
    records: Sequence[SavedBatch]
    items: Sequence[Any] | None
    serial: Sequence[int]


#: A lone dataset has the name None.
Parts = Mapping[str | None, Part]


def gather(
    comm: Communicator,
    shard: Shard,
    parts: Parts,
    *,
    deadline: float,
    samples_to_all: bool = False,
    work: Callable[[], None] = lambda: None,
    save: Callable[[Mapping[str, Any]], None] | None = None,
) -> Result:
    """Do `work`, then give every rank the result over all ranks. An error in either reaches every rank.

    On rank 0, `save` gets the table of all ranks' predictions.
    """
    results: list[Result] = []

    def shares() -> dict[str | None, _Share]:
        work()
        return {name: _share_of(part, comm.rank, shard) for name, part in parts.items()}

    def contribute() -> bytes:
        return pack(
            "share",
            [
                [name, vars(share) | {"eval_state": share.eval_state.encode(as_share=True)}]
                for name, share in shares().items()
            ],
        )

    def combine(messages: list[bytes]) -> bytes:
        # Neither the messages nor the shares may outlast their step: each is another copy of all the rows.
        results.append(_scored(_settle_all(parts, save, _read_all(messages))))
        kept_samples = results[0]._kept_samples if samples_to_all else None
        return pack(
            "result",
            {"result": results[0]._encode(), "samples": kept_samples and kept_samples.everything.encode()},
        )

    if comm.size == 1:
        return _scored(_settle_all(parts, save, [shares()]))
    reply = exchange(comm, contribute, combine, deadline=deadline)
    if comm.rank == 0:
        return results[0]
    tree = unpack("result", reply)
    result = Result._decode(tree["result"])
    if tree["samples"] is not None:
        result._attach(KeptSamples(parts[None].accumulator.metric_set, Samples.decode(tree["samples"])))
    return result


def _share_of(part: Part, rank: int, shard: Shard) -> _Share:
    accumulator = part.accumulator
    eval_state = accumulator.checked_state()
    terms = {
        "size": part.size,
        "padding": "interleaved" if part.padded else None,
        "number of shards": shard.of,
    }
    return _Share(
        rank,
        shard,
        accumulator.metric_set.titles,
        terms | dict(part.terms),
        accumulator.position,
        eval_state,
        part.records,
        part.items,
        part.serial,
    )


def _read_all(messages: list[bytes]) -> list[dict[str | None, _Share]]:
    """Decode each rank's message, and free it by removing it from the list."""
    messages.reverse()
    return [_read_shares(rank, messages.pop()) for rank in range(len(messages))]


def _read_shares(rank: int, message: bytes) -> dict[str | None, _Share]:
    try:
        entries = unpack("share", message)
    except InputError as error:
        raise InputError(
            f"The message from rank {rank} {error}. Run one version of samescore on all ranks."
        ) from None
    for _, entry in entries:
        entry.update(
            shard=Shard(*entry["shard"]), eval_state=EvalState.decode(entry["eval_state"], as_share=True)
        )
    return {name: _Share(**entry) for name, entry in entries}


def _settle_all(
    parts: Parts,
    save: Callable[[Mapping[str, Any]], None] | None,
    ranks: Sequence[Mapping[str | None, _Share]],
) -> dict[Any, tuple[MetricSet, Settled]]:
    for rank, shares in enumerate(ranks):
        if shares.keys() != parts.keys():
            raise InputError(f"Rank 0 has the datasets {list(parts)}, but rank {rank} has {list(shares)}.")
    settled: dict[Any, tuple[MetricSet, Settled]] = {}
    for name, part in parts.items():
        try:
            settled[name] = part.accumulator.metric_set, _settle(part, [shares[name] for shares in ranks])
        except (CoverageError, InputError) as error:
            raise in_dataset(name, error) from None
    if save is not None:
        counted = {name: _one_per_shard([shares[name] for shares in ranks]) for name in parts}
        save(
            table_of(
                {name: [record for share in own for record in share.records] for name, own in counted.items()}
            )
        )
    return settled


def _scored(settled: dict[Any, tuple[MetricSet, Settled]]) -> Result:
    return result_of(*settled[None]) if None in settled else pooled(settled)


def in_dataset(name: str | None, error: CoverageError | InputError) -> Exception:
    kind = CoverageError if isinstance(error, CoverageError) else InputError
    return error if name is None else kind(f"Dataset {name!r}: {error}")


def _settle(part: Part, shares: Sequence[_Share]) -> Settled:
    _check_agreement(shares)
    counted = _one_per_shard(shares)
    eval_state = counted[0].eval_state
    if len(counted) > 1:
        eval_state = EvalState(eval_state.metrics)
        for share in counted:
            eval_state.merge(share.eval_state, "Lower ranks", f"rank {share.rank}")
    settled = eval_state.settle()
    if part.size is not None:
        _check_coverage(part.size, part.padded, counted, settled.summary.totals.count, eval_state.count)
    settled.require_samples()
    if part.items is not None:
        _check_items({share.rank: Items(*share.items) for share in counted if share.items})
        if repeats := eval_state.count - settled.summary.totals.count:
            settled.notes.append(
                f"{repeats:,} of the {eval_state.count:,} rows repeated an id, and were left out."
            )
    return settled


def _check_items(ranks: Mapping[int, Items]) -> None:
    (first, checksum), *others = [
        (rank, each.checksum) for rank, each in ranks.items() if each.checksum is not None
    ] or [(0, 0)]
    for rank, other in others:
        if other != checksum:
            raise CoverageError(
                f"Rank {first} and rank {rank} have different items in the dataset. Give every rank the whole "
                "dataset, in the same order: evaluate splits it."
            )
    length, answered = next(iter(ranks.values())).length, sum(each.answered for each in ranks.values())
    if answered != length:
        raise CoverageError(
            f"The step gave outputs for {answered:,} of {length:,} items. It may return None only on a rank that "
            "never has any; to skip samples, return a mask."
        )


def _check_agreement(shares: Sequence[_Share]) -> None:
    first = shares[0]
    for share in shares[1:]:
        if share.titles != first.titles:
            raise InputError(metrics_differ(first.titles, share.titles, "rank 0", f"rank {share.rank}"))
        # A rank may make evaluators that the others do not, and then the numbers say nothing.
        if share.serial[1] == first.serial[1] and share.serial[0] != first.serial[0]:
            raise InputError(
                f"Of {first.serial[1]} evaluators with the same metrics, rank 0 is computing number "
                f"{first.serial[0]} and rank {share.rank} number {share.serial[0]}, so their samples would be "
                "mixed. Create them, and call compute on them, in the same order on all ranks."
            )
        for term, ours in first.terms.items():
            if share.terms.get(term) != ours:
                raise InputError(
                    f"The {term} is {ours} on rank 0, but {share.terms.get(term)} on rank {share.rank}. "
                    "It must be the same on all ranks."
                )


def _one_per_shard(shares: Sequence[_Share]) -> list[_Share]:
    """Of the ranks that hold one shard, the lowest that added anything."""
    chosen: dict[int, _Share] = {}
    for share in sorted(shares, key=lambda share: not (share.position or share.eval_state.count)):
        chosen.setdefault(share.shard.number, share)
    missing = sorted(set(range(shares[0].shard.of)) - chosen.keys())
    if missing:
        raise CoverageError(
            f"No rank holds shard {missing[0]} of {shares[0].shard.of}. "
            "comm= must span all shards; compute(local=True) scores this rank's alone."
        )
    return sorted(chosen.values(), key=lambda share: share.rank)


def _check_coverage(size: int, padded: bool, shares: Sequence[_Share], distinct: int, added: int) -> None:
    masked = sum(share.eval_state.masked for share in shares)
    if padded:
        most = -(-size // shares[0].shard.of)
        for share in shares:
            has_padding = len(range(share.shard.number, size, share.shard.of)) < most
            if share.eval_state.refusals and has_padding and share.position < most:
                raise CoverageError(
                    f"Rank {share.rank} had a batch refused and has not added it again, so its padding cannot be "
                    "found by position. Add that batch again with a mask for the bad rows, or pass ids=."
                )
            if share.position > most:
                raise CoverageError(
                    f"Rank {share.rank} added {share.position:,} rows, but a sampler that spreads {size:,} samples "
                    f"over {share.shard.of} shards gives each {most:,}. "
                    "Is reset() missing, or is the loader not sharded?"
                )
    # Padding is known by position here, so a mask must have removed real samples, and on purpose.
    covered = distinct + masked if padded else distinct
    if covered == size:
        return
    found = f"Expected {size:,} samples but {covered:,} were added"
    if covered > size:
        advice = 'If the sampler pads, pass padding="interleaved" or ids=. Or is reset() missing?'
        raise CoverageError(f"{found}. {advice}")
    causes = [f"{found}: {size - covered:,} were never seen."]
    if added > distinct:
        causes.append(
            f"{added - distinct:,} rows repeated an id. Do all ranks list the data in the same order?"
        )
    if masked and not padded:
        causes.append(f"{masked:,} masked rows do not count towards size=.")
    if any(share.eval_state.refusals for share in shares):
        causes.append("Some batches were refused.")
    raise CoverageError(" ".join([*causes, "Does the loader use drop_last=True?"]))
