"""Records one forward pass as a graph without mutation, and rejects what a graph cannot represent.

`make_fx` with `functionalize` is not used: it imports Dynamo, which takes seconds, and it leaves wrapper
tensors in the caches of the traced module.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from pointproof.networks.rewriting.graph import (
    Graph,
    Node,
    aten,
    expand,
    get_input,
    has_tag,
    make_call,
    make_constant,
    make_full,
    map_leaves,
    permute,
    reshape,
)
from pointproof.networks.rewriting.lowering import RESHAPE_NAMES, get_permutation

# These bypass the dispatcher, so the trace would not record what is done with the data or its gradient.
_UNTRACEABLE_METHODS = frozenset(
    ["numpy", "tolist", "data_ptr", "untyped_storage", "register_hook", "__array__", "__dlpack__"]
)
_LIST_CONSTRUCTORS = frozenset(["tensor", "as_tensor", "new_tensor", "asarray"])
# These read only the metadata of their tensor argument.
_FILLED_FACTORIES = frozenset(["zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"])
_EMPTY_FACTORIES = frozenset(["empty_like", "new_empty"])
_FUNCTIONAL_VARIANTS: dict[object, Any] = {
    aten.bernoulli_.float: aten.bernoulli.p,
    aten.normal_.default: aten.normal_functional.default,
}


class UntraceableError(Exception):
    """A graph cannot reproduce the network's behavior."""


@dataclass(eq=False)
class _Variable:
    """A tensor's current value, which is None once it was modified through a detached alias.

    For a view, `base` is the viewed variable, and `node` is up to date while `base_node` is its value.
    """

    node: Node | None
    is_external: bool = False
    base: "_Variable | None" = None
    base_node: Node | None = None
    view: Node | None = None

    def read(self) -> Node:
        if self.base and self.view and (base_node := self.base.read()) is not self.base_node:
            self.base_node, self.node = base_node, self.view.map_inputs(lambda _: base_node)
        if self.node is None:
            raise UntraceableError("it modifies a tensor outside of autograd, and then uses it")
        return self.node

    def write(self, node: Node) -> None:
        if self.is_external:
            raise UntraceableError("it modifies a parameter or buffer in `forward`")
        if self.base and self.view and self.view.name == "detach":
            self.base.invalidate()
            self.base = None
        elif self.base and self.view:
            self.base.write(_invert_view(self.view, self.base.read(), node))
            self.base_node = self.base.read()
        self.node = node

    def invalidate(self) -> None:
        self.node = None
        if self.base:
            self.base.invalidate()

    def derive_view(self, view: Node) -> "_Variable":
        return _Variable(view, self.is_external, self, self.read(), view)


def _invert_view(view: Node, base: Node, value: Node) -> Node:
    """Return `base` with `value` in the elements that `view` selects."""
    if view.name in ("select", "slice"):
        return make_call(getattr(aten, f"{view.name}_scatter").default, base, value, *view.args[1:])
    if view.name in RESHAPE_NAMES:
        return reshape(value, base.shape)
    if dims := get_permutation(view):
        return permute(value, [dims.index(dim) for dim in range(len(dims))])
    raise UntraceableError(f"it modifies the result of `{view.name}` in place")


def _get_mask(node: Node) -> Node | None:
    """Return the input-dependent mask of `x[mask]` or `x[mask] = value`."""
    indices = node.args[1] if node.name in ("index", "index_put") else []
    masks = [index for index in indices if index and index.dtype == torch.bool and not index.is_constant]
    if masks and (len(indices) > 1 or node.get_argument("accumulate")):
        raise UntraceableError("it combines a boolean mask with other indices")
    return masks[0] if masks else None


