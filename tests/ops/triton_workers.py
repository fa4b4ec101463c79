"""Functions that run in a subprocess, because Triton reads `TRITON_INTERPRET` when it is imported."""

import copy
import importlib
import pkgutil
import warnings
from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pointproof import ops
from pointproof.networks.build import build_network
from pointproof.networks.fused import fuse
from pointproof.networks.layers import set_point_fraction
from pointproof.ops import dispatch, verification
from pointproof.zoo import get_zoo_card


@contextmanager
def force_triton(is_reduced):
    """Skip the first-use check, so that a wrong kernel fails the test instead of being replaced by torch."""
    from pointproof.ops.backends import triton as backend

    with (
        mock.patch.object(
            dispatch, "_find_triton_implementation", lambda name, _: getattr(backend, name, None)
        ),
        ops.use_backend("triton"),
        ops.use_reduced_precision(is_reduced),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),  # NumPy warns about masked lanes.
    ):
        yield


def check_operator(operator, sizes, is_reduced, device):
    with force_triton(is_reduced):
        for probe in verification.build_probes(**sizes, seed=1)[operator]:
            verification.check_probe(probe, torch.device(device))


def call_operator(operator, arguments, is_reduced, device):
    with force_triton(is_reduced):
        return getattr(ops, operator)(*(a.to(device) if torch.is_tensor(a) else a for a in arguments)).cpu()


def scatter_to_one_point(grad, device):
    values = torch.zeros(len(grad), 1, 1, device=device, requires_grad=True)
    with force_triton(False):
        gathered = ops.gather_points(values, torch.zeros(grad.shape[:2], dtype=torch.int64, device=device))
    return torch.autograd.grad(gathered, values, grad.to(device))[0].cpu()


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.add(function.name())
        return function(*args, **kwargs or {})


def run_network(name, device):
    """Return the fused and the reference logits and gradient, and the torch operators of the fused pass."""
    torch.manual_seed(0)
    reference = build_network(get_zoo_card(name)).to(device).eval().requires_grad_(False)
    set_point_fraction(reference, 0.02)
    fused, points = fuse(copy.deepcopy(reference)), (torch.rand(1, 24, 3, device=device) / 3).requires_grad_()
    expected = verification.compute_output_and_gradients(reference, (points,))
    with force_triton(is_reduced=True), OperatorRecorder() as recorder:
        actual = verification.compute_output_and_gradients(fused, (points,))
    return actual, expected, recorder.names


def list_kernel_names():
    """Kernels, unlike device functions, are the functions that opt out of specialization."""
    from pointproof.ops.backends.triton import kernels

    names = [f"{kernels.__name__}.{module.name}" for module in pkgutil.iter_modules(kernels.__path__)]
    members = [member for name in names for member in vars(importlib.import_module(name)).values()]
    return {member.__name__ for member in members if getattr(member, "do_not_specialize", None)}


def compile_kernels(capability, is_reduced=True):
    """Compile what the probes launch. Return each compiled kernel's shared memory, and all kernel names."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import JITFunction

    pointer_types = {torch.float16: "*fp16", torch.float32: "*fp32", torch.float64: "*fp64"}
    pointer_types |= {torch.int32: "*i32", torch.int64: "*i64"}
    shared_memory = {}

    def compile_instead_of_running(kernel, *arguments, grid, warmup, **keywords):
        constants = {name: keywords.pop(name) for name in kernel.arg_names if name in keywords}
        signature, attributes = dict.fromkeys(kernel.arg_names, "constexpr"), {}
        for index, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=False)):
            if value is None or (type(value) is int and value == 1 and not parameter.do_not_specialize):
                constants[parameter.name] = value
            elif isinstance(value, torch.Tensor):
                signature[parameter.name] = pointer_types[value.dtype]
                attributes[index,] = [["tt.divisibility", 16]]
                if not value.is_floating_point():
                    value.data.zero_()  # Torch may use an output as indices.
            else:
                signature[parameter.name] = "fp32" if isinstance(value, float) else "i32"
                if isinstance(value, int) and value % 16 == 0 and not parameter.do_not_specialize:
                    attributes[index,] = [["tt.divisibility", 16]]
        source = ASTSource(kernel, signature, constants, attributes)
        binary = triton.compile(source, GPUTarget("cuda", capability, 32), keywords)
        shared_memory[kernel.__name__] = max(shared_memory.get(kernel.__name__, 0), binary.metadata.shared)

    with mock.patch.object(JITFunction, "run", compile_instead_of_running), force_triton(is_reduced):
        for probes in verification.build_probes(150, 128, 128, 20, seed=0).values():
            for function, inputs in probes:
                inputs = verification.convert_inputs(inputs, torch.device("cpu"))
                verification.compute_output_and_gradients(function, inputs)
    return shared_memory, list_kernel_names()
