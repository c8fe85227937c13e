"""The flags that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from samescore._files.options import TABLE_OPTIONS, Options
from samescore._suite.stages import ExecutorName

Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="Save the results and every sample here. The same command resumes from it."),
]
Fresh = Annotated[bool, Option("--fresh", help="Compute everything again, whatever --out has saved.")]
Executor = Annotated[ExecutorName | None, Option(help="Where workers run. By default, local.")]
Workers = Annotated[
    int | None,
    Option(min=1, help="Processes at once; by default one for each GPU. Scores do not depend on it."),
]
Threads = Annotated[int, Option(min=1, help="Threads for each worker. A model's last bits can depend on it.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]

By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Also score each value of this column. Repeatable.")
]
Cluster = Annotated[str | None, Option(metavar="COLUMN", help="Resample whole groups, such as documents.")]
Intervals = Annotated[
    bool | None,
    Option(
        "--intervals/--no-intervals",
        help="Always or never show 95% intervals. By default, those that are quick.",
    ),
]
Resamples = Annotated[int, Option(min=2, help="Resamples for the bootstrap and the paired tests.")]
Seed = Annotated[int, Option(help="The seed of the resampling.")]


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `options: Options` parameter by one flag for each table option."""
    signature = inspect.signature(command)
    parameters = [each for each in signature.parameters.values() if each.name != "options"]
    for option in dataclasses.fields(Options):
        names = [f"--{option.name}"] if option.type is bool else []  # `bool | None` gets --no-NAME too.
        flag = Annotated[option.type, Option(*names, help=option.metadata["help"])]  # type: ignore[name-defined]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(option.name, kind, default=option.default, annotation=flag))

    @functools.wraps(command)
    def with_flags(**values: Any) -> None:
        options = Options(**{name: values.pop(name) for name in TABLE_OPTIONS})
        command(**values, options=options)

    with_flags.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags
