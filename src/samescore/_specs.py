"""A spec, such as `f1(average=binary)`, `gap=my.py:MeanGap` or `lab.metrics:MeanGap`, becomes a metric."""

import ast
import contextlib
import inspect
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from samescore import metrics as built_in
from samescore._engine.metric import Metric
from samescore._engine.options import NAMED_VALUES
from samescore._errors import InputError, suggestion
from samescore._models.python.source import REFERENCE, load_object

MetricLike: TypeAlias = Metric | str
Metrics: TypeAlias = MetricLike | Iterable["Metrics"] | Mapping[str, MetricLike]

# A name is quoted where its file's path holds commas, brackets or quotes.
_NAME = r"""'(?:[^'\\]|\\.)+'|"(?:[^"\\]|\\.)+"|[^=()]+"""
_SPEC = re.compile(rf"(?:(?P<label>[^=(),'\"]+)=)?(?P<name>{_NAME})(?:\((?P<options>.*)\))?", re.DOTALL)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_DEEPEST = 20


class Spec(NamedTuple):
    label: str | None
    name: str
    options: dict[str, Any]


def catalogue() -> dict[str, Any]:
    """Every built-in metric's class, by its spec name."""
    from samescore import scorers

    classes = [getattr(module, name) for module in (built_in, scorers) for name in module.__all__]
    return {cls.name: cls for cls in sorted(classes, key=lambda cls: cls.name)}


def resolve(metrics: Metrics) -> list[tuple[str | None, Metric]]:
    """Each metric, with the label that renames it, from any of the forms in which users give them."""
    found = _resolve(metrics)
    if not found:
        raise InputError("No metrics were given. Name at least one; `samescore metrics` lists them.")
    return found


def parse(text: str) -> list[Spec]:
    """The specs of a comma-separated list. A value is a Python literal, or else a bare string.

    >>> parse("mcc, top=accuracy(top_k=(1, 5), classes=[a, b])")[1]
    Spec(label='top', name='accuracy', options={'top_k': (1, 5), 'classes': ('a', 'b')})
    """
    return [_parse_one(part) for part in split(text)]


def build(spec: Spec) -> Metric:
    found = load_object(spec.name) if REFERENCE.fullmatch(spec.name) else look_up(spec.name)
    if isinstance(found, Metric) and not spec.options:
        return found
    if not (isinstance(found, type) and issubclass(found, Metric)):
        raise InputError(f"{spec.name} is not a subclass of samescore.Metric.")
    if inspect.isabstract(found):
        raise InputError(f"{spec.name} does not define {' and '.join(sorted(found.__abstractmethods__))}.")
    signature = inspect.signature(found)
    try:
        signature.bind(**spec.options)
    except TypeError as error:
        known = list(signature.parameters)
        unknown = next((option for option in spec.options if option not in known), None)
        problem = f"{spec.name}: {error}." if unknown is None else f"{spec.name} has no option {unknown!r}."
        listing = f"Its options are {', '.join(known)}." if known else "It has no options."
        raise InputError(f"{problem}{suggestion(unknown or '', known)} {listing}") from None
    return found(**spec.options)


def _resolve(metrics: Any) -> list[tuple[str | None, Metric]]:
    if isinstance(metrics, Metric):
        return [(None, metrics)]
    if isinstance(metrics, str):
        return [(spec.label, build(spec)) for spec in parse(metrics)]
    if isinstance(metrics, Mapping):
        return [_labelled(label, metric) for label, metric in metrics.items()]
    if isinstance(metrics, type) and issubclass(metrics, Metric):
        raise InputError(f"{metrics.__name__} is a class. Pass an instance: {metrics.__name__}().")
    if isinstance(metrics, Iterable):
        return [each for metric in metrics for each in _resolve(metric)]
    raise InputError(f"{metrics!r} is neither a samescore.Metric nor a spec such as 'f1(average=binary)'.")


