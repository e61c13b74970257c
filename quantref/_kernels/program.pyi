from collections.abc import Callable
from typing import Any

import numpy as np

from quantref._kernels import Kernel

_Work = Kernel | Callable[[list[int]], None]
_Operand = np.ndarray | tuple[int, int]

def view(address: int, size: int) -> np.ndarray: ...

class Program:
    def __init__(
        self,
        instructions: list[tuple[object, _Work, list[_Operand], range, bool]],
        inputs: list[tuple[str, np.dtype, tuple[int, ...]]],
        outputs: list[tuple[str, np.dtype, tuple[int, ...]]],
        arena_bytes: int,
        scratch_bytes: int,
        threads: int,
        workspaces: list[np.ndarray],
    ) -> None: ...
    def run(
        self, inputs: list[np.ndarray], finish_times: np.ndarray | None = None
    ) -> list[np.ndarray]: ...
    def try_run(self, given: Any) -> dict[str, np.ndarray] | None: ...
    def try_run_each(
        self, samples: np.ndarray | list[object]
    ) -> list[dict[str, np.ndarray]] | None: ...
    def run_each(self, batch: list[list[np.ndarray]]) -> list[list[np.ndarray]]: ...
