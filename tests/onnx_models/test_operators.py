"""Every operator against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, numpy_helper

from pointproof.networks.onnx.graph import load_onnx
from pointproof.networks.onnx.operators import OPERATORS, custom
from tests.onnx_models.graphs import make_model_bytes, make_node, to_array

RNG = np.random.default_rng(0)
INT64_MAX = np.iinfo(np.int64).max


def sample_floats(*shape):
    return to_array(RNG.normal(size=shape))


X = sample_floats(2, 4, 6)
IMAGE = sample_floats(2, 4, 5, 7)
UNIT = np.abs(np.tanh(X))
MASK = X > 0
INTEGERS = np.array([-7, -6, -1, 0, 5, 7])
NON_FINITE = to_array([np.nan, np.inf, -np.inf, 1.0])
HEADS = [sample_floats(2, 4, 5, 3) for _ in range(3)]


def make_case(op_type, *inputs, opset=20, outputs="y", next_nodes=(), **attributes):
    """The first input is the graph input if it is float32. The others are weights, or omitted if None."""
    has_graph_input = bool(inputs) and to_array(inputs[0]).dtype == np.float32
    names = ["" if value is None else f"input{position}" for position, value in enumerate(inputs)]
    if has_graph_input:
        names[0] = "x"
    weights = {name: value for name, value in zip(names, inputs, strict=True) if name not in ("", "x")}
    nodes = [make_node(op_type, ",".join(names), outputs, **attributes), *next_nodes]
    x = to_array(inputs[0]) if has_graph_input else X
    data = make_model_bytes(*nodes, shape=x.shape, opset=opset, **weights)
    return pytest.param({node.op_type for node in nodes}, data, x, id=op_type)


def make_cases(op_types, *inputs, **options):
    return [make_case(op_type, *inputs, **options) for op_type in op_types.split()]


REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare"
PADS = make_node("Constant", "", "pads", value_ints=[0, 1, 2, 0, 0, -1])
SELECT_SECOND = [make_node("Constant", "", "at", value_int=1), make_node("SequenceAt", "parts,at")]

CASES = [
    *make_cases("Abs Atan Ceil Cos Erf Exp Floor Identity Neg Reciprocal Round Sign Sin", 3 * X),
    *make_cases("Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid Softplus Tanh", 3 * X),
    *make_cases("Celu Elu HardSigmoid LeakyRelu Selu", X, alpha=0.3),
    *make_cases("Acos Asin Asinh Atanh Cosh Log Sinh Sqrt Tan", UNIT),
    make_case("Acosh", 1 + UNIT),
    make_case("BitwiseNot", INTEGERS),
    *make_cases("BitwiseAnd BitwiseOr BitwiseXor", INTEGERS, 6),
    *make_cases("Add Div Max Min Mul PRelu Sub Sum", X, sample_floats(4, 1)),
    *make_cases("Max Min Sum", X, sample_floats(6), sample_floats(4, 1)),
    *make_cases("Equal Greater GreaterOrEqual Less LessOrEqual", X.round(), 1.0),
    *make_cases("And Or Xor", MASK, MASK[0]),
    *make_cases("Div Mod", INTEGERS, [2, -4, -1, 3, -3, -1]),
    *make_cases("IsInf IsNaN", NON_FINITE),
    make_case("IsInf", NON_FINITE, detect_negative=0),
    make_case("Not", MASK),
    make_case("Mod", X, 0.3, fmod=1),
    make_case("Pow", X, 2),
    make_case("Pow", UNIT, sample_floats(6)),
    make_case("Gelu", X, approximate="tanh"),
    make_case("Swish", X, alpha=0.5, opset=24),
    make_case("Clip", X, -0.5, 0.5),
    make_case("Clip", X, None, 0.5),
    make_case("Clip", X),
    make_case("Where", MASK, X, 2.0),
    make_case("Cast", 3 * X, to=TensorProto.INT32),
    make_case("Cast", INTEGERS, to=TensorProto.BOOL),
    *[
        make_case(
            "Cast",
            INTEGERS,
            to=to,
            outputs="cast",
            next_nodes=[make_node("Cast", "cast", to=TensorProto.INT64)],
        )
        for to in (TensorProto.UINT16, TensorProto.UINT32, TensorProto.BFLOAT16)
    ],
    make_case("Cast", np.array([0, 2**16 - 1], np.uint16), to=TensorProto.INT64),
    make_case("Cast", np.array([0, 2**40], np.uint64), to=TensorProto.INT64),
    make_case("CastLike", 3 * X, INTEGERS),
    # Layout
    make_case("Constant", value=numpy_helper.from_array(X)),
    make_case("Constant", value_floats=[1.0, 2.5]),
    make_case("Constant", value_int=0),
    make_case("ConstantOfShape", [2, 3]),
    make_case("ConstantOfShape", [2, 0], value=numpy_helper.from_array(np.array([7]))),
    make_case("Range", 10, 3, -3),
    make_case("Range", 3, 1, 1),
    make_case("EyeLike", X[0], k=1, dtype=TensorProto.INT64),
    *make_cases("Flatten Shape Size Transpose Trilu", X),
    make_case("Shape", X, start=-2, end=2),
    make_case("Flatten", X, axis=-1),
    make_case("Flatten", X, axis=0),
    make_case("Reshape", X, [0, -1, 2]),
    make_case("Reshape", X[:, :0], [0, 5], allowzero=1),
    make_case("Transpose", X, perm=[2, 0, 1]),
    make_case("Squeeze", sample_floats(1, 3, 1), [-1]),
    make_case("Squeeze", sample_floats(1, 3, 1)),
    make_case("Unsqueeze", X, [-1, 3, 0]),
    make_case("Expand", sample_floats(3, 1), [2, 1, 4]),
    make_case("Tile", X, [1, 2, 3]),
    make_case("Tile", sample_floats(2, 1), [1, 3]),
    make_case("Concat", X, sample_floats(2, 1, 6), axis=-2),
    make_case("Split", X, [1, 5], axis=2, outputs="a,y"),
    make_case("Split", X, axis=1, outputs="a,y", opset=13),
    make_case("Split", IMAGE, axis=-1, num_outputs=3, outputs="a,b,y"),
    make_case("SplitToSequence", X, 4, axis=2, outputs="parts", next_nodes=SELECT_SECOND),
    make_case("SplitToSequence", X, [1, 3], axis=1, outputs="parts", next_nodes=SELECT_SECOND),
    make_case("SplitToSequence", X, axis=1, keepdims=0, outputs="parts", next_nodes=SELECT_SECOND),
    make_case("Slice", X, [1, -3], [INT64_MAX, -1]),
    make_case("Slice", X, [1], [9], [-1], [2]),
    make_case("Slice", X, [-1, 4], [-INT64_MAX, 0], [1, 2], [-1, -3]),
    make_case("Slice", X, [-9], [-INT64_MAX], [2], [-1]),
    make_case("Pad", X, [0, 1, 2, 0, 0, -1], 3.0),
    make_case("ReduceMax", X, keepdims=0, outputs="fill", next_nodes=[PADS, make_node("Pad", "x,pads,fill")]),
    make_case("Pad", X, [1, 2], None, [-2]),
    *[make_case("Pad", X, [0, 1, 2, 0, 0, 3], mode=mode) for mode in ("edge", "reflect", "wrap")],
    make_case("Trilu", X, -1, upper=0),
    # Indexing
    make_case("Gather", X, [[0, -1], [2, 2]], axis=-2),
    make_case("Gather", X, 1),
    make_case("GatherElements", X, RNG.integers(-6, 6, (2, 4, 3)), axis=2),
    make_case("GatherND", X, [[[1, -1], [0, 2]]]),
    make_case("GatherND", X, RNG.integers(-4, 4, (2, 5, 2)), batch_dims=1),
    make_case("ScatterElements", X, [[[3, -4, 1]]], sample_floats(1, 1, 3), axis=1),
    make_case("ScatterND", X, [[[1, -1], [0, 2]]], sample_floats(1, 2, 6)),
    make_case("ScatterND", X, np.zeros((0, 3), np.int64), sample_floats(0)),
    *[
        make_case(op_type, X, indices, updates, reduction=reduction)
        for op_type, indices, updates in [
            ("ScatterElements", [[[1, 0]], [[1, 1]]], sample_floats(2, 1, 2)),
            ("ScatterND", [[1, 2], [1, 2], [0, 0]], sample_floats(3, 6)),
        ]
        for reduction in ("add", "mul", "max", "min")
    ],
    make_case("NonZero", X.round()),
    make_case("OneHot", [[0, -1], [2, 9]], 3, [0.5, 2.0], axis=1),
    # Reductions
    *make_cases(REDUCTIONS, X, axes=[-1, 0], keepdims=0, opset=13),
    *make_cases(f"{REDUCTIONS} ReduceSum", X, [1]),
    *make_cases(f"{REDUCTIONS} ReduceSum", X, keepdims=0),
    *make_cases("ReduceSum ReduceMax ReduceSumSquare", X, noop_with_empty_axes=1),
    make_case("ReduceSum", INTEGERS.astype(np.int32)),
    *make_cases("ArgMax ArgMin", X.round(), axis=-1, keepdims=0),
    *make_cases("ArgMax ArgMin Softmax LogSoftmax", X),
    *make_cases("Softmax LogSoftmax", X, axis=1),
    *make_cases("GlobalAveragePool GlobalMaxPool", IMAGE),
    make_case("CumSum", X, -2),
    make_case("TopK", X, [2], outputs="y,indices"),
    make_case("TopK", X, [3], axis=1, largest=0, outputs="values,y"),
    make_case("TopK", X.round(), [6], outputs="values,y"),
    # Products
    make_case("MatMul", X, sample_floats(3, 1, 6, 2)),
    make_case("MatMul", X, sample_floats(6)),
    make_case("Gemm", X[0], sample_floats(6, 2)),
    make_case("Gemm", X[0], sample_floats(3, 4), sample_floats(3), alpha=0.5, beta=2.0, transA=1, transB=1),
    make_case("Einsum", X, sample_floats(2, 6, 3), equation="bij, bjk -> bki"),
    make_case("Einsum", X, sample_floats(6, 3), equation="...j,jk"),
    make_case("Attention", *HEADS, opset=23),
    make_case("Attention", *HEADS, is_causal=1, scale=0.7, opset=23),
    make_case("Attention", *HEADS, sample_floats(5, 5), opset=23),
    make_case("Attention", *HEADS, np.tri(5, dtype=bool).T, opset=23),
    make_case(
        "Attention",
        sample_floats(2, 5, 8),
        sample_floats(2, 3, 4),
        sample_floats(2, 3, 4),
        q_num_heads=4,
        kv_num_heads=2,
        opset=23,
    ),
    # Layers
    make_case("Conv", X, sample_floats(3, 4, 1), sample_floats(3)),
    make_case(
        "Conv", IMAGE, sample_floats(6, 2, 2, 3), group=2, pads=[1, 2, 1, 2], strides=[1, 2], dilations=[2, 1]
    ),
    *make_cases("AveragePool MaxPool", X, kernel_shape=[3]),
    *make_cases(
        "AveragePool MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[0, 1, 0, 1], ceil_mode=1
    ),
    make_case("AveragePool", X, kernel_shape=[3], pads=[1, 1], count_include_pad=1),
    make_case("MaxPool", X, kernel_shape=[2], dilations=[2]),
    make_case(
        "BatchNormalization",
        X,
        sample_floats(4),
        sample_floats(4),
        sample_floats(4),
        UNIT[0, :, 0],
        epsilon=0.1,
    ),
    make_case("InstanceNormalization", IMAGE, sample_floats(4), sample_floats(4), epsilon=0.1),
    make_case(
        "GroupNormalization", X, sample_floats(4), sample_floats(4), num_groups=2, epsilon=0.1, opset=21
    ),
    make_case("LayerNormalization", X, sample_floats(6)),
    make_case("LayerNormalization", X, sample_floats(4, 6), sample_floats(4, 6), axis=1, epsilon=0.1),
    make_case("RMSNormalization", X, sample_floats(6), epsilon=0.1, opset=23),
    make_case("LpNormalization", X),
    make_case("LpNormalization", X, p=1, axis=1),
    make_case("Dropout", X, 0.5, False),
]


@pytest.mark.parametrize(("op_types", "data", "x"), CASES)
def test_operator_matches_onnx_runtime(op_types, data, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    expected = torch.tensor(session.run(None, {"x": x})[0])
    network = load_onnx(data)
    for requires_grad in (False, True):
        actual = network(torch.tensor(x, requires_grad=requires_grad))
        torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)


def test_every_operator_has_a_case():
    assert set().union(*(case.values[0] for case in CASES)) == OPERATORS.keys() - custom.OPERATORS.keys()
