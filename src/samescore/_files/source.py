"""A file's bytes, wherever they come from, and its text as blocks of whole UTF-8 lines."""

import codecs
import gzip
import io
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
from itertools import islice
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
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


class Source:
    """Bytes that can be read any number of times. A pipe is first copied to a temporary file."""

    def __init__(self, path: str | Path, encoding: str | None = None) -> None:
        self.name = "standard input" if path == "-" else str(path)
        self.path = Path(path)
        self.notes: dict[str, str] = {}
        self._encoding = encoding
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
        encoding, decoder, count = self._known_encoding(), None, 0
        with self.open() as file:
            data = file.read(BLOCK_BYTES)
            while True:
                self.check_unpacked(file.tell())
                if encoding is None and not data.isascii():
                    data += file.read(3)  # so that a character cut in two counts as evidence
                    encoding = self._guess_encoding(data)
                if encoding is None:
                    piece = data
                else:
                    decoder = decoder or codecs.getincrementaldecoder(encoding)()
                    try:
                        piece = decoder.decode(data, final=not data).encode()
                    except UnicodeError as error:
                        before = map(count_lines, islice(self.pieces(), count))
                        line = 1 + sum(before) + count_lines(data[: getattr(error, "start", 0)])
                        raise InputError(
                            f"{self.name}, line {line}: not valid {encoding}. "
                            "If it is text, name its encoding with --encoding."
                        ) from None
                if not data:
                    return
                yield piece.removeprefix(codecs.BOM_UTF8) if count == 0 else piece
                count += 1
                data = file.read(BLOCK_BYTES)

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

    def _known_encoding(self) -> str | None:
        for mark, encoding in _MARKS.items():
            if self.start.startswith(mark):
                return encoding
        if self._encoding:
            return self._encoding
        # Without a mark, UTF-16 shows in the zero byte of each space, digit and line end.
        even, odd = self.start[0::2].count(0), self.start[1::2].count(0)
        if max(even, odd) > max(4 * min(even, odd), self.start.count(b"\n")) and len(self.start) % 2 == 0:
            encoding = "utf-16-le" if odd > even else "utf-16-be"
            self.notes["encoding"] = f"{self.name} was read as {encoding.upper()}; --encoding overrides that."
            return encoding
        return None

    def _guess_encoding(self, data: bytes) -> str:
        """UTF-8, unless the first bytes beyond ASCII look like a Western language in Windows-1252."""
        text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(
            data, final=len(data) < BLOCK_BYTES
        )
        stray = len(re.findall("[\udc80-\udcff]", text))
        # Accents come singly. Runs of such bytes mean Cyrillic, Greek or East Asian text, in a code page that
        # only the user can name; valid characters among them mean damaged UTF-8.
        valid = len(text) - len(text.encode("ascii", "ignore")) - stray
        if not stray or valid * 20 > stray or re.search(rb"[\xc0-\xff][\x80-\xff]{3}", data):
            return "utf-8"
        self.notes["encoding"] = (
            f"{self.name} is not UTF-8, and was read as Windows-1252; --encoding overrides that."
        )
        return "cp1252"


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
