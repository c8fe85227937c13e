"""The results document: what results.json stores, `--json` prints, and the terminal, summaries and page show.

These are plain dataclasses, so a command that only prints them builds no validator. `reading` validates a stored
document against the same annotations. Field names are the stored format.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal, get_args

from samescore._results.result import strict_json

FORMAT = 1
#: The only paths that results.json may name, so that it cannot have any other file read or removed.
TABLE = r"samples/[0-9a-z-]+\.parquet"

#: Field metadata. Equal runs print the same bytes, so `--json` leaves out times and what only a folder has.
_STORED_ONLY = {"stored_only": True}
_OMIT_EMPTY = {"omit_empty": True}


class _Constraints:
    """Like `pydantic.Field`, without importing pydantic."""

    def __init__(self, **constraints: Any) -> None:
        self.constraints = constraints

    def __get_pydantic_core_schema__(self, source: type, handler: Callable[[type], dict[str, Any]]) -> Any:
        return handler(source) | self.constraints


class _NullIsNan:
    def __get_pydantic_core_schema__(self, source: type, handler: Callable[[type], Any]) -> Any:
        from pydantic_core.core_schema import no_info_before_validator_function

        return no_info_before_validator_function(lambda x: math.nan if x is None else x, handler(source))


#: NaN where it is undefined, which JSON spells as null.
Number = Annotated[float, _NullIsNan()]
Bounds = tuple[Number, Number]
_Amount = Annotated[float, _Constraints(ge=0, allow_inf_nan=False)]
_Count = Annotated[int, _Constraints(ge=0, lt=2**63)]
#: A place on a plot's axis. A model's probabilities may be rounded to a little over 1.
_Share = Annotated[float, _Constraints(gt=-0.1, lt=1.1, allow_inf_nan=False)]

Role = Literal["id", "slice", "input", "text", "prediction", "target", "weight", "label", "score"]
#: A group's score takes all samples as one dataset, or is the mean of the datasets' scores.
Mode = Literal["pooled", "mean"]
MODES: tuple[Mode, ...] = get_args(Mode)
#: The level of significance at which a difference counts as a win or a loss.
LEVEL = 0.05


@dataclass(kw_only=True)
class Scores:
    count: _Count
    scores: dict[str, Number]
    intervals: dict[str, Bounds] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Test:
    p_value: Number
    method: str = ""


@dataclass(kw_only=True)
class Difference(Test):
    """A score minus that of `baseline` on the same samples, with its interval and paired test."""

    baseline: str
    difference: Number
    low: Number
    high: Number


@dataclass(kw_only=True)
class Tested(Scores):
    """Scores, and their tests against other models' on the same samples. Each field is by result key."""

    interval_methods: dict[str, str] = field(default_factory=dict)
    higher_is_better: dict[str, bool | None] = field(default_factory=dict, metadata=_STORED_ONLY)
    #: Against the baseline, if there is one.
    comparisons: dict[str, Difference] = field(default_factory=dict, metadata=_OMIT_EMPTY)
    #: Otherwise the best model has its weakest test against the others, and they have theirs against it.
    leads: dict[str, Test] = field(default_factory=dict, metadata=_STORED_ONLY)
    behind: dict[str, Difference] = field(default_factory=dict, metadata=_STORED_ONLY)

    @property
    def main_key(self) -> str | None:
        """The first key that has a direction, by which models are ranked."""
        return next((key for key in self.scores if self.higher_is_better.get(key) is not None), None)


@dataclass
class Matrix:
    #: Empty if there are too many to draw. `cells` then has only the commonest mistakes.
    classes: list[str]
    #: (target, prediction, count)
    cells: list[tuple[str, str, _Amount]]


@dataclass
class Curve:
    label: str
    area: _Share
    points: list[tuple[_Share, _Share]]


@dataclass
class Roc:
    classes: _Count
    curves: list[Curve]


@dataclass
class Reliability:
    ece: _Amount
    binary: bool
    #: (mean confidence, share correct, count). For a binary score, the share is that of positives.
    bins: list[tuple[_Share, _Share, Annotated[_Amount, _Constraints(gt=0)]]]


@dataclass
class Plots:
    confusion: Matrix | None = field(default=None, metadata=_OMIT_EMPTY)
    roc: Roc | None = field(default=None, metadata=_OMIT_EMPTY)
    reliability: Reliability | None = field(default=None, metadata=_OMIT_EMPTY)


@dataclass
class TableColumn:
    name: str
    #: What the user or the metric calls it. `name` differs only where two titles are the same.
    title: str
    role: Role
    higher_is_better: bool | None = None


@dataclass(kw_only=True)
class TableFiles:
    file: Annotated[str, _Constraints(pattern=f"^{TABLE}$")]
    #: None if the table has more rows than a spreadsheet can hold.
    csv: str | None = None
    sha256: str
    columns: list[TableColumn]


