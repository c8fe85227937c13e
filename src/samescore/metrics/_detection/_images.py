"""A batch of images, each a mapping of arrays, read as flat arrays with one row per object."""

import reprlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from samescore._arrays import adopt, as_array, is_array, kind, to_host
from samescore._engine.batch import Batch
from samescore._errors import InputError, RowError

BoxFormat = Literal["xyxy", "xywh", "cxcywh", "xyxy_inclusive"]


class _Form(NamedTuple):
    """What an entry of a mapping must look like."""

    #: NumPy's letters for the dtypes that will do.
    kinds: str
    #: The array in its standard shape, or None if it has none of the accepted shapes.
    fit: Callable[[np.ndarray], np.ndarray | None]
    #: The entry of an image without objects.
    empty: np.ndarray
    wanted: str


def _vector(array: np.ndarray) -> np.ndarray | None:
    return array.reshape(-1) if array.shape[1:] in ((), (1,)) else None


_BOXES = _Form(
    "iuf", lambda array: array if array.shape[1:] == (4,) else None, np.empty((0, 4)), "numbers (n, 4)"
)
_NUMBERS = _Form("iuf", _vector, np.empty(0), "numbers (n,)")
_FLAGS = _Form("biuf", _vector, np.empty(0, bool), "bools (n,)")
_LABELS = _Form("iuO", _vector, np.empty(0, np.int64), "integers or strings (n,)")


