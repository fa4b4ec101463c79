"""The Triton kernels.

All tensors are contiguous and all grids are one-dimensional. Batch sizes and point counts are run-time
arguments, so that they cause no recompilation. No kernel uses a floating-point atomic.
"""
