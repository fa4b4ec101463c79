"""Unsupported and oversized graphs raise errors that name the cause, at load time or at run time."""

import contextlib
import random

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from pointproof.errors import InputError, LimitError
from pointproof.networks.onnx import limits
from pointproof.networks.onnx.graph import load_onnx
from tests.onnx_models.graphs import export_with_legacy_exporter, make_model, make_model_bytes, make_node
from tests.onnx_models.networks import PointNet

RELU = make_node("Relu")
BRANCH = make_model(RELU).graph
EXTERNAL = TensorProto(
    name="external", data_type=TensorProto.FLOAT, dims=[1], data_location=TensorProto.EXTERNAL
)
EXTERNAL.external_data.add(key="location", value="weights.bin")
INDEX = numpy_helper.from_array(np.array([0]))
SPARSE = helper.make_sparse_tensor(numpy_helper.from_array(np.ones(1, np.float32)), INDEX, [2])
SPARSE_EXTERNAL = helper.make_sparse_tensor(EXTERNAL, INDEX, [2])


def make_edited_model(edit):
    model = make_model(RELU)
    edit(model)
    return model.SerializeToString()


def make_model_with_weight(tensor):
    return make_edited_model(lambda model: model.graph.initializer.append(tensor))


REJECTED_AT_LOAD = [
    ("not a valid ONNX model", b"solid chair\nfacet normal"),
    ("no graph", b""),
    ("'external' is stored as external data", make_model_with_weight(EXTERNAL)),
    ("'external' is stored as external data", make_model_bytes(make_node("Constant", "", value=EXTERNAL))),
    (
        "'external' is stored as external data",
        make_model_bytes(make_node("Constant", "", sparse_value=SPARSE_EXTERNAL)),
    ),
    ("sparse weights", make_edited_model(lambda model: model.graph.sparse_initializer.append(SPARSE))),
    ("custom domains .* acme::Relu", make_model_bytes(make_node("Relu", domain="acme"))),
    ("custom domains .* pointproof::Relu", make_model_bytes(make_node("Relu", domain="pointproof"))),
    (
        "version 1 of the ONNX domain",
        make_edited_model(lambda model: model.opset_import.add(domain="pointproof", version=2)),
    ),
    ("one output", make_model_bytes(make_node("StopGradient", "x", "y,z", domain="pointproof"))),
    ("local functions .* Block", make_edited_model(lambda model: model.functions.add(name="Block"))),
    (
        r"\(If\) contains a subgraph",
        make_model_bytes(make_node("If", then_branch=BRANCH, else_branch=BRANCH)),
    ),
    ("not supported: Det, Resize", make_model_bytes(make_node("Resize", "x", "a"), make_node("Det", "a"))),
    ("RandomUniformLike. The model is random", make_model_bytes(make_node("RandomUniformLike"))),
    (r"'y' \(Relu\): the attribute slope", make_model_bytes(make_node("Relu", slope=0.1))),
    (
        "mode='mirror' is not supported",
        make_model_bytes(make_node("Pad", "x,pads", mode="mirror"), pads=[0] * 6),
    ),
    ("select_last_index=1", make_model_bytes(make_node("ArgMax", select_last_index=1))),
    ("attribute: axes", make_model_bytes(make_node("ReduceMax", axes=[1]), opset=18)),
    ("LeakyRelu.*alpha", make_model_bytes(make_node("LeakyRelu", alpha="steep"))),
    ("element type STRING", make_model_bytes(make_node("Cast", to=TensorProto.STRING))),
    ("'w'.*element type COMPLEX64", make_model_bytes(RELU, w=np.ones(1, np.complex64))),
    (
        "weight 'short'",
        make_model_with_weight(TensorProto(name="short", data_type=1, dims=[4], raw_data=b"1234")),
    ),
    ("opset 12", make_model_bytes(RELU, opset=12)),
    ("opset 99", make_model_bytes(RELU, opset=99)),
    (r"has 2: \['x', 'normals'\]", make_edited_model(lambda model: model.graph.input.add(name="normals"))),
    ("declared shape", make_model_bytes(RELU, shape=None)),
    (r"no earlier node computes \['undefined'\]", make_model_bytes(make_node("Add", "x,undefined"))),
    ("'y' is computed twice", make_model_bytes(RELU, RELU)),
    ("nothing computes the output 'z'", make_model_bytes(RELU, output="z")),
    ("only its first output", make_model_bytes(make_node("MaxPool", "x", "a,y", kernel_shape=[1]))),
    (
        "training mode",
        make_model_bytes(make_node("BatchNormalization", "x,w,w,w,w", "y,a,b,c,d"), w=[1.0], opset=13),
    ),
]


