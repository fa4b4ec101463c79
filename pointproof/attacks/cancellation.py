"""Lets a long computation within one step, such as an iterative defense, stop when its job is canceled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_current_check: ContextVar[Callable[[], None] | None] = ContextVar("cancellation_check", default=None)


def check_canceled() -> None:
    """Raise if the current task must stop. It does not synchronize with the device."""
    if check := _current_check.get():
        check()


@contextmanager
def use_cancellation_check(check: Callable[[], None]) -> Iterator[None]:
    token = _current_check.set(check)
    try:
        yield
    finally:
        _current_check.reset(token)
