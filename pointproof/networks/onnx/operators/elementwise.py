"""Arithmetic, comparisons, activations and casts."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

import torch
import torch.nn.functional as F
from onnx import TensorProto
from torch import Tensor

from pointproof.networks.onnx.limits import compute_broadcast_shape
from pointproof.networks.onnx.operators.signature import Flag, Operator, Scalar, get_torch_dtype

_UNSIGNED_MASKS: dict[int, int] = {TensorProto.UINT16: 2**16 - 1, TensorProto.UINT32: 2**32 - 1}


def _wrap_unary(function: Callable[[Tensor], Tensor]) -> Operator:
    return lambda x: function(x)  # Torch's built-ins have no signature to inspect.


def _check_broadcast(*operands: Tensor | None) -> None:
    shapes = {operand.shape for operand in operands if operand is not None and operand.dim()}
    if len(shapes) > 1:
        compute_broadcast_shape(*shapes)


def _wrap_variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    def operator(*operands: Tensor) -> Tensor:
        _check_broadcast(*operands)
        return reduce(function, operands)

    return operator


def _replace_minus_one(divisor: Tensor) -> Tensor:
    """Dividing the minimum integer by -1 overflows, which raises SIGFPE and terminates the process."""
    return divisor if divisor.is_floating_point() else divisor.masked_fill(divisor == -1, 1)


def _divide(dividend: Tensor, divisor: Tensor) -> Tensor:
    if dividend.is_floating_point():
        return dividend / divisor
    quotient = dividend.div(_replace_minus_one(divisor), rounding_mode="trunc")
    return torch.where(divisor == -1, -quotient, quotient)


def _compute_modulo(dividend: Tensor, divisor: Tensor, *, fmod: Flag = 0) -> Tensor:
    _check_broadcast(dividend, divisor)
    return (torch.fmod if fmod else torch.remainder)(dividend, _replace_minus_one(divisor))


def _compute_power(base: Tensor, exponent: Scalar) -> Tensor:
    # Torch specializes scalar exponents: squaring becomes a multiplication.
    if isinstance(exponent, Tensor):
        _check_broadcast(base, exponent)
    return base.pow(exponent).to(base.dtype)


def _cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` apply only to 8-bit floats, which are rejected."""
    x = x.to(get_torch_dtype(to))
    return x & _UNSIGNED_MASKS[to] if to in _UNSIGNED_MASKS else x


def _where(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    _check_broadcast(condition, if_true, if_false)
    return torch.where(condition, if_true, if_false)


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    _check_broadcast(x, low, high)
    return x if low is None and high is None else x.clamp(low, high)


def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return F.gelu(x, approximate=approximate)


def _selu(x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return gamma * F.elu(x, alpha)


def _is_infinite(x: Tensor, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Tensor:
    return (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))


_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": torch.abs,
    "Acos": torch.acos,
    "Acosh": torch.acosh,
    "Asin": torch.asin,
    "Asinh": torch.asinh,
    "Atan": torch.atan,
    "Atanh": torch.atanh,
    "BitwiseNot": torch.bitwise_not,
    "Ceil": torch.ceil,
    "Cos": torch.cos,
    "Cosh": torch.cosh,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "HardSwish": F.hardswish,
    "IsNaN": torch.isnan,
    "Log": torch.log,
    "Mish": F.mish,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Sinh": torch.sinh,
    "Softplus": F.softplus,
    "Sqrt": torch.sqrt,
    "Tan": torch.tan,
    "Tanh": torch.tanh,
}

_VARIADIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": torch.add,
    "And": torch.logical_and,
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
    "Div": _divide,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Mul": torch.mul,
    "Or": torch.logical_or,
    "PRelu": lambda x, slope: torch.where(x > 0, x, x * slope),
    "Sub": torch.sub,
    "Sum": torch.add,
    "Xor": torch.logical_xor,
}

OPERATORS: dict[str, Operator] = {
    **{name: _wrap_unary(function) for name, function in _UNARY.items()},
    **{name: _wrap_variadic(function) for name, function in _VARIADIC.items()},
    "Cast": _cast,
    "CastLike": lambda x, like, *, saturate=1, round_mode="up": x.to(like.dtype),
    "Celu": lambda x, *, alpha=1.0: F.celu(x, alpha),
    "Clip": _clip,
    "Elu": lambda x, *, alpha=1.0: F.elu(x, alpha),
    "Gelu": _gelu,
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "IsInf": _is_infinite,
    "LeakyRelu": lambda x, *, alpha=0.01: F.leaky_relu(x, alpha),
    "Mod": _compute_modulo,
    "Pow": _compute_power,
    "Selu": _selu,
    "Swish": lambda x, *, alpha=1.0: x * torch.sigmoid(alpha * x),
    "Where": _where,
}