@pytest.mark.parametrize(("message", "data"), REJECTED_AT_LOAD, ids=[row[0] for row in REJECTED_AT_LOAD])
def test_unsupported_graph_is_rejected_at_load(message, data):
    with pytest.raises(InputError, match=message):
        load_onnx(data)


FAILING_AT_RUN_TIME = [
    ("MatMul", "x,w", {}, np.ones((5, 2)), "cannot be multiplied"),
    ("Gather", "x,w", {"axis": 1}, [4], "out of range for an axis of size 4"),
    ("GatherND", "x,w", {}, [[0, 4]], "out of range for an axis of size 4"),
    ("Squeeze", "x,w", {}, [1], "size 1"),
    ("Expand", "x,w", {}, [2, 5, 3], "must match"),
    ("TopK", "x,w", {}, [20], "k=20 exceeds the axis size 3"),
    ("Dropout", "x,,w", {}, True, "training mode"),
    ("Conv", "x,w", {"pads": [0, 1]}, np.ones((1, 4, 2)), r"pads=\[0, 1\]"),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes", "weight", "message"), FAILING_AT_RUN_TIME)
def test_run_time_failure_names_the_node(op_type, inputs, attributes, weight, message):
    outputs = "y,indices" if op_type == "TopK" else "y"
    network = load_onnx(
        make_model_bytes(make_node(op_type, inputs, outputs, name="failing", **attributes), w=weight)
    )
    with pytest.raises(InputError, match=rf"'failing' \({op_type}\): .*{message}"):
        network(torch.ones(2, 4, 3))


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("FarthestPointSampling", "planar,two,starts", r"shape \(B, N, 3\)"),
        ("FarthestPointSampling", "x,two,two", r"starts of shape \(2,\)"),
        ("FarthestPointSampling", "x,zero,starts", "count >= 1"),
        ("FarthestPointSampling", "x,huge,starts", "exceeds the limit"),
        ("NearestNeighbors", "x,planar,two", "do not match"),
        ("NearestNeighbors", "x,integers,two", "floating-point dtype"),
        ("NearestNeighbors", "x,x,five", "k=5 must be between 1 and the point count, 4"),
        ("BallQuery", "x,empty,two", r"shape \(B, N, 3\)"),
        ("BallQuery", "x,x,huge", "exceeds the limit"),
    ],
)
def test_custom_operator_validates_shapes_before_running_its_kernel(op_type, inputs, message):
    attributes = {"radius": 1.0} if op_type == "BallQuery" else {}
    clouds = {"planar": np.ones((2, 4, 2)), "integers": np.ones((2, 4, 3), int), "empty": np.ones((2, 0, 3))}
    sizes = {"zero": [0], "two": [2], "five": [5], "huge": [2**40], "starts": [0, 0]}
    data = make_model_bytes(make_node(op_type, inputs, domain="pointproof", **attributes), **clouds, **sizes)
    with pytest.raises(InputError, match=message):
        load_onnx(data)(torch.ones(2, 4, 3))


