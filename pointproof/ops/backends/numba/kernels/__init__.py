"""The Numba kernels. They take and fill NumPy arrays, and check no bounds."""
