"""Random chains of rearrangements, layers and reductions give the same values after rewriting."""

import math

import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from pointproof.networks.rewriting.passes import LayerPool, rewrite_graph
from pointproof.networks.rewriting.program import Program
from pointproof.networks.rewriting.tracing import trace_network
from pointproof.runtime import fork_seeded_rng


def draw_shape(data, element_count):
    shape = []
    for _ in range(data.draw(st.integers(1, 3))):
        remaining = element_count // math.prod(shape)
        shape.append(data.draw(st.sampled_from([size for size in range(1, 13) if remaining % size == 0])))
    return [*shape, element_count // math.prod(shape)]


def draw_operation(data, shape):
    dim = data.draw(st.integers(0, len(shape) - 1))
    order, new_shape = data.draw(st.permutations(range(len(shape)))), draw_shape(data, math.prod(shape))
    weight = torch.randn(data.draw(st.integers(1, 4)), shape[-1]) / shape[-1] ** 0.5
    constant = torch.randn([size if data.draw(st.booleans()) else 1 for size in shape[dim:]])
    operations = {
        "permute": lambda x: x.permute(order),
        "reshape": lambda x: x.reshape(new_shape),
        "repeat": lambda x: x.repeat([1 + (index == dim) for index in range(len(shape))]),
        "interleave": lambda x: x.repeat_interleave(2, dim),
        "slice": lambda x: x.narrow(dim, 0, (shape[dim] + 1) // 2),
        "linear": lambda x: F.linear(x, weight, weight[:, 0]),
        "scale": lambda x: constant * x,
        "shift": lambda x: x - constant,
        "activate": lambda x: F.leaky_relu(x, 0.2),
        "max": lambda x: x.max(dim, keepdim=True)[0],
        "center": lambda x: x - x.mean(dim, keepdim=True),
        "mix": lambda x: x + x.permute(order).reshape(shape),
        "cat": lambda x: torch.cat([x.sum(order[0], keepdim=True).expand(shape), x], dim),
    }
    return operations[data.draw(st.sampled_from(list(operations)))]


@settings(max_examples=150)
@given(st.data())
def test_rewritten_chain_matches_original(data):
    with fork_seeded_rng(0, torch.device("cpu")):
        points, traced_points = torch.randn(2, data.draw(st.integers(1, 2)), 6, 4)
        operations, expected = [], points.requires_grad_()
        for _ in range(data.draw(st.integers(3, 9))):
            operations.append(draw_operation(data, expected.shape))
            expected = operations[-1](expected)

    def run_chain(x):
        for operation in operations:
            x = operation(x)
        return x

    graph, _ = rewrite_graph(trace_network(run_chain, traced_points)[0], LayerPool())
    actual = Program(graph)(points)
    gradients = [torch.autograd.grad(output.sin().sum(), points)[0] for output in (actual, expected)]
    torch.testing.assert_close((actual, gradients[0]), (expected, gradients[1]), rtol=1e-3, atol=1e-3)
