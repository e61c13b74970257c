"""The backend of compiled kernels."""

from quantref.runtime.numpy_backend import NumpyBackend as CpuBackend

__all__ = ["CpuBackend"]
