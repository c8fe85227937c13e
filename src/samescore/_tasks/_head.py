"""What classification and regression share: a model's head reads text or an image, and gives numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from samescore._arrays import take
from samescore._data.dataset import Metrics
from samescore._data.keys import ColumnName, Targets
from samescore._data.task import Problems, Samples, Source, Task, Wanted
from samescore._engine.declaration import Columns, Declaration
from samescore._engine.metric import Metric, declaration_of
from samescore._errors import InputError
from samescore._files.columns.cells import CellError, shown, text
from samescore._models.backend import Backend
from samescore._store.digests import digests

SOURCE = Wanted("metrics", ["source"], "text", "A metric reads the source text from it.")


class HeadTask(Task):
    #: How the target is read, unless a metric of another kind declares its own way.
    reading: ClassVar[Columns]
    takes_pair = True

    image: ColumnName | None = None
    target: Targets = []  # noqa: RUF012

    @classmethod
    def problems(
        cls, given: Mapping[str, Any], backends: Mapping[str, type[Backend]], flags: bool
    ) -> Problems:
        task = given["task"]
        if "target" not in given:
            yield (), f"{task} needs `target`: the column of right answers."
        if {"image", "input"} <= given.keys():
            yield ("image",), "Give `input` or `image`, not both."
        for name, backend in backends.items():
            if cls.request not in backend.requests:
                advice = "." if flags else ", or list the other models under `models`."
                yield (
                    (),
                    f"The endpoint {name!r} gives text, so it cannot do {task}. Use `task: generation`{advice}",
                )
            elif not (backend.runs_user_code or given.keys() & {"image", "input"}):
                how = (
                    " COLUMN: once for one text, or twice for a pair"
                    if flags
                    else ": a column of text, or two"
                )
                yield (), f"A Hugging Face model needs `input`{how}. For images, give `image`."

    def misfits(self, metric: Metric, *, own_models: bool) -> Iterator[str]:
        """In place of a head, a user's Python model may predict anything."""
        if not (own_models and set(declaration_of(metric).inputs) <= {"source"}):
            yield from super().misfits(metric, own_models=own_models)

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        wanted = {"target": Wanted("target", self.target, "auto")}
        wanted |= {f"input {place}": Wanted("input", [column]) for place, column in enumerate(self.input)}
        wanted |= {"image": Wanted("image", [self.image])} if self.image else {}
        return wanted | ({"source": SOURCE} if any("source" in each.inputs for each in metrics) else {})

    def reading_of(self, metric: Declaration) -> Columns:
        return self.reading if metric.takes in (None, *self.suits) else metric.columns

    def samples(self, source: Source) -> Samples:
        rows, values, kept = source.values.rows, source.values, source.kept
        names = [f"input {place}" for place in range(len(self.input))]
        texts, images, unreadable = None, None, None
        try:
            columns = [take(values.converted(name, text), kept) for name in names]
            texts = list(map(list, zip(*columns, strict=True))) or None
        except InputError as error:
            if not source.own_models:
                raise
            columns, unreadable = [take(values[name], kept) for name in names], str(error)
        titled = dict(zip(map(rows.title, self.input), columns, strict=True))
        if self.image:
            images = hashed_files(source, "image", self.image)
            titled[rows.title(self.image)] = values.converted("image", text, len(kept))
        readings = sorted(values.targets, key=lambda reading: reading != self.reading)
        return Samples(
            model_input=self.model_input(len(kept), texts=texts, images=images),
            targets={reading: take(values.targets[reading], kept) for reading in readings},
            inputs={"source": take(values["source"], kept)} if "source" in values.fields else {},
            shown=titled,
            file_column=self.image,
            unreadable=unreadable,
        )

    def fitted(
        self, samples: Samples, metrics: Metrics, name: str, model: Backend
    ) -> tuple[Samples, Metrics]:
        """Refuse the metrics that were let through for a Python model, but do not suit this model's head."""
        super().fitted(samples, metrics, name, model)
        for _, metric in metrics if model.labels is not None else ():
            for problem in self.misfits(metric, own_models=False) if declaration_of(metric).built_in else ():
                raise InputError(f"For {name}, {problem}")
        return samples, metrics


def hashed_files(
    source: Source, name: str, column: str, folder: str | None = None, advice: str = ""
) -> list[list[str]]:
    """The path and the hash of each file that a field names. By default, paths are relative to its table."""
    finder = _finder(Path(folder).absolute() if folder else source.values.rows.folder(column), advice)
    files = take(source.values.converted(name, finder, int(source.kept[-1]) + 1), source.kept)
    return [[str(file), digest] for file, digest in zip(files, digests(files), strict=True)]


def _finder(folder: Path, advice: str) -> Callable[[Any], Path]:
    def found(cell: Any) -> Path:
        if isinstance(cell, dict):
            raise CellError(
                "holds an image or a recording, not its path. Give the folder of such files as `hub`."
            )
        path = folder / text(cell)
        try:
            if path.is_file():
                return path
        except OSError:
            pass
        raise CellError(f"is {shown(cell)}, but there is no such file from {folder}. {advice}".strip())

    return found
