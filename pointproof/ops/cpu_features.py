"""The instruction set extensions of the host CPU."""

from functools import cache


@cache
def get_cpu_features() -> frozenset[str]:
    """Return LLVM's names for the supported extensions, such as `avx2`."""
    from llvmlite import binding

    return frozenset(name for name, is_supported in binding.get_host_cpu_features().items() if is_supported)


def supports_bfloat16() -> bool:
    """Return True if the CPU has bfloat16 dot product instructions."""
    return not get_cpu_features().isdisjoint({"avx512bf16", "amx-bf16"})
