import pytest
import torch


@pytest.fixture(scope="module", params=[1, 2], ids=["one thread", "two threads"])
def thread_count(request):
    """The Numba kernels partition their work by the thread count."""
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(1)
