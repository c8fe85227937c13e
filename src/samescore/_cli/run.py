"""`samescore run`: a suite file, or one model on one dataset."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from samescore._cli import flags
from samescore._cli.running import launched, present
from samescore._errors import InputError
from samescore._files import Options
from samescore._report.uncertainty import Uncertainty
from samescore._results.display import printable
from samescore._suite.config.file import load_with_lines, parse_suite
from samescore._suite.config.schema import Suite
from samescore._suite.from_suite import work_of
from samescore._suite.launch import run_stages
from samescore._suite.preview import preview, show_preview
from samescore._suite.stages import RunOptions, StageName
from samescore._suite.work import Work
from samescore._tasks import TASKS

TaskName: Any = Literal[tuple(TASKS)]


def _text(help_text: str, metavar: str = "TEXT", *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help_text)


@flags.with_table_options
def run(
    suite: Annotated[Path | None, Argument(metavar="[SUITE.yaml]", help="Models and datasets.")] = None,
    model: Annotated[str | None, _text("A Hugging Face name or folder, or file.py:name.", "MODEL")] = None,
    data: Annotated[str | None, _text("A table with one sample in each row.", "FILE")] = None,
    task: Annotated[TaskName | None, Option(help="What the model does. By default, classification.")] = None,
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
    out: flags.Out = None,
    fresh: flags.Fresh = False,
    workers: flags.Workers = None,
    threads: flags.Threads = 1,
    device: flags.Device = "auto",
    batch_size: Annotated[
        int | None, Option(min=1, help="Samples that a model sees at once; by default 32.")
    ] = None,
    executor: flags.Executor = None,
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
    *,
    options: Options,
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
        **options.options_given(),
    )
    if stage and not out:
        raise InputError(f"--stage {stage} needs --out, the folder through which stages pass their work.")

    def prepare() -> Work:
        if suite is None:
            parsed = _suite_of_flags(about_model, about_data, seed)
            return work_of(parsed, limit=limit, batch_size=batch_size, flags=True)
        if key := next(iter(about_model | about_data), None):
            flag = "--model" if key == "path" else f"--{key.replace('_', '-')}"
            raise InputError(f"{flag} cannot be given beside a suite. Put `{key}` into {suite}.")
        parsed, line_of = load_with_lines(suite)
        return work_of(parsed, limit=limit, batch_size=batch_size, flags=False, line_of=line_of)

    run_options = RunOptions(
        executor=executor,
        workers=workers,
        device=device,
        threads=threads,
        out=out,
        stage=stage,
        fresh=fresh,
        uncertainty=Uncertainty(intervals, resamples, seed),
    )
    if not dry_run:
        if outcome := launched(prepare, run_options, run_stages):
            present(
                outcome, as_json=as_json, as_suite=suite is not None, saved=f"Saved in {out}" if out else None
            )
    elif jobs := launched(prepare, run_options, preview):
        print(json.dumps({"format": 1, "jobs": jobs})) if as_json else show_preview(jobs)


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
