"""JSON Lines and JSON: tables whose rows are objects."""

import json
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from samescore._errors import InputError
from samescore._files.columns.cells import shown
from samescore._files.columns.fast_paths import to_numpy
from samescore._files.columns.paths import follow
from samescore._files.options import Options
from samescore._files.source import MAX_LINE_BYTES, Source, count_lines, in_threads, inside_quotes
from samescore._files.table import SKIPPED_EMPTY, Block, ColumnKey, RowCount, Table, counted, fold

MAX_DEPTH = 64
MAX_DOCUMENT_BYTES = 256 << 20

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_SURROGATE = re.compile(r"\\ud[89a-f]", re.I)
_Pairs = list[tuple[str, Any]]
_Batch = tuple[Sequence[int], list[Any]]  # the rows' numbers and their values


def _depth(data: bytes) -> int:
    """How deep the brackets outside strings go."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(data.translate(None, _NOT_STRUCTURE).replace(b'""', b""), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(quotes | inside_quotes(quotes))]
    return int(np.cumsum((brackets & 2).astype(np.int8) - 1).max(initial=0))  # only [ and { have this bit


def _inner_rows(rows: list[Any], missing: set[str]) -> tuple[str, list[Any]] | None:
    """The objects in a list inside each row, at any depth, if they have a key that is missing here; and their path.

    Each also gets the keys of the objects around it.
    """
    first = rows[0] if rows and isinstance(rows[0], dict) else {}
    missing = missing - set(map(fold, first))
    for key, value in first.items() if missing else ():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            if not all(isinstance(row, dict) and isinstance(row.get(key), list) for row in rows):
                continue
            inner = [
                {name: each for name, each in row.items() if name != key} | item
                if isinstance(item, dict)
                else item
                for row in rows
                for item in row[key]
            ]
            if deeper := _inner_rows(inner, missing):
                return f".*.{key}{deeper[0]}", deeper[1]
            if not missing.isdisjoint(map(fold, value[0])):
                return f".*.{key}", inner
    return None


class _JsonTable(Table):
    """Keys are columns, and "doc.labels.0" reaches into a value. Rows that are not objects make one column."""

    typed = True

    @abstractmethod
    def _batches(self) -> Iterator[_Batch]: ...

    def _find_columns(self, wanted: Sequence[ColumnKey]) -> None:
        """Take the keys of the first block of rows, and the wanted paths into their objects."""
        self._paths: list[tuple[str, ...]] = []
        _, records = next(self._batches(), ((), []))
        if records and not isinstance(records[0], dict):
            self._paths.append(())
            self.number_columns(1)
            return
        self._add_keys(records)
        if not self.columns:
            raise InputError(f"{self.name} has no rows of data.")
        for name in wanted:
            path = tuple(str(name).split("."))
            if len(path) > 1 and not self.has(name) and any(follow(row, path) is not None for row in records):
                self.columns.append(str(name))
                self._paths.append(path)

    def _add_keys(self, records: list[Any]) -> None:
        keys = dict.fromkeys(chain.from_iterable(record for record in records if isinstance(record, dict)))
        known = set(self.columns)
        new = [key for key in keys if key not in known]
        self.columns += new
        self._paths += [(key,) for key in new]

    def find_all_columns(self) -> None:
        for _, records in self._batches() if self.has_header else ():
            self._add_keys(records)

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        return self.plain_blocks(indices)

    def plain_blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        return (self._block(batch, indices) for batch in self._batches())

    def _block(self, batch: _Batch, indices: Sequence[int]) -> Block:
        numbers, records = batch
        if self.has_header and set(map(type, records)) != {dict}:
            row = next(row for row, record in enumerate(records) if not isinstance(record, dict))
            raise InputError(f"{self.place(numbers[row])}: not a JSON object, as the first row is.")
        cells = [
            [record.get(path[0]) for record in records]
            if len(path) == 1
            else [follow(r, path) for r in records]
            for path in (self._paths[index] for index in indices)
        ]
        return Block(np.array(numbers), cells)

    def _check_depth(self, data: bytes, place: str) -> None:
        if _depth(data) > MAX_DEPTH:
            raise InputError(f"{place}: nested deeper than the limit of {MAX_DEPTH} levels.")

    def _parse(self, text: str, line: int, to_object: Callable[[_Pairs], Any] | None = None) -> Any:
        try:
            value = json.loads(text, object_pairs_hook=to_object)
            if _SURROGATE.search(text):
                json.dumps(value, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            where = f"{self.name}, line {line + error.lineno - 1}, character {error.colno}"
            near = shown(text[max(error.pos - error.colno + 1, error.pos - 20) :][:50].partition("\n")[0])
            problem = error.msg.removesuffix(" at").lower()
            raise InputError(f"{where}: not valid JSON near {near}: {problem}.") from None
        except UnicodeError:
            raise InputError(f"{self.name}, line {line}: a \\u escape holds half a character.") from None
        except (ValueError, RecursionError):
            raise InputError(
                f"{self.name}, line {line}: a number is too long, or nesting too deep."
            ) from None
        return value


class JsonLines(_JsonTable):
    def __init__(self, source: Source, options: Options, wanted: Sequence[ColumnKey]) -> None:
        super().__init__(source, options)
        self._find_columns(wanted)

    def _batches(self) -> Iterator[_Batch]:
        empty = RowCount()
        for line, data in self.source.blocks(lone_cr=True):
            if (batch := self._batch(data, line, empty))[1]:
                yield batch
        self.note_rows(SKIPPED_EMPTY, empty)

    def _batch(self, data: bytes, line: int, empty: RowCount) -> _Batch:
        numbers, records, deep = [], [], _depth(data) > MAX_DEPTH
        for number, row in enumerate(data.decode()[:-1].split("\n"), line):
            if deep:
                self._check_depth(row.encode(), self.place(number))
            if row.strip():
                numbers.append(number)
                records.append(self._parse(row.removeprefix("\ufeff"), number))
            else:
                empty.add(number)
        return numbers, records

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        empty = RowCount()
        blocks = self.source.blocks(lone_cr=True)
        for (line, data), block in in_threads(lambda lines: self._read_with_arrow(*lines, indices), blocks):
            if block:
                yield block
            elif (batch := self._batch(data, line, empty))[1]:
                yield self._block(batch, indices)
        self.note_rows(SKIPPED_EMPTY, empty)

    def _read_with_arrow(self, line: int, data: bytes, indices: Sequence[int]) -> Block | None:
        """The block as Arrow reads it, if each line is an object whose values have the types of the first."""
        if not self.source.is_large or _depth(data) > MAX_DEPTH:
            return None
        codes = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(codes == ord("\n"))
        last = codes[ends - 1 - (codes[ends - 1] == ord("\r"))]
        if any(len(self._paths[index]) != 1 for index in indices) or np.any(last != ord("}")):
            return None
        if codes[0] != ord("{") or np.any(codes[ends[:-1] + 1] != ord("{")):
            return None
        import pyarrow as pa
        from pyarrow import json as arrow_json

        def type_of(value: Any) -> Any:
            if isinstance(value, list) and value and (item := type_of(value[0])):
                return pa.list_(item)
            return {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}.get(type(value))

        try:
            first = self._parse(data[: ends[0]].decode(), line)
        except InputError:
            return None  # an earlier block may hold an earlier fault
        types = {self.columns[index]: type_of(first.get(self.columns[index])) for index in indices}
        if not all(types.values()):
            return None
        try:
            table = arrow_json.read_json(
                pa.BufferReader(data),
                arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                arrow_json.ParseOptions(pa.schema(types.items()), unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
        except pa.ArrowException:
            return None
        if table.num_rows != len(ends):
            return None
        cells = [table[self.columns[index]].chunk(0) for index in indices]
        for items in cells:
            while pa.types.is_list(items.type):
                items = items.flatten()
            if items.type == pa.float64() and len(items) and np.any(np.abs(to_numpy(items)) >= 2**53):
                return None  # an integer may have been rounded
        return Block(range(line, line + len(ends)), cells)


class Json(_JsonTable):
    """A list of rows, which is streamed, or an object that holds the rows or the columns."""

    unit = "item"

    def __init__(self, source: Source, options: Options, wanted: Sequence[ColumnKey]) -> None:
        super().__init__(source, options)
        self._records: list[Any] | None = None
        if not next(source.pieces(), b"").lstrip().startswith(b"["):
            self._records = self._rows_of(self._document(), wanted)
        self._find_columns(wanted)

    def _document(self) -> Any:
        data = bytearray()
        for piece in self.source.pieces():
            data += piece
            if len(data) > MAX_DOCUMENT_BYTES:
                raise InputError(
                    f"{self.name}: a JSON object is read whole, and this one is over the limit of "
                    f"{MAX_DOCUMENT_BYTES >> 20} MiB. Save it as JSON Lines."
                )
        self._check_depth(bytes(data), self.name)
        repeating: list[tuple[dict[str, Any], _Pairs]] = []

        def to_object(pairs: _Pairs) -> dict[str, Any]:
            if len(found := dict(pairs)) < len(pairs):
                repeating.append((found, pairs))
            return found

        document = self._parse(data.decode(), 1, to_object) if data.strip() else []
        # The keys of the two outer levels may be ids, and the last row of an id would replace the others.
        outer = (
            {id(document), *map(id, document.values())} if repeating and isinstance(document, dict) else ()
        )
        for found, pairs in repeating:
            if id(found) in outer:
                self._check_distinct((key for key, _ in pairs), "key")
        return document

    def _check_distinct(self, names: Iterable[str], noun: str) -> None:
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(
                    f"{self.name}: the {noun} {shown(name)} occurs {count} times. Each must occur once."
                )

    def _split_rows(self, names: list[str], rows: list[list[Any]]) -> list[Any]:
        """pandas' "split" form."""
        self._check_distinct(names, "column")
        for number, row in enumerate(rows, 1):
            if len(row) != len(names):
                raise InputError(
                    f"{self.place(number)}: {counted(len(row), 'value')}, where 'columns' has {len(names)}."
                )
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _rows_of(self, document: Any, wanted: Sequence[ColumnKey]) -> list[Any]:
        if not isinstance(document, dict) or not document:
            return [] if document in ([], {}) else [document]
        values = list(document.values())
        named = bool({fold(str(column)) for column in wanted} & set(map(fold, document)))
        lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
        tables = [key for key, value in lists.items() if isinstance(value[0], dict)]
        names, rows = lists.get("columns", [0]), lists.get("data", [0])
        if all(isinstance(name, str) for name in names) and all(isinstance(row, list) for row in rows):
            return self._split_rows(names, rows)
        if len(tables) == 1 and not named:
            keys = {fold(str(column).partition(".")[0]) for column in wanted}
            path, found = _inner_rows(lists[tables[0]], keys) or ("", lists[tables[0]])
            self.note("rows", f"its rows were taken from {tables[0] + path!r}.")
            return found
        if lists and (named or not wanted):
            lengths = {len(value): key for key, value in lists.items()}
            if len(lengths) > 1:
                listed = " but ".join(f"{key!r} has {length:,}" for length, key in islice(lengths.items(), 2))
                raise InputError(f"{self.name}: its lists are read as columns, and {listed} items.")
            return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
        if all(isinstance(value, dict) for value in values):
            if named:  # pandas' default: for each column, its values by row
                ids = dict.fromkeys(chain.from_iterable(values))
                return [{name: column.get(key) for name, column in document.items()} for key in ids]
            return [{"id": key, **value} for key, value in document.items()]
        return [document] if named else [{"id": key, "value": value} for key, value in document.items()]

    def _batches(self) -> Iterator[_Batch]:
        start = 1
        for records in self._items() if self._records is None else [self._records]:
            if records:
                yield range(start, start + len(records)), records
                start += len(records)

    def _items(self) -> Iterator[list[Any]]:
        """The items of the top list, parsed up to the last of its commas that each piece holds."""
        rest, line, opening = b"", 1, b""
        for piece in self.source.pieces():
            rest += piece
            self._check_depth(opening + rest, self.name)
            cut = _last_comma(opening + rest) - len(opening)
            if cut > 0 and rest[:cut].strip(b"[ \t\r\n"):  # a cut would hide a comma that follows no item
                yield self._parse((opening + rest[:cut]).decode() + "]", line)
                line, rest, opening = line + count_lines(rest[:cut]), rest[cut + 1 :], b"["
            if len(rest) > MAX_LINE_BYTES:
                raise InputError(
                    f"{self.name}, line {line}: an item is longer than the limit of "
                    f"{MAX_LINE_BYTES >> 20} MiB."
                )
        yield self._parse((opening + rest).decode(), line)


def _last_comma(data: bytes) -> int:
    """The offset of the last comma that parts the items of the outermost list, or -1."""
    codes = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    offsets = np.flatnonzero(np.isin(codes, list(b'",[]{}'), kind="table"))
    offsets = offsets[~inside_quotes(codes[offsets] == ord('"'))]
    marks = codes[offsets]
    depth = np.cumsum(np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}")))
    return int(offsets[(marks == ord(",")) & (depth == 1)].max(initial=-1))


def open_json(source: Source, options: Options, wanted: Sequence[ColumnKey]) -> Table:
    """JSON Lines if the first line is a whole value and more follows, whatever the file is called."""
    first, _, rest = next(source.pieces(), b"").lstrip().partition(b"\n")
    one_line = not rest.strip() and not first.startswith(b"[") and source.suffix != ".json"
    if one_line or (b"}\r{" in first and not rest):
        return JsonLines(source, options, wanted)
    try:
        whole = _depth(first) > MAX_DEPTH or json.loads(first) is not None
    except ValueError:
        whole = source.suffix != ".json" and len(first.strip()) > 1 and not first.startswith(b"[")
    return (JsonLines if whole and rest.strip() else Json)(source, options, wanted)
