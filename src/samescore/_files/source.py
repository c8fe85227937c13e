"""A file's bytes, wherever they come from, and its text as blocks of whole UTF-8 lines."""

import codecs
import gzip
import io
import json
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
from numpy.typing import NDArray

from samescore._cluster.cpus import affinity
from samescore._errors import InputError

BLOCK_BYTES = 1 << 20
LARGE_BYTES = 1 << 19  # below this, importing Arrow takes longer than reading without it
MAX_LINE_BYTES = 16 << 20
# Packed data may grow to the larger of these. Text packs about 4 to 1, and a column of one label 1,000 to 1.
MAX_UNPACKED_BYTES = 256 << 20
MAX_UNPACKED_RATIO = 200

_T = TypeVar("_T")
_R = TypeVar("_R")
# The rest of the first line that is not ASCII. If that is UTF-8, later damage is an error that names its line.
_SAMPLE = re.compile(rb"[\x80-\xff].{0,1000}[\x80-\xff]*")


class Source:
    """Bytes that can be read any number of times. A pipe is first copied to a temporary file."""

    def __init__(self, path: str | Path, encoding: str | None = None) -> None:
        self.name = "standard input" if path == "-" else str(path)
        self.path = Path(path)
        self.notes: dict[str, str] = {}
        self._given_encoding = encoding
        self.suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        try:
            if path == "-":
                self._copy(sys.stdin.buffer)
            elif not self.path.is_file():
                with self.path.open("rb") as pipe:
                    self._copy(pipe)
            with self.path.open("rb") as file:
                self.packed = file.read(2) == b"\x1f\x8b"
            self.size = self.path.stat().st_size
            self.is_large = self.size * (8 if self.packed else 1) >= LARGE_BYTES
        except (OSError, ValueError) as error:  # the latter for a name that no file can have
            raise InputError(
                f"Cannot read {self.name}: {getattr(error, 'strerror', None) or error}."
            ) from None
        with self.open() as unpacked:
            self.start = unpacked.read(4096)
            if self.packed and self.size * MAX_UNPACKED_RATIO < MAX_UNPACKED_BYTES:
                # Unpacking is far quicker than parsing, so a small file is tried out first.
                self.check_unpacked(unpacked.seek(MAX_UNPACKED_BYTES + 1))

    def _copy(self, pipe: IO[bytes]) -> None:
        with tempfile.NamedTemporaryFile(prefix="samescore-", delete=False) as copy:
            self.path = Path(copy.name)
            weakref.finalize(self, self.path.unlink, missing_ok=True)
            shutil.copyfileobj(pipe, copy)

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        try:
            with gzip.open(self.path) if self.packed else self.path.open("rb") as file:
                yield file
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{self.name} is damaged or cut short: {error}.") from None

    def check_unpacked(self, size: int) -> None:
        if size > max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * self.size):
            raise InputError(
                f"{self.name} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB and over {MAX_UNPACKED_RATIO} "
                "times its size, which is the limit. Save it uncompressed."
            )

    def pieces(self) -> Iterator[bytes]:
        """The text as UTF-8 without a byte-order mark, cut anywhere between characters."""
        decoder = codecs.getincrementaldecoder(self._encoding)()
        for count, data in enumerate(chain(self._raw_blocks(), [b""])):
            try:
                piece = decoder.decode(data, final=not data).encode()
            except UnicodeError as error:
                before = map(count_lines, islice(self.pieces(), count))
                line = 1 + sum(before) + count_lines(data[: getattr(error, "start", 0)])
                raise InputError(
                    f"{self.name}, line {line}: not valid {self._encoding}. "
                    "If it is text, name its encoding with --encoding."
                ) from None
            if data:
                yield piece.removeprefix(codecs.BOM_UTF8) if count == 0 else piece

    def blocks(self, *, lone_cr: bool = False) -> Iterator[tuple[int, bytes]]:
        """The number of a block's first line, and its whole lines, the last of them ending in LF.

        With `lone_cr`, a file that starts without any LF is taken to end its lines with CR.
        """
        line, rest, from_cr = 1, b"", None
        for piece in self.pieces():
            if from_cr is None:
                from_cr = lone_cr and b"\n" not in piece.rstrip() and b"\r" in piece.rstrip()
            data = rest + (piece.replace(b"\r", b"\n") if from_cr else piece)
            end = data.rfind(b"\n") + 1
            if (data.find(b"\n") if end else len(data)) > MAX_LINE_BYTES:
                raise InputError(
                    f"{self.name}, line {line}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB."
                )
            if end:
                yield line, data[:end]
                line += count_lines(piece if not from_cr else data)
            rest = data[end:]
        if rest:
            yield line, rest + b"\n"

    def _raw_blocks(self) -> Iterator[bytes]:
        with self.open() as file:
            while data := file.read(BLOCK_BYTES):
                self.check_unpacked(file.tell())
                yield data

    @cached_property
    def _encoding(self) -> str:
        """What a byte-order mark says, else --encoding, else Unicode or Windows-1252, whichever fits first."""
        if (marked := json.detect_encoding(self.start)) in ("utf-8-sig", "utf-16", "utf-32"):
            return marked.removesuffix("-sig")
        if self._given_encoding:
            return self._given_encoding
        # `detect_encoding` tells UTF-16 by an ASCII character: a line end, or the start of a long first line.
        unit = re.match(rb"(?s)(?:..)*?(\n\0|\0\n)|(?![^\n]*\n)(..)", self.start)
        encoding: str = json.detect_encoding(unit[1] or unit[2] if unit else b"")
        blocks = islice(dropwhile(bytes.isascii, self._raw_blocks()), 2 if encoding == "utf-8" else 0)
        if sample := _SAMPLE.search(b"".join(blocks)):
            from charset_normalizer import from_bytes

            # Without chunks to judge, the library uses no statistics, which misread short files of valid UTF-8.
            found = from_bytes(
                sample[0], steps=1, chunk_size=0, cp_isolation=["utf_8", "cp1252"], preemptive_behaviour=False
            )
            encoding = next((codecs.lookup(match.encoding).name for match in found), encoding)
        if encoding != "utf-8":
            name = encoding.upper().replace("CP", "Windows-")
            self.notes["encoding"] = (
                f"{self.name} is not UTF-8, and was read as {name}; --encoding overrides that."
            )
        elif b"\0" in self.start:
            self.notes["encoding"] = (
                f"{self.name} holds NUL characters. If it is UTF-16, pass --encoding utf-16-le."
            )
        return encoding


