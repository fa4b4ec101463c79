"""Finds farthest-point sampling that is written as a Python loop, and replaces it with the custom operator.

A tracer unrolls such a loop into thousands of nodes. A function is recognized by its behavior, not its
name: it contains a loop, takes clouds and a count, and selects the same points as the operator.
"""

import dis
import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pointproof.networks.drop_ins.search import draw_start_indices, gather_neighbors, sample_farthest_indices

_TEST_POINT_COUNT = 48


class FixedStartMode(TorchFunctionMode):
    """Makes `torch.randint` return its largest value, so that sampling from a random start is repeatable."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is draw_start_indices:
            return func(*args).fill_(args[0].shape[1] - 1)
        if func is torch.randint:
            high = kwargs.get("high") or [value for value in args if isinstance(value, int)][-1]
            # The fill is skipped for larger outputs, which are not start indices.
            result = func(*args, **kwargs)
            return result.fill_(high - 1) if result.dim() <= 1 else result
        return func(*args, **kwargs)


@dataclass(frozen=True)
class SamplingLoop:
    """A function that performs farthest-point sampling, and its calling convention."""

    function: FunctionType
    points_parameter: str
    count_parameter: str
    is_channels_first: bool
    output_dtype: torch.dtype
    """A floating-point dtype means that the function returns the points instead of their indices."""
    random_start: bool = False

    def sample(self, arguments: dict[str, Any]) -> Tensor:
        points = arguments[self.points_parameter]
        points = points.mT if self.is_channels_first else points
        count = arguments[self.count_parameter]
        indices = sample_farthest_indices(points, count, random_start=self.random_start)
        if not self.output_dtype.is_floating_point:
            return indices.to(self.output_dtype)
        samples = gather_neighbors(points, indices.unsqueeze(2)).squeeze(2)
        return samples.mT.contiguous() if self.is_channels_first else samples


def find_sampling_loops(network: Callable[[Tensor], Any], example: Tensor) -> list[SamplingLoop]:
    """Run `network` once on `example`, and return the sampling loops that it calls."""
    loops = []
    with torch.no_grad(), FixedStartMode():
        for code, calls in _record_loop_calls(network, example).items():
            for function in gc.get_referrers(code):
                if isinstance(function, FunctionType):
                    # Other arguments, such as a flag for a random start, can change the behavior.
                    first, *others = (_match_call(function, arguments) for arguments in calls)
                    if first is not None and all(other == first for other in others):
                        loops.append(first)
    return loops


@contextmanager
def replace_sampling_loops(loops: list[SamplingLoop]) -> Iterator[None]:
    """Redirect every call of `loops` to the custom operator, under whichever name they were imported."""
    with ExitStack() as stack:
        for loop in loops:
            function = loop.function
            for attribute, value in _build_redirection(loop).items():
                stack.callback(setattr, function, attribute, getattr(function, attribute))
                setattr(function, attribute, value)
        yield


def _build_redirection(loop: SamplingLoop) -> dict[str, Any]:
    def redirect(*args: Any, _signature: Any, _loop: Any, **kwargs: Any) -> Any:
        bound = _signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return _loop.sample(bound.arguments)

    # The code runs with the original function's globals, so it gets its state through keyword defaults.
    defaults = {"_signature": inspect.signature(loop.function), "_loop": loop}
    return {"__code__": redirect.__code__, "__kwdefaults__": defaults}


@cache
def _is_replaceable_loop(code: CodeType) -> bool:
    if code.co_freevars or code.co_flags & inspect.CO_GENERATOR:
        return False
    return any(instruction.opname == "JUMP_BACKWARD" for instruction in dis.get_instructions(code))


def _is_cloud_batch(value: Any) -> bool:
    return (
        isinstance(value, Tensor) and value.is_floating_point() and value.dim() == 3 and 3 in value.shape[1:]
    )


def _record_loop_calls(
    network: Callable[[Tensor], Any], example: Tensor
) -> dict[CodeType, list[dict[str, Any]]]:
    """The arguments of each call that passes clouds and an integer to a function with a loop."""
    calls: dict[CodeType, list[dict[str, Any]]] = {}

    def record_call(frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event == "call" and _is_replaceable_loop(code):
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            arguments = {name: frame.f_locals[name] for name in names}
            values = arguments.values()
            if any(type(value) is int for value in values) and any(map(_is_cloud_batch, values)):
                calls.setdefault(code, []).append(arguments)

    previous_profiler = sys.getprofile()
    sys.setprofile(record_call)
    try:
        network(example)
    finally:
        sys.setprofile(previous_profiler)
    return calls


def _match_call(function: FunctionType, arguments: dict[str, Any]) -> SamplingLoop | None:
    tensor_names = [name for name, value in arguments.items() if isinstance(value, Tensor)]
    if len(tensor_names) != 1:
        return None
    (points_name,) = tensor_names
    is_channels_first = arguments[points_name].shape[2] != 3
    points = _make_test_points().to(arguments[points_name])
    points = points.mT.contiguous() if is_channels_first else points
    for count_name in (name for name, value in arguments.items() if type(value) is int):
        test_arguments = arguments | {points_name: points, count_name: _TEST_POINT_COUNT - 1}
        try:
            expected = function(**test_arguments | {points_name: points.clone()})
        except Exception:  # An unrelated function may reject the test input in any way.
            continue
        if isinstance(expected, Tensor):
            loop = SamplingLoop(function, points_name, count_name, is_channels_first, expected.dtype)
            for candidate in loop, replace(loop, random_start=True):
                if torch.equal(candidate.sample(test_arguments).to(expected.device), expected):
                    return candidate
    return None


def _make_test_points() -> Tensor:
    """(2, N, 3) on a grid, so that squared distances are exact in float32 in any order of summation."""
    generator = torch.Generator().manual_seed(0)
    points = (torch.rand(2, _TEST_POINT_COUNT, 3, generator=generator) * 1024 - 512).round() / 512
    points[:, 1] = 0  # Some variants skip points near the origin.
    return points