class _Recorder(TorchDispatchMode):
    def __init__(self, points: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.input = Node(get_input, [], {}, points.shape, points.dtype)
        self.variables: Any = WeakIdKeyDictionary({points: _Variable(self.input)})
        self.random_nodes: list[Node] = []
        self.masked_reads: dict[Node, bool] = {}  # whether a masked assignment has consumed each

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import Dynamo

    def get_variable(self, tensor: Tensor) -> _Variable:
        if tensor not in self.variables:
            self.variables[tensor] = _Variable(make_constant(tensor.detach()), is_external=True)
        variable: _Variable = self.variables[tensor]
        if tensor.requires_grad and not torch.is_grad_enabled() and not variable.read().is_constant:
            return variable.derive_view(make_call(aten.detach.default, variable.read()))
        return variable

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is aten.lift_fresh.default:  # torch.tensor(...) and torch.from_numpy(...)
            self.variables.setdefault(args[0], _Variable(make_constant(args[0].detach().clone())))
            return func(*args)
        arguments = map_leaves((args, kwargs), Tensor, lambda tensor: self.get_variable(tensor).read())
        node = Node(func, arguments[0], arguments[1], (), None)
        if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
            raise UntraceableError("it draws from its own `torch.Generator`")
        if "batch_norm" in node.name and node.get_argument("training") and node.get_argument("running_mean"):
            raise UntraceableError("it updates batch norm statistics in `forward`")
        if has_tag(func, torch.Tag.inplace_view):
            return self._record_inplace_view(node, args, kwargs)
        if func._schema.is_mutable:
            self._record_mutation(node, args[0])
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        if isinstance(result, Tensor):
            node.shape, node.dtype = tuple(result.shape), result.dtype
            self.variables[result] = self._record_result(node, args, result)
        else:
            self._record_results(node, args, result)
        if node.is_random:
            self.random_nodes.append(node)
        return result

    def _record_result(self, node: Node, args: Any, result: Tensor) -> _Variable:
        if node.name in _FILLED_FACTORIES | _EMPTY_FACTORIES:
            value = (
                result[(0,) * result.dim()].item() if node.name in _FILLED_FACTORIES and result.numel() else 0
            )
            return _Variable(make_full(node.shape, value, result.dtype, result.device))
        if node.name == "_to_copy" and (result.dtype, result.device) == (args[0].dtype, args[0].device):
            return _Variable(node.source)
        if node.target.is_view:  # type: ignore[attr-defined]
            base = self.get_variable(args[0])
            is_alias = node.name == "detach" and (node.is_constant or not args[0].requires_grad)
            return base if is_alias else base.derive_view(node)
        if _get_mask(node) and node.name == "index":
            self.masked_reads[node] = False
        elif node.name != "index":
            _validate_static_shape(node)
        return _Variable(self._replace_masked_write(node, result))

    def _record_results(self, node: Node, args: Any, results: Any) -> None:
        if not isinstance(results, list | tuple):
            if results is not None and not node.is_constant:
                raise UntraceableError(
                    "it reads a value that depends on the input or is random, as `.item()` does"
                )
            return
        _validate_static_shape(node)
        is_view = node.target.is_view  # type: ignore[attr-defined]
        container = self.get_variable(args[0]).derive_view(node) if is_view else None
        for index, result in enumerate(results):
            if isinstance(result, Tensor):
                item = make_call(operator.getitem, node, index, shape=result.shape, dtype=result.dtype)
                self.variables[result] = container.derive_view(item) if container else _Variable(item)

    def _record_inplace_view(self, node: Node, args: Any, kwargs: Any) -> Tensor:
        """`squeeze_`, `transpose_` and the like change a tensor's metadata, not its storage."""
        base, geometry = self.get_variable(args[0]), _get_geometry(args[0])
        if base.is_external:
            raise UntraceableError("it modifies a parameter or buffer in `forward`")
        result: Tensor = node.target(*args, **kwargs)
        if node.name != "as_strided_":
            view = Node(_get_functional_variant(node), node.args, node.kwargs, result.shape, result.dtype)
            self.variables[result] = base.derive_view(view)
        elif _get_geometry(result) != geometry:  # adaptive pooling only changes the strides of size-1 dims
            raise UntraceableError("it calls `as_strided_`")
        return result

    def _record_mutation(self, node: Node, tensor: Tensor) -> None:
        if not node.name.endswith("_"):
            raise UntraceableError(f"`{node.name}` writes to an `out` argument")
        if node.name in ("copy_", "fill_") and isinstance(value := node.args[1], Node):
            value = expand(_convert_like(value, tensor), tensor.shape)
        else:
            value = Node(_get_functional_variant(node), node.args, node.kwargs, tensor.shape, tensor.dtype)
        self.get_variable(tensor).write(self._replace_masked_write(value, tensor))
        if value.is_random:
            self.random_nodes.append(value)

    def _replace_masked_write(self, node: Node, result: Tensor) -> Node:
        """Express `x[mask] = y[mask]` and `x[mask] = scalar` with `where`, whose shapes are static."""
        if node.name != "index_put" or not (mask := _get_mask(node)):
            return node
        destination, _, value = node.args[:3]
        if value.name == "view" and value.source in self.masked_reads:  # inserted if one element is selected
            value = value.source
        if value in self.masked_reads and _get_mask(value) is mask and value.source.shape == node.shape:
            self.masked_reads[value] = True
            value = value.source
        elif not value.shape:
            value = _convert_like(value, result)  # `where` would copy a CPU scalar to the GPU in each call
        else:
            raise UntraceableError("it assigns a number of values that depends on the input")
        mask = reshape(mask, mask.shape + (1,) * (len(node.shape) - len(mask.shape)))
        return make_call(aten.where.self, mask, value, destination, shape=node.shape, dtype=node.dtype)


def _convert_like(node: Node, tensor: Tensor) -> Node:
    options = {"dtype": tensor.dtype, "device": tensor.device}
    return Node(aten._to_copy.default, [node], options, node.shape, tensor.dtype)


def _get_geometry(tensor: Tensor) -> object:
    strides = [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.shape, strides, tensor.storage_offset()


def _get_functional_variant(node: Node) -> Any:
    overload = node.target.__name__.partition(".")[2]
    return _FUNCTIONAL_VARIANTS.get(node.target) or getattr(getattr(aten, node.name[:-1]), overload)


def _validate_static_shape(node: Node) -> None:
    if has_tag(node.target, torch.Tag.dynamic_output_shape) and not node.is_constant:
        raise UntraceableError(f"the shape of the result of `{node.name}` depends on the input's values")


class _EscapeDetector(TorchFunctionMode):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self.reason: str | None = None  # not raised here, where the network could catch it

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, tensors = getattr(func, "__name__", None), list[Tensor]()
        if name in _UNTRACEABLE_METHODS:
            tensors.append(args[0])
        elif name in _LIST_CONSTRUCTORS:
            map_leaves([arg for arg in args if isinstance(arg, list | tuple)], Tensor, tensors.append)
        variables = filter(None, map(self._recorder.variables.get, tensors))
        if not all(variable.read().is_constant for variable in variables):
            self.reason = f"it calls `{name}` on a tensor that depends on the input"
        return func(*args, **(kwargs or {}))


def _has_custom_backward(output: Tensor) -> bool:
    stack, visited = [output.grad_fn], set[object]()
    while stack:
        if (function := stack.pop()) is not None and function not in visited:
            if isinstance(function, BackwardCFunction):
                return True
            visited.add(function)
            stack.extend(successor for successor, _ in function.next_functions)
    return False


def trace_network(network: Callable[[Tensor], Tensor], points: Tensor) -> tuple[Graph, Tensor]:
    """Return the graph of `network(points)` and its output."""
    points = points.detach().requires_grad_().clone()
    recorder = _Recorder(points)
    with _EscapeDetector(recorder) as detector, recorder:
        output = network(points)
    graph = Graph(
        recorder.input, [*recorder.random_nodes, recorder.get_variable(output).read()], points.device
    )
    if detector.reason:
        raise UntraceableError(detector.reason)
    if not all(recorder.masked_reads.values()) or recorder.masked_reads.keys() & graph.nodes:
        raise UntraceableError("it selects a number of elements that depends on the input")
    if _has_custom_backward(output):
        raise UntraceableError("it uses a custom `torch.autograd.Function`")
    return graph, output.detach()
