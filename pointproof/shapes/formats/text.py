"""Reads text files line by line, with errors that name the line."""

import io
import json
from array import array
from collections.abc import Iterator
from itertools import islice
from types import TracebackType
from typing import Self

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.shape import Floats


def open_text(data: bytes) -> io.TextIOWrapper:
    """UTF-8, -16 or -32 with any line ends. Other encodings differ only in names and comments."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace")


def check_count(actual: int, declared: int, unit: str) -> None:
    if actual < declared:
        raise InputError(
            f"The file is truncated: it declares {declared:,} {unit} and holds {actual:,}. "
            "Copy or export it again."
        )


def parse_count(word: str) -> int:
    if not word.isdecimal():
        raise ValueError(f"{word[:20]!r} is not a count")
    return int(word)


class LineReader:
    """The lines of a text that are not blank, without their comments.

    As a context manager, it attributes a parse error to the line that was read last.
    """

    def __init__(self, data: bytes, comment: str = "#") -> None:
        self.line_number, self.last_line = 0, ""
        self._lines = self._iterate_lines(data, comment)

    def _iterate_lines(self, data: bytes, comment: str) -> Iterator[str]:
        for number, line in enumerate(open_text(data), start=1):
            if comment and comment in line:
                line = line.partition(comment)[0]
            if line and not line.isspace():
                self.line_number, self.last_line = number, line
                yield line

    def __iter__(self) -> Iterator[str]:
        return self._lines

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, ValueError | LookupError | OverflowError) and not isinstance(error, InputError):
            cause = "a value is missing or unknown" if isinstance(error, LookupError) else str(error)[:160]
            raise InputError(
                f"Line {self.line_number:,} ({self.last_line.strip()[:80]!r}) cannot be read: {cause}. "
                "Correct the line, or export the file again."
            ) from error

    def split_lines(self, count: int | None = None) -> Iterator[list[str]]:
        """The next `count` lines, split at white space, where a comma can only be a decimal one."""
        return (line.replace(",", ".").split() for line in islice(self._lines, count))

    def read_table(self, count: int, width: int, unit: str, *, allow_wrapping: bool = False) -> Floats:
        """The next `count` rows as (count, width) numbers. With `allow_wrapping`, a row may span lines."""
        values = array("d")
        for words in self.split_lines(count):
            while allow_wrapping and len(words) < width and (continuation := next(self.split_lines(1), [])):
                words += continuation
            if len(words) != width:
                raise make_width_error(len(words), width)
            values.extend(map(float, words))
        check_count(len(values) // width, count, unit)
        return np.frombuffer(values).reshape(count, width)

    def check_end(self) -> None:
        if any(line.strip("\0\x1a \n") for line in self):
            raise ValueError("there are more rows than the header declares")


def make_width_error(actual: int, expected: int) -> ValueError:
    hint = ", so the file may be truncated" if actual < expected else ""
    return ValueError(f"it has {actual} values where {expected} are expected{hint}")
