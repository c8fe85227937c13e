"""YAML as a tree of mappings, lists and text, with the line of each key.

Every scalar stays text, and the schema turns it into what its key needs. So `no` can be a language, `1e-3` a number,
`12:30` a time and `1.10` a name, none of which YAML's own typing allows.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from samescore._data.wording import Keys
from samescore._errors import InputError

MOST_BYTES = 1 << 20
_MOST_VALUES = 100_000
_DEEPEST = 20
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map", "int", "float", "bool")}
_QUOTE = "If this is text, put it in double quotes."


class Unquoted(str):
    """A scalar without quotes. Where the schema takes any JSON value, it may stand for a number or a boolean."""


@dataclass(frozen=True)
class Problem:
    keys: Keys
    sentence: str
    #: By default, that of the keys.
    line: int | None = None


@dataclass
class Document:
    tree: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def line(self, problem: Problem) -> int:
        starts = (problem.keys[:length] for length in range(len(problem.keys), 0, -1))
        return problem.line or next((self.lines[keys] for keys in starts if keys in self.lines), 1)


def read_tree(content: bytes, name: str) -> Document:
    r"""Nothing is constructed but dicts, lists, strings and None.

    >>> read_tree(b"no: [1e-3, 12:30, ~]\n", "suite.yaml").tree
    {'no': ['1e-3', '12:30', None]}
    """
    try:
        root = yaml.compose(content, yaml.BaseLoader)
    except yaml.reader.ReaderError as error:
        raise InputError(_unreadable(error, content, name)) from None
    except yaml.MarkedYAMLError as error:
        raise InputError(_malformed(error, name)) from None
    except RecursionError:
        raise InputError(f"{name} is nested deeper than the limit of {_DEEPEST} levels.") from None
    except (ValueError, OverflowError):
        raise InputError(f"{name} has an escape that names no character, or a huge number.") from None
    document = Document()
    if root is not None:
        document.tree = _Walk(document, name).value(root, ())
    return document


def as_yaml(tree: Any) -> str:
    r"""Text with a line break stays on one line, in double quotes.

    >>> print(as_yaml({"prompt": "Q: {question}\nA:"}), end="")
    prompt: "Q: {question}\nA:"
    """
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


class _Walk:
    def __init__(self, document: Document, name: str) -> None:
        self._document, self._name, self._values = document, name, 0

    def value(self, node: yaml.Node, keys: Keys) -> Any:
        self._count(node, len(keys))
        if node.tag not in _TAGS:
            tag = node.tag.replace("tag:yaml.org,2002:", "!!")
            self._refuse(node, keys, f"{tag} is a YAML tag, and a suite has none. {_QUOTE}")
        if isinstance(node, yaml.MappingNode):
            tree = {}
            for key, (key_node, item) in self._items(node, keys, len(keys)).items():
                self._document.lines[*keys, key] = key_node.start_mark.line + 1
                tree[key] = self.value(item, (*keys, key))
            return tree
        if isinstance(node, yaml.SequenceNode):
            for place, item in enumerate(node.value):
                self._document.lines[*keys, place] = item.start_mark.line + 1
            return [self.value(item, (*keys, place)) for place, item in enumerate(node.value)]
        if getattr(node, "style", None) is None and node.value in ("", "~", "null", "Null", "NULL"):
            if not node.value and len(keys) > 1:
                self._refuse(node, keys, "It has no value. If one starts with #, put it in double quotes.")
            return None
        return Unquoted(node.value) if getattr(node, "style", None) is None else self._text(node, keys)

    def _items(self, node: yaml.Node, keys: Keys, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's own items, over those that `<<` merges into it."""
        self._count(node, depth)
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, item in node.value:
            self._count(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                self._refuse(key, keys, f"A list or a mapping stands where a key belongs. {_QUOTE}")
            elif key.value == "<<" and key.style is None:
                for part in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    if isinstance(part, yaml.MappingNode):
                        merged = self._items(part, keys, depth + 1) | merged
                    else:
                        self._refuse(key, keys, "<< takes a mapping, as in <<: *shared.")
            elif (name := self._text(key, keys)) in own:
                first = own[name][0].start_mark.line + 1
                self._refuse(key, (*keys, name), f"It is already on line {first}. Rename one, or delete it.")
            else:
                own[name] = key, item
        return merged | own

    def _text(self, node: yaml.Node, keys: Keys) -> str:
        """JSON, which is YAML too, spells some characters as two escapes. PyYAML leaves them apart."""
        units = str(node.value).encode("utf-16", "surrogatepass")
        try:
            return units.decode("utf-16")
        except UnicodeError:
            self._refuse(node, keys, "A \\u escape holds half a character.")
            return units.decode("utf-16", "replace")

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._values += 1
        place = f"{self._name}, line {node.start_mark.line + 1}"
        if depth > _DEEPEST:
            raise InputError(
                f"{place}: nested deeper than the limit of {_DEEPEST} levels. Is an alias in itself?"
            )
        if self._values > _MOST_VALUES:
            raise InputError(
                f"{place}: with its aliases written out, the file has over {_MOST_VALUES:,} values."
            )

    def _refuse(self, node: yaml.Node, keys: Keys, sentence: str) -> None:
        self._document.problems.append(Problem(keys, sentence, node.start_mark.line + 1))


def _unreadable(error: yaml.reader.ReaderError, content: bytes, name: str) -> str:
    if error.encoding == "unicode" and error.character:  # Its position counts characters, and else bytes.
        wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        line = content.decode("utf-16" if wide else "utf-8")[: error.position].count("\n") + 1
        return (
            f"{name}, line {line}: the control character U+{error.character:04X} is not allowed. Delete it."
        )
    line = content[: error.position].count(b"\n") + 1
    return f"{name}, line {line}: this is not UTF-8 text. A suite is a YAML file, saved as UTF-8."


def _malformed(error: yaml.MarkedYAMLError, name: str) -> str:
    mark, problem, context = (
        error.problem_mark or error.context_mark,
        error.problem or "",
        error.context or "",
    )
    advice = {
        r"'\\t' that cannot start": "Indent with spaces, not tabs.",
        "'`' that cannot start": "Is the file inside a Markdown code fence? Delete its first and last line.",
        "another document": "A suite is one document, so delete this ---.",
        "escape": "Inside double quotes, write \\\\ for a backslash. Inside single quotes, it stands as it is.",
        "quoted scalar": "A closing quote is missing.",
        "duplicate anchor": "Give each &anchor its own name.",
        "alias": f"An &anchor must stand above each *alias of it. {_QUOTE}",
        "flow": "Check the brackets and commas. Text that holds , : { } [ or ] needs double quotes.",
    }
    remedy = next(
        (text for pattern, text in advice.items() if re.search(pattern, f"{context} {problem}")),
        "Check the indentation, and put text in double quotes if it holds ': ' or starts with { or [.",
    )
    if mark and (found := re.search("(?m)(?:^ *|[:-])\xa0", mark.buffer or "")):
        line = found.string.count("\n", 0, found.end()) + 1
        remedy = f"Line {line} has a no-break space (U+00A0) where YAML needs a plain one."
    start = error.context_mark
    begun = f" ({context} from line {start.line + 1})" if start and mark and start.line != mark.line else ""
    place = f"{name}, line {mark.line + 1}" if mark else name
    return f"{place}: not valid YAML: {problem}{begun}. {remedy}"
