"""Builds small ONNX files."""

import io
import warnings

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper


def make_node(op_type, inputs="x", outputs="y", **attributes):
    """`inputs` and `outputs` are comma-separated names."""
    return helper.make_node(op_type, inputs.split(",") if inputs else [], outputs.split(","), **attributes)


def make_model(*nodes, shape=(None, None, 3), opset=20, output="y", **weights):
    """A graph from the float input `x` to `output`."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_empty_tensor_value_info(output)],
        [numpy_helper.from_array(to_array(value), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def make_model_bytes(*nodes, **options):
    return make_model(*nodes, **options).SerializeToString()


def to_array(value):
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def export_with_legacy_exporter(module, example, opset=13, dynamic=True):
    file, axes = io.BytesIO(), {"x": {0: "batch", 1: "points"}} if dynamic else None
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (example,), file, dynamo=False, opset_version=opset, input_names=["x"], dynamic_axes=axes
        )
    return file.getvalue()
