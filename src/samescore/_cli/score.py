"""`samescore score`: outputs that are in files already."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from samescore._cli import flags
from samescore._cli.coco import CocoOutputs, for_files, wants_coco
from samescore._cli.outputs import Outputs, Piece, Request, System
from samescore._cli.ranks import Ranks, together
from samescore._comm import World, check_peers
from samescore._comm import resolve as resolve_comm
from samescore._engine.metric import Metric
from samescore._engine.metric_set import MetricSet
from samescore._engine.scorer import Scorer
from samescore._errors import CoverageError, InputError, RowError
from samescore._files import Options
from samescore._files.columns.naming import Column
from samescore._loop.evaluator import Evaluator
from samescore._loop.progress import progress_of
from samescore._report.entry import Entry
from samescore._report.predictions import Predictions
from samescore._report.provenance import timed
from samescore._report.uncertainty import MOST_SAMPLES, Uncertainty
from samescore._report.winner_tests import add_winner_tests
from samescore._specs import resolve

_MOST_HELD_BYTES = 128 << 20


def score(
    outputs: Annotated[
        list[str],
        Argument(
            metavar="FILE...", help="Tables or line-aligned text, one for each system. - is standard input."
        ),
    ],
    metrics: Annotated[
        list[str], Option(metavar="SPECS", help="Such as 'accuracy,f1(average=binary)' or 'bleu,chrf,ter'.")
    ],
    prediction: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A header, or a number from 1. Repeat it for class scores in several columns.",
        ),
    ] = None,
    target: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The right answers. Repeatable.")
    ] = None,
    references: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="A file that holds the targets. Repeat it for several references."),
    ] = None,
    source: Annotated[
        str | None, Option(metavar="FILE", help="The source text, for metrics such as comet.")
    ] = None,
    id_column: Annotated[
        str | None,
        Option("--id", metavar="COLUMN", help="Pair the files' rows by this column, not by order."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="[NAME=]COLUMN", help="A further column that a metric reads. Repeatable."),
    ] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="Each sample's weight.")] = None,
    by: flags.By = None,
    baseline: Annotated[
        str | None, Option(metavar="FILE", help="Test every system against this one.")
    ] = None,
    workers: flags.Workers = 1,
    threads: flags.Threads = 1,
    device: flags.Device = "auto",
    batch_size: flags.BatchSize = 64,
    intervals: flags.Intervals = None,
    cluster: flags.Cluster = None,
    resamples: flags.Resamples = 1000,
    seed: flags.Seed = 0,
    as_json: flags.Json = False,
    out: flags.Out = None,
    delimiter: flags.Delimiter = None,
    encoding: flags.Encoding = None,
    header: flags.Header = None,
    quotes: flags.Quotes = None,
    decimal: flags.Decimal = None,
    sheet: flags.Sheet = None,
    ragged: flags.Ragged = False,
) -> None:
    """Score predictions or translations that are in files."""
    options = Options(
        delimiter=delimiter,
        encoding=encoding,
        header=header,
        quotes=quotes,
        decimal=decimal,
        sheet=sheet,
        ragged=ragged,
    )
    ranks = Ranks(workers, threads, device)
    paths, baseline = _with_baseline(outputs, baseline)
    with ranks.shared_pipes([*paths, *(references or []), *filter(None, [source])]) as (renamed, arguments):

        def prepare() -> _Job:
            labelled = [(label, for_files(metric)) for label, metric in resolve(metrics)]
            MetricSet(labelled)
            request = Request(
                outputs=[renamed[path] for path in paths],
                references=[renamed[path] for path in references or []],
                source=source and renamed[source],
                prediction=[Column(name) for name in prediction or []],
                target=[Column(name) for name in target or []],
                id=id_column,
                weight=Column.parse(weight) if weight else None,
                slices={text: Column.parse(text) for text in [*(by or []), *filter(None, [cluster])]},
                inputs=dict(map(_named_input, inputs or [])),
                options=options,
                batch_size=batch_size,
            )
            chosen = [metric for _, metric in labelled]
            coco = wants_coco(chosen)
            files = CocoOutputs(request, chosen) if coco else Outputs(request, chosen)
            # Each resample ranks all detections again, which takes seconds even for a hundred images.
            wanted = bool(cluster) if coco and intervals is None else intervals
            uncertainty = Uncertainty(wanted, resamples, seed, cluster)
            against = baseline and renamed[baseline]
            return _Job(files, labelled, by or [], against, uncertainty, threads, saves=out is not None)

        ranks.run(
            prepare,
            _Job.run,
            as_json=as_json,
            out=out,
            needs_device=lambda job: bool(job.scorers),
            arguments=arguments,
        )


@dataclass(frozen=True)
class _Job:
    files: Outputs | CocoOutputs
    metrics: list[tuple[str | None, Metric]]
    by: Sequence[str]
    baseline: str | None
    uncertainty: Uncertainty
    threads: int
    saves: bool
    #: For each file that holds its own targets, a hash of which id has which.
    _targets: Counter[str] = field(default_factory=Counter)

    @property
    def scorers(self) -> list[Scorer]:
        return [metric for _, metric in self.metrics if isinstance(metric, Scorer)]

    def run(self, world: World) -> list[Entry]:
        paths = self.files.request.outputs
        scored = [
            self._score(path, name, world) for path, name in zip(paths, _short_names(paths), strict=True)
        ]
        entries = [entry for entry, _ in scored]
        if world.rank == 0:
            for entry, uncertainty in scored:
                with timed(entry.seconds, "intervals"):
                    uncertainty.add_intervals(entry)
            if self.baseline is not None:
                self._require_same_targets(self.baseline)
                scored[0][1].add_comparisons(entries, entries[list(paths).index(self.baseline)])
            elif self.saves:
                add_winner_tests(entries, scored[0][1])
        return entries

    def _score(self, path: str, name: str, world: World) -> tuple[Entry, Uncertainty]:
        seconds: dict[str, float] = {}
        with timed(seconds, "score"):
            system, evaluator, predictions = together(lambda: self._added(path, name, world))
            result = evaluator.compute()
        device = max((scorer.device for scorer in self.scorers), default="cpu")
        shown = [system.titles[text] for text in self.by]
        entry = Entry(
            name,
            system.dataset,
            str(system.version),
            "score",
            result,
            {"score": device},
            self.threads,
            system.notes(),
            shown,
            seconds=seconds,
            predictions=predictions,
        )
        if device == "cpu" and world.device != "cpu":
            entry.notes.append(
                f"These metrics have no model, so they ran on the CPU and not on {world.device}."
            )
        how = self.uncertainty
        return entry, Uncertainty(
            how.wanted, how.resamples, how.seed, how.cluster and system.titles[how.cluster]
        )

    def _added(self, path: str, name: str, world: World) -> tuple[System, Evaluator, Predictions | None]:
        """Every rank reads all pieces, and scores each `size`-th."""
        system = self.files.system(path)
        keep, pieces = self._keeps(system.pieces)
        saved: list[Piece] = []
        evaluator, comm = (
            Evaluator([metric if label is None else {label: metric} for label, metric in self.metrics]),
            resolve_comm(None),
        )
        total = system.total and len(range(world.rank, system.total, world.size))
        with progress_of(name, total, shown=bool(self.scorers) and world.rank == 0) as advance:
            for number, piece in enumerate(pieces):
                check_peers(comm)
                if self.saves and world.rank == 0:
                    saved.append(piece)
                if self.baseline is not None and not self.files.request.references and world.rank == 0:
                    self._targets[path] += _hash_of_targets(piece)
                if number % world.size == world.rank:
                    try:
                        evaluator.add(**piece.arguments, ids=piece.ids if keep else None)
                    except RowError as error:
                        raise piece.restate(error) from None
                    advance()
        return system, evaluator, _predictions(saved) if saved else None

    def _require_same_targets(self, baseline: str) -> None:
        for path, found in self._targets.items():
            if found != self._targets[baseline]:
                raise CoverageError(
                    f"{path} and {baseline} cover different samples, or give them other targets, so they cannot be "
                    "paired. If their rows are only in another order, pass --id."
                )

    def _keeps(self, pieces: Iterator[Piece]) -> tuple[bool, Iterator[Piece]]:
        """Whether to keep the samples, and all the pieces. Only reading ahead tells whether a table is small."""
        if self.saves or self.baseline is not None:
            return True, pieces
        if self.uncertainty.wanted is not None:
            return self.uncertainty.wanted, pieces
        held: list[Piece] = []
        count = size = 0
        for piece in pieces:
            held.append(piece)
            count += len(piece.ids)
            size += getattr(piece.arguments["prediction"], "nbytes", 0)
            if count > MOST_SAMPLES or size > _MOST_HELD_BYTES:
                return False, chain(held, pieces)
        return True, iter(held)


def _hash_of_targets(piece: Piece) -> int:
    """A sum, so that neither the order of the rows nor that of the pieces matters."""
    target = piece.arguments["target"]
    pairs = () if target is None else zip(np.asarray(piece.ids).tolist(), target, strict=True)
    return sum(hash(f"{identity} {np.asarray(value).tolist()}") for identity, value in pairs)


def _predictions(pieces: Sequence[Piece]) -> Predictions:
    batches = [piece.arguments | {"ids": np.asarray(piece.ids)} for piece in pieces]
    return Predictions.of_batches(
        batches, None if pieces[0].rows is None else [piece.rows for piece in pieces]
    )


def _with_baseline(outputs: Sequence[str], baseline: str | None) -> tuple[list[str], str | None]:
    """The files to score, and the baseline as it is spelled among them."""
    paths = list(dict.fromkeys(outputs))
    if baseline is None:
        return paths, None
    same = next((path for path in paths if Path(path).resolve() == Path(baseline).resolve()), None)
    if paths == [same]:
        raise InputError(f"--baseline {baseline} is the only system. Give another to compare with it.")
    return (paths, same) if same else ([baseline, *paths], baseline)


def _named_input(text: str) -> tuple[str, Column]:
    name, equals, column = text.partition("=")
    if name in ("prediction", "target", "weight", "ids"):
        raise InputError(f"--input cannot be named {name!r}. Write --input NAME={column or name}.")
    return name, Column.parse(column if equals else name)


def _short_names(paths: Sequence[str]) -> list[str]:
    """The files' stems if those tell them apart, and else their paths."""
    stems = ["stdin" if path == "-" else Path(path.removesuffix(".gz")).stem for path in paths]
    return stems if len(set(stems)) == len(stems) else list(paths)
