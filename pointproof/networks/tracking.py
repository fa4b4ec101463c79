"""Keeps the fused copy of a user's module equal to the module, which the user may go on training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from pointproof.networks.fusion import fuse_and_verify
from pointproof.runtime import fork_seeded_rng, use_eval_mode
from pointproof.specs.cards import Card


class TrackedFusion(nn.Module):
    """Runs the fused form of `reference`, and fuses it again whenever its state has changed.

    Values are compared, since a write through `.data` does not increment a tensor's version counter.
    """

    def __init__(self, card: Card, reference: nn.Module, probe: Tensor) -> None:
        super().__init__()
        self.reference, self._card, self._probe = reference, card, probe
        self.training = self._is_frozen = False
        self._fuse_reference()

    def forward(self, inputs: Tensor) -> Tensor:
        self._refresh()
        logits: Tensor = self.fused(inputs)
        return logits

    @contextmanager
    def freeze_weights(self) -> Iterator[None]:
        """Compare the state once, and not in each call within the block. Attacks run in one."""
        self._refresh()
        # The output also reveals changes outside the module's own state, such as a global variable.
        if not self._is_frozen and not torch.equal(self._run_reference(), self._probe_logits):
            self._fuse_reference()
        was_frozen, self._is_frozen = self._is_frozen, True
        try:
            yield
        finally:
            self._is_frozen = was_frozen

    def _refresh(self) -> None:
        if self._is_frozen:
            return
        state = _collect_state(self.reference)
        if state.keys() != self._state.keys() or not all(
            map(_are_equal, state.values(), self._state.values())
        ):
            self._fuse_reference()

    @torch.inference_mode(False)
    def _fuse_reference(self) -> None:
        with use_eval_mode(self.reference):
            fusion = fuse_and_verify(self._card, self.reference, self._probe)
        self.fused, self.patterns = fusion.network, fusion.patterns
        self._probe_logits = self._run_reference()
        self._state = {
            key: value.detach().clone() if isinstance(value, Tensor) else value
            for key, value in _collect_state(self.reference).items()
        }

    @torch.no_grad()
    def _run_reference(self) -> Tensor:
        with fork_seeded_rng(0, self._probe.device):
            logits: Tensor = self.reference(self._probe)
        return logits


def _collect_state(network: nn.Module) -> dict[tuple[str, str], object]:
    """Return each module's type, hooks, parameters, buffers, and tensor and scalar attributes."""
    state: dict[tuple[str, str], object] = {}
    for path, module in network.named_modules():
        state[path, ""] = type(module), *module._forward_pre_hooks, *module._forward_hooks
        for name, value in (vars(module) | module._parameters | module._buffers).items():
            if isinstance(value, Tensor | int | float | str) and name != "training":
                state[path, name] = value
    return state


def _are_equal(a: object, b: object) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return (a.device, a.dtype) == (b.device, b.dtype) and torch.equal(a, b)
    return type(a) is type(b) and a == b
