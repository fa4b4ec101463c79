"""Detects modules in train mode that a function calls, and that therefore cannot be put in eval mode."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.modules.module import register_module_forward_pre_hook

from pointproof.errors import InputError


class TrainModeError(InputError):
    """A module was called in train mode."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(
            f"the model calls a {type(module).__name__} in train mode. Put the module in eval mode with "
            "`module.eval()`, or pass the module itself instead of a function that calls it"
        )


@contextmanager
def watch_train_mode(allow_dropout: bool) -> Iterator[list[nn.Module]]:
    """Collect the modules that run in train mode. Raise before one would update its running statistics."""
    thread_id, modules = threading.get_ident(), []

    def check_module(module: nn.Module, inputs: Any) -> None:
        if module.training and threading.get_ident() == thread_id:
            modules.append(module)
            is_dropout = isinstance(module, _DropoutNd) and module.p > 0 and not allow_dropout
            if is_dropout or (isinstance(module, _BatchNorm) and module.track_running_stats):
                raise TrainModeError(module)

    with register_module_forward_pre_hook(check_module):
        yield modules
