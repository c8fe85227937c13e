"""`samescore compare`: how two folders of results differ, and why."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from samescore._cli import flags
from samescore._report.comparison import Pair, compare_folders
from samescore._report.terminal import Screen, difference_cells, keys_by_method
from samescore._results.display import printable, rounded_text

_LONGEST_TEXT = 160
_EMPTY = "(empty)"


def compare(
    baseline: Annotated[Path, Argument(metavar="BASELINE_DIR", help="A folder that --out wrote.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="Another, with results on the same samples.")],
    as_json: flags.Json = False,
) -> None:
    """Test DIR's scores against BASELINE_DIR's, and show the samples and settings that differ."""
    found = compare_folders(baseline, folder)
    if as_json:
        print(found.to_json())
    else:
        screen = Screen()
        _show_scores(screen, found.pairs)
        for pair in found.pairs:
            if pair.examples or pair.better or pair.worse:
                _show_changes(screen, pair)
        _show_settings(screen, found.pairs)
    for note in found.notes:
        print(printable(f"Note: {note}"), file=sys.stderr)


def _show_scores(screen: Screen, pairs: Sequence[Pair]) -> None:
    for model, baseline in dict.fromkeys((pair.model, pair.baseline) for pair in pairs):
        own = [pair for pair in pairs if (pair.model, pair.baseline) == (model, baseline)]
        rows = [
            [pair.dataset, key, rounded_text(before), rounded_text(after), *difference_cells(test)[:3]]
            for pair in own
            for key, (before, after, test) in pair.scores.items()
        ]
        screen.line(_title(own[0]), "bold")
        screen.table(
            ["dataset", "metric", "baseline", "score", "difference", "95% interval", "p"], rows, labels=2
        )
        screen.line()
    methods = ((key, test.method) for pair in pairs for key, (_, _, test) in pair.scores.items())
    screen.line(f"Tests: {keys_by_method(methods)}", "dim")
    if all(pair.changed == 0 for pair in pairs):
        screen.line("No prediction changed.")


def _show_changes(screen: Screen, pair: Pair) -> None:
    screen.line()
    screen.line(f"{pair.dataset}: {_title(pair)}", "bold")
    directions = f" By {pair.key}, {pair.better:,} got better and {pair.worse:,} worse." if pair.key else ""
    if pair.changed is None:
        screen.line(f"The predictions were not saved.{directions}")
    else:
        screen.line(f"The prediction changed on {pair.changed:,} of {pair.count:,} samples.{directions}")
    rows = [
        [
            each.id,
            each.outcome,
            *map(_short, (each.question, each.target, each.baseline or _EMPTY, each.prediction or _EMPTY)),
        ]
        for each in pair.examples
    ]
    screen.table(["id", "", "input", "target", "baseline", "prediction"], rows, labels=6)


def _show_settings(screen: Screen, pairs: Sequence[Pair]) -> None:
    owners: dict[tuple[str, str, str], dict[str, None]] = {}
    for pair in pairs:
        for each in pair.settings:
            if each.name != "model_input":
                row = (each.name, _spelled(each.baseline), _spelled(each.value))
                owners.setdefault(row, {})[pair.dataset] = None
    count = len({pair.dataset for pair in pairs if pair.settings})
    screen.line()
    screen.line("Settings that differ" if owners else "No saved setting differs.", "bold")
    rows = [[*row, ", ".join(names) if len(names) < count else ""] for row, names in owners.items()]
    screen.table(["setting", "baseline", "value", "only on"], rows, labels=4)
    partings = dict.fromkeys(
        (f"{pair.dataset}: {pair.parting}", each.baseline, each.value)
        for pair in pairs
        for each in pair.settings
        if each.name == "model_input"
    )
    for sentence, before, after in partings:
        screen.line()
        screen.line(sentence)
        screen.line(f"  baseline  {_spelled(before)}")
        screen.line(f"  value     {_spelled(after)}")


def _title(pair: Pair) -> str:
    return f"{pair.model} against {'its baseline' if pair.baseline == pair.model else pair.baseline}"


def _spelled(value: Any) -> str:
    """Text is quoted, so that a space or a line break at its end can be seen."""
    return "(not set)" if value is None else json.dumps(value, ensure_ascii=False)


def _short(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} … {text[-half:]}"
