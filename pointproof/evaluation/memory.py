"""Recovery from running out of memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from pointproof.attacks.cuda_graph import release_graph_memory
from pointproof.errors import PointproofError
from pointproof.runtime import is_out_of_memory

_max_batch_size: ContextVar[int | None] = ContextVar("max_batch_size", default=None)


@contextmanager
def limit_batch_size(max_batch_size: int | None) -> Iterator[None]:
    """Halve larger batches without trying them, since the kernel may kill the process instead of raising."""
    token = _max_batch_size.set(max_batch_size)
    try:
        yield
    finally:
        _max_batch_size.reset(token)


def run_within_memory[T, R](
    function: Callable[[Sequence[T], Callable[[float], None]], list[R]],
    batch: Sequence[T],
    progress: Callable[[float], None],
) -> list[R]:
    """Call `function` on the whole batch or, if that runs out of memory, recursively on its halves."""
    if len(batch) <= (_max_batch_size.get() or len(batch)):
        try:
            return function(batch, progress)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise PointproofError(
                    "Out of memory with batch_size=1. Use fewer points, or a worker with more memory."
                ) from None
        release_graph_memory()
    middle = len(batch) // 2
    return [
        *run_within_memory(function, batch[:middle], lambda fraction: progress(fraction / 2)),
        *run_within_memory(function, batch[middle:], lambda fraction: progress((1 + fraction) / 2)),
    ]
