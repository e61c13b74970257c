"""Compiled kernels. `kernel.pxd` has their contract, and `program.pyx` runs them."""

# A kernel's address, and the bytes of its argument struct.
Kernel = tuple[int, bytes]
