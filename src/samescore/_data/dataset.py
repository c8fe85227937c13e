"""The interface of all datasets: a suite's entry, a file of outputs, or another library's task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from samescore._engine.metric import Metric, declaration_of
from samescore._errors import InputError, RowError
from samescore._models.backend import Backend
from samescore._models.requests import ModelInput

if TYPE_CHECKING:
    from samescore._data.keys import Repeats

#: Each metric with the label that the user gave it.
Metrics = list[tuple[str | None, Metric]]


@dataclass(frozen=True)
class Predicted:
    """A model's saved output for some samples."""

    #: The samples' positions in the dataset.
    rows: Sequence[int]
    prediction: Any
    #: Further columns that the model gave, such as `reasoning`.
    details: Mapping[str, Sequence[Any]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Graded:
    """Some samples as metrics take them: the arguments of one `add`."""

    #: The samples' positions in the dataset: a range or an array.
    rows: Any
    #: The prediction and the target, for each distinct `Dataset.reading_of` among the metrics.
    columns: Mapping[Any, tuple[Any, Any]]
    #: Turns an error about a row of this batch into one about its file and line.
    restate: Callable[[RowError], InputError]
    #: The samples' own ids, if they have any. Otherwise `rows` serves.
    ids: Any = None
    weight: Any = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    slices: Mapping[str, Any] = field(default_factory=dict)
    #: What the per-sample table shows of the questions, by title.
    shown: Mapping[str, Any] = field(default_factory=dict)
    #: Also for that table: `model_input`, `output`, `reasoning`, `finish_reason` and `options`, where they apply.
    texts: Mapping[str, Any] = field(default_factory=dict)
    #: To how many of these samples each remark applies. A remark continues "3 of 200 samples ...".
    remarks: Mapping[str, int] = field(default_factory=dict)

    @property
    def prediction(self) -> Any:
        """As the first metric takes it. The per-sample table shows this."""
        return next(iter(self.columns.values()))[0]

    @property
    def target(self) -> Any:
        return next(iter(self.columns.values()))[1]


class Dataset(ABC):
    """A dataset that streams may know its `size`, `version` and `notes` only once `graded` has ended."""

    name: str
    #: What the results call its task.
    task: str
    size: int
    #: A short hash of the inputs, targets, prompts and settings; not of names, paths or file formats.
    version: str
    #: A hash of all that scores depend on, apart from the predictions and the metrics.
    digest: str
    metrics: Metrics
    #: One text for each metric, from which any process can build it.
    specs: Sequence[str]
    notes: Sequence[str] = ()
    #: The titles of the slices to show, and of the one to resample by.
    by: Sequence[str] = ()
    cluster: str | None = None
    #: The slice whose scores are also averaged, each with the same weight.
    macro: str | None = None
    #: Whether to batch the prompts in the order of their text, so that they share prefixes, and not by length.
    batch_by_text: bool = False
    #: With repeats, the row `repeat * size + sample` of `model_input` asks for one output, and `graded` gives lists.
    repeats: "Repeats | None" = None
    #: Whether its samples are those of other datasets of the run, as for a group of lm-eval.
    is_group: bool = False

    def settings(self, model: Backend | None) -> dict[str, Any]:
        """How the model is asked, as plain data for the results: examples, decoding and so on."""
        return {}

    def model_input(self, model: Backend) -> ModelInput | None:
        """What the model is asked, for all samples. None if the predictions exist."""
        return None

    def metrics_for(self, name: str, model: Backend | None) -> Metrics:
        """The metrics, fitted to the model's head. It raises an `InputError` if the model cannot do the task."""
        return self.metrics

    def reading_of(self, metric: Metric) -> Hashable:
        """The key of the metric's prediction and target in `Graded.columns`."""
        return declaration_of(metric).columns

    def score_type(self, model: Backend | None) -> Literal["logits"] | None:
        """What the model's class scores are, if that is known."""
        return None

    @abstractmethod
    def graded(self, name: str, model: Backend | None, outputs: Iterable[Predicted]) -> Iterator[Graded]:
        """Every sample once, in batches. It can be called again.

        `outputs` has each sample once, in any order, and is read lazily. It is empty if the predictions exist.
        """

    def restate(self, error: RowError) -> InputError:
        """Turn an error about a sample, by its position in the dataset, into one about its source."""
        return InputError(f"{self.name}, sample {error.row}: {error.argument} {error.problem}")
