"""Gives any torch callable one interface: a float batch in its own layout → logits (B, classes)."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, is_dataclass
from types import SimpleNamespace
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pointproof.networks.randomness import fork_host_rngs
from pointproof.runtime import use_eval_mode

UserNetwork = Callable[[Tensor], Any]
OutputPath = tuple[Any, ...]
"""The keys and indices that lead to one tensor in a nested output."""

_LABEL_MARGIN = 50


@dataclass(frozen=True)
class CallSignature:
    """How a network must be called. `networks.probing` determines it.

    Attributes:
        dtype: The dtype of its input.
        batch_sizes: The batch sizes that it accepts. A `squeeze()` breaks 1, and a `view(1, -1)` all others.
        output_path: Where the class scores are in its output.
        returns_probabilities: Whether those scores are probabilities.
        has_final_activation: Whether they are the result of its last call of softmax or sigmoid.
        label_class_count: The number of classes if it returns only a class index, else 0.
        uses_host_rng: Whether it draws from the global generator of NumPy or Python.
    """

    dtype: torch.dtype = torch.float32
    batch_sizes: Literal["any", "at-least-two", "one"] = "any"
    output_path: OutputPath = ()
    returns_probabilities: bool = False
    has_final_activation: bool = False
    label_class_count: int = 0
    uses_host_rng: bool = False


class NetworkAdapter(nn.Module):
    """Calls `network` in eval mode, as `signature` describes. One score z becomes the logits (0, z)."""

    def __init__(self, network: UserNetwork, signature: CallSignature) -> None:
        super().__init__()
        self.network, self.signature = network, signature
        self.training = False

    def forward(self, inputs: Tensor) -> Tensor:
        if self.signature.batch_sizes == "one":
            return torch.cat([self._compute_logits(cloud) for cloud in inputs.split(1)])
        if self.signature.batch_sizes == "at-least-two" and inputs.shape[0] == 1:
            return self._compute_logits(torch.cat([inputs, inputs]))[:1]
        return self._compute_logits(inputs)

    def _compute_logits(self, inputs: Tensor) -> Tensor:
        signature, recorder = self.signature, ActivationRecorder()
        with ExitStack() as stack:
            if signature.uses_host_rng:
                stack.enter_context(fork_host_rngs(int(torch.randint(2**32, ()))))
            if signature.has_final_activation:
                stack.enter_context(recorder)
            stack.enter_context(use_eval_mode(self.network))
            output = call_network(self.network, inputs, signature.dtype)
        scores = flatten_output(output)[signature.output_path]
        if signature.label_class_count:
            return _expand_labels(scores.reshape(-1, 1).to(inputs), signature.label_class_count)
        # A saturated softmax has lost the margins and their gradients, so its input is used if available.
        if (logits := recorder.input) is not None and logits.numel() == scores.numel():
            return _expand_single_logit(logits.reshape(inputs.shape[0], -1).to(inputs)).log_softmax(1)
        scores = scores.reshape(inputs.shape[0], -1).to(inputs)
        if not signature.returns_probabilities:
            return _expand_single_logit(scores)
        probabilities = torch.cat([1 - scores, scores], 1) if scores.shape[1] == 1 else scores
        return probabilities.clamp(min=torch.finfo(scores.dtype).tiny).log()


class ActivationRecorder(TorchFunctionMode):
    """Records the input and output of the last softmax or sigmoid."""

    input: Tensor | None = None
    output: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if args and getattr(func, "__name__", "") in ("softmax", "sigmoid"):
            self.input, self.output = args[0], output
        return output


def call_network(network: UserNetwork, inputs: Tensor, dtype: torch.dtype) -> Any:
    """Pass a contiguous copy of `inputs`, since the network may `view` it or modify it in place."""
    return network(inputs.to(dtype).clone(memory_format=torch.contiguous_format))


def flatten_output(output: Any) -> dict[OutputPath, Tensor]:
    """Return the tensors in nested tuples, lists, dicts and dataclasses, in order."""
    return dict(_iterate_tensors(output, ()))


def _iterate_tensors(value: Any, path: OutputPath) -> Iterator[tuple[OutputPath, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
        return
    if is_dataclass(value) or isinstance(value, SimpleNamespace):
        value = value if isinstance(value, Mapping) else vars(value)
    elif isinstance(value, tuple | list):
        value = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    for key, child in value.items() if isinstance(value, Mapping) else ():
        yield from _iterate_tensors(child, (*path, key))


def _expand_labels(labels: Tensor, class_count: int) -> Tensor:
    """(B, 1) → the logits of a certain prediction, or NaN for an index that is out of range."""
    logits = _LABEL_MARGIN * (labels == torch.arange(class_count, device=labels.device)).to(labels.dtype)
    return torch.where((labels >= 0) & (labels < class_count), logits, torch.nan)


def _expand_single_logit(logits: Tensor) -> Tensor:
    return F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
