"""Exports a torch module to ONNX on the user's machine, and verifies the export against the module."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import chain
from typing import Any

import onnxscript.optimizer
import torch
from onnx import ModelProto
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from pointproof.errors import InputError
from pointproof.networks.drop_ins.sampling_loops import (
    FixedStartMode,
    find_sampling_loops,
    replace_sampling_loops,
)
from pointproof.networks.onnx.equivalence import check_equivalence, check_repeatable
from pointproof.networks.onnx.errors import wrap_error
from pointproof.networks.onnx.files import serialize_model
from pointproof.networks.onnx.graph import load_onnx
from pointproof.networks.onnx.overrides import ExportMode
from pointproof.runtime import use_eval_mode

_OPSET = 23  # The first with an Attention operator, which runs as one fused kernel.


def export_onnx(module: nn.Module, example: Tensor, points_axis: int, dynamic_points: bool) -> bytes:
    """Export `module`, a `NetworkAdapter` or equivalent. `example` is a batch in the module's layout."""
    if example.dim() < 2 or not len(example) or not 0 < abs(points_axis) < example.dim():
        raise InputError(
            f"points_axis={points_axis} is not a point axis of an example of shape {tuple(example.shape)}."
        )
    points_axis %= example.dim()
    batch = example.detach()[[0, -1]].to(_get_device(module))  # The tracer specializes any axis of size 1.
    try:
        _report_progress("tracing the module")
        with _use_eval_mode_with_gradients(module), _suppress_output():
            program = _trace(module, batch, {points_axis: Dim.AUTO} if dynamic_points else {})
        input_shape = _get_input_shape(program)
        if dynamic_points and (point_count := input_shape[points_axis]):
            raise InputError(f"it works only with {point_count} points, so remove the card's `point_range`")
        _report_progress(f"translating {len(program.graph.nodes):,} operations")
        with _suppress_output():
            model = _translate(program)
    except Exception as error:
        raise wrap_error(
            "The module cannot be exported to ONNX. It must be plain torch, with no branch on its input's "
            "values; otherwise install it as a plug-in. The exporter reported",
            error.__cause__ if isinstance(error.__cause__, Exception) else error,
        ) from error
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, input_shape, strict=True):
        if size is not None:
            axis.dim_value = size
    return serialize_model(model)


def verify_onnx(module: nn.Module, data: bytes, probes: Sequence[Tensor]) -> None:
    """Raise InputError unless `data` gives `module`'s outputs and input gradients on each probe batch."""
    if not probes or not all(len(probe) for probe in probes):
        raise InputError("Verifying an ONNX model requires at least one probe batch, and no empty ones.")
    device = _get_device(module)
    # cuDNN convolves in TF32 by default, whose rounding error exceeds the tolerances.
    with _use_eval_mode_with_gradients(module), torch.backends.cudnn.flags(enabled=False), FixedStartMode():
        batches = [probe.detach().to(device, copy=True) for probe in probes]
        for index, batch in enumerate(batches):
            _report_progress(f"verifying outputs and gradients ({index + 1}/{len(batches)})")
            if index == 0:
                check_repeatable(module, batch[:1])
                exported = load_onnx(data).to(device)
            check_equivalence(module, exported, batch)


def _report_progress(stage: str) -> None:
    print(f"ONNX export: {stage}", file=sys.stderr, flush=True)


class _WithOverrides(nn.Module):
    """Enters `ExportMode` inside the forward pass, so that it does not see the tracer's own calls."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, points: Tensor) -> Any:
        with ExportMode(points.shape[0]):
            return self.network(points)


def _trace(network: nn.Module, batch: Tensor, dynamic_axes: dict[int, Any]) -> ExportedProgram:
    """Trace with a dynamic batch size if the module allows it, and otherwise for one cloud."""

    def trace_batch(example: Tensor, axes: dict[int, Any]) -> ExportedProgram:
        return torch.export.export(_WithOverrides(network), (example,), dynamic_shapes=(axes,), strict=False)

    with replace_sampling_loops(find_sampling_loops(network, batch)):
        try:
            program = trace_batch(batch, {0: Dim.AUTO} | dynamic_axes)
        except Exception:  # If the cause is not the batch size, the second trace raises it again.
            return trace_batch(batch[:1], dynamic_axes)
        # A batch size fixed at 2 would double the cost of a single cloud.
        return program if _get_input_shape(program)[0] is None else trace_batch(batch[:1], dynamic_axes)


def _get_input_shape(program: ExportedProgram) -> list[int | None]:
    """None for a dynamic axis. An axis that `len(x)` specialized is symbolic, with a one-value range."""
    (name,) = program.graph_signature.user_inputs
    (placeholder,) = (node for node in program.graph.find_nodes(op="placeholder") if node.name == name)
    shape: list[int | None] = []
    for size in placeholder.meta["val"].shape:
        if isinstance(size, torch.SymInt):
            assert size.node.shape_env is not None
            bounds = size.node.shape_env.bound_sympy(size.node.expr)
            size = int(bounds.lower) if bounds.is_singleton() else None
        shape.append(size)
    return shape


def _translate(program: ExportedProgram) -> ModelProto:
    # The full optimizer is slow, and its rewrites change rounding. The interpreter folds constants itself.
    onnx_program = torch.onnx.export(program, opset_version=_OPSET, optimize=False, verbose=False)
    assert onnx_program is not None
    onnxscript.optimizer.inline(onnx_program.model)
    onnxscript.optimizer.remove_unused_nodes(onnx_program.model)
    return onnx_program.model_proto


@contextmanager
def _use_eval_mode_with_gradients(module: nn.Module) -> Iterator[None]:
    with torch.inference_mode(False), torch.enable_grad(), use_eval_mode(module):
        module.eval()  # A module may override `train`.
        yield


@contextmanager
def _suppress_output() -> Iterator[None]:
    previous_level, buffer = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(buffer), redirect_stderr(buffer):
            yield
    finally:
        logging.disable(previous_level)


def _get_device(module: nn.Module) -> torch.device:
    tensors = chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))