def _labelled(label: Any, metric: Any) -> tuple[str, Metric]:
    found = _resolve(metric)
    if not isinstance(label, str) or len(found) != 1:
        raise InputError(
            f"A mapping of metrics gives one metric for each string key, but {label!r} has {metric!r}."
        )
    return label, found[0][1]


def look_up(name: str) -> Any:
    """The class of a built-in metric."""
    # A class is nearly always named as its spec is, which spares importing all the other families.
    for exported in vars(built_in)["__all__"]:
        if exported.lower() == name.replace("_", "") and getattr(built_in, exported).name == name:
            return getattr(built_in, exported)
    known = catalogue()
    if name not in known:
        names = {each: map(_squashed, (each, *cls._aliases)) for each, cls in known.items()}
        meant = [repr(each) for each in known if _squashed(name) in names[each]]
        hint = f" Did you mean {' or '.join(meant)}?" if meant else suggestion(name, known)
        raise InputError(
            f"There is no metric {name!r}.{hint} "
            "`samescore metrics` lists them, and file.py:Name or package.module:Name is one of your own."
        )
    return known[name]


def _squashed(name: str) -> str:
    """So that `BinaryJaccardIndex` equals `jaccard_index`, and `hits@10` equals `hits@k`."""
    return re.sub(r"@\d+", "@k", re.sub(r"^(binary|multiclass|multilabel)|_", "", name.lower()))


def _parse_one(text: str) -> Spec:
    match = _SPEC.fullmatch(text)
    if match is None or not match["name"].strip():
        raise InputError(f"Cannot read the metric {text!r}. Write name, name(option=value) or key=name(...).")
    options: dict[str, Any] = {}
    for part in split(match["options"] or ""):
        option, equals, value = (piece.strip() for piece in part.partition("="))
        if not (equals and value and option.isidentifier()):
            raise InputError(f"In {text!r}, {part!r} must have the form option=value.")
        if option in options:
            raise InputError(f"In {text!r}, the option {option!r} is given twice.")
        options[option] = _value(value)
    name = match["name"].strip()
    return Spec(
        (match["label"] or "").strip() or None, str(_value(name)) if name[0] in "'\"" else name, options
    )


def _value(text: str) -> Any:
    # Brackets make a list even of one item, which is how signatures print one.
    if text[0] in "([" and text[-1] == _CLOSERS[text[0]]:
        return tuple(_value(item) for item in split(text[1:-1]))
    with (
        contextlib.suppress(MemoryError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError),
        warnings.catch_warnings(action="ignore"),  # Python warns of text like `13a` while it refuses it.
    ):
        literal = ast.parse(text, mode="eval").body
        # To Python, `1#2` is 1 and a comment, and `...` is an object.
        if ast.get_source_segment(text, literal) == text != "...":
            return ast.literal_eval(_NamedValues().visit(literal))
    return text


class _NamedValues(ast.NodeTransformer):
    """Makes literals of `true` and `inf`, also within a dict or a set."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(NAMED_VALUES[node.id]) if node.id in NAMED_VALUES else node


def split(text: str) -> list[str]:
    """The parts between the commas that are outside all brackets and quotes, without the empty ones."""
    parts, start, quote, escaped = [], 0, "", False
    awaited: list[str] = []
    for place, character in enumerate(text):
        if quote:
            quote = "" if character == quote and not escaped else quote
            escaped = character == "\\" and not escaped
        elif character in "'\"":
            quote = character
        elif character in _CLOSERS:
            awaited.append(_CLOSERS[character])
            if len(awaited) > _DEEPEST:
                raise InputError(f"The brackets in {text[:40]!r}... nest more than {_DEEPEST} deep.")
        elif character in ")]}":
            if not awaited or awaited.pop() != character:
                raise InputError(f"In {text!r}, the {character} at character {place + 1} closes nothing.")
        elif character == "," and not awaited:
            parts.append(text[start:place])
            start = place + 1
    if quote or awaited:
        raise InputError(f"In {text!r}, a closing {quote or awaited[-1]} is missing.")
    return [part.strip() for part in [*parts, text[start:]] if part.strip()]
