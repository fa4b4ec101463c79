import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from pointproof import ops
from pointproof.ops.backends.numba import packing
from pointproof.ops.backends.torch import gather_mean
from tests.ops.assertions import assert_outputs_and_gradients_close

pytestmark = pytest.mark.usefixtures("thread_count")
SIZES = st.integers(1, 140)
parametrize_backend = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["numba", "torch"])


def normalize(y, dim):
    return (y - y.mean(dim, keepdim=True)) / (y.var(dim, correction=0, keepdim=True) + 1e-5).sqrt()


@given(row_count=SIZES, depth=SIZES, width=SIZES, slope=st.sampled_from([0.0, 0.2, 1.0]))
def test_linear_matches_reference(row_count, depth, width, slope):
    torch.manual_seed(row_count)
    weight, bias = torch.randn(width, depth), torch.randn(width)
    has_gradient = (torch.rand(2, row_count, 1) < 0.5).float()  # The backward pass skips the other rows.
    assert_outputs_and_gradients_close(
        lambda x: ops.Linear(weight, bias)(x, slope) * has_gradient,
        lambda x: F.leaky_relu(F.linear(x, weight, bias), slope) * has_gradient,
        torch.randn(2, row_count, depth, requires_grad=True),
    )


@parametrize_backend
@given(row_count=SIZES, depth=SIZES, width=SIZES, slope=st.sampled_from([0.0, 0.2, 1.0]))
def test_linear_max_matches_reference_for_input_and_parameters(dtype, row_count, depth, width, slope):
    torch.manual_seed(row_count)
    shapes = (2, 3, row_count, depth), (width, depth), width
    assert_outputs_and_gradients_close(
        lambda x, weight, bias: ops.Linear(weight, bias).max(x, slope),
        lambda x, weight, bias: F.leaky_relu(F.linear(x, weight, bias), slope).max(-2).values,
        *(torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes),
    )


@parametrize_backend
@settings(max_examples=10)
@given(point_count=st.integers(8, 140), depth=SIZES, width=SIZES, is_normalized=st.booleans())
def test_normalized_operators_match_reference(dtype, point_count, depth, width, is_normalized):
    torch.manual_seed(point_count)
    linear = ops.Linear(torch.randn(width, 2 * depth, dtype=dtype), torch.randn(width, dtype=dtype))
    x = torch.randn(2, point_count, 2 * depth, dtype=dtype, requires_grad=True)
    indices = torch.rand(2, point_count, point_count).topk(5).indices

    def convolve_edges(x):
        neighbors = ops.gather_points(x, indices)
        edges = torch.cat([neighbors - x[:, :, None], x[:, :, None].expand_as(neighbors)], -1)
        y = F.linear(edges, linear.weight, linear.bias)
        return F.leaky_relu(normalize(y, (1, 2)) if is_normalized else y, 0.2).amax(2)

    assert_outputs_and_gradients_close(
        lambda x: ops.convolve_edges(x[..., :depth], indices, linear, 0.2, is_normalized),
        lambda x: convolve_edges(x[..., :depth]),
        x,
    )
    assert_outputs_and_gradients_close(
        lambda x: linear.max(x, 0.2, normalize=True),
        lambda x: F.leaky_relu(normalize(F.linear(x, linear.weight, linear.bias), 1), 0.2).amax(1),
        x,
    )
    assert_outputs_and_gradients_close(
        lambda x: ops.normalize_instances(x, 0.2), lambda x: F.leaky_relu(normalize(x, 1), 0.2), x
    )


@parametrize_backend
@given(point_count=SIZES, width=SIZES, k=st.integers(1, 20))
def test_pooling_matches_reference(dtype, point_count, width, k):
    torch.manual_seed(point_count)
    x = torch.randn(2, point_count, width, dtype=dtype, requires_grad=True)
    indices = torch.randint(point_count, (2, 7, k))
    for actual_function, reference_function in [
        (lambda x: ops.gather_max(x, indices), lambda x: ops.gather_points(x, indices).max(2).values),
        (lambda x: gather_mean(x, indices), lambda x: ops.gather_points(x, indices).mean(2)),
        (ops.pool_max_and_mean, lambda x: torch.cat([x.max(1).values, x.mean(1)], 1)),
    ]:
        assert_outputs_and_gradients_close(actual_function, reference_function, x)


