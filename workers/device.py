"""Describe a worker's device, and verify it before the worker claims any task."""

from importlib.metadata import version

import torch

from pointproof.errors import PointproofError
from pointproof.runtime import get_default_device
from pointproof.store.workers import WorkerInfo


def describe_worker(worker_name: str, device_name: str | None) -> WorkerInfo:
    """The profile names everything about this process that a result's bits depend on."""
    device = torch.device(device_name or get_default_device())
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        hardware = f"{device.type} {torch.backends.cpu.get_cpu_capability()} x{torch.get_num_threads()}"
    return WorkerInfo(
        worker_name, device.type, f"{version('pointproof')}, torch {torch.__version__}, {hardware}"
    )


def verify_device(device_name: str | None) -> None:
    """Run a forward and backward pass on the device. Raises PointproofError with the cause if that fails."""
    device_name = device_name or str(get_default_device())
    try:
        ones = torch.ones(1, 2, 1, device=device_name, requires_grad=True)
        # On CUDA this outer product is a Triton kernel, so it also verifies that a C compiler is installed.
        (gradient,) = torch.autograd.grad(torch.bmm(ones, ones.mT).sum(), ones)
        if (values := gradient.flatten().tolist()) != [4, 4]:
            raise ArithmeticError(f"a test gradient is {values} instead of [4, 4]")
    except Exception as error:  # torch raises RuntimeError, AssertionError, ImportError and others
        cause = str(error).strip().partition("\n")[0][:300]
        raise PointproofError(
            f"device {device_name!r} is unusable with torch {torch.__version__} "
            f"({type(error).__name__}: {cause}). Repair it, or change POINTPROOF_DEVICE (e.g. to `cpu`)."
        ) from error
