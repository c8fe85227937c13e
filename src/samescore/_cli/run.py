"""`samescore run`: models on benchmarks, on a table, or on the datasets of a suite file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from samescore._cli import flags
from samescore._cli.flags import text
from samescore._cli.running import launched, present, run_options
from samescore._errors import InputError
from samescore._results.display import printable
from samescore._suite.launch import run_stages
from samescore._suite.options import StageName
from samescore._suite.preview import preview, show_preview
from samescore._suite.request import Request
from samescore._tasks import TASKS

TaskName: Any = Literal[tuple(TASKS)]


@dataclass(frozen=True, kw_only=True)
class Selection:
    model: Annotated[
        list[str] | None,
        text("A Hugging Face name or folder, file.py:name, or one of the suite's. Repeatable.", "MODEL"),
    ] = None
    benchmarks: Annotated[
        list[str] | None,
        text("Such as mmlu,gsm8k,lm-eval:arc_easy. `samescore benchmarks` lists them.", "NAMES"),
    ] = None
    only: Annotated[list[str] | None, text("Only these datasets or groups of the suite.", "NAMES")] = None
    baseline: Annotated[str | None, text("Test every model against this one of them.", "MODEL")] = None
    data_dir: Annotated[Path | None, text("Read the hub dataset OWNER/NAME from DIR/OWNER/NAME.", "DIR")] = (
        None
    )
    limit: Annotated[int | None, Option(min=1, help="Use only this many rows of each dataset.")] = None
    batch_size: Annotated[
        int | None, Option(min=1, help="Samples that a model sees at once; by default 32.")
    ] = None
    stage: Annotated[StageName | None, Option(help="Run this stage alone. It needs --out.")] = None
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Only list the jobs, their devices, what is done, and a prompt of each."),
    ] = False
    show_prompts: Annotated[
        int | None, Option(min=0, metavar="N", help="Print the exact text of each job's first N prompts.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ModelKeys:
    """Each field is the key of that name under a suite's `models`."""

    dtype: Annotated[str | None, text("float32 (the default), bfloat16, float16 or auto.")] = None
    revision: Annotated[str | None, text("The model's branch, tag or commit.")] = None
    gpus: Annotated[int | None, Option(help="GPUs for each copy of the model; by default 1.")] = None
    chat: Annotated[bool | None, Option("--chat/--no-chat", help="Whether to use the chat template.")] = None
    max_length: Annotated[int | None, Option(help="The most tokens that the model sees.")] = None
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")] = (
        False
    )
    engine: Annotated[
        str | None, text("Serve the model with vllm, sglang, llama.cpp, transformers or a command.", "NAME")
    ] = None
    url: Annotated[str | None, text("An OpenAI-compatible endpoint that serves --model.", "URL")] = None


@dataclass(frozen=True, kw_only=True)
class DataKeys:
    """Each field is the key of that name under a suite's `datasets`, as in `PromptKeys`."""

    data: Annotated[str | None, text("A table with one sample in each row.", "FILE")] = None
    task: Annotated[TaskName | None, Option(help="What the model does. By default, classification.")] = None
    input: Annotated[
        list[str] | None,
        text("The text, or audio files; twice for a pair, or for a question and its context.", "COLUMN"),
    ] = None
    image: Annotated[str | None, text("The paths of images to classify.", "COLUMN")] = None
    choices: Annotated[list[str] | None, text("A list of options, or repeat it for each.", "COLUMN")] = None
    target: Annotated[list[str] | None, text("The right answers; repeat it for references.", "COLUMN")] = None
    target_is: Annotated[str | None, text("How an option is named: index, number, letter or text.")] = None
    metrics: Annotated[
        list[str] | None,
        text("Such as 'accuracy,f1(average=binary)'. By default, the task's usual ones.", "SPECS"),
    ] = None
    by: flags.By = None


@dataclass(frozen=True, kw_only=True)
class PromptKeys:
    prompt: Annotated[str | None, text("A template with {column} fields.")] = None
    system: Annotated[str | None, text("The text before the prompt, or a chat's system message.")] = None
    few_shot: Annotated[int | None, Option(help="Solved examples before each prompt.")] = None
    max_new_tokens: Annotated[int | None, Option(help="The longest output; by default 256.")] = None
    temperature: Annotated[float | None, Option(help="Sample at it. By default, generation is greedy.")] = (
        None
    )
    repeats: Annotated[
        int | None, Option(min=1, help="Outputs to draw for each question. It adds pass@k and maj@k.")
    ] = None
    stop: Annotated[list[str] | None, text("End an output before this. Repeatable.")] = None
    extract: Annotated[str | None, text("Score what this finds in an output.", "PATTERN")] = None
    window: Annotated[int | None, Option(help="For perplexity, the tokens in a window.")] = None
    stride: Annotated[int | None, Option(help="How far that window moves.")] = None


@flags.grouped
def run(
    suite: Annotated[Path | None, Argument(metavar="[SUITE.yaml]", help="Models and datasets.")] = None,
    *,
    what: Annotated[Selection, "What to run"],
    output: flags.Output,
    model_keys: Annotated[ModelKeys, "Each --model"],
    data_keys: Annotated[DataKeys, "A table of your own"],
    prompt_keys: Annotated[PromptKeys, "Prompts and decoding"],
    where: flags.Workers,
    statistics: flags.Statistics,
    tables: flags.Tables,
) -> None:
    """Run --model on --benchmarks or on --data, or the models of SUITE.yaml on its datasets, and score them."""
    if what.stage and not output.out:
        raise InputError(
            f"--stage {what.stage} needs --out, the folder through which stages pass their work."
        )
    about_model = _given(vars(model_keys) | {"trust_remote_code": model_keys.trust_remote_code or None})
    if suite and not what.model and (key := next(iter(about_model), None)):
        raise InputError(
            f"--{key.replace('_', '-')} needs --model beside a suite. Or put `{key}` into {suite}."
        )
    request = Request(
        suite=suite,
        models={printable(path): {"path": path, **about_model} for path in what.model or ()},
        benchmarks=_names(what.benchmarks),
        keys=_given(
            vars(data_keys) | vars(prompt_keys) | {"cluster": statistics.cluster} | tables.options_given()
        ),
        only=_names(what.only),
        baseline=what.baseline,
        data_dir=what.data_dir,
        limit=what.limit,
        batch_size=what.batch_size,
        seed=statistics.seed,
        flags=True,
    )
    shown = int(what.dry_run) if what.show_prompts is None else what.show_prompts
    options = run_options(output, where, statistics, stage=what.stage, show_prompts=shown)
    if what.dry_run:
        if jobs := launched(request.work, options, preview):
            print(json.dumps({"format": 1, "jobs": jobs})) if output.as_json else show_preview(jobs)
    elif outcome := launched(request.work, options, run_stages):
        present(outcome, output, as_suite=bool(suite or what.benchmarks), saved=f"Saved in {output.out}")


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _names(texts: list[str] | None) -> list[str]:
    return [name.strip() for each in texts or () for name in each.split(",") if name.strip()]
