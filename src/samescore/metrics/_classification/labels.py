"""How predictions and targets are read as classes. Shapes, dtypes and options decide; values never do."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from samescore._arrays import Array, as_array, cast, device_of, kernel, kind, namespace, to_device
from samescore._engine.batch import Batch, has_nan
from samescore._engine.checks import AmbiguousClassAxis, NoSharedLabel
from samescore._engine.declaration import Columns, Declaration
from samescore._engine.metric import BuiltIn
from samescore._engine.options import options_of, spell
from samescore._errors import InputError, RowError
from samescore._stats.threads import in_parts

Label = int | str

_SKIP = "To skip such rows, pass mask= or ignore_index=."


class Targets(NamedTuple):
    #: Class numbers, or the labels as given where nothing numbers them. Valid even where not counted.
    labels: Array
    #: False where the target is `ignore_index`; None if there is none.
    counted: Array | None


class Labels(NamedTuple):
    predicted: Array
    target: Array
    counted: Array | None


@dataclass(frozen=True, kw_only=True)
class Classifier(BuiltIn):
    """The options that all classification metrics share."""

    takes = "labels"
    _input_checks = (NoSharedLabel, AmbiguousClassAxis)
    _family = "classification"
    _inputs = "labels, class scores or binary scores; labels"
    _reference = "scikit-learn"

    #: The names of the score columns, in order. Integer labels beside string names are positions in it.
    classes: Sequence[int | str] | None = None
    #: A target value whose rows, tokens or pixels are skipped.
    ignore_index: int | str | None = None
    #: Declares targets of the shape (N, L), each 0 or 1.
    multilabel: bool = False
    #: The class that a binary score speaks for, and that `average="binary"` reports.
    positive: int | str = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        classes = self.classes
        if classes is not None and (len(set(classes)) < len(classes) or len(set(map(type, classes))) != 1):
            raise InputError(f"{self.name}: classes must be distinct, and all integers or all strings.")

    def _reading(self, threshold: float | None = None, *, binary: bool = False) -> "Reading":
        # `positive` is left out where it plays no part, so that more metrics share the work.
        positive = self.positive if binary or threshold is not None else 1
        return _interned(self.classes, self.ignore_index, self.multilabel, positive, threshold)

    def _declaration(self) -> Declaration:
        declared, options = super()._declaration(), options_of(self, defaults=True)
        label_sets = self.multilabel and options.get("threshold", 0) is None
        columns = Columns("labels", "labels") if label_sets else declared.columns
        return replace(declared, columns=columns, class_options=options)


@dataclass(frozen=True, eq=False)
class Reading:
    """The options for reading labels. Calling it on a batch gives `Labels`. Instances are interned, to hash quickly."""

    classes: Sequence[Label] | None = None
    ignore_index: Label | None = None
    multilabel: bool = False
    positive: Label = 1
    threshold: float | None = None

    def __call__(self, batch: Batch) -> Labels:
        if usual := self.usual(batch):
            best = np.empty(batch.size, np.int64)
            if all(in_parts(_best_classes, usual[0], best)):
                return Labels(best, usual[1], None)
        if self.multilabel:
            return self._label_sets(batch)
        prediction, per_class = self.prediction(batch)
        if self.threshold is not None:
            if per_class:
                raise InputError(
                    f"threshold= is for one score per target, but {_shapes(batch)}. Leave it out."
                )
            target, counted = self.binary_targets(batch)
            return Labels(
                self._decided(batch, prediction, counted) == bool(self.positive_number), target, counted
            )
        if per_class:
            target, counted = self.targets(batch, prediction.shape[-1])
            batch.refuse_nan("prediction", prediction, counted)
            return Labels(prediction.argmax(-1), target, counted)
        if kind(prediction) == "f":
            raise InputError(
                "The prediction holds one float per target, which is a binary score. "
                "Pass threshold= to turn it into a label, or give labels as integers or strings."
            )
        target, counted = self.targets(batch, None)
        predicted = self._numbered(batch, "prediction", prediction, None, counted)
        if (kind(predicted) == "U") != (kind(target) == "U"):
            raise InputError(
                "Of prediction and target, one holds strings and the other integers. Pass classes=."
            )
        return Labels(predicted, target, counted)

    def usual(self, batch: Batch) -> tuple[np.ndarray, np.ndarray] | None:
        """Class scores and valid class numbers on the host, if that is what the batch is. NaN is not looked for.

        For such batches the general way would cost more than the arithmetic does.
        """
        scores, labels = batch.columns["prediction"], batch.columns.get("target")
        if type(scores) is np.ndarray and type(labels) is np.ndarray and self._are_usual(scores, labels):
            return scores, labels
        return None

    def accepts(self, prediction: np.ndarray, target: np.ndarray) -> bool:
        """Whether these are sure to be read without an error: the usual class scores, or integers on both sides."""
        if prediction.ndim == target.ndim == 1:
            return self._is_plain and prediction.dtype.kind == target.dtype.kind == "i"
        return self._are_usual(prediction, target) and not has_nan(prediction.ravel())

    def accepts_binary(self, scores: np.ndarray, target: np.ndarray) -> bool:
        """Whether these are one score each, none of them NaN, for the labels 0 and 1."""
        typed = scores.ndim == target.ndim == 1 and scores.dtype.kind == "f" and target.dtype.kind == "i"
        return self._is_plain and typed and _all_below(target, 2) and not has_nan(scores.ravel())

    def _are_usual(self, scores: np.ndarray, labels: np.ndarray) -> bool:
        shaped = scores.ndim == 2 and labels.ndim == 1 and scores.shape[1] > 1
        typed = scores.dtype.kind == "f" and labels.dtype.kind == "i"
        return self._is_plain and shaped and typed and _all_below(labels, scores.shape[1])

    def prediction(self, batch: Batch) -> tuple[Array, bool]:
        """The prediction, and whether it has a last axis of class scores that the target lacks."""
        prediction, shape = batch.array("prediction"), batch.array("target").shape
        if prediction.ndim == 3 and prediction.shape[1] == 1 and len(shape) == 1:
            prediction = prediction[:, 0]  # One token, whose axis the target has lost.
        if prediction.shape[:-1] == shape and prediction.shape[-1]:
            if kind(prediction) != "f":
                raise InputError(
                    f"Class scores must be floats, and labels need the target's shape, but {_shapes(batch)}."
                )
            return prediction, True
        if prediction.shape != shape:
            raise InputError(
                f"Labels need the target's shape, and class scores a last axis more, but {_shapes(batch)}."
            )
        if len(shape) == 2:
            self.require_declared_tokens(batch.array("target"), f"The target has the shape {tuple(shape)}")
        return prediction, False

    def require_declared_tokens(self, target: Array, found: str) -> None:
        """Several numbers for one sample could be tokens, a set of labels, or a one-hot vector."""
        if self.ignore_index is None and kind(target) != "U":
            raise InputError(
                f"{found}. If its columns are labels, pass multilabel=True; if they are tokens, pass ignore_index= "
                "(such as -100); if it is one-hot, pass class numbers instead."
            )

    def targets(self, batch: Batch, width: int | None, bound: str | None = None) -> Targets:
        """The targets of scores that have `width` classes. `bound` says, for errors, why there are so many."""
        target, counted = self._given_targets(batch)
        if width is not None and self.classes is not None and width != len(self.classes):
            raise InputError(
                f"classes= has {len(self.classes)} names, but the scores are for {width} classes."
            )
        return Targets(self._numbered(batch, "target", target, width, counted, bound), counted)

    def binary_targets(self, batch: Batch) -> Targets:
        """The targets of one score each, as 0 and 1. Which of the two is positive, `positive_number` says."""
        if self._is_one_against_rest:
            target, counted = self._given_targets(batch)
            self.refuse_other_type(target)
            if kind(target) == "U":
                lowered = np.frompyfunc(str.lower, 1, 1)(target)
                mistyped = (lowered == str(self.positive).lower()) & (target != self.positive)
                batch.refuse(
                    "target",
                    mistyped,
                    f"is {{}}, but positive={self.positive!r} is spelled otherwise.",
                    target,
                    "",
                )
            return Targets(to_device(target == self.positive, batch.device), counted)
        return self.targets(
            batch, 2, "a binary score is for the labels 0 and 1, unless classes= names two others"
        )

    def label_set_targets(self, batch: Batch) -> tuple[Array, Targets]:
        """The (N, L) prediction of a multilabel task, and its targets as bools."""
        prediction, (target, counted) = batch.numbers("prediction"), self._given_targets(batch)
        if prediction.shape != target.shape or target.ndim > 2 or kind(target) == "U":
            raise InputError(f"multilabel=True needs numbers of one shape (N, L), but {_shapes(batch)}.")
        if target.ndim == 1:
            prediction, target = prediction[:, None], target[:, None]
            counted = None if counted is None else counted[:, None]
        if self.classes is not None and len(self.classes) != target.shape[1]:
            raise InputError(
                f"classes= has {len(self.classes)} names, but there are {target.shape[1]} labels."
            )
        return prediction, Targets(_flags(batch, "target", target, counted), counted)

    @property
    def positive_number(self) -> int:
        """The position of the positive class among two."""
        if self._is_one_against_rest:
            return 1
        if self.classes is None:
            return int(self.positive)
        if self.positive not in self.classes:
            raise InputError(
                f"positive={self.positive!r} is not in classes={spell(self.classes)}. Pass positive=."
            )
        return self.classes.index(self.positive)

    def names(self, labels: np.ndarray) -> list[Label]:
        """The user's names for these class numbers."""
        names = self.classes
        if self.threshold is not None and self._is_one_against_rest and not self.multilabel:
            names = (f"not {self.positive}", self.positive)
        return labels.tolist() if names is None else [names[number] for number in labels.tolist()]

    def refuse_other_type(self, target: Array) -> None:
        if (kind(target) == "U") != isinstance(self.positive, str):
            held = "strings" if kind(target) == "U" else "integers"
            raise InputError(
                f"The labels are {held}, but positive={self.positive!r}. Name the class with positive=."
            )

    @property
    def _is_one_against_rest(self) -> bool:
        return self.classes is None and self.positive not in (0, 1)

    @functools.cached_property
    def _is_plain(self) -> bool:
        return (self.classes, self.ignore_index, self.multilabel, self.threshold) == (None, None, False, None)

    @functools.cached_property
    def _sorted_classes(self) -> tuple[np.ndarray, np.ndarray]:
        names = as_array(self.classes, "classes")
        order = np.argsort(names)
        return names[order], order

    def _label_sets(self, batch: Batch) -> Labels:
        prediction, (target, counted) = self.label_set_targets(batch)
        if self.threshold is not None:
            predicted = self._decided(batch, prediction, counted)
        elif kind(prediction) == "f":
            raise InputError("The prediction holds scores. Pass threshold= to turn them into labels.")
        else:
            predicted = _flags(batch, "prediction", prediction, counted)
        return Labels(predicted if counted is None else predicted & counted, target, counted)

    def _decided(self, batch: Batch, scores: Array, counted: Array | None) -> Array:
        batch.numbers("prediction")
        batch.refuse_nan("prediction", scores, counted)
        return cast(scores, "float64") >= self.threshold

    def _given_targets(self, batch: Batch) -> Targets:
        target = batch.array("target")
        if kind(target) == "f":
            whole = (target == target.round()) & (abs(target) <= 2.0**53)
            batch.refuse("target", ~whole, "is {}, but a label is an integer or a string.", target)
            target = cast(namespace(target).where(whole, target, 0), "int64")
        if self.ignore_index is None:
            return Targets(target, None)
        wide = target if kind(target) == "U" else cast(target, "int64")
        ignored = self._ignored(as_text=kind(target) == "U")
        return Targets(
            wide, to_device(np.ones(wide.shape, bool) if ignored is None else wide != ignored, batch.device)
        )

    def _ignored(self, *, as_text: bool) -> Label | None:
        """`ignore_index` in the type of the targets; None if no such target can be meant."""
        ignored, names = (
            self.ignore_index,
            self.classes if self.classes and isinstance(self.classes[0], str) else (),
        )
        if isinstance(ignored, str):
            return ignored if as_text else names.index(ignored) if ignored in names else None
        if as_text and ignored is not None:
            return names[ignored] if 0 <= ignored < len(names) else str(ignored)
        return ignored

    def _numbered(
        self,
        batch: Batch,
        name: str,
        labels: Array,
        width: int | None,
        counted: Array | None,
        bound: str | None = None,
    ) -> Array:
        """Labels as positions among the classes, where `classes` or `width` says what those are."""
        is_text = kind(labels) == "U"
        if self.classes is not None:
            if is_text == isinstance(self.classes[0], str):
                return self._looked_up(batch, name, labels, counted)
            width, bound = len(self.classes), f"classes= has {len(self.classes)} names"
        if width is None:
            return labels
        if is_text:
            problem = f"is {labels.item(0)!r}, but nothing says which score belongs to it."
            raise RowError(
                name,
                0,
                f"{problem} Name the classes with classes=, or that of a binary score with positive=.",
            )
        if counted is None and type(labels) is np.ndarray and _all_below(labels.ravel(), width):
            return labels
        labels = cast(labels, "int64")
        inside = (labels >= 0) & (labels < width)
        bound = bound or f"the scores have {width:,} classes (0 to {width - 1})"
        batch.refuse(
            name, ~inside if counted is None else ~inside & counted, f"is {{}}, but {bound}.", labels, _SKIP
        )
        return labels * inside

    def _looked_up(self, batch: Batch, name: str, labels: Array, counted: Array | None) -> Array:
        names, order = (to_device(table, device_of(labels)) for table in self._sorted_classes)
        labels = labels if kind(labels) == "U" else cast(labels, "int64")
        places = namespace(labels).searchsorted(names, labels.reshape(-1).flatten()).reshape(labels.shape)
        places = places.clip(None, len(order) - 1)
        unknown = to_device(names[places] != labels, batch.device)
        problem = f"is {{}}, which is not in classes={spell(self.classes)}."
        batch.refuse(name, unknown if counted is None else unknown & counted, problem, labels, _SKIP)
        return to_device(order[places], batch.device)


_interned: Callable[..., Reading] = functools.lru_cache(maxsize=256)(Reading)


def _best_classes(scores: np.ndarray, best: np.ndarray) -> bool:
    """Fill in each row's argmax. Returns False if a score is NaN."""
    scores.argmax(1, out=best)
    return not has_nan(scores.ravel())


def _flags(batch: Batch, name: str, values: Array, counted: Array | None) -> Array:
    if kind(values) != "b":
        bad = (values != 0) & (values != 1)
        problem = "is {}, but with multilabel=True each label is 0 or 1."
        batch.refuse(name, bad if counted is None else bad & counted, problem, values, _SKIP)
        values = values == 1
    return values if counted is None else values & counted


def _shapes(batch: Batch) -> str:
    prediction, target = (tuple(batch.array(name).shape) for name in ("prediction", "target"))
    return f"the prediction has the shape {prediction} and the target {target}"


@kernel
def _all_below(labels: np.ndarray, limit: int) -> bool:
    inside = True
    for index in range(len(labels)):
        inside &= (labels[index] >= 0) & (labels[index] < limit)
    return inside
