"""Usage: python -m tests.public_surface, which writes tests/public-surface.txt from the code.

Each line stands alone, so that a diff says what has changed.
"""

import contextlib
import dataclasses
import importlib
import inspect
import json
import os
import pkgutil
import re
import shutil
import tempfile
import typing
from pathlib import Path
from unittest import mock

import numpy as np
import pydantic
import typer
from pyarrow import parquet

import samescore as ss
from samescore import integrations
from samescore._cli import application
from samescore._cluster.place import Place
from samescore._data.keys import Entry, Section
from samescore._results.intervals import Comparison, Interval
from samescore._specs import catalogue, resolve
from samescore._stats.tally import TallyTotal
from samescore._stats.totals import MaxTotal, MinTotal, RowsTotal, SumTotal
from samescore._suite.config.schema import AnyTask, Suite
from samescore._suite.executors.settings import SlurmSettings
from tests.docs import outputs
from tests.docs.blocks import ROOT

LISTING = Path(__file__).with_name("public-surface.txt")
INTRODUCTION = """\
All that users may rely on. `python -m tests.public_surface` writes this file, and a test holds the code to it.
A line may be added. One that changes or goes breaks users' programs.
A line stays where another now extends it with more options or choices.
A class in brackets has no public name: users are only handed its instances.
"""

#: Users are handed these, and never build them.
HANDED = [ss.Result, ss.State, ss.World, Place, Interval, Comparison]
HANDED += [SumTotal, TallyTotal, MinTotal, MaxTotal, RowsTotal]
#: The options that change a metric's result keys.
VARIANTS = """
accuracy(top_k=(1, 5))
bertscore(parts=True)
coco(iou_type=keypoints)
miou(num_classes=2)
mrr(top_k=10)
ndcg(top_k=10)
ood(threshold=0.5)
retrieval_map(top_k=10)
retrieval_recall(top_k=10)
rouge(types=(rouge3, rouge4, rougeLsum))
voc(iou_thresholds=(0.5, 0.75), area_ranges=((0, 1024), (1024, None)))
"""
#: The JSON objects whose keys are not ours, but result keys, columns, values, options or libraries.
_KEYED = "scores|intervals|interval_methods|signatures|details|higher_is_better|leads|comparisons|pooled|mean"
_KEYED += r"|slices|slices\.\*|options|versions|counts|planned\.groups"
_OPERATORS = ["__call__", "__getitem__", "__iter__", "__len__"]


def library():
    yield from _module("samescore")
    yield from _module("samescore.testing")
    for cls in HANDED:
        if cls.__name__ not in ss.__all__:
            yield from _class(f"({cls.__name__})", cls)


def metrics():
    """Options with their defaults and choices, and result keys."""
    yield from _module("samescore.metrics")
    yield from _module("samescore.scorers")
    for name, cls in sorted(catalogue().items()):
        hints = typing.get_type_hints(cls)
        for field in dataclasses.fields(cls):
            if choices := _choices(hints[field.name]):
                yield f"{name}({field.name}=) is one of {choices}"
        needs_options = any(each.default is each.empty for each in inspect.signature(cls).parameters.values())
        needs_options |= name == "panoptic_quality"  # One of `things` and `stuff`.
        for spec in [name] * (not needs_options) + re.findall(rf"(?m)^{name}\(.*", VARIANTS):
            # The keys of a metric in the public interface are listed with its details.
            if keys := getattr(resolve(spec)[0][1], "_keys", None):
                yield f"{spec} gives {', '.join(keys())}"


def details():
    """The direction of each result key and the fields of its details, over the cases of the catalogue."""
    from tests.catalogue import all_cases

    fields = {}
    for case in all_cases():
        if not isinstance(metric := resolve(case.spec)[0][1], ss.Scorer):
            prediction, target, inputs = (*case.data(np.random.default_rng(1)), None)[:3]
            result = metric(prediction, target, inputs=inputs)
            for key in result:
                name = re.sub(r"(?<=@)[0-9.]+|(?<=_area_).*", "*", key)
                better = {True: "higher", False: "lower", None: "neither"}[result.higher_is_better[key]]
                line = f"{metric.name}: {name} ({better} is better)"
                fields.setdefault(line, set()).update(result.details.get(key, ()))
    return [line + f" has {', '.join(sorted(own))}" * bool(own) for line, own in sorted(fields.items())]