class Side:
    """The predictions or the targets of a batch. The first entry that is read says how many objects each has."""

    def __init__(self, argument: str, images: Any) -> None:
        self.argument = argument
        self.images: Sequence[Mapping[str, Any]] = images
        #: What errors call each image, if they have names.
        self.ids: np.ndarray | None = None
        #: The number of objects in each image.
        self.counts = np.zeros(len(images), np.int64)
        self._counted_by: str | None = None
        if not isinstance(images, Sequence) or not set(map(type, images)) <= {dict}:
            for index, image in enumerate(images):
                if not isinstance(image, Mapping):
                    problem = f"is of type {type(image).__name__}, but each image needs a mapping"
                    raise self.error(index, f"{problem}, such as {{'boxes': ..., 'labels': ...}}.")

    def error(self, image: int, problem: str, remedy: str = "") -> RowError:
        name = "" if self.ids is None else f"(image {self.ids.item(image)!r}) "
        return RowError(self.argument, image, name + problem, remedy)

    def owners(self) -> np.ndarray:
        """For each object, the number of its image."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def entries(self, key: str) -> list[Any]:
        """What each image has under the key."""
        for index, image in enumerate(self.images):
            if key not in image:
                keys = ", ".join(map(repr, image)) or "none"
                raise self.error(index, f"has no {key!r}. Its keys are: {keys}.")
        return [image[key] for image in self.images]

    def count(self, key: str, counts: np.ndarray) -> None:
        """Record how many objects an entry describes, which must be the same for all entries of an image."""
        if self._counted_by is None:
            self.counts, self._counted_by = counts, key
        elif (unequal := counts != self.counts).any():
            image = int(unequal.argmax())
            lengths = f"{self.counts[image]:,} in {self._counted_by!r} but {counts[image]:,} in {key!r}"
            raise self.error(image, f"has {lengths}. Each needs one row per object.")

    def boxes(self, box_format: BoxFormat) -> np.ndarray:
        """Left, top, width and height, in float64."""
        given = self._column("boxes", _BOXES)
        boxes = given.astype(np.float64, order="C")
        self._refuse(~np.isfinite(boxes), given, "has the box {}, which is not finite.")
        if box_format == "cxcywh":
            boxes[:, :2] -= boxes[:, 2:] / 2
        elif box_format != "xywh":
            boxes[:, 2] -= boxes[:, 0]
            boxes[:, 3] -= boxes[:, 1]
        if box_format == "xyxy_inclusive":
            boxes[:, 2:] += 1
        problem = f"has the box {{}}, whose width or height is negative when read as {box_format}."
        remedy = "If the boxes are in another format, pass box_format=."
        self._refuse((boxes[:, 2] < 0) | (boxes[:, 3] < 0), given, problem, remedy)
        return boxes

    def keypoints(self, number: int) -> np.ndarray:
        """x, y and visibility, (n, number, 3) in float64. Points that come without a visibility are visible."""

        def fit(array: np.ndarray) -> np.ndarray | None:
            if array.shape[1:] == (number, 2):
                return np.concatenate([array, np.ones_like(array[..., :1])], -1)
            return array.reshape(-1, number, 3) if array.shape[1:] in ((number, 3), (3 * number,)) else None

        wanted = f"numbers (n, {number}, 3) or (n, {number}, 2), a point for each of the sigmas"
        points = self._column("keypoints", _Form("iuf", fit, np.empty((0, number, 3)), wanted))
        bad = ~np.isfinite(points)
        if self.argument == "target":  # Datasets often put NaN where a point is not annotated.
            bad[..., :2] &= points[..., 2:] > 0
        self._refuse(bad, points, "has a keypoint that is not finite.")
        return np.ascontiguousarray(points, np.float64)

    def labels(self, *, required: bool = True) -> np.ndarray:
        labels = self._column("labels", _LABELS, None if required else np.zeros(self.counts.sum(), np.int64))
        return labels if kind(labels) == "U" else labels.astype(np.int64, copy=False)

    def scores(self, *, required: bool = True) -> np.ndarray:
        scores = self._column("scores", _NUMBERS, None if required else np.zeros(self.counts.sum()))
        self._refuse(scores != scores, scores, "has a score that is NaN.")
        return scores.astype(np.float64, copy=False)

    def areas(self, default: np.ndarray) -> np.ndarray:
        areas = self._column("area", _NUMBERS, default)
        self._refuse(~(areas >= 0), areas, "has the area {}, but an area is 0 or more.")
        return areas.astype(np.float64, copy=False)

    def flags(self, key: str) -> np.ndarray:
        flags = self._column(key, _FLAGS, np.zeros(self.counts.sum(), bool))
        self._refuse((flags != 0) & (flags != 1), flags, f"has {{}} in {key!r}, which holds 0 or 1.")
        return flags.astype(bool, copy=False)

    def _refuse(self, bad: np.ndarray, values: np.ndarray, problem: str, remedy: str = "") -> None:
        if bad.any():
            row = np.unravel_index(bad.argmax(), bad.shape)[0]
            raise self.error(int(self.owners()[row]), problem.format(values[row].tolist()), remedy)

    def _column(self, key: str, form: _Form, default: np.ndarray | None = None) -> np.ndarray:
        """One entry of all images, joined. `default` has a row for each object, for images without the entry."""
        try:
            entries = [image[key] for image in self.images]
        except KeyError:
            if default is None:
                entries = self.entries(key)
            elif not any(key in image for image in self.images):
                return default
            else:
                defaults = np.split(default, np.cumsum(self.counts)[:-1])
                entries = [image.get(key, own) for image, own in zip(self.images, defaults, strict=True)]
        column, counts = _joined_at_once(entries, form) or self._joined_one_by_one(key, entries, form)
        self.count(key, np.array(counts, np.int64))
        return column

    def _joined_one_by_one(self, key: str, entries: list[Any], form: _Form) -> tuple[np.ndarray, list[int]]:
        arrays = [self._fitted(image, key, entry, form) for image, entry in enumerate(entries)]
        filled = [array for array in arrays if len(array)] or [form.empty]
        for image, array in enumerate(arrays):
            if len(array) and (kind(array) == "U") != (kind(filled[0]) == "U"):
                raise self.error(image, f"has {array.item(0)!r} in {key!r}, so integers and strings mix.")
        return np.concatenate(filled), [len(array) for array in arrays]

    def _fitted(self, image: int, key: str, entry: Any, form: _Form) -> np.ndarray:
        try:
            array = to_host(as_array(entry, key))
        except InputError:
            raise self.error(
                image, f"has {reprlib.repr(entry)} as {key!r}, which needs {form.wanted}."
            ) from None
        if array.ndim and not len(array):
            return form.empty
        fitted = form.fit(array) if array.ndim and array.dtype.kind in form.kinds else None
        if fitted is None:
            held = "strings" if kind(array) == "U" else array.dtype
            raise self.error(image, f"has {held} {array.shape} as {key!r}, which needs {form.wanted}.")
        return fitted


def _joined_at_once(entries: list[Any], form: _Form) -> tuple[np.ndarray, list[int]] | None:
    """The usual case, arrays of one library and dtype, in one call and one transfer. None for any other."""
    torch = sys.modules.get("torch")
    types = set(map(type, entries))
    library = np if types == {np.ndarray} else torch if torch and types == {torch.Tensor} else None
    if library is None:
        return None
    try:
        counts = list(map(len, entries)) if library is np else [entry.shape[0] for entry in entries]
        filled = [entry for entry, count in zip(entries, counts, strict=True) if count]
        if len({entry.dtype for entry in filled}) != 1:
            return None
        joined = to_host(as_array(library.concatenate(filled), "entries"))
    except (IndexError, RuntimeError, TypeError, ValueError):
        return None
    fitted = form.fit(joined) if joined.dtype.kind in form.kinds else None
    return None if fitted is None else (fitted, counts)


def read_sides(batch: Batch) -> tuple[Side, Side]:
    """The predictions and the targets. Their `ids` are the mappings' `image_id`, else the ids of the batch."""
    found, wanted = (Side(argument, batch.given(argument)) for argument in ("prediction", "target"))
    claimed, ids = _image_ids(found), _image_ids(wanted)
    if claimed is not None and ids is not None and claimed.tolist() != ids.tolist():
        row = next(row for row in range(len(ids)) if claimed.item(row) != ids.item(row))
        problem = f"is for image {claimed.item(row)!r}, but its target is for image {ids.item(row)!r}."
        raise found.error(row, problem, "Pass both in the same order.")
    known = (to_host(each) for each in (ids, claimed, batch.ids) if each is not None)
    found.ids = wanted.ids = next(known, None)
    return found, wanted


def _image_ids(side: Side) -> np.ndarray | None:
    ids = [image.get("image_id") for image in side.images]
    types = set(map(type, ids))
    if types <= {type(None)}:
        return None
    if types not in ({int}, {str}):
        ids = [_single(each) for each in ids]
    wanted = str if isinstance(ids[0], str) else int
    for row, each in enumerate(ids):
        if type(each) is not wanted or (type(each) is int and abs(each) >= 2**63):
            problem = "has no 'image_id'" if each is None else f"has the image_id {reprlib.repr(each)}"
            raise side.error(
                row, f"{problem}. Give all images a 64-bit integer, or all a string, or none an id."
            )
    return np.array(ids, object if wanted is str else None)


def _single(value: Any) -> Any:
    """A Python value for a scalar, or for an array of one element, which is how torchvision gives an id."""
    if is_array(value):
        value = adopt(value, "image_id")
        value = to_host(value).ravel().tolist() if is_array(value) else value
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    return value.item() if isinstance(value, np.generic) else value
