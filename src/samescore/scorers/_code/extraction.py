"""Finding the program in a model's output, be it a continuation or a reply with fenced blocks."""

import re
from typing import NamedTuple

_FENCE = re.compile(r"^([ \t]*+)`{3,}+[ \t]*+([\w+#-]*+)[^`\n]*+$", re.MULTILINE)
_FENCE_AFTER_TEXT = re.compile(r"(?<=[^\s`]) ?(?=```python[ \r]*+$)", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:async def|def|class) +(\w+)", re.MULTILINE)
_PYTHON = {"", "py", "python", "python3"}


class Program(NamedTuple):
    code: str
    #: Code that runs first if it is valid by itself, for the imports and helpers of a prefix.
    setup: str = ""


def program_in(output: str, prefix: str, tests: str) -> Program | None:
    r"""The output's program; None if all its fenced blocks are in other languages.

    Of several blocks, the last that defines a name which the tests use counts, or else the first.

    >>> program_in("    return 1\n", "def f():\n", "assert f()").code
    'def f():\n    return 1\n'
    >>> program_in("Use:\n```python\ndef f(): return 1\n```\nThen:\n```\nf()\n```", "", "assert f()").code
    'def f(): return 1\n'
    """
    output = _FENCE_AFTER_TEXT.sub("\n", output)
    fences = list(_FENCE.finditer(output))
    lead = output[: fences[0].start()] if fences else output
    # The prompt may have opened the block that the first fence closes.
    closes = len(fences) % 2 == 1 and not fences[0][2] and not lead.rstrip().endswith(":")
    if lead.strip() and (not fences or closes or (prefix and _is_indented(lead))):
        return Program(prefix + lead)
    stops = [fence.start() for fence in fences[1::2]] + [len(output)]
    blocks = [
        re.sub(f"(?m)^{fence[1]}", "", output[fence.end() + 1 : stop])
        for fence, stop in zip(fences[::2], stops, strict=False)
        if fence[2].lower() in _PYTHON
    ]
    if not blocks:
        return None
    used = set(re.findall(r"\w+", tests)) - set(_DEFINITION.findall(tests))
    code = next(
        (block for block in reversed(blocks) if used.intersection(_DEFINITION.findall(block))), blocks[0]
    )
    return Program(prefix + code) if _is_indented(code) else Program(code, prefix)


def _is_indented(code: str) -> bool:
    return code.lstrip("\r\n").startswith(("  ", "\t"))