def adapters():
    for module in pkgutil.iter_modules(integrations.__path__):
        if not module.name.startswith("_"):
            yield from _module(f"{integrations.__name__}.{module.name}")


def commands():
    root = typer.main.get_command(application())
    for name, command in {"": root, **root.commands}.items():
        hints = typing.get_type_hints(command.callback)
        for each in sorted(command.params, key=lambda each: each.opts):
            is_flag = each.opts[0].startswith("--")
            types = [part.__name__ for part in _parts(hints[each.name]) if part in (int, float, str, Path)]
            facts = [
                name,
                "/".join(each.opts + each.secondary_opts) if is_flag else "",
                _choices(hints[each.name]).replace(", ", "|") or "".join(types).upper(),
                "(repeatable)" * (each.multiple or each.nargs < 0),
                "(required)" if each.required else "" if each.default is None else f"= {each.default!r}",
            ]
            yield " ".join(["samescore", *filter(None, facts)])


def suite_file(cls=Suite, path=""):
    if cls is SlurmSettings:
        cls = pydantic.dataclasses.dataclass(cls, frozen=True)
    for name, field in sorted(cls.__pydantic_fields__.items()):
        parts = [AnyTask if each is Entry else each for each in _parts(field.annotation)]
        inner = [
            each for each in parts if isinstance(each, type) and issubclass(each, Section | SlurmSettings)
        ]
        default = " (required)" if field.is_required() else " = (depends on other keys)"
        if not field.is_required() and not field.default_factory_takes_validated_data:
            value = field.get_default(call_default_factory=True)
            default = "" if value is None or inner else f" = {value!r}"
        choices = _choices(field.annotation)
        yield f"{path}{name}{default}" + (f", one of {choices}" if choices else "")
        for section in inner:
            yield from suite_file(
                section, f"{path}{name}." + "*." * (typing.get_origin(field.annotation) is dict)
            )


def json_fields():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        printed = [outputs.comparison("--baseline swapped.csv --out runs/tested"), outputs.suite_run()]
        outputs.comparison("swapped.csv --out runs/two")
        with mock.patch.dict(os.environ, SLURM_JOB_ID="7", SLURM_NTASKS="4"):  # So that it finds a problem.
            examined = outputs.printed("doctor")
        saved = [json.loads(Path(f"runs/{name}/results.json").read_text()) for name in ("two", "all")]
        sliced = ss.metrics.Accuracy()([1], [1], slices={"column": ["value"]})
        documents = {
            "--json": printed,
            "--dry-run --json": outputs.suite_run("--dry-run"),
            "doctor --json": examined,
            "metrics --json": outputs.printed("metrics"),
            "summary.json": json.loads(Path("runs/all/summary.json").read_text()),
            "Result.to_json()": json.loads(sliced.to_json()),
        }
        for name, tree in documents.items():
            yield from (f"{name}: {path}" for path in _paths(tree))
        beyond = [path for path in _paths(saved) if path not in _paths(printed)]
        yield from (f"results.json, beyond --json: {path}" for path in beyond)
        yield f"summary.csv: {Path('runs/all/summary.csv').read_text(encoding='utf-8-sig').splitlines()[0]}"
        for pattern in ("two/samples/*.parquet", "all/samples/*.parquet", "all/predictions/*.parquet"):
            columns = parquet.read_schema(min(Path("runs").glob(pattern))).names
            yield f"{pattern.partition('/')[2]}: {', '.join(columns)}"
        files = sorted(path.name for path in Path("runs/all").glob("[!.]*"))
        yield f"the work folder: {', '.join(files)}"


SECTIONS = {
    "Library": library,
    "Metrics": metrics,
    "Details of results": details,
    "Integrations": adapters,
    "Commands": commands,
    "Suite file": suite_file,
    "JSON and files": json_fields,
}


def recorded(title):
    return LISTING.read_text().partition(f"\n# {title}\n\n")[2].partition("\n\n")[0].splitlines()


def listing(title):
    """Today's lines, each after the recorded ones that it extends."""
    found = list(SECTIONS[title]())
    earlier = [line for line in recorded(title) if line not in found]
    return [each for line in found for each in (*(old for old in earlier if extends(line, old)), line)]


