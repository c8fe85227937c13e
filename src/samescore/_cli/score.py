"""`samescore score`: a suite whose predictions are in files already."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from samescore._cli import flags
from samescore._cli.running import launched, present
from samescore._data.outputs import OutputFiles, read_outputs
from samescore._engine.metric_set import MetricSet
from samescore._errors import InputError
from samescore._files import Options
from samescore._files.columns.naming import Column
from samescore._report.uncertainty import Uncertainty
from samescore._specs import resolve, split
from samescore._suite.launch import run_stages
from samescore._suite.plan import resolve_watched
from samescore._suite.stages import RunOptions
from samescore._suite.work import Pair, Work


@flags.with_table_options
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
    workers: flags.Workers = None,
    executor: flags.Executor = None,
    threads: flags.Threads = 1,
    device: flags.Device = "auto",
    batch_size: Annotated[int, Option(min=1, help="Samples in each batch that a scorer sees.")] = 64,
    intervals: flags.Intervals = None,
    cluster: flags.Cluster = None,
    resamples: flags.Resamples = 1000,
    seed: flags.Seed = 0,
    as_json: flags.Json = False,
    out: flags.Out = None,
    fresh: flags.Fresh = False,
    *,
    options: Options,
) -> None:
    """Score predictions or translations that are in files."""

    def prepare() -> Work:
        paths, baseline_path = _with_baseline(outputs, baseline)
        if [*paths, *(references or []), source].count("-") > 1:
            raise InputError("Standard input can be read only once, but - is given twice.")
        files = OutputFiles(
            outputs=paths,
            references=references or [],
            source=source,
            prediction=[Column(name) for name in prediction or []],
            target=[Column(name) for name in target or []],
            id=id_column,
            weight=Column.parse(weight) if weight else None,
            by=by or [],
            cluster=cluster,
            inputs=dict(map(_named_input, inputs or [])),
            options=options,
            paired=baseline is not None,
        )
        specs = [spec for text in metrics for spec in split(text)]
        labelled = [each for spec in specs for each in resolve_watched(spec)] or resolve([])
        MetricSet(labelled)
        names = dict(zip(paths, _short_names(paths), strict=True))
        datasets = zip(names.values(), read_outputs(files, labelled, specs), strict=True)
        return Work(
            [Pair(name, each, batch_size) for name, each in datasets], baseline=names.get(baseline_path or "")
        )

    run_options = RunOptions(
        executor=executor,
        workers=workers,
        device=device,
        threads=threads,
        out=out,
        stage="score",
        fresh=fresh,
        uncertainty=Uncertainty(intervals, resamples, seed),
    )
    if outcome := launched(prepare, run_options, run_stages):
        saved = f"Saved. For a page, run: samescore report {shlex.quote(str(out))}" if out else None
        present(outcome, as_json=as_json, as_suite=False, saved=saved)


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