@dataclass(kw_only=True)
class _Names:
    model: str
    dataset: str
    #: A short hash of the data that was scored against.
    version: str
    #: The task, or "score" for a file of outputs.
    mode: str


@dataclass(kw_only=True)
class ModelResult(Tested, _Names):
    """One model's result on one dataset."""

    signatures: dict[str, str] = field(default_factory=dict)
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    #: How many the model read ("input") and wrote ("output"), if it says.
    tokens: dict[str, _Count] = field(default_factory=dict, metadata=_OMIT_EMPTY)
    devices: dict[str, str] = field(default_factory=dict)
    threads: _Count = 0
    slices: dict[str, dict[str, Scores]] = field(default_factory=dict, metadata=_OMIT_EMPTY)
    #: For each key of a built-in metric, a spec from which it can be built again.
    specs: dict[str, str] = field(default_factory=dict, metadata=_STORED_ONLY)
    #: The slice whose values were resampled whole.
    cluster: str | None = field(default=None, metadata=_STORED_ONLY | _OMIT_EMPTY)
    #: The slice over whose values KEY_macro averages.
    macro: str | None = field(default=None, metadata=_STORED_ONLY | _OMIT_EMPTY)
    #: In a joined folder, the key of its run in `Document.sources`.
    source: str | None = field(default=None, metadata=_STORED_ONLY | _OMIT_EMPTY)
    seconds: dict[str, _Amount] = field(default_factory=dict, metadata=_STORED_ONLY)
    plots: Plots = field(default_factory=Plots, metadata=_STORED_ONLY)
    samples: TableFiles | None = field(default=None, metadata=_STORED_ONLY | _OMIT_EMPTY)


@dataclass(kw_only=True)
class Group:
    """One model's scores on several datasets together."""

    model: str
    group: str
    datasets: list[str]
    version: str = ""
    count: _Count
    pooled: dict[str, Number]
    mean: dict[str, Number]
    notes: list[str] = field(default_factory=list)
    higher_is_better: dict[str, bool | None] = field(default_factory=dict, metadata=_STORED_ONLY)
    #: These are as in `Tested`, for each mode.
    intervals: dict[Mode, dict[str, Bounds]] = field(default_factory=dict)
    interval_methods: dict[Mode, dict[str, str]] = field(default_factory=dict)
    comparisons: dict[Mode, dict[str, Difference]] = field(default_factory=dict)
    leads: dict[Mode, dict[str, Test]] = field(default_factory=dict, metadata=_STORED_ONLY)
    behind: dict[Mode, dict[str, Difference]] = field(default_factory=dict, metadata=_STORED_ONLY)

    def __post_init__(self) -> None:
        for by_mode in (self.intervals, self.interval_methods, self.comparisons, self.leads, self.behind):
            for mode in MODES:
                by_mode.setdefault(mode, {})

    def tested(self, mode: Mode) -> Tested:
        """A view of one mode: what is entered in it is entered in the group."""
        return Tested(
            count=self.count,
            scores=self.pooled if mode == "pooled" else self.mean,
            higher_is_better=self.higher_is_better,
            intervals=self.intervals[mode],
            interval_methods=self.interval_methods[mode],
            comparisons=self.comparisons[mode],
            leads=self.leads[mode],
            behind=self.behind[mode],
        )


@dataclass(kw_only=True)
class Rank:
    model: str
    #: Of the datasets' main scores. NaN where those have different scales.
    mean: Number
    interval: Bounds | None
    #: The datasets on which no model scores better.
    best: _Count
    #: Over every dataset and every other model.
    wins: _Count
    losses: _Count
    ties: _Count
    untested: _Count


@dataclass(kw_only=True)
class Standing:
    """The models in order, over the datasets on which they all have a result."""

    datasets: list[str]
    #: What the mean is of, if there is one. The models are then in its order, and else in that of wins less losses.
    key: str | None
    ranks: Annotated[list[Rank], _Constraints(min_length=2)]
    #: Of the first against the second.
    test: Test | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def places(self) -> list[int]:
        """From 1, as in 1, 1, 3. Means that differ only by rounding are tied."""
        places = [1]
        for place, (above, each) in enumerate(pairwise(self.ranks), 2):
            is_tied = (
                math.isclose(above.mean, each.mean, rel_tol=1e-14)
                if self.key
                else (above.wins - above.losses, above.best) == (each.wins - each.losses, each.best)
            )
            places.append(places[-1] if is_tied else place)
        return places


@dataclass
class Failure:
    model: str
    dataset: str
    stage: str
    error: str
    log: str | None = None


@dataclass
class PlannedGroup:
    group: str
    datasets: list[str]


