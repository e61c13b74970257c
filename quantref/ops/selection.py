"""Operators whose output length depends on the values of their input."""

import numpy as np

from quantref.errors import require
from quantref.graph import UNKNOWN, Kind, Operator, TensorType
from quantref.graph.dims import element_count, unify
from quantref.ops.declaration import operator


@operator
class NonZero(Operator):
    """The coordinates of the elements that are not zero, as [rank, count]."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType((x.rank, UNKNOWN), np.int64)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.array((x != 0).nonzero()) if x.ndim else np.argwhere(x).T


def overlaps(low: np.ndarray, high: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The intersection over the union of one box and each of others, all given by two corners."""
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0)
    common, own, others = (
        sides[..., 0] * sides[..., 1] for sides in (shared, high - low, highs - lows)
    )
    return common / (own + others - common)


@operator
class SelectBoxes(Operator):
    """Non-maximum suppression for each image and class: rows of (image, class, box), best first.

    Boxes are [images, boxes, 4], as two opposite corners or, if `centered`, as centre and size.
    Scores are [images, classes, boxes]. Three scalars follow: the most boxes for a class, the
    overlap above which a box is dropped, and the score that it must exceed.
    """

    accepts = Kind.FLOAT
    centered: bool = False

    def infer(self, boxes: TensorType, scores: TensorType, *limits: TensorType) -> TensorType:
        require(boxes.rank == 3 and scores.rank == 3, "boxes and scores must have rank 3")
        unify(boxes.shape[2], 4, "the coordinates given and needed")
        unify(boxes.shape[0], scores.shape[0], "the images of the boxes and the scores")
        unify(boxes.shape[1], scores.shape[2], "the numbers of boxes and of scores")
        require([element_count(each.shape) for each in limits] == [1] * 3, "it needs three limits")
        return TensorType((UNKNOWN, 3), np.int64)

    def compute(self, boxes: np.ndarray, scores: np.ndarray, *limits: np.ndarray) -> np.ndarray:
        most, max_overlap, min_score = (limit.reshape(()) for limit in limits)
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.centered:
            first, second = first - second / 2, first + second / 2
        lows, highs = np.minimum(first, second), np.maximum(first, second)
        rows = []
        for image, kind in np.argwhere((scores > min_score).any(-1)):
            low, high = lows[image], highs[image]
            left = np.argsort(-scores[image, kind], kind="stable")
            left = left[scores[image, kind, left] > min_score]
            for _ in range(int(np.minimum(most, len(left)))):
                if not len(left):
                    break
                best, left = left[0], left[1:]
                rows.append((image, kind, best))
                shared = overlaps(low[best], high[best], low[left], high[left])
                left = left[~(shared > max_overlap)]
        return np.array(rows, np.int64).reshape(-1, 3)
