"""An ONNX graph as a torch module, so that autograd computes its gradients."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from pointproof.errors import InputError
from pointproof.networks.onnx import limits
from pointproof.networks.onnx.lowering import Stage, ValueKey, lower_graph
from pointproof.networks.onnx.parsing import ABSENT, Graph, parse_model
from pointproof.networks.onnx.program import Program, Values

_SHAPE_CACHE_SIZE = 3


class OnnxNetwork(nn.Module):
    """Maps the graph's input, (B, ...), to its first output. Its weights are buffers, so it is frozen.

    The first call with each input shape evaluates the shape arithmetic on the host and caches the results.
    Later calls neither copy to the device nor read from it, unless a shape depends on the input's values.

    Attributes:
        input_shape: The accepted shape, with None for any size. The batch axis is always None.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.input_shape: tuple[int | None, ...] = (None, *graph.input_shape[1:])
        self._fixed_batch_size = graph.input_shape[0]
        self._input, self._dtype, self._output = graph.input, graph.input_dtype, graph.output

        instructions = list(lower_graph(graph))

        def build_program(stages: set[Stage], outputs: set[ValueKey]) -> Program:
            return Program([item for item in instructions if item.stage in stages], outputs)

        self._warm_program = build_program({Stage.CALL}, {graph.output})
        self._cold_program = build_program(
            {Stage.SHAPE, Stage.CALL}, {graph.output, *self._warm_program.inputs}
        )
        constant_program = build_program({Stage.LOAD}, self._cold_program.inputs - {graph.input})
        weights: Values = dict([(ABSENT, None), *graph.weights.items()])
        constants = constant_program.run(
            {key: weights[key] for key in constant_program.inputs}, limits.MAX_CONSTANT_BYTES
        )

        self._buffer_names: dict[ValueKey, str] = {}
        for key in sorted(constants, key=str):
            if isinstance(key, tuple) and isinstance(constants[key], Tensor):
                self._buffer_names[key] = f"constant_{len(self._buffer_names)}"
                self.register_buffer(self._buffer_names[key], constants.pop(key))
        self._host_constants = constants
        self._shape_cache: dict[tuple[object, ...], Values] = {}
        self._captured_values: dict[tuple[object, ...], Values] = {}

    def forward(self, points: Tensor) -> Tensor:
        self._check_shape(points)
        batch_size = self._fixed_batch_size
        if batch_size is None or batch_size == len(points):
            return self._run(points)
        padding = points[-1:].detach().expand(-len(points) % batch_size, *points.shape[1:])
        outputs = [self._run(chunk) for chunk in torch.split(torch.cat([points, padding]), batch_size)]
        if any(output.shape != (batch_size, *outputs[0].shape[1:]) for output in outputs):
            raise InputError(
                f"The ONNX model returns shape {tuple(outputs[0].shape)} for a batch of {batch_size}. "
                "Its output must have one row for each cloud."
            )
        return torch.cat(outputs)[: len(points)]

    def _check_shape(self, points: Tensor) -> None:
        if points.dim() != len(self.input_shape) or any(
            expected not in (None, size)
            for expected, size in zip(self.input_shape, points.shape, strict=True)
        ):
            expected_shape = ", ".join(str(size or "any") for size in self.input_shape)
            raise InputError(
                f"The ONNX model takes shape ({expected_shape}), not {tuple(points.shape)}. Use the point "
                "count and layout that it was exported with, or export it with a dynamic point count."
            )

    def _run(self, points: Tensor) -> Tensor:
        # Tensors created in inference mode cannot be used in a later backward pass.
        cache_key = (points.shape, points.device, torch.is_inference_mode_enabled())
        inputs: Values = {self._input: points.to(self._dtype)}
        cached = self._captured_values.get(cache_key) or self._shape_cache.get(cache_key)
        if cached is not None:
            if points.is_cuda and torch.cuda.is_current_stream_capturing():
                self._captured_values[cache_key] = cached  # A CUDA graph reads them on every replay.
            values = self._warm_program.run(cached | inputs)
        else:
            buffers = {key: self._buffers[name] for key, name in self._buffer_names.items()}
            values = self._cold_program.run(self._host_constants | buffers | inputs, limits.MAX_LIVE_BYTES)
            cached = {key: values[key] for key in self._warm_program.inputs - {self._input}}
            self._shape_cache = dict([*self._shape_cache.items(), (cache_key, cached)][-_SHAPE_CACHE_SIZE:])
        output = values[self._output]
        if not isinstance(output, Tensor):
            raise InputError(f"The ONNX output {self._output!r} must be a tensor, not a sequence.")
        return output.to(points.device, points.dtype if output.is_floating_point() else None)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        previous_buffers = list(self.buffers())
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if any(old is not new for old, new in zip(previous_buffers, self.buffers(), strict=False)):
            self._shape_cache, self._captured_values = {}, {}  # They refer to the replaced buffers.
        return self


def load_onnx(data: bytes) -> OnnxNetwork:
    """Raises InputError for an unsupported graph, and LimitError for one that exceeds a limit."""
    with torch.inference_mode(False):
        return OnnxNetwork(parse_model(data)).eval()