def in_threads(work: Callable[[_T], _R], items: Iterator[_T]) -> Iterator[tuple[_T, _R]]:
    """Each item with its result, in order, while threads work on the next few. Arrow frees the GIL."""
    for item in islice(items, 2):  # a small file needs no threads
        yield item, work(item)
    threads = min(4, len(affinity()))
    with ThreadPoolExecutor(threads) as pool:
        started = ((item, pool.submit(work, item)) for item in items)
        waiting = deque(islice(started, threads))
        while waiting:
            item, result = waiting.popleft()
            waiting.extend(islice(started, 1))
            yield item, result.result()


def inside_quotes(quotes: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether an odd number of quotes has come so far: `np.logical_xor.accumulate`, eight bytes a step.

    >>> inside_quotes(np.array([0, 1, 0, 1, 0], bool)).astype(int)
    array([0, 1, 1, 0, 0])
    """
    ones = np.uint64(0x0101010101010101)  # a product with this has the running sums of a word's bytes
    words = np.concatenate([quotes, np.zeros(-len(quotes) % 8, bool)]).view("<u8") * ones & ones
    words[1:] ^= np.bitwise_xor.accumulate(words[:-1] >> 56) * ones
    return np.frombuffer(words.astype("<u8", copy=False), bool, len(quotes))


def count_lines(data: bytes) -> int:
    """The number of LFs. `bytes.count` is several times slower."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
