"""The backend of compiled kernels."""

from quantref._kernels.instruction_sets import instruction_sets
from quantref.runtime.cpu.backend import CpuBackend

__all__ = ["CpuBackend", "instruction_sets"]
