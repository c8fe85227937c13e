import contextlib
import types
import typing
from collections.abc import Mapping, Sequence

from hypothesis import strategies as st

import samescore as ss
from samescore._engine.options import annotations_of, spec_of
from samescore._specs import Spec, catalogue, parse, resolve
from tests.fuzz.budget import fuzz
from tests.fuzz.mutation import NUMBERS, edited

CLASSES = [cls for cls in catalogue().values() if annotations_of(cls)]
WORDS = st.sampled_from(
    ["true", "False", "None", "inf", "nan", "1", "1e3", "a b", "cat", "org/m-1.5", "set()"]
)
TEXTS = WORDS | st.text("ab1 ,=()[]{}'\"\\#\n\0é\udc80", max_size=5)
PLAIN = {
    int: st.integers(-2, 12) | st.sampled_from(NUMBERS),
    float: st.floats(0, 1) | st.floats() | st.sampled_from(NUMBERS),
    str: TEXTS,
    bool: st.booleans(),
    type(None): st.none(),
}
PIECES = st.sampled_from(
    [*"()[]{},='\"\\ -.1e#j~:\0\n\udc80", "None", "1e999", "+1j", ".py:A", "a" * 300, "(" * 30]
)
SPECS = [
    "top=accuracy(top_k=(1, 5), classes=[a, 'b c']), mcc",
    "f1(average=binary, positive=1, threshold=0.5)",
    "voc(iou_thresholds=[0.5], area_ranges=[(None, 1024), (1024, None)])",
    "word_accuracy(ignore_symbols='[^a-z]{1,2}')",
    "f1(classes=[1, two], threshold=1e-3)",
    "gap=~absent/own.py:Gap(by=2)",
]


def values_of(annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return st.one_of(*map(values_of, arguments))
    if origin is Sequence:
        return st.lists(values_of(arguments[0]), max_size=3)
    if origin is Mapping:
        return st.dictionaries(TEXTS, PLAIN[int] | TEXTS | st.booleans(), max_size=2)
    return st.sampled_from(arguments) if origin is typing.Literal else PLAIN[annotation]


@st.composite
def classes_with_options(draw):
    cls = draw(st.sampled_from(CLASSES))
    annotations = annotations_of(cls)
    names = draw(st.lists(st.sampled_from(list(annotations)), min_size=1, max_size=3, unique=True))
    return cls, {name: draw(values_of(annotations[name])) for name in names}


def outcome(build):
    try:
        return build()
    except ss.InputError:
        return None


@fuzz(100, classes_with_options())
def test_a_metric_is_read_back_from_the_spec_that_it_prints(case):
    cls, options = case
    written = ", ".join(f"{name}={value!r}" for name, value in options.items())
    found = outcome(lambda: resolve(f"{cls.name}({written})")[0][1])
    if found is None:
        with contextlib.suppress(TypeError):  # A required option may be missing.
            assert outcome(lambda: cls(**options)) is None
        return
    assert found == cls(**options)
    spec = spec_of(cls.name, found)
    if "=#" not in spec and "(#" not in spec and ",#" not in spec:  # A long list is printed as its hash.
        assert resolve(spec) == [(None, found)]


LITERALS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=5,
)


@fuzz(30, st.lists(st.dictionaries(st.sampled_from("abc"), LITERALS), min_size=1, max_size=2))
def test_python_literals_come_through_whatever_they_hold(given):
    written = (", ".join(f"{name} = {value!r}" for name, value in options.items()) for options in given)
    found = parse(",".join(f"key=name({options})" for options in written))
    assert repr(found) == repr([Spec("key", "name", options) for options in given])


@fuzz(30, st.text("a1#-./:_ ", min_size=1, max_size=6).map(str.strip).filter(bool))
def test_a_bare_value_is_a_number_or_is_kept_whole(text):
    ((_, _, options),) = parse(f"name(a={text})")
    assert options["a"] == text or options["a"] == float(text.replace(" ", ""))


@fuzz(100, st.sampled_from(SPECS).flatmap(lambda spec: edited(spec, PIECES)))
def test_a_spoilt_spec_is_a_metric_or_an_input_error(text):
    with contextlib.suppress(ss.InputError):
        assert all(isinstance(metric, ss.Metric) for _, metric in resolve(text))
        ss.Evaluator(text)