HUGE = 2**22
# Views of one element, so that only the node under test would allocate.
OPERANDS = [make_node("Expand", f"x,{name}_shape", name) for name in ("row", "column", "cube")]
SHAPES = {"row_shape": [1, HUGE], "column_shape": [HUGE, 1], "cube_shape": [2**9, 2**10, 2**10]}
TOO_LARGE = [
    (make_node("Expand", "x,w"), [HUGE, HUGE]),
    (make_node("ConstantOfShape", "w"), [HUGE, HUGE]),
    (make_node("ConstantOfShape", "w"), [0, HUGE, HUGE]),
    (make_node("Tile", "row,w"), [HUGE, 2]),
    (make_node("Range", "one,w,one"), 2**50),
    (make_node("Pad", "row,w"), [HUGE, 0, 0, 0]),
    (make_node("Concat", ",".join(["cube"] * 1000), axis=0), 0),
    (make_node("Add", "row,column"), 0),
    (make_node("Where", "w,row,column"), True),
    (make_node("MatMul", "column,row"), 0),
    (make_node("Gemm", "column,row"), 0),
    (make_node("Einsum", "column,row", equation="ij,jk"), 0),
    (make_node("Gather", "cube,w"), [0] * 10**5),
    (make_node("OneHot", "row,w,x"), HUGE),
    (make_node("Conv", "cube,w", pads=[HUGE, HUGE]), np.ones((1, 2**10, 1))),
    (make_node("Reshape", "x,row"), 0),
    (make_node("SplitToSequence", "column"), 0),
]


@pytest.mark.parametrize(("allocating_node", "weight"), TOO_LARGE, ids=[row[0].op_type for row in TOO_LARGE])
def test_tensor_size_is_checked_before_allocation(allocating_node, weight):
    data = make_model_bytes(*OPERANDS, allocating_node, shape=[1], w=weight, one=1, **SHAPES)
    with pytest.raises(LimitError, match=rf"'y' \({allocating_node.op_type}\): .* exceeds the limit"):
        load_onnx(data)(torch.ones(1))


def test_declared_sizes_are_limited():
    for data in (
        make_model_with_weight(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[HUGE, HUGE])),
        make_model_bytes(RELU, shape=(HUGE, HUGE, 3)),
    ):
        with pytest.raises(LimitError, match="exceeds the limit"):
            load_onnx(data)


@pytest.mark.parametrize(
    ("limit", "value", "source"),
    [("MAX_NODES", 3, "x"), ("MAX_LIVE_BYTES", 1000, "x"), ("MAX_CONSTANT_BYTES", 1000, "w")],
)
def test_totals_are_limited(monkeypatch, limit, value, source):
    monkeypatch.setattr(limits, limit, value)

    def run(names):
        copies = [make_node("Neg", source, name) for name in names]  # 400 bytes each.
        data = make_model_bytes(
            *copies, make_node("Sum", ",".join([*names, "x"])), shape=[100], w=np.ones(100)
        )
        return load_onnx(data)(torch.ones(100))

    assert run("ab").tolist() == [-1] * 100
    with pytest.raises(LimitError, match=f"{value:,}"):
        run("abc")


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_integer_overflow_does_not_terminate_the_process(op_type):
    network = load_onnx(
        make_model_bytes(make_node(op_type, "lowest,divisor"), lowest=[-(2**63), 6], divisor=-1)
    )
    assert network(torch.ones(1, 1, 3))[1] == {"Div": -6, "Mod": 0}[op_type]


def test_corrupted_files_raise_only_input_errors():
    data, rng = (
        export_with_legacy_exporter(PointNet(2, width=2).eval(), torch.randn(2, 8, 3)),
        random.Random(0),
    )
    for _ in range(300):
        corrupted = bytearray(data)
        corrupted[rng.randrange(len(data))] = rng.choice([0, 1, 2, 7, 255])
        with contextlib.suppress(InputError):
            load_onnx(bytes(corrupted))(torch.ones(2, 8, 3))
