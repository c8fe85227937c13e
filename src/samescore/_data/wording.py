"""One message serves a suite file and the flags. It names a setting as `key` or `key: value`, or by its flag."""

import re
from collections.abc import Callable, Sequence

from samescore._files.options import TABLE_OPTIONS, TABLE_SWITCHES

#: The keys and list positions that lead to a value in a suite.
Keys = tuple[str | int, ...]
#: What a message about these keys starts with, such as "suite.yaml, line 5: ".
LineOf = Callable[[Keys], str]

_FLAG_OF = {"path": "model", "count": "few_shot", "benchmark": "benchmarks"}
_WITHOUT_FLAG = (
    *("hub", "key_variable", "top_p", "template", "process", "order", "include", "continuation"),
    *("tags", "overlap", "language", "images", "categories"),
)
_KEY = re.compile(r"(?<!the extra )(?<!a column )`([a-z_]+)(?::( [^`]+))?`")
_TABLE_FLAG = re.compile(rf"--(no-)?({'|'.join(TABLE_OPTIONS)})\b( [.,](?!\S))?")
# Only `samescore score` can pair rows by an id.
_ID_ADVICE = re.compile(r"; to pair them by a column, pass --id| To pair them by id, pass --id .*")


def spoken(message: str, *, flags: bool) -> str:
    """
    >>> spoken("Give `few_shot`, or `task: generation`.", flags=True)
    'Give --few-shot, or --task generation.'
    >>> spoken("Set `chat: false`.", flags=True)
    'Set --no-chat.'
    >>> spoken("To ignore the extra cells, pass --ragged.", flags=False)
    'To ignore the extra cells, pass `ragged: true`.'
    """
    message = _ID_ADVICE.sub("", message)
    if flags:
        return _KEY.sub(_as_flag, message)
    return _TABLE_FLAG.sub(_as_key, message)


def no_line(_keys: Keys) -> str:
    return ""


def flag(key: str) -> str:
    return "--" + _FLAG_OF.get(key, key).replace("_", "-")


def located(keys: Keys, sentence: str, *, flags: bool) -> str:
    """Put the path of keys before the sentence; with `flags`, the flag, if there is one and it is not named yet."""
    sentence = spoken(sentence, flags=flags)
    if not flags:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{_quoted(key)}" for key in keys)[1:]
        return f"{path}: {sentence}" if path else sentence
    names = [key for key in keys[1 if keys[:1] == ("slurm",) else 2 :] if isinstance(key, str)]
    is_bare = not names or names[0] in _WITHOUT_FLAG or flag(names[0]) in sentence
    return sentence if is_bare else f"{flag(names[0])}: {sentence}"


def listed(problems: Sequence[str]) -> str:
    problems = list(dict.fromkeys(problems))
    if len(problems) == 1:
        return problems[0]
    shown = [*problems[:50], *([f"... and {len(problems) - 50:,} more."] if len(problems) > 50 else [])]
    return "\n  ".join([f"There are {len(problems):,} problems:", *shown])


def _quoted(key: str) -> str:
    return key if re.fullmatch(r"[\w./-]{1,80}", key) else repr(key[:80])


def _as_flag(found: re.Match[str]) -> str:
    key, value = found[1], found[2] or ""
    if key in _WITHOUT_FLAG:
        return f"{found[0]} in a suite file"
    return {" true": flag(key), " false": flag(f"no_{key}")}.get(value, flag(key) + value)


def _as_key(found: re.Match[str]) -> str:
    if found[2] in TABLE_SWITCHES:
        return f"`{found[2]}: {'false' if found[1] else 'true'}`{found[3] or ''}"
    return f'`{found[2]}: "{found[3].strip()}"`' if found[3] else f"`{found[2]}`"
