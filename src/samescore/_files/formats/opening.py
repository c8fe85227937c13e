"""Choose a file's reader: by its first bytes, then by its name, then by what is wanted from it."""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from samescore._errors import InputError
from samescore._files.formats.arrays import ZIP_ERRORS, Arrays, Parquet
from samescore._files.formats.delimited import Delimited
from samescore._files.formats.json_records import open_json
from samescore._files.formats.lines import Lines
from samescore._files.formats.sheets import Sheet
from samescore._files.options import Options
from samescore._files.source import Source
from samescore._files.table import ColumnKey, Table, is_number

_DEFAULTS = Options()
_DELIMITED = (".csv", ".tsv", ".tab")
_JSON = (".json", ".jsonl", ".ndjson", ".jsonlines")
# A first row such as `[CLS] O O` or `[ O O` starts with a bracket, but no JSON value follows that.
_BRACKET_TOKEN = re.compile(rb"[\[{][ \t]*(?!true|false|null|NaN|Infinity)[A-Za-z]")
_REFUSED = {
    rb"\xfd7zXZ\0|\x28\xb5\x2f\xfd|BZh[1-9]1AY": "packed with xz, zstd or bzip2. Unpack it, or use gzip",
    rb"PK\x03\x04|PK\x05\x06": "a zip archive, but neither .xlsx nor .npz. Unpack it, or save it as one",
    rb"\xd0\xcf\x11\xe0": "an .xls or a workbook with a password. Save it as .xlsx, without one",
    rb"\x80[\x02-\x05]": "a pickle, which could run code if loaded. Save it as Parquet, .npy or JSON Lines",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file. Save it as Parquet",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}


def open_table(
    path: str | Path | Source, options: Options = _DEFAULTS, wanted: Iterable[ColumnKey] = ()
) -> Table:
    """Open any kind of table. `wanted` names columns that may be in it, which helps to find its header.

    Text without a table's suffix is line-aligned, unless a delimiter or another column than 1 is wanted.
    """
    source, wanted = path if isinstance(path, Source) else Source(path, options.encoding), list(wanted)
    if table := _open_binary(source, options, wanted):
        return table
    if source.start.startswith(b"```") and source.suffix in _DELIMITED + _JSON:
        raise InputError(f"{source.name} is inside a Markdown code fence. Delete its first and last line.")
    if source.suffix in _JSON:
        return open_json(source, options, wanted)
    if source.suffix in _DELIMITED or options.delimiter:
        return Delimited(source, options, wanted)
    if all(str(column) == "1" for column in wanted):
        return Lines(source, options)
    start = next(source.pieces(), b"").lstrip()
    if start.startswith((b"{", b"[")) and not (all(map(is_number, wanted)) and _BRACKET_TOKEN.match(start)):
        return open_json(source, options, wanted)
    return Delimited(source, options, wanted)


def open_lines(path: str | Path | Source, options: Options = _DEFAULTS) -> Table:
    """Open line-aligned text as a table of one column, whatever its lines hold.

    A file that is named as a table stays one: its header, braces and other columns are not part of a sample.
    """
    source = path if isinstance(path, Source) else Source(path, options.encoding)
    if source.suffix in _DELIMITED + _JSON:
        return open_table(source, options)
    return _open_binary(source, options, []) or Lines(source, options)


def _open_binary(source: Source, options: Options, wanted: list[ColumnKey]) -> Table | None:
    if source.start.startswith(b"\x93NUMPY"):
        return Arrays(source, options, None)
    if source.start.startswith(b"PAR1\x15"):
        return Parquet(source, options, wanted)
    if source.start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        try:
            with source.open() as file, zipfile.ZipFile(file) as archive:
                members = archive.namelist()
                source.check_unpacked(sum(member.file_size for member in archive.infolist()))
        except (UnicodeError, *ZIP_ERRORS) as error:
            raise InputError(f"{source.name} is damaged or cut short: {error}.") from None
        if "xl/workbook.xml" in members:
            return Sheet(source, options, wanted)
        if members and all(member.endswith(".npy") for member in members):
            return Arrays(source, options, members)
    for magic, kind in _REFUSED.items():
        if re.match(magic, source.start):
            raise InputError(f"{source.name} is {kind}.")
    return Parquet(source, options, wanted) if source.suffix == ".parquet" else None
