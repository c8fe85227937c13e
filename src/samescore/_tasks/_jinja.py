"""`template`: a prompt in Jinja, rendered in its sandbox."""

from functools import cache
from typing import Any

from samescore._data.rows import Values
from samescore._errors import InputError, suggestion


@cache
def compiled(text: str) -> tuple[Any, set[str]]:
    """The template, and the names that it reads."""
    from jinja2 import StrictUndefined, TemplateSyntaxError, meta
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        undefined=StrictUndefined, keep_trailing_newline=True, finalize=_not_null
    )
    try:
        return environment.from_string(text), meta.find_undeclared_variables(environment.parse(text))
    except TemplateSyntaxError as error:
        raise InputError(f"Its line {error.lineno} is not valid Jinja: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise InputError("It is nested too deeply.") from None


def rendered(key: str, text: str, values: Values) -> list[str]:
    """The text for each row. Each column is a variable, and `row` holds them all."""
    template, names = compiled(text)
    texts = []
    for row, record in enumerate(values.rows.records):
        try:
            texts.append(template.render({"row": record, **record}))
        except Exception as error:  # An expression can raise anything.
            hints = "".join(suggestion(name, record) for name in sorted(names - record.keys() - {"row"}))
            raise InputError(f"{values.chunk.place(row)}: `{key}` failed: {error}.{hints}") from None
    return texts


def _not_null(value: Any) -> Any:
    if value is None:
        raise ValueError("a value that it prints is null")
    return value
