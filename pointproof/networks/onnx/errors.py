"""Converts the exceptions of ONNX and torch into errors that name the node or tensor at fault."""

import torch

from pointproof.errors import InputError, LimitError


def wrap_error(context: str, error: Exception) -> Exception:
    """Return an exception whose message is `context` followed by the first line of `error`."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return type(error)(f"{context}: {error}")  # Not an input error: a smaller batch may succeed.
    error_type = LimitError if isinstance(error, LimitError) else InputError
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return error_type(f"{context}: {reason[:400]}")
