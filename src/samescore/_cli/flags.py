"""The flags that several commands share, in the groups under which `--help` lists them."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from samescore._files import Options
from samescore._report.output import Format
from samescore._suite.options import ExecutorName

Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Also score each value of this column. Repeatable.")
]


def text(help_text: str, metavar: str = "TEXT", *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help_text)


@dataclass(frozen=True, kw_only=True)
class Output:
    out: Annotated[
        Path | None, text("Save the results and every sample here. The same command resumes from it.", "DIR")
    ] = None
    fresh: Annotated[bool, Option("--fresh", help="Compute everything again, whatever --out has saved.")] = (
        False
    )
    as_json: Json = False
    format: Annotated[Format, Option(help="How to print the results.")] = "table"
    log_to: Annotated[
        list[str] | None, text("Also send the scores there. Repeatable.", "wandb|mlflow|tensorboard")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Workers:
    workers: Annotated[
        int | None,
        Option(
            min=1,
            help="Processes at once; by default as many as GPUs, or cores and memory, allow. The scores are the same.",
        ),
    ] = None
    executor: Annotated[ExecutorName | None, Option(help="Where workers run. By default, local.")] = None
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto"
    threads: Annotated[
        int, Option(min=1, help="Threads for each worker. A model's last bits can depend on it.")
    ] = 1
    batch_timeout: Annotated[
        float | None, text("End a worker whose batch takes longer, and try the batch again.", "SECONDS")
    ] = None
    allow_code: Annotated[
        bool,
        Option("--allow-code", help="Let metrics such as code_tests run the model's programs, in a sandbox."),
    ] = False


@dataclass(frozen=True, kw_only=True)
class Statistics:
    intervals: Annotated[
        bool | None,
        Option(
            "--intervals/--no-intervals",
            help="Always or never show 95% intervals. By default, those that are quick.",
        ),
    ] = None
    cluster: Annotated[str | None, text("Resample whole groups, such as documents.", "COLUMN")] = None
    resamples: Annotated[int, Option(min=2, help="Resamples for the bootstrap and the paired tests.")] = 1000
    seed: Annotated[
        int, Option(help="Of the resampling; in `run` without a suite file, also of examples and sampling.")
    ] = 0


Tables = Annotated[Options, "Reading tables"]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each keyword-only parameter, which is a dataclass, by one flag for each of its fields.

    The group's heading is the class's name, or the text in `Annotated[Class, "Heading"]`.
    """
    signature = inspect.signature(command)
    groups = {
        name: get_args(each.annotation) or (each.annotation, each.annotation.__name__)
        for name, each in signature.parameters.items()
        if each.kind is each.KEYWORD_ONLY
    }
    parameters = [each for name, each in signature.parameters.items() if name not in groups]
    parameters += [flag for group, heading in groups.values() for flag in _flags_of(group, heading)]

    @functools.wraps(command)
    def with_flags(**values: Any) -> None:
        for name, (group, _) in groups.items():
            values[name] = group(**{each.name: values.pop(each.name) for each in dataclasses.fields(group)})
        command(**values)

    with_flags.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


def _flags_of(group: Any, heading: str) -> Iterator[inspect.Parameter]:
    for each in dataclasses.fields(group):
        kind: Any = each.type
        if (
            "help" in each.metadata
        ):  # A class from outside the command line. `bool | None` gets --no-NAME too.
            option = Option(*([f"--{each.name}"] if kind is bool else []), help=each.metadata["help"])
        else:
            kind, option = get_args(kind)
        option = copy.copy(option)
        option.rich_help_panel = heading
        annotation: Any = Annotated[kind, option]
        yield inspect.Parameter(
            each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=annotation
        )
