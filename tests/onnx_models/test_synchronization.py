"""A warm pass neither reads from the device nor copies to it, as CUDA graph capture requires.

The meta device stands in for a GPU: its tensors have no values, so reading one raises an error.
"""

import onnx
import pytest
import torch
from onnx import TensorProto
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pointproof.networks.onnx.graph import load_onnx
from tests.onnx_models.graphs import export_with_legacy_exporter, make_model_bytes, make_node
from tests.onnx_models.networks import DGCNN, PointConv, PointNet
from tests.onnx_models.test_graph import build_network
from tests.onnx_models.test_operators import CASES


class HostAccessRecorder(TorchDispatchMode):
    """Records the operations that involve a CPU tensor. Torch passes 0-dim ones by value."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        is_copy = func in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)
        if any(tensor.is_cpu and (tensor.dim() or is_copy) for tensor in tensors):
            self.operations.append(func)
        return result


def record_warm_pass(network, shape):
    network.to("meta")
    points = torch.empty(shape, device="meta", requires_grad=True)
    network(points)
    with HostAccessRecorder() as recorder:
        output = network(points)
        if output.requires_grad:
            torch.autograd.grad(output.sum(), points)
    return recorder.operations


def reads_input_values(case):
    op_types, data, _ = case.values
    first_node = onnx.load_from_string(data).graph.node[0]
    # The output shape of NonZero depends on the values. Shapes and constants are computed on the host.
    return op_types.isdisjoint({"NonZero", "Shape", "Size"}) and "x" in first_node.input


@pytest.mark.parametrize(("op_types", "data", "x"), list(filter(reads_input_values, CASES)))
def test_operator_does_not_access_the_host(op_types, data, x):
    assert record_warm_pass(load_onnx(data), x.shape) == []


@pytest.mark.parametrize("architecture", [DGCNN, PointConv, PointNet])
@pytest.mark.parametrize("dynamic", [True, False])
def test_network_does_not_access_the_host(architecture, dynamic):
    data = export_with_legacy_exporter(build_network(architecture), torch.randn(2, 24, 3), dynamic=dynamic)
    assert record_warm_pass(load_onnx(data), (3, 24, 3)) == []


@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("Gather", "x,indices"),
        ("GatherElements", "x,indices"),
        ("GatherND", "x,indices"),
        ("ScatterElements", "x,indices,x"),
        ("ScatterND", "x,indices,x"),
    ],
)
def test_unchecked_indices_wrap_around(op_type, inputs):
    """A tracer takes the code path of a GPU, and its CPU kernels reject any index that is out of range."""
    data = make_model_bytes(
        make_node("Cast", "x", "indices", to=TensorProto.INT64), make_node(op_type, inputs), shape=(4, 1)
    )
    network, valid = load_onnx(data), torch.tensor([[3.0], [-4.0], [1.0], [-2.0]])
    expected = network(valid)
    traced = make_fx(network)(valid)
    assert torch.equal(traced(valid), expected)
    assert torch.equal(traced(valid + torch.tensor([[4000.0], [-4000.0], [8.0], [-8.0]])) % 4, expected % 4)
