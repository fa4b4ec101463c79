"""The module that runs a user's network through rewritten programs wherever that is safe."""

import logging
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pointproof.networks.rewriting.compiler import Compiler, NoPatternError
from pointproof.networks.rewriting.program import Program
from pointproof.networks.rewriting.template import Sizes
from pointproof.networks.rewriting.verification import Probe

logger = logging.getLogger(__name__)

MAX_CACHED_PROGRAMS = 64


class RewrittenNetwork(nn.Module):
    """Computes the output of `reference` and its input gradient, but no gradient for the weights.

    `reference` must not change afterwards: `networks.tracking` builds a new instance when it does. Whether a
    call is rewritten never depends on earlier calls, so results repeat exactly.
    """

    def __init__(self, name: str, reference: nn.Module, probe: Probe, *, is_onnx: bool) -> None:
        super().__init__()
        self.name, self.reference, self._probe, self._is_onnx = name, reference, probe, is_onnx
        self._reset()

    def _reset(self) -> None:
        self._device: torch.device | None = None  # None until `compile_network` has run
        self._compiler: Compiler | None = None
        self._programs: OrderedDict[tuple[Sizes, bool], Program | None] = OrderedDict()
        self._captured_programs: set[Program] = set()  # CUDA graphs read their constants

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles for itself: programs refer to the weights of the original."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | vars(RewrittenNetwork(self.name, self.reference, self._probe, is_onnx=self._is_onnx))

    def compile_network(self, device: torch.device) -> tuple[str, ...]:
        """Discard all programs and trace again. Return the fused patterns, or () if the original will run."""
        self._reset()
        self._device = device
        self._compiler = self._log_failure(
            lambda: Compiler(self.reference, self._probe, device, self._is_onnx), "runs unfused"
        )
        return self._compiler.patterns if self._compiler else ()

    def forward(self, points: Tensor) -> Tensor:
        program = self._find_program(points) if self._is_supported(points) else None
        return (program or self.reference)(points)

    def _is_supported(self, points: Tensor) -> bool:
        if type(points) is not Tensor or torch.jit.is_tracing() or torch.compiler.is_compiling():  # type: ignore[attr-defined, no-untyped-call]
            return False  # An exporter must see the original.
        channel_dim = 1 if self._probe.is_channels_first else 2
        if points.dim() != 3 or points.shape[channel_dim] != self._probe.cloud.shape[1] or not points.numel():
            return False
        return points.dtype == torch.float32 and not torch.is_autocast_enabled(points.device.type)

    def _find_program(self, points: Tensor) -> Program | None:
        is_capturing = points.is_cuda and torch.cuda.is_current_stream_capturing()
        if points.device != self._device:
            if is_capturing:
                return None
            self.compile_network(points.device)
        if not self._compiler:
            return None
        sizes = len(points), points.shape[2 if self._probe.is_channels_first else 1]
        # A trace takes several passes of the original, which scoring at an unusual point count never repays.
        may_trace = sizes[1] == self._compiler.base_sizes[1] or (
            points.requires_grad and torch.is_grad_enabled()
        )
        key = sizes, may_trace
        if key in self._programs:
            self._programs.move_to_end(key)
        elif not is_capturing:
            self._programs[key] = self._build_program(self._compiler, sizes, may_trace)
            if len(self._programs) > MAX_CACHED_PROGRAMS:
                self._programs.popitem(last=False)
        program = self._programs.get(key)
        if program and is_capturing:
            self._captured_programs.add(program)
        return program

    def _build_program(self, compiler: Compiler, sizes: Sizes, may_trace: bool) -> Program | None:
        description = f"{sizes[0]} clouds of {sizes[1]} points"
        program = self._log_failure(
            lambda: compiler.instantiate_program(sizes), f"has no template for {description}", logging.DEBUG
        )
        if program or not may_trace:
            return program
        return self._log_failure(lambda: compiler.trace_program(sizes), f"runs unfused on {description}")

    def _log_failure[T](
        self, build: Callable[[], T], consequence: str, level: int = logging.WARNING
    ) -> T | None:
        try:
            return build()
        except Exception as error:  # Rewriting is an optimization, and the user's code may raise anything.
            level = min(level, logging.INFO) if isinstance(error, NoPatternError) else level
            logger.log(level, "%s %s: %s", self.name, consequence, error)
            logger.debug("Traceback:", exc_info=True)
            return None
