"""Calls Numba kernels with tensors."""

import threading
from pathlib import Path
from typing import Any

import numba
import torch

from pointproof.ops.backends.numba.kernels.simd import Kernel

_thread_state = threading.local()
_TENSOR_TYPES = torch.Tensor, torch.nn.Parameter


def is_cached(kernel: Any) -> bool:
    """Return True if Numba's on-disk cache has an entry for `kernel` that is newer than its source file."""
    source = Path(kernel.py_func.__code__.co_filename)
    index_files = Path(kernel.stats.cache_path).glob(f"{source.stem}.{kernel.__name__}-*.nbi")
    return any(path.stat().st_mtime >= source.stat().st_mtime for path in index_files)


def launch_kernel(kernel: Kernel, *arguments: Any) -> None:
    """Run `kernel` on as many threads as torch uses. Output tensors must be contiguous."""
    thread_count = torch.get_num_threads()
    # Cached, because numba.get_num_threads() takes as long as a small kernel.
    if getattr(_thread_state, "thread_count", None) != thread_count:
        _thread_state.thread_count = thread_count
        numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(thread_count)  # Numba resets the shared OpenMP thread count when it starts.
    kernel(*[a.contiguous().numpy(force=True) if type(a) in _TENSOR_TYPES else a for a in arguments])
