"""Making a kernel's stray reads and writes visible."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from quantref.runtime.cpu import linker

# Neither zero nor a plausible float.
JUNK = 0xF5


@contextmanager
def separate_tensors():
    """Plans made here give each tensor a block of its own, whose ends AddressSanitizer watches.

    In an arena, a stray access only meets a neighbour. The plans must not outlive this.
    """
    blocks = []

    def addresses(uses, sizes):
        own = {tensor: np.full(size, JUNK, np.uint8) for tensor, size in sizes.items()}
        blocks.append(own)
        return {tensor: block.ctypes.data for tensor, block in own.items()}, 0

    # Base 0 is address zero.
    with mock.patch.multiple(linker, plan_arena=addresses, _ARENA=0):
        yield


def soil_workspaces(interpreter):
    """Leave the arena and the scratch space as another plan might have."""
    for workspace in interpreter.backend._workspaces:
        workspace[:] = JUNK