@given(
    point_count=SIZES,
    depth=SIZES,
    width=st.sampled_from([5, 64, 192]),
    slope=st.sampled_from([0.0, 0.2, 1.0]),
)
def test_linear_max_and_mean_matches_reference(point_count, depth, width, slope):
    torch.manual_seed(point_count)
    weight, bias = torch.randn(width, depth), torch.randn(width)

    def pool(x):
        y = F.leaky_relu(F.linear(x, weight, bias), slope)
        return torch.cat([y.max(1).values, y.mean(1)], 1)

    assert_outputs_and_gradients_close(
        lambda x: ops.Linear(weight, bias).max_and_mean(x, slope),
        pool,
        torch.randn(2, point_count, depth, requires_grad=True),
    )


def test_block_diagonal_linear_matches_reference():
    torch.manual_seed(0)
    weight, bias = torch.randn(16, 3), torch.randn(16)
    assert_outputs_and_gradients_close(
        lambda x: ops.Linear(weight, bias)(x, 0.0),
        lambda x: F.linear(x, weight, bias).relu(),
        torch.randn(2, 5, 32, 3, requires_grad=True),
    )


@settings(max_examples=15)
@given(
    point_count=st.integers(256, 300),
    depth=st.integers(64, 256),
    width=st.integers(256, 300),
    scale=st.sampled_from([1e-9, 1, 1e9]),
    is_aligned=st.booleans(),
)
def test_int8_screening_finds_the_float32_maxima(point_count, depth, width, scale, is_aligned):
    torch.manual_seed(depth)
    weight, x = torch.randn(width, depth), scale * torch.randn(3, point_count, depth)
    x[1] += 10 * scale
    x[2] = x[2, :1]  # Every row is a candidate.
    if is_aligned:  # Parallel non-negative vectors give the largest possible int16 sum.
        weight = weight.abs()
        x[0, :256], x[0, 256:], x[0, 0] = scale * weight[:256], 0, 0
    with pytest.MonkeyPatch.context() as patch, ops.use_reduced_precision():
        patch.setattr(packing, "get_cpu_features", lambda: {"avx2"})
        errors = (ops.Linear(weight).max(x) - (x @ weight.T).amax(1)).abs() / (scale * depth)
    assert errors.max() < 5e-3
    assert (errors < 1e-5).float().mean() > 0.995


@given(
    depth=st.integers(64, 300),
    width=st.integers(64, 140),
    scale=st.sampled_from([1e-9, 1, 1e9]),
    is_aligned=st.booleans(),
)
def test_int16_matmul_is_accurate_at_any_scale_and_cannot_overflow(depth, width, scale, is_aligned):
    torch.manual_seed(depth)
    weight, x = torch.randn(width, depth), scale * torch.randn(2, 20, depth)
    x[0, 0] = 0
    if is_aligned:  # Parallel vectors give the largest possible sum.
        x[1] = scale * weight[:20]
    linear, x = ops.Linear(weight), x.requires_grad_()
    exact = x @ weight.T
    with pytest.MonkeyPatch.context() as patch, ops.use_reduced_precision():
        patch.setattr(packing, "get_cpu_features", lambda: {"avx2"})
        quantized, maxima = linear(x), linear.max(x)
    magnitude = scale * depth
    assert 1e-7 * magnitude < (quantized - exact).abs().max() < 1e-4 * magnitude
    assert (maxima - exact.amax(1)).abs().max() < 1e-4 * magnitude
    actual, expected = (torch.autograd.grad(output, x, exact.detach())[0] for output in (quantized, exact))
    assert (actual - expected).abs().max() < 1e-3 * expected.abs().max()
