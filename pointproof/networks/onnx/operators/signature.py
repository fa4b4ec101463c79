"""Reads what an operator supports from its Python signature.

Positional parameters are the node's inputs, in ONNX's order. They are tensors, except that `Ints` receives a
Python list, and `Scalar` receives a Python number if the input is a 0-dim tensor that is known on the host.
Attributes are passed by their ONNX names, and a `Literal` lists the values that are implemented.
An operator with several outputs returns a tuple.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, get_args, get_origin

import torch
from onnx import TensorProto
from torch import Tensor

Operator = Callable[..., Any]
Ints = list[int]
Scalar = Tensor | float
Flag = Literal[0, 1]

_DTYPES: dict[int, torch.dtype] = {
    TensorProto.BOOL: torch.bool,
    TensorProto.UINT8: torch.uint8,
    TensorProto.INT8: torch.int8,
    TensorProto.INT16: torch.int16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    # Torch has almost no kernels for wider unsigned integers, so they are stored in signed types.
    TensorProto.UINT16: torch.int32,
    TensorProto.UINT32: torch.int64,
    TensorProto.UINT64: torch.int64,
    TensorProto.BFLOAT16: torch.bfloat16,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float64,
}

_get_signature = cache(inspect.signature)


def get_torch_dtype(element_type: int) -> torch.dtype:
    if element_type not in _DTYPES:
        raise ValueError(f"the element type {TensorProto.DataType.Name(element_type)} is not supported")
    return _DTYPES[element_type]


def check_call(operator: Operator, input_count: int, attributes: Mapping[str, Any]) -> None:
    """Raise unless `operator` accepts `input_count` inputs and these attribute values."""
    signature = _get_signature(operator)
    for name, value in attributes.items():
        if name not in signature.parameters:
            raise ValueError(f"the attribute {name} is not supported")
        annotation = signature.parameters[name].annotation
        if get_origin(annotation) is Literal and value not in get_args(annotation):
            raise ValueError(f"{name}={value!r} is not supported, only {list(get_args(annotation))}")
    for name in attributes.keys() & {"to", "dtype"}:
        get_torch_dtype(attributes[name])
    signature.bind(*range(input_count), **attributes)


@cache
def get_host_parameters(operator: Operator) -> dict[int, Literal["list", "scalar"]]:
    """Map the position of each input that `operator` takes as a Python value to the kind of value."""
    kinds: dict[int, Literal["list", "scalar"]] = {}
    for position, parameter in enumerate(_get_signature(operator).parameters.values()):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            if parameter.annotation in (Ints, Ints | None):
                kinds[position] = "list"
            elif parameter.annotation in (Scalar, Scalar | None):
                kinds[position] = "scalar"
    return kinds