@dataclass
class Planned:
    """The suite's models and groups, which the results alone do not show where jobs have failed."""

    models: list[str]
    groups: list[PlannedGroup]


@dataclass(kw_only=True)
class Run:
    """How the run was made. It names no host and no user, since reports get passed around."""

    command: list[str] = field(default_factory=list)
    finished: str | None = None
    workers: _Count = 0
    launcher: str | None = None
    platform: str | None = None
    gpu: str | None = None
    versions: dict[str, str] = field(default_factory=dict)


@dataclass
class Document:
    results: list[ModelResult]
    groups: list[Group] = field(default_factory=list, metadata=_OMIT_EMPTY)
    failures: list[Failure] = field(default_factory=list, metadata=_OMIT_EMPTY)
    planned: Planned | None = field(default=None, metadata=_STORED_ONLY | _OMIT_EMPTY)
    run: Run = field(default_factory=Run, metadata=_STORED_ONLY)
    #: A hash of all that the results were computed from.
    key: str | None = field(default=None, metadata=_STORED_ONLY | _OMIT_EMPTY)
    standing: Standing | None = field(default=None, metadata=_STORED_ONLY | _OMIT_EMPTY)
    #: In a joined folder, how each of the folders that were joined was made.
    sources: dict[str, Run] = field(default_factory=dict, metadata=_STORED_ONLY | _OMIT_EMPTY)

    def __post_init__(self) -> None:
        for group in self.groups:  # The first release stored no directions for groups.
            members = (each for each in self.results if each.dataset in group.datasets)
            known = next((each.higher_is_better for each in members), {})
            group.higher_is_better = group.higher_is_better or known

    @property
    def models(self) -> list[str]:
        """Those with a result or a failure, in the order of the suite."""
        named = dict.fromkeys(
            [*(each.model for each in self.results), *(each.model for each in self.failures)]
        )
        return [model for model in self.planned.models if model in named] if self.planned else list(named)

    @property
    def baseline(self) -> str | None:
        return next((test.baseline for each in self.results for test in each.comparisons.values()), None)

    def to_json(self) -> str:
        """What `--json` prints: strict JSON, in which a score that is not finite is null."""
        return json.dumps(strict_json({"format": FORMAT, **plain(self)}), allow_nan=False)

    def stored_tree(self) -> dict[str, Any]:
        """What results.json holds. Null cannot tell infinite from undefined, so `infinite` lists paths and signs.

        >>> group = Group(model="m", group="g", datasets=[], count=1, pooled={"loss": -math.inf}, mean={})
        >>> Document([], [group]).stored_tree()["infinite"]
        [['groups', 0, 'pooled', 'loss', -1]]
        """
        tree = {"format": FORMAT, **plain(self, stored=True)}
        infinite = list(_infinite_scores(tree, ()))
        return dict(strict_json(tree | ({"infinite": infinite} if infinite else {})))


def by_dataset(results: Iterable[ModelResult], *, compared: bool = False) -> list[list[ModelResult]]:
    """The results that are on the same samples.

    Files of outputs are, whatever they are called, if they have the same targets or are `compared` with a baseline.
    """
    found: dict[object, list[ModelResult]] = {}
    for each in results:
        targets = None if compared else (each.version, each.count)
        place = targets if each.mode == "score" else (each.dataset, each.version, each.mode)
        found.setdefault(place, []).append(each)
    return list(found.values())


def slice_order(values: Iterable[str]) -> list[str]:
    """A slice column's values: sorted as numbers if they all are, and else as they came.

    >>> slice_order(["10", "", "9", "-1.5"]), slice_order(["10", "9", "none"])
    (['-1.5', '9', '10', ''], ['10', '9', 'none'])
    """
    listed = list(dict.fromkeys(values))
    try:
        return sorted(listed, key=lambda value: float(value or "inf"))
    except ValueError:
        return listed


def plain(value: Any, *, stored: bool = False) -> Any:
    """A part of a document as dicts and lists."""
    if is_dataclass(value):
        return {
            each.name: plain(getattr(value, each.name), stored=stored)
            for each in fields(value)
            if (stored or not each.metadata.get("stored_only"))
            and (getattr(value, each.name) or not each.metadata.get("omit_empty"))
        }
    if isinstance(value, Mapping):
        return {key: plain(item, stored=stored) for key, item in value.items()}
    return [plain(item, stored=stored) for item in value] if isinstance(value, list | tuple) else value


def _infinite_scores(tree: Any, path: tuple[str | int, ...]) -> Iterator[list[str | int]]:
    if isinstance(tree, float) and math.isinf(tree):
        yield [*path, 1 if tree > 0 else -1]
    elif isinstance(tree, dict | list) and path[2:] != ("details",):
        for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _infinite_scores(part, (*path, key))
