"""The table options, declared once. The suite file's keys and the commands' flags are made from this class."""

import codecs
from dataclasses import dataclass, field, fields
from typing import Any

from samescore._errors import InputError

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " ", "pipe": "|"}


def _option(description: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to read a table. None means that the reader finds out from the file."""

    delimiter: str | None = _option("What separates columns: one character, or tab.")
    encoding: str | None = _option("The text's encoding, such as cp1251.")
    header: bool | None = _option("Whether the table has a header.")
    quotes: bool | None = _option('Whether " quotes a cell, or is plain text.')
    decimal: str | None = _option("The decimal mark: . or ,")
    sheet: str | None = _option("A workbook's sheet, by name or number.")
    ragged: bool = _option("Allow rows with more or fewer cells than the header.", False)

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(self.delimiter.lower(), self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise InputError(f"--delimiter is {self.delimiter!r}. Give one ASCII character, or 'tab'.")
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is {self.decimal!r}. Give '.' or ','.")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                codecs.getincrementaldecoder(self.encoding)
            except (LookupError, ValueError):
                raise InputError(
                    f"--encoding {self.encoding!r} is unknown. Examples are utf-8, cp1251 and shift_jis."
                ) from None

    def options_given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as keys of a suite file."""
        values = {option: getattr(self, option.name) for option in fields(Options)}
        return {option.name: value for option, value in values.items() if value != option.default}


TABLE_OPTIONS = tuple(option.name for option in fields(Options))
#: The options that are on or off, as opposed to those that take a value.
TABLE_SWITCHES = tuple(option.name for option in fields(Options) if option.type in (bool, bool | None))
