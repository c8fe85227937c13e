"""`samescore score`: a suite whose predictions are in files already."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from samescore._cli import flags
from samescore._cli.flags import text
from samescore._cli.plain_scores import print_sample_scores, print_scores
from samescore._cli.running import launched, present, run_options
from samescore._data.output_files import OutputFiles
from samescore._data.outputs import read_outputs
from samescore._engine.metric_set import MetricSet
from samescore._errors import InputError
from samescore._files import Options
from samescore._files.columns.naming import Column
from samescore._specs import resolve, split
from samescore._suite.launch import run_stages
from samescore._suite.plan import resolve_watched
from samescore._suite.stages import Outcome
from samescore._suite.work import Pair, Work


@dataclass(frozen=True, kw_only=True)
class Scoring:
    prediction: Annotated[
        list[str] | None,
        text("A header, or a number from 1. Repeat it for class scores in several columns.", "COLUMN"),
    ] = None
    target: Annotated[list[str] | None, text("The right answers. Repeatable.", "COLUMN")] = None
    references: Annotated[
        list[str] | None, text("A file that holds the targets. Repeat it for several references.", "FILE")
    ] = None
    num_refs: Annotated[
        int, Option(min=1, help="How many references each of their lines holds, between tabs.")
    ] = 1
    source: Annotated[str | None, text("The source text, for metrics such as comet.", "FILE")] = None
    id: Annotated[
        str | None,
        text(
            "Pair the files' rows by this column, not by order. A,B is the first of these in each file.",
            "COLUMN",
            "--id",
        ),
    ] = None
    input: Annotated[
        list[str] | None, text("A further column that a metric reads. Repeatable.", "[NAME=]COLUMN")
    ] = None
    weight: Annotated[str | None, text("Each sample's weight.", "COLUMN")] = None
    extract: Annotated[str | None, text("Score what this finds in an output.", "PATTERN")] = None
    repeats_by: Annotated[
        str | None,
        text("Rows that are equal in it are outputs for one question: adds pass@k and maj@k.", "COLUMN"),
    ] = None
    by: flags.By = None
    baseline: Annotated[str | None, text("Test every system against this one.", "FILE")] = None
    batch_size: Annotated[int, Option(min=1, help="Samples in each batch that a scorer sees.")] = 64


@dataclass(frozen=True, kw_only=True)
class Plain:
    score_only: Annotated[bool, Option("--score-only", "-b", help="Print the numbers and nothing else.")] = (
        False
    )
    sentence_level: Annotated[
        bool, Option("--sentence-level", help="Print each sample's scores on a line.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class Workers(flags.Workers):
    workers: Annotated[int, Option(min=1, help="Processes at once. The scores are the same.")] = 1


@flags.grouped
def score(
    outputs: Annotated[
        list[str],
        Argument(
            metavar="FILE...", help="Tables or line-aligned text, one for each system. - is standard input."
        ),
    ],
    metrics: Annotated[list[str], text("Such as 'accuracy,f1(average=binary)' or 'bleu,chrf,ter'.", "SPECS")],
    *,
    what: Annotated[Scoring, "What to score"],
    output: flags.Output,
    plain: Annotated[Plain, "For scripts"],
    where: Workers,
    statistics: flags.Statistics,
    tables: flags.Tables,
) -> None:
    """Score predictions or translations that are in files."""
    is_plain = plain.score_only or plain.sentence_level
    if is_plain and (output.as_json or what.baseline or output.format != "table"):
        raise InputError("--score-only and --sentence-level cannot go with --json, --format or --baseline.")
    if plain.sentence_level and len(outputs) > 1:
        raise InputError("--sentence-level prints one system. Give one file, or save all with --out.")
    if is_plain:
        statistics = replace(statistics, intervals=statistics.intervals or (None if output.out else False))

    def show(outcome: Outcome) -> None:
        if plain.sentence_level:
            print_sample_scores(outcome.entries[0], header=not plain.score_only, ids=what.id is not None)
        else:
            print_scores(outcome.entries)

    options = run_options(
        output,
        where,
        statistics,
        stage="score",
        reuses_results=not is_plain,
        keeps_samples=plain.sentence_level,
    )
    prepare = partial(_work, outputs, metrics, what, statistics.cluster, tables)
    if outcome := launched(prepare, options, run_stages):
        saved = f"Saved. For a page, run: samescore report {shlex.quote(str(output.out))}"
        present(outcome, output, as_suite=False, saved=saved, show=show if is_plain else None)


def _work(
    outputs: Sequence[str], metrics: Sequence[str], what: Scoring, cluster: str | None, options: Options
) -> Work:
    paths, baseline = _with_baseline(outputs, what.baseline)
    if [*paths, *(what.references or []), what.source].count("-") > 1:
        raise InputError("Standard input can be read only once, but - is given twice.")
    files = OutputFiles(
        outputs=paths,
        references=what.references or [],
        source=what.source,
        prediction=[Column(name) for name in what.prediction or []],
        target=[Column(name) for name in what.target or []],
        id=what.id,
        weight=Column.parse(what.weight) if what.weight else None,
        by=what.by or [],
        cluster=cluster,
        inputs=_named_inputs(what),
        options=options,
        extract=what.extract,
        repeats_by=what.repeats_by,
        paired=baseline is not None,
        references_per_line=what.num_refs,
        notes=_stray_references(sys.argv, outputs),
    )
    specs = [spec for each in metrics for spec in split(each)]
    labelled = [each for spec in specs for each in resolve_watched(spec)] if specs else resolve([])
    MetricSet(labelled)  # It refuses metrics that give the same key.
    names = dict(zip(paths, _short_names(paths), strict=True))
    datasets = zip(names.values(), read_outputs(files, labelled, specs), strict=True)
    pairs = [Pair(name, dataset, what.batch_size) for name, dataset in datasets]
    return Work(pairs, baseline=baseline and names[baseline])


def _stray_references(words: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """In `out.txt --references a.txt b.txt` the flag takes one file, so b.txt is one more system."""
    return [
        f"{words[place + 2]} was scored as a system. If it holds references, put --references before it too."
        for place, word in enumerate(words[:-2])
        if word == "--references" and words[place + 2] in outputs and set(outputs) & set(words[:place])
    ]


def _with_baseline(outputs: Sequence[str], baseline: str | None) -> tuple[list[str], str | None]:
    """The files to score, and the baseline as it is spelled among them."""
    paths = list(dict.fromkeys(outputs))
    if baseline is None:
        return paths, None
    same = next((path for path in paths if Path(path).resolve() == Path(baseline).resolve()), None)
    if paths == [same]:
        raise InputError(f"--baseline {baseline} is the only system. Give another to compare with it.")
    return (paths, same) if same else ([baseline, *paths], baseline)


def _named_inputs(what: Scoring) -> dict[str, Column]:
    inputs: dict[str, Column] = {}
    for flag in dict.fromkeys(what.input or []):
        name, equals, column = flag.partition("=")
        if name in ("prediction", "target", "weight", "ids"):
            raise InputError(f"--input cannot be named {name!r}. Write --input NAME={column or name}.")
        if name in inputs or (name == "source" and what.source):
            raise InputError(
                f"The input {name} is given twice. Leave out --input {flag}, or give it another name."
            )
        inputs[name] = Column.parse(column if equals else name)
    return inputs


def _short_names(paths: Sequence[str]) -> list[str]:
    """The files' stems if those tell them apart, and else their paths."""
    stems = ["stdin" if path == "-" else Path(path.removesuffix(".gz")).stem for path in paths]
    return stems if len(set(stems)) == len(stems) else list(paths)
