"""What a metric declares about its input, so that commands, tasks and reports need not know its class."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from samescore._files import Kind

Takes: TypeAlias = Literal[
    "labels", "scores", "numbers", "text", "rankings", "tokens", "tags", "images", "detections"
]


@dataclass(frozen=True)
class Columns:
    """How a file's prediction and target are read. Metrics with equal `Columns` share one reading."""

    #: None leaves it to the file: numbers or labels if the whole column spells them, and otherwise text.
    prediction: "Kind | None" = None
    target: "Kind | None" = None
    #: Whether the labels are ids, among which 007 is not 7.
    holds_ids: bool = False
    #: Whether an answer that is extracted from the prediction keeps the white space at its ends.
    verbatim: bool = False


COLUMNS: Mapping[Takes, Columns] = {
    "labels": Columns("auto", "labels"),
    "scores": Columns("auto", "labels"),
    "numbers": Columns("numbers", "numbers"),
    "text": Columns("text", "references"),
    "rankings": Columns(holds_ids=True),
    "tokens": Columns(),
    "tags": Columns("tags", "tags"),
    "images": Columns("numbers", "numbers"),
    "detections": Columns(),
}


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What `declaration_of` says about one metric, with its options taken into account."""

    #: None for a user's metric that does not say.
    takes: Takes | None = None
    columns: Columns = Columns()
    #: False for a user's class, even one derived from a built-in. It may read any column, and suits any task.
    built_in: bool = False
    family: str | None = None
    #: Whether it is known to need a target.
    needs_target: bool = False
    #: The further inputs that a command should supply, such as "source" or "choices".
    inputs: tuple[str, ...] = ()
    #: Whether each sample scores 0 or 1, so that repeats give pass@k and a majority vote.
    right_or_wrong: bool = False
    #: Whether a bootstrap is too biased for an interval or a test, since repeated samples shift the score.
    biased_bootstrap: bool = False
    #: Whether it is a `Scorer`: slow enough to run on workers, in batches that are saved.
    is_scorer: bool = False
    #: Whether it is a judge: a suite runs its model as it runs any other, and hands it the replies.
    asks_model: bool = False
    #: Whether it runs the predictions as programs, which a command does only with --allow-code.
    runs_code: bool = False
    #: Whether it needs a reply's leading and trailing whitespace, which is otherwise stripped.
    verbatim: bool = False
    #: For a built-in detection metric, what it compares. Its `box_format` option says how boxes are spelled.
    geometry: Literal["boxes", "masks", "keypoints"] | None = None
    #: For a built-in classification metric, all its options: classes, ignore_index, multilabel, positive and so on.
    class_options: Mapping[str, Any] | None = field(default=None, compare=False)