def extends(new, old):
    """Whether all that `old` allowed still works: `new` adds optional keywords, choices, or repetition."""
    if new != old == new.replace(" (repeatable)", ""):
        return True
    if "*, " in new:
        start, keywords = new.split("*, ", 1)
        kept = re.sub(r", (\w+)=[^,)]+", lambda each: each[0] * (f" {each[1]}=" in old), f", {keywords}")
        return new != old == f"{start}*{kept}"
    (name, choices), (old_name, old_choices) = map(_name_and_choices, (new, old))
    return name == old_name and choices > old_choices > set()


def _name_and_choices(line):
    choices = re.search(r"(?<=one of ).+|\S+\|\S+", line)
    return (line.replace(choices[0], ""), set(re.split(r", |\|", choices[0]))) if choices else (line, set())


def _module(name):
    module = importlib.import_module(name)
    short = name.removeprefix("samescore.").replace("samescore", "ss")
    for member in sorted(module.__all__):
        value = getattr(module, member)
        if inspect.isclass(value):
            yield from _class(f"{short}.{member}", value)
        else:
            yield f"{short}.{member}{_signature(value) if callable(value) else ''}"


def _class(name, cls):
    """What it inherits from a public class stands under that class."""
    public = [each for each in cls.__mro__[1:-1] if _is_public(each)]
    own = [each for each in cls.__mro__[:-1] if each not in public]
    nearest = [each.__name__ for each in public if not any(each in other.__mro__[1:] for other in public)]
    nearest = [each for each in nearest if each != "ABC"]
    is_built = cls not in HANDED and not issubclass(cls, Exception)
    yield f"{name}{_signature(cls) if is_built else ''}" + (
        f" extends {', '.join(nearest)}" if nearest else ""
    )
    members = set()
    for each in own:
        assigned = re.findall(r"(?m)^ +((?:self\.\w+, )*self\.\w+)(?::[^=\n]+)? = ", inspect.getsource(each))
        members |= {
            *vars(each),
            *inspect.get_annotations(each),
            *re.findall(r"self\.(\w+)", " ".join(assigned)),
        }
    if is_built and dataclasses.is_dataclass(cls):
        members -= {field.name for field in dataclasses.fields(cls)}
    for member in sorted(each for each in members if each in _OPERATORS or not each.startswith("_")):
        value = getattr(cls, member, ...)
        if inspect.isroutine(value):
            if not any(_signature(value) == _signature(getattr(each, member, None)) for each in public):
                yield f"{name}.{member}{_signature(value)}"
        else:
            yield f"{name}.{member}" + (f" = {value!r}" if isinstance(value, int | str | None) else "")


def _is_public(cls):
    if not cls.__module__.startswith("samescore"):
        return True
    homes = (
        [ss, importlib.import_module("samescore.integrations.mmeval")] if "mmeval" in cls.__module__ else [ss]
    )
    return any(getattr(home, name) is cls for home in homes for name in {cls.__name__} & {*home.__all__})


def _signature(function):
    """Names, kinds and defaults. Annotations are the type checker's business."""
    if function is None:
        return None
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return re.sub(r"<Logger (\w+) \(\w+\)>", r"<Logger \1>", str(inspect.Signature(bare)))


def _parts(annotation):
    yield annotation
    for each in typing.get_args(annotation):
        yield from _parts(each)


def _choices(annotation):
    literals = [each for each in _parts(annotation) if typing.get_origin(each) is typing.Literal]
    return ", ".join(dict.fromkeys(str(value) for each in literals for value in typing.get_args(each)))


def _paths(tree, path=""):
    """Each field of a document, or of a list of them, in the order of the alphabet."""
    found = {path} - {""}
    if isinstance(tree, list):
        inside = [_paths(each, path and f"{path}[]") for each in tree if isinstance(each, dict)]
        found |= {each for paths in inside for each in paths if not each.endswith("[]")}
    elif isinstance(tree, dict) and not path.endswith("details.*"):
        is_keyed = re.search(rf"(^|\.)({_KEYED})$", path)
        for key, value in tree.items():
            found.update(_paths(value, f"{path}.{'*' if is_keyed else key}".lstrip(".")))
    return sorted(each for each in found if not each.endswith("*"))


if __name__ == "__main__":
    texts = [f"\n# {title}\n\n" + "".join(f"{line}\n" for line in listing(title)) for title in SECTIONS]
    LISTING.write_text(INTRODUCTION + "".join(texts))
