"""One entry of a labeled data set."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Protocol

from pointproof.errors import InputError
from pointproof.shapes.directory_layout import Split
from pointproof.shapes.read import translate_parse_errors
from pointproof.shapes.shape import Shape


class EntryMetadata(Protocol):
    """What identifies an entry, whether its shape is in memory or stored."""

    @property
    def name(self) -> str: ...
    @property
    def label(self) -> str | None: ...
    @property
    def split(self) -> str | None: ...


@dataclass(frozen=True, eq=False)
class Entry:
    """One labeled shape or, if it cannot be read, the cause."""

    name: str
    label: str
    split: Split | None
    shape: Shape | None
    error: str | None = None


Entries = Generator[Entry, None, None]


def read_entry(name: str, label: str, split: Split | None, read: Callable[[], Shape]) -> Entry:
    try:
        with translate_parse_errors(name):
            return Entry(name, label, split, read())
    except InputError as error:
        return Entry(name, label, split, None, str(error).removeprefix(f"{name}: "))
