"""Replays an attack's step as a CUDA graph, which removes the host's cost of launching each kernel."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

# The first calls may synchronize only to compile a kernel or fill a cache.
_MAX_WARM_UP_CALLS = 3

_log = logging.getLogger(__name__)
# Each device's latest graph keeps its memory pool alive, so that the next capture allocates nothing.
_latest_graphs: dict[torch.device, torch.cuda.CUDAGraph] = {}


class GraphedStep:
    """Calls `step`, which updates tensors in place, eagerly until it runs without a host synchronization.

    From then on its graph is replayed. It must be called within `use_capture_stream`.
    """

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self._step, self._device = step, device
        self._graph: torch.cuda.CUDAGraph | None = None
        self._remaining_warm_up_calls = _MAX_WARM_UP_CALLS

    def __call__(self) -> None:
        if self._graph is not None:
            self._graph.replay()
        elif self._remaining_warm_up_calls:
            self._remaining_warm_up_calls -= 1
            if not _run_and_detect_synchronization(self._step):
                self._remaining_warm_up_calls, self._graph = 0, self._capture()
        else:
            self._step()

    def _capture(self) -> torch.cuda.CUDAGraph | None:
        graph, latest = torch.cuda.CUDAGraph(), _latest_graphs.get(self._device)
        try:
            graph.capture_begin(None if latest is None else latest.pool(), capture_error_mode="thread_local")
            try:
                self._step()
            finally:
                graph.capture_end()
        except RuntimeError as error:
            _log.warning("CUDA graph capture failed; the attack runs eagerly", extra={"cause": str(error)})
            release_graph_memory()
            return None
        _latest_graphs[self._device] = graph
        return graph


@contextmanager
def use_capture_stream(device: torch.device) -> Iterator[None]:
    """Run on a side stream, since the default stream cannot be captured."""
    stream, caller_stream = _get_side_stream(device), torch.cuda.current_stream(device)
    stream.wait_stream(caller_stream)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        stream.synchronize()


def release_graph_memory() -> None:
    _latest_graphs.clear()
    torch.cuda.empty_cache()


@cache
def _get_side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _run_and_detect_synchronization(step: Callable[[], None]) -> bool:
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    return any("called a synchronizing CUDA operation" in str(warning.message) for warning in caught)
