"""Builds a verified program for each input shape of one network, with as few traces as possible."""

from collections.abc import Iterator
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from pointproof.networks.rewriting.graph import Graph
from pointproof.networks.rewriting.passes import LayerPool, rewrite_graph
from pointproof.networks.rewriting.program import Program
from pointproof.networks.rewriting.side_effects import forbid_host_randomness, forbid_side_effects
from pointproof.networks.rewriting.template import Sizes, Template
from pointproof.networks.rewriting.tracing import UntraceableError, trace_network
from pointproof.networks.rewriting.verification import (
    Probe,
    observe_network,
    use_reproducible_float32,
    verify_equivalence,
)

_MAX_POINT_COUNT_RATIO = 2  # Beyond this, a template's trace could need more memory than the call itself.


def _bracket_point_count(base_count: int, point_count: int) -> int:
    """Return the count to trace, so that `point_count` lies between it and `base_count`.

    A threshold such as `x[:, :1024]` then shows as a difference between the two traces; it could change the
    logits too little for verification to notice. Odd counts keep N // 4 from passing for a multiple of N.
    """
    count = base_count
    while count < point_count:
        count = (count * 5 // 4 + 1) | 1
    while base_count > point_count < count:
        count = max(count // 2 - 1, 0) | 1
    return count


class NoPatternError(Exception):
    """The network was traced, but rewriting would gain nothing."""


class Compiler:
    """Traces two clouds of the probe's size at once. Other shapes are instantiated from a template.

    All methods raise an exception if the network cannot be rewritten faithfully. `is_onnx` marks the ONNX
    interpreter, whose only state is a cache of the constants for each input shape.
    """

    def __init__(self, reference: nn.Module, probe: Probe, device: torch.device, is_onnx: bool) -> None:
        self._reference, self._probe, self._device, self._is_onnx = reference, probe, device, is_onnx
        self._pool = LayerPool()
        self._templates: dict[Sizes, Template | None] = {}
        self.base_sizes = 2, len(probe.cloud)
        self._base_graph, self.patterns = self._compile_graph(self.base_sizes)
        self._base_program = self._build_program(self._base_graph)

    def instantiate_program(self, sizes: Sizes) -> Program | None:
        """Return None if the graph's dependence on the sizes is not captured by a template."""
        if sizes == self.base_sizes:
            return self._base_program
        if sizes[1] > _MAX_POINT_COUNT_RATIO * self.base_sizes[1]:
            return None
        second_sizes = 3, _bracket_point_count(self.base_sizes[1], sizes[1])
        if second_sizes not in self._templates:
            self._templates[second_sizes] = None
            graph, _, _ = self._trace_graph(next(self._draw_inputs(second_sizes)))  # compared, never run
            self._templates[second_sizes] = Template(self._base_graph, self.base_sizes, graph, second_sizes)
        if not (template := self._templates[second_sizes]):
            return None
        program = self._build_program(template.instantiate(sizes))
        verify_equivalence(program, self._run_reference, self._draw_inputs(sizes), with_gradient=False)
        return program

    def trace_program(self, sizes: Sizes) -> Program:
        return self._build_program(self._compile_graph(sizes)[0])

    def _draw_inputs(self, sizes: Sizes) -> Iterator[Tensor]:
        return self._probe.draw_inputs(sizes, self._device)

    def _run_reference(self, points: Tensor) -> Tensor:
        with (
            forbid_host_randomness(),
            nullcontext() if self._is_onnx else forbid_side_effects(self._reference),
        ):
            output: Tensor = self._reference(points)
        return output

    def _trace_graph(self, points: Tensor) -> tuple[Graph, tuple[str, ...], Tensor]:
        """Return the rewritten graph, its patterns, and the output of the original."""
        if self._is_onnx:
            observe_network(self._reference, points, with_gradient=False)  # fills its cache for this shape
        with use_reproducible_float32(self._device):
            traced, output = trace_network(self._run_reference, points.clone())
            return *rewrite_graph(traced, self._pool), output

    def _compile_graph(self, sizes: Sizes) -> tuple[Graph, tuple[str, ...]]:
        """Trace and rewrite, and verify the output and input gradient."""
        inputs = self._draw_inputs(sizes)
        points = next(inputs)
        graph, patterns, output = self._trace_graph(points)
        if not patterns:
            raise NoPatternError("it contains no known pattern")
        if not self._is_onnx:
            repeated = observe_network(self._run_reference, points, with_gradient=False).output
            if (repeated - output).norm() > 1e-5 * output.norm():
                raise UntraceableError("it gives two different outputs for the same input and seed")
        # Inputs that were not traced expose any value that was wrongly recorded as a constant.
        verify_equivalence(self._build_program(graph), self._run_reference, inputs, with_gradient=True)
        return graph, patterns

    def _build_program(self, graph: Graph) -> Program:
        with use_reproducible_float32(self._device):
            return Program(graph)
