"""Helpers of all commands: connecting to a service, waiting for a job, and printing."""

import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich.console import Console

from pointproof.errors import PointproofError

if TYPE_CHECKING:
    from pointproof.client import Client, JobHandle
    from pointproof.specs.status import Job

FAIL, ERROR, INCONCLUSIVE = 1, 2, 3

_STARTUP_MESSAGE = "Loading the model and compiling kernels (slow on the first run only)"
_STARTUP_NOTICE_SECONDS, _WAIT_NOTICE_SECONDS = 6, 1

# No markup, so that names and labels are printed verbatim.
stdout_console = Console(markup=False, highlight=False, emoji=False)
stderr_console = Console(markup=False, highlight=False, emoji=False, stderr=True)


def install_signal_handlers() -> None:
    """Clean up after SIGTERM and SIGHUP as after Ctrl-C. Under `nohup`, SIGHUP stays ignored."""

    def handle_hangup(*_: object) -> None:
        # Both the shell and the kernel may send it, and a second one would interrupt the cleanup.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handle_hangup)


def connect_to_service(url: str | None) -> AbstractContextManager[Client]:
    if url:
        from pointproof.client import Client

        return Client(url)
    from pointproof.service import start_private_service

    return start_private_service()


@contextmanager
def show_progress_bar(description: str, extrapolate: bool = True) -> Iterator[Callable[..., None]]:
    """Yield a callback that takes the completed fraction and, optionally, a label. Only terminals show it."""
    from rich.progress import Progress, TimeElapsedColumn, TimeRemainingColumn

    columns = [
        column
        for column in (*Progress.get_default_columns(), TimeElapsedColumn())
        if extrapolate or not isinstance(column, TimeRemainingColumn)
    ]
    with Progress(
        *columns, console=stderr_console, transient=True, disable=not stderr_console.is_terminal
    ) as progress:
        task = progress.add_task(description, total=1)
        yield lambda fraction, label=description: progress.update(task, completed=fraction, description=label)


def wait_for_job(job: JobHandle[Any], description: str) -> None:
    """Wait for a job under a progress bar, and print its warnings. Ctrl-C cancels it."""
    start_time, printed_notices = time.monotonic(), set[str]()

    def show_state(state: Job[Any]) -> None:
        notice, delay_seconds = None, 0
        if state.waiting_for:
            notice, delay_seconds = f"Waiting for {state.waiting_for}", _WAIT_NOTICE_SECONDS
        elif state.status == "running" and not state.progress:
            notice, delay_seconds = _STARTUP_MESSAGE, _STARTUP_NOTICE_SECONDS
        label = description
        if state.seconds_left is not None:
            label += f", about {timedelta(seconds=round(state.seconds_left))} left"
        report_progress(state.progress, notice or label)
        # Without a terminal there is no bar, so each kind of delay is explained once, by one line.
        if notice and not stderr_console.is_terminal and time.monotonic() > start_time + delay_seconds:
            if (kind := notice.partition(",")[0]) not in printed_notices:
                stderr_console.print(notice, soft_wrap=True)
            printed_notices.add(kind)

    try:
        with show_progress_bar(description, extrapolate=False) as report_progress:
            job.wait(on_progress=show_state)
    except KeyboardInterrupt, OSError:  # writing to a closed terminal raises OSError
        with suppress(PointproofError, OSError):
            job.cancel()
            stderr_console.print(f"Canceled {job.job.kind} {job.id}")
        raise
    for warning in job.warnings:
        stderr_console.print(f"Warning: {warning}", style="yellow")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    from rich import box
    from rich.table import Column, Table

    columns = (Column(name, overflow="fold") for name in header)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, title=title, title_justify="left", title_style="bold", pad_edge=False
    )
    for row in rows:
        table.add_row(*("–" if value is None else str(value) for value in row))
    # Redirected output has no width to fit, and a log should keep each row on one line.
    console = (
        stdout_console
        if stdout_console.is_terminal
        else Console(markup=False, highlight=False, emoji=False, width=400)
    )
    console.print(table)


def format_percent(fraction: float | None) -> str | None:
    return None if fraction is None else f"{fraction:.1%}"


def format_rate(fraction: float | None, interval: tuple[float, float] | None) -> str | None:
    return interval and f"{format_percent(fraction)} ({interval[0]:.0%}–{interval[1]:.0%})"
