"""`samescore run`: a suite file, or one model on one dataset."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from samescore._cli import flags
from samescore._cli.failures import complain
from samescore._cluster.cpus import fix_threads
from samescore._errors import InputError
from samescore._models.requests import Task
from samescore._report.folder import with_infinities
from samescore._report.summary import show_summary
from samescore._report.terminal import show
from samescore._report.uncertainty import Uncertainty
from samescore._results.display import printable
from samescore._suite.config.file import load_with_lines, parse_suite
from samescore._suite.config.schema import Suite
from samescore._suite.config.wording import LineOf, no_line
from samescore._suite.launch import ExecutorName, Outcome, Request, launch
from samescore._suite.plan import Work
from samescore._suite.preview import show_preview
from samescore._suite.stages import StageName

#: What results.json has beyond what `--json` prints. Equal runs print the same bytes, so times are left out.
_STORED_ONLY = (
    "run",
    "key",
    "infinite",
    "planned",
    "seconds",
    "leads",
    "plots",
    "samples",
    "higher_is_better",
)


def _text(help_text: str, metavar: str = "TEXT", *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help_text)


def run(
    suite: Annotated[Path | None, Argument(metavar="[SUITE.yaml]", help="Models and datasets.")] = None,
    model: Annotated[str | None, _text("A Hugging Face name or folder, or file.py:name.", "MODEL")] = None,
    data: Annotated[str | None, _text("A table with one sample in each row.", "FILE")] = None,
    task: Annotated[Task | None, Option(help="What the model does. By default, classification.")] = None,
    inputs: Annotated[
        list[str] | None,
        _text("The text; twice for a pair. A column is a header, or a number from 1.", "COLUMN", "--input"),
    ] = None,
    target: Annotated[
        list[str] | None, _text("The right answers; repeat it for references.", "COLUMN")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        _text("Such as 'accuracy,f1(average=binary)'. By default, the task's usual ones.", "SPECS"),
    ] = None,
    by: flags.By = None,
    limit: Annotated[int | None, Option(min=1, help="Use only this many rows of each dataset.")] = None,
    out: Annotated[Path | None, _text("The work folder. The same command resumes from it.", "DIR")] = None,
    workers: Annotated[
        int | None,
        Option(min=1, help="Processes at once; by default one for each GPU. Scores do not depend on it."),
    ] = None,
    threads: flags.Threads = 1,
    device: flags.Device = "auto",
    batch_size: Annotated[
        int | None, Option(min=1, help="Samples that a model sees at once; by default 32.")
    ] = None,
    executor: Annotated[ExecutorName | None, Option(help="Where workers run. By default, local.")] = None,
    stage: Annotated[StageName | None, Option(help="Run this stage alone. It needs --out.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the jobs, their devices and what is done.")
    ] = False,
    as_json: flags.Json = False,
    image: Annotated[str | None, _text("The paths of images to classify.", "COLUMN")] = None,
    prompt: Annotated[str | None, _text("A template with {column} fields.")] = None,
    system: Annotated[str | None, _text("What stands before the prompt, or a chat's system message.")] = None,
    choices: Annotated[list[str] | None, _text("A list of options, or repeat it for each.", "COLUMN")] = None,
    target_is: Annotated[str | None, _text("How an option is named: index, number, letter or text.")] = None,
    few_shot: Annotated[int | None, Option(help="Examples to draw from the other samples.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest output; by default 256.")] = None,
    temperature: Annotated[
        float | None, Option(help="Sample at it. By default, generation is greedy.")
    ] = None,
    stop: Annotated[list[str] | None, _text("End an output before this. Repeatable.")] = None,
    extract: Annotated[str | None, _text("Score what this finds in an output.", "PATTERN")] = None,
    window: Annotated[int | None, Option(help="For perplexity, the tokens in a window.")] = None,
    stride: Annotated[int | None, Option(help="How far that window moves.")] = None,
    dtype: Annotated[str | None, _text("float32 (the default), bfloat16, float16 or auto.")] = None,
    revision: Annotated[str | None, _text("The model's branch, tag or commit.")] = None,
    gpus: Annotated[int | None, Option(help="GPUs for each copy of the model; by default 1.")] = None,
    chat: Annotated[bool | None, Option("--chat/--no-chat", help="Whether to use the chat template.")] = None,
    max_length: Annotated[int | None, Option(help="The most tokens that the model sees.")] = None,
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run the model's own code.")
    ] = False,
    url: Annotated[str | None, _text("An OpenAI-compatible endpoint that serves --model.", "URL")] = None,
    intervals: flags.Intervals = None,
    cluster: flags.Cluster = None,
    resamples: flags.Resamples = 1000,
    seed: Annotated[
        int, Option(help="Of the resampling; without a suite, also of examples and sampling.")
    ] = 0,
    delimiter: flags.Delimiter = None,
    encoding: flags.Encoding = None,
    header: flags.Header = None,
    quotes: flags.Quotes = None,
    decimal: flags.Decimal = None,
    sheet: flags.Sheet = None,
    ragged: flags.Ragged = False,
) -> None:
    """Run the models of SUITE.yaml on its datasets, or --model on --data, and score them."""
    about_model = _given(
        path=model,
        dtype=dtype,
        revision=revision,
        gpus=gpus,
        chat=chat,
        max_length=max_length,
        trust_remote_code=trust_remote_code or None,
        url=url,
    )
    about_data = _given(
        data=data,
        task=task,
        input=inputs,
        image=image,
        target=target,
        metrics=metrics,
        prompt=prompt,
        system=system,
        choices=choices,
        target_is=target_is,
        few_shot=few_shot,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        stop=stop,
        extract=extract,
        window=window,
        stride=stride,
        by=by,
        cluster=cluster,
        delimiter=delimiter,
        encoding=encoding,
        header=header,
        quotes=quotes,
        decimal=decimal,
        sheet=sheet,
        ragged=ragged or None,
    )

    def prepare() -> Work:
        line_of: LineOf
        if suite is None:
            parsed, line_of = _suite_of_flags(about_model, about_data, seed), no_line
        elif key := next(iter(about_model | about_data), None):
            flag = "--model" if key == "path" else f"--{key.replace('_', '-')}"
            raise InputError(f"{flag} cannot be given beside a suite. Put `{key}` into {suite}.")
        else:
            parsed, line_of = load_with_lines(suite)
        return Work(
            parsed,
            limit=limit,
            batch_size=batch_size,
            download=not dry_run,
            flags=suite is None,
            line_of=line_of,
        )

    request = Request(
        executor=executor,
        workers=workers,
        device=device,
        threads=threads,
        out=out,
        stage=stage,
        is_dry=dry_run,
        uncertainty=Uncertainty(intervals, resamples, seed),
    )
    # Whatever a user's model or metric prints must not end up among the results.
    with contextlib.redirect_stdout(sys.stderr):
        fix_threads(threads)
        outcome = launch(prepare, request)
    if outcome is not None:
        raise typer.Exit(_present(outcome, as_json=as_json, is_single=suite is None, out=out))


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _suite_of_flags(model: dict[str, Any], dataset: dict[str, Any], seed: int) -> Suite:
    if "path" not in model or "data" not in dataset:
        raise InputError("Give a suite file, or --model and --data. `samescore run --help` lists the flags.")
    dataset = {"task": "classification"} | dataset
    if dataset.get("few_shot") or dataset.get("temperature"):
        dataset["seed"] = seed
    name = "standard input" if dataset["data"] == "-" else printable(dataset["data"])
    tree = {"models": {printable(model["path"]): model}, "datasets": {name: dataset}}
    return parse_suite(tree, Path(), flags=True)


def _present(outcome: Outcome, *, as_json: bool, is_single: bool, out: Path | None) -> int:
    """Print it, and return the exit status."""
    document = outcome.document
    failures = document.get("failures", [])
    if is_single and outcome.failures and all(each.is_bad_input for each in outcome.failures):
        raise InputError(outcome.failures[0].message)
    if as_json:
        printed = _public(document)
        if "results" in document:
            printed["results"] = [_public(each) for each in document["results"]]
        print(json.dumps(printed, allow_nan=False))
    elif "jobs" in document:
        show_preview(document["jobs"])
    elif is_single and document["results"]:
        show(with_infinities(document)["results"], document["run"]["workers"])
    elif not is_single and (document["results"] or failures):
        show_summary(with_infinities(document))
    if is_single or as_json:
        frames = [each.frames for each in outcome.failures] or [""] * len(failures)
        for failure, where in zip(failures, frames, strict=False):
            owner = "" if is_single else f"{failure['model']} on {failure['dataset']}: "
            complain(f"{owner}{failure['error']}\n{where}The log is {failure['log']}")
    if out is not None and "jobs" not in document:
        print(printable(f"Saved in {out}"), file=sys.stderr)
    return 1 if failures else 0


def _public(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _STORED_ONLY}
