"""Runs instructions in order, and frees each value after its last use."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from pointproof.errors import LimitError
from pointproof.networks.onnx.errors import wrap_error
from pointproof.networks.onnx.lowering import Instruction, ValueKey

Values = dict[ValueKey, Any]


class Program:
    """The `instructions` that `outputs` depend on. `inputs` are the values that none of them computes."""

    def __init__(self, instructions: list[Instruction], outputs: Iterable[ValueKey]) -> None:
        self.inputs = set(outputs)
        self._schedule: list[tuple[Instruction, tuple[ValueKey, ...]]] = []
        for instruction in reversed(instructions):
            if not self.inputs.isdisjoint(instruction.outputs):
                dead_keys = {*instruction.inputs, *instruction.outputs} - self.inputs
                self._schedule.append((instruction, tuple(dead_keys)))
                self.inputs.difference_update(instruction.outputs)
                self.inputs.update(instruction.inputs)
        self._schedule.reverse()

    def run(self, values: Values, max_bytes: int | None = None) -> Values:
        """Update `values` in place from the inputs to the outputs. `max_bytes` limits the live values."""
        byte_counts: dict[ValueKey, int] = {}
        live_bytes = 0
        for instruction, dead_keys in self._schedule:
            try:
                result = instruction.compute(*[values[key] for key in instruction.inputs])
                if isinstance(result, tuple):
                    values.update(zip(instruction.outputs, result, strict=True))
                else:
                    values[instruction.outputs[0]] = result
                for key in dead_keys:
                    values.pop(key, None)
                if max_bytes is not None:
                    allocated = {
                        key: _count_bytes(values[key]) for key in instruction.outputs if key in values
                    }
                    live_bytes += sum(allocated.values()) - sum(byte_counts.pop(key, 0) for key in dead_keys)
                    byte_counts |= allocated
                    if live_bytes > max_bytes:
                        raise LimitError(f"the graph's live values exceed the limit of {max_bytes:,} bytes")
            except Exception as error:
                raise wrap_error(instruction.label, error) from error
        return values


def _count_bytes(value: Any) -> int:
    """A broadcast view counts as its storage, and a slice as its own elements."""
    if isinstance(value, list):
        return sum(map(_count_bytes, value))
    return min(value.nbytes, value.untyped_storage().nbytes()) if isinstance(value, Tensor) else 8
