import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pointproof.networks.fused import fuse
from pointproof.networks.layers import MLP
from tests.ops.assertions import assert_outputs_and_gradients_close

pytestmark = pytest.mark.usefixtures("thread_count")
WIDTHS = st.integers(1, 140)


def assert_fused_method_matches_reference(method, widths, batch_size, k, *weights):
    torch.manual_seed(sum(widths))
    reference = MLP((5, *widths)).eval().requires_grad_(False)
    indices = torch.rand(batch_size, 9, 40).topk(k).indices
    indices[:, ::2, k // 2 :] = indices[:, ::2, :1]  # Padded balls.

    def bind_method(network):
        first, *next_layers = network.layers
        return lambda x, centers, *weights: getattr(first, method)(x, centers, indices, next_layers, *weights)

    x, centers = (torch.randn(batch_size, *shape, requires_grad=True) for shape in [(40, 5), (9, 3)])
    fused = fuse(copy.deepcopy(reference))
    assert_outputs_and_gradients_close(bind_method(fused), bind_method(reference), x, centers, *weights)


@settings(max_examples=20)
@given(widths=st.tuples(WIDTHS, WIDTHS, WIDTHS), batch_size=st.integers(1, 3), k=st.integers(1, 20))
def test_pool_groups_max_matches_reference(widths, batch_size, k):
    assert_fused_method_matches_reference("pool_groups_max", widths, batch_size, k)


@settings(max_examples=20)
@given(widths=st.tuples(WIDTHS, WIDTHS, st.sampled_from([64, 128, 50])), k=st.integers(1, 20))
def test_pool_groups_weighted_matches_reference(widths, k):
    weights = torch.randn(2, 9, k, 7, generator=torch.Generator().manual_seed(k), requires_grad=True)
    assert_fused_method_matches_reference("pool_groups_weighted", widths, 2, k, weights)
