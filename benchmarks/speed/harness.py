"""Timing, with each case in a process of its own under limits on time and memory."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from pointproof.runtime import configure_process
from pointproof.shapes.datasets import read_dataset_path
from pointproof.shapes.entry import Entry
from pointproof.shapes.example import make_example_chair
from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import Shape

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["pointproof.library.attack"])


@dataclass(frozen=True)
class Setup:
    data: Path | None = None
    checkpoint: Path | None = None
    peers: Path | None = None
    face: Path | None = None
    threads: int = 1
    device: str = "cpu"
    steps: int = 200
    shapes: int = 8
    networks: Sequence[str] = ()
    defenses: Sequence[str] = ()
    seconds: float = 240
    gigabytes: float = 6

    def select_networks(self, *defaults: str) -> list[str]:
        return [name for name in defaults if name in (self.networks or defaults)]

    def load_labeled_clouds(self, count: int) -> tuple[Tensor, list[str]]:
        """(count, 1024, 3) on the unit sphere, and their class names."""
        return self.sample_clouds(count, 1024), [str(entry.label) for entry in self._select_entries(count)]

    def _select_entries(self, count: int) -> list[Entry]:
        """Spread over the data set, and so over its classes."""
        entries = islice(read_dataset_path(self.data), 1 if count == 1 else None) if self.data else ()
        readable = [entry for entry in entries if entry.shape]
        readable = readable or [Entry(name="chair", label="chair", split=None, shape=make_example_chair())]
        return [readable[index * len(readable) // count] for index in range(count)]

    def load_labeled_shapes(self, count: int) -> tuple[list[Shape], list[str]]:
        entries = self._select_entries(count)
        return [entry.shape for entry in entries], [str(entry.label) for entry in entries]

    def load_shapes(self, count: int) -> list[Shape]:
        return [entry.shape for entry in self._select_entries(count)]

    def sample_clouds(self, batch: int, points: int) -> Tensor:
        """(batch, points, 3), on the unit sphere."""
        rng = np.random.default_rng(0)

        def sample(shape: Shape) -> np.ndarray:
            if shape.faces is None and len(shape.vertices) >= points:
                return shape.vertices[:points]
            return sample_surface(make_example_chair() if shape.faces is None else shape, points, rng).points

        clouds = torch.tensor(np.stack([*map(sample, self.load_shapes(batch))]))
        clouds = clouds - clouds.mean(1, keepdim=True)
        return (clouds / clouds.norm(dim=2, keepdim=True).amax(1, keepdim=True)).float().to(self.device)


@dataclass(frozen=True)
class Measurement:
    """What a case returned, or None if it exceeded a limit, and the most memory that its process held."""

    value: Any
    megabytes: int


def measure_milliseconds(work: Callable[[], object], warm_up: bool = True, seconds: float = 1.5) -> float:
    """The median of as many calls as fit in `seconds`, and at least one."""
    if warm_up:
        work()
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def measure_seconds[T](work: Callable[[], T]) -> tuple[float, T]:
    """The duration of one call, and its result."""
    results: list[T] = []
    return measure_milliseconds(lambda: results.append(work()), warm_up=False, seconds=0) / 1000, results[0]


def run_isolated(case: Callable[..., object], setup: Setup, *arguments: object) -> Measurement:
    """Run `case(setup, *arguments)` in a new process. On a GPU, whose start-up is slow, in this one."""
    if setup.device != "cpu":
        return Measurement(case(setup, *arguments), psutil.Process().memory_info().rss // 10**6)
    receiver, sender = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_run, args=[sender, case, setup, *arguments])
    process.start()
    monitored, deadline, peak = psutil.Process(process.pid), time.monotonic() + setup.seconds, 0
    while not receiver.poll(0.1) and time.monotonic() < deadline and peak < setup.gigabytes * 1e9:
        if not process.is_alive():
            raise RuntimeError(f"{case.__name__}{arguments} failed")
        peak = max(peak, monitored.memory_info().rss)
    measured = Measurement(receiver.recv() if receiver.poll() else None, peak // 10**6)
    for descendant in [*monitored.children(recursive=True), monitored]:
        descendant.kill()
    process.join()
    return measured


def _run(pipe: Connection, case: Callable[..., object], setup: Setup, *arguments: object) -> None:
    configure_process(setup.threads)  # for the peers too, which gain from it as much
    pipe.send(case(setup, *arguments))
    time.sleep(setup.seconds)


def format_ratio(peer_time: float | None, own_time: float | None) -> str | None:
    return f"{peer_time / own_time:.1f}×" if peer_time and own_time else None
