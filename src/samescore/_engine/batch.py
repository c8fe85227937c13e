"""One call to `add`, as the metrics see it, and the checks that they make of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from samescore._arrays import Array, adopt, as_array, copy, device_of, kernel, kind, take, to_device
from samescore._errors import InputError, RowError

Reading = TypeVar("Reading")

SKIP = "To skip such rows, pass mask=."


@dataclass(frozen=True, slots=True)
class Check:
    """Where an argument is bad. `problem` continues "target[3] ...", with `{}` for the value there."""

    argument: str
    bad: Array
    values: Array | None
    problem: str
    remedy: str

    def map(self, function: Callable[[Array], Array]) -> "Check":
        return replace(
            self, bad=function(self.bad), values=None if self.values is None else function(self.values)
        )

    def enforce(self, rows: np.ndarray | None = None) -> None:
        """Raise if any of these rows is bad. The arrays must be on the host."""
        bad = self.bad if rows is None else self.bad[rows]
        if not bad.any():
            return
        row, *inner = (int(index) for index in np.unravel_index(bad.argmax(), bad.shape))
        row = row if rows is None else int(rows[row])
        problem = self.problem
        if self.values is not None:
            value = self.values.item(row, *inner)
            problem = problem.replace("{}", "NaN" if value != value else repr(value), 1)
        raise RowError(self.argument, row, f"at {inner} {problem}" if inner else problem, self.remedy)


class Batch:
    """The prediction, the target and further inputs, each an array or a list with one entry per sample.

    Checks raise at once on the host. On an accelerator they are only recorded, in `checks`, since reading
    their outcome would wait for the device. Measuring goes on there, so it must survive bad values.
    """

    __slots__ = ("_asked", "_readings", "checks", "columns", "device", "heads", "ids", "repeated", "size")

    def __init__(self, prediction: Any, target: Any = None, inputs: Mapping[str, Any] | None = None) -> None:
        prediction = _column(prediction, "prediction")
        self.size = len(prediction)
        #: "prediction", "target" if there is one, and each input under its name.
        self.columns: dict[str, Any] = {"prediction": prediction}
        if target is not None:
            self.columns["target"] = self.beside(target, "target")
        if inputs is not None:
            for name, values in named(inputs, "inputs").items():
                if name in ("prediction", "target"):
                    raise InputError(f"An input cannot be named {name!r}. Give it another name.")
                self.columns[name] = self.beside(values, f"inputs[{name!r}]")
        #: The torch device that the prediction is on; None for the host.
        self.device: Any = None if type(prediction) is np.ndarray else _device_of(prediction)
        self.ids: Array | None = None
        self.checks: list[Check] = []
        self._readings: dict[Any, Any] = {}
        self._asked: set[str] = set()
        #: If the prediction is a mapping, a batch for each of its entries. The metrics then read those.
        self.heads: Mapping[str, Batch] = {}
        #: The heads that came as one value for all rows.
        self.repeated: Sequence[str] = ()

    @staticmethod
    def of_heads(heads: Mapping[str, "Batch"], repeated: Sequence[str]) -> "Batch":
        """One batch of several that have the same rows. All are measured on one device, and share their checks."""
        first = next(iter(heads.values()))
        device = next((head.device for head in heads.values() if head.device is not None), None)
        whole = first._with(first.size, device, lambda column: column)
        whole.heads, whole.repeated = heads, repeated
        for head in heads.values():
            head.device, head.checks, head._asked = device, whole.checks, whole._asked
        return whole

    @property
    def input_names(self) -> list[str]:
        return [name for name in self.columns if name not in ("prediction", "target")]

    def beside(self, values: Any, name: str) -> Any:
        """`values` as a column that has one entry for each sample of this batch."""
        column = _column(values, name)
        if len(column) != self.size:
            raise InputError(
                f"The prediction has {self.size:,} rows, but {name} has {len(column):,}. "
                "Each needs one per sample, along its first axis."
            )
        return column

    def given(self, name: str) -> Any:
        """A column as it came: an array on whichever device, or a sequence."""
        if self.has(name):
            return self.columns[name]
        if name == "target":
            raise InputError(
                "This metric needs the target. Pass it; on the command line, --target or --references."
            )
        flag = "--source" if name == "source" else f"--input {name}=COLUMN"
        raise InputError(
            f"This metric needs the {name} column. Pass inputs={{{name!r}: ...}}; on the command line, {flag}."
        )

    def has(self, name: str) -> bool:
        self._asked.add(name)
        return name in self.columns

    def refuse_misnamed_inputs(self) -> None:
        """After measuring: an input that nothing read, where an optional one was missed, is likely meant for it."""
        given = {name for batch in (self, *self.heads.values()) for name in batch.columns}
        unread, missed = set(self.input_names) - self._asked, self._asked - given
        if unread and missed:
            wanted = " and ".join(map(repr, sorted(missed)))
            raise InputError(
                f"No metric reads the input {min(unread)!r}, while one looked for {wanted}. Rename it, or leave it out."
            )

    def array(self, name: str) -> Array:
        """A column as an array on the batch's device, in its own dtype, with (N, 1) read as (N,)."""
        array = self.given(name)
        if type(array) is not np.ndarray or self.device is not None or array.dtype.kind == "U":
            array = to_device(as_array(array, name), self.device)
        return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array

    def numbers(self, name: str) -> Array:
        """Like `array`, but strings are refused."""
        array = self.array(name)
        if kind(array) == "U":
            raise RowError(name, 0, f"is the string {array.item(0)!r}, but numbers are needed.")
        return array

    def read(self, reader: Callable[["Batch"], Reading]) -> Reading:
        """`reader(self)`, cached for equal readers."""
        reading: Reading | None = self._readings.get(reader)
        if reading is None:
            reading = self._readings[reader] = reader(self)
        return reading

    def refuse(
        self, name: str, bad: Array, problem: str, values: Array | None = None, remedy: str = SKIP
    ) -> None:
        """Refuse the batch if `bad`, of the shape (N, ...), is true anywhere. `values` has that shape too."""
        if isinstance(bad, np.ndarray) and self.device is None:
            Check(name, bad, values, problem, remedy).enforce()
        else:
            self.checks.append(Check(name, bad, None if values is None else copy(values), problem, remedy))

    def refuse_nan(self, name: str, array: Array, counted: Array | None = None) -> None:
        """Refuse NaN. `counted`, over the leading axes, excuses the places where it is false."""
        if kind(array) != "f" or (type(array) is np.ndarray and not has_nan(array.ravel())):
            return
        bad, leading = array != array, 1 if counted is None else counted.ndim
        problem = "is NaN." if bad.ndim == leading else "holds NaN."
        if bad.ndim > leading:
            bad = bad.reshape(*bad.shape[:leading], -1).any(-1)
        self.refuse(name, bad if counted is None else bad & counted, problem)

    def take(self, rows: np.ndarray) -> "Batch":
        return self._with(len(rows), self.device, lambda column: take(column, rows))

    def on_host(self) -> "Batch":
        """This batch with its checks, to be measured on the host."""
        return self._with(self.size, None, lambda column: column)

    def _with(self, size: int, device: Any, change: Callable[[Any], Any]) -> "Batch":
        other = object.__new__(Batch)
        other.size, other.device, other.checks, other._readings = size, device, self.checks, {}
        other._asked, other.repeated = self._asked, self.repeated
        other.heads = {name: head._with(size, device, change) for name, head in self.heads.items()}
        other.columns = {name: change(column) for name, column in self.columns.items()}
        other.ids = None if self.ids is None else change(self.ids)
        return other


def named(columns: Any, name: str) -> Mapping[str, Any]:
    if not isinstance(columns, Mapping) or not all(isinstance(key, str) for key in columns):
        raise InputError(f"{name} must map names to columns, as in {name}={{'language': [...]}}.")
    return columns


def _column(values: Any, name: str) -> Any:
    column = adopt(values, name)
    if getattr(column, "ndim", 1) == 0:
        raise InputError(f"{name} is a single value, but one per sample is needed. Pass [value].")
    return column


def _device_of(column: Any) -> Any:
    """The accelerator of a tensor, or of the first tensor in a list of tensors or of mappings."""
    first = column[0] if isinstance(column, Sequence) and column else column
    if isinstance(first, Mapping):
        first = next((value for value in first.values() if hasattr(value, "is_cpu")), None)
    return device_of(adopt(first, "prediction")) if hasattr(first, "is_cpu") else None


@kernel
def has_nan(values: np.ndarray) -> bool:
    found = False
    for index in range(len(values)):
        found |= values[index] != values[index]
    return found
