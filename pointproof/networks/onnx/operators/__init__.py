"""The allowlist of operators. Each one's Python signature declares what it supports: see `signature`."""

from pointproof.networks.onnx.operators import (
    custom,
    elementwise,
    indexing,
    layers,
    matmul,
    reductions,
    shape,
)
from pointproof.networks.onnx.operators.signature import Operator

OPERATORS: dict[str, Operator] = (
    custom.OPERATORS
    | elementwise.OPERATORS
    | indexing.OPERATORS
    | layers.OPERATORS
    | matmul.OPERATORS
    | reductions.OPERATORS
    | shape.OPERATORS
)
