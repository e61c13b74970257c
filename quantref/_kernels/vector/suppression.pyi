import numpy as np

from quantref._kernels import Kernel

def detection(**fields: object) -> Kernel: ...
def select_boxes(
    boxes: np.ndarray,
    scores: np.ndarray,
    most: int,
    max_overlap: float,
    min_score: float,
    centered: bool,
) -> np.ndarray: ...
