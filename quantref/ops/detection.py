"""The last step of a single-shot detector."""

import numpy as np

from quantref.errors import require
from quantref.graph import Kind, Operator, TensorType
from quantref.graph.dims import unify
from quantref.ops.declaration import operator
from quantref.ops.selection import overlaps

MAX_DETECTIONS = 2**20


@operator
class DetectBoxes(Operator):
    """Decodes boxes and suppresses overlaps: the corners, classes and scores, and their count.

    Anchors are [boxes, 4], as centre y, centre x, height and width. Encodings are [1, boxes, 4 or
    more], in units of `scales`. Scores are [1, boxes, classes], after a background column if there
    is one. Detections come best first, and the places left over hold zeros.

    With `per_class`, a box suppresses only those of its own class, and a class keeps that many.
    Otherwise boxes compete by their best scores, and each reports `classes_per_box` classes.
    """

    accepts = Kind.REAL
    classes: int
    max_detections: int
    min_score: float
    max_overlap: float
    scales: tuple[float, float, float, float] = (10.0, 10.0, 5.0, 5.0)
    classes_per_box: int = 1
    per_class: int | None = None

    def infer(
        self, encodings: TensorType, scores: TensorType, anchors: TensorType
    ) -> tuple[TensorType, ...]:
        ranks = (encodings.rank, scores.rank, anchors.rank)
        require(ranks == (3, 3, 2), "encodings and scores need rank 3, and anchors rank 2")
        for kind in (encodings, scores):
            unify(kind.shape[0], 1, "the images given and allowed")
            unify(kind.shape[1], anchors.shape[0], "the numbers of boxes and of anchors")
        unify(anchors.shape[1], 4, "the coordinates of an anchor and those needed")
        coordinates, columns = encodings.shape[2], scores.shape[2]
        require(not isinstance(coordinates, int) or coordinates >= 4, "a box needs 4 coordinates")
        require(
            self.classes > 0 and (not isinstance(columns, int) or columns - self.classes in (0, 1)),
            f"{columns} scores a box do not fit {self.classes} classes",
        )
        require(0 < self.max_overlap <= 1, "the overlap must be above 0 and at most 1")
        require(self.per_class is None or self.per_class > 0, "a class must keep some boxes")
        places = self.max_detections * self.classes_per_box
        require(
            self.max_detections > 0 and 0 < places <= MAX_DETECTIONS,
            f"it must report from 1 to {MAX_DETECTIONS:,} detections",
        )
        return tuple(map(TensorType, [(1, places, 4), (1, places), (1, places), (1,)]))

    def compute(
        self, encodings: np.ndarray, scores: np.ndarray, anchors: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        # With a column for each coordinate, NumPy's inner loops run over the boxes.
        corners = self._decode(*map(np.asfortranarray, (encodings[0, :, :4], anchors)))
        scores = scores[0, :, -self.classes :]
        if self.per_class is None:
            bests = scores[np.arange(len(scores)), scores.argmax(1)]  # faster than max
            _, boxes = self._suppress(corners, bests[None], self.max_detections)
            kinds = np.argsort(-scores[boxes], kind="stable")[:, : self.classes_per_box]
            stride = self.classes_per_box
        else:
            kinds, boxes = self._suppress(corners, scores.T, self.per_class)
            kinds, stride = kinds[:, None], 1
        places = stride * np.arange(len(boxes))[:, None] + np.arange(kinds.shape[1])
        table = np.zeros((1, self.max_detections * self.classes_per_box, 6), np.float32)
        table[0, places, :4] = corners[boxes, None]
        table[0, places, 4] = kinds
        table[0, places, 5] = scores[boxes[:, None], kinds]
        return table[..., :4], table[..., 4], table[..., 5], np.array([len(boxes)])

    @property
    def lowest_score(self) -> np.float32:
        return np.float32(max(self.min_score, float(np.finfo(np.float32).min)))

    def _decode(self, encodings: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        steps = encodings.astype(np.float64) / np.array(self.scales, np.float32)
        centres = (steps[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
        halves = (0.5 * np.exp(steps[:, 2:]) * anchors[:, 2:]).astype(np.float32)
        return np.hstack([centres - halves, centres + halves])

    def _suppress(self, corners: np.ndarray, scores: np.ndarray, most: int) -> np.ndarray:
        """The row and the box of each detection. A row of `scores` has `most` at most."""
        left = np.fmax(scores, -np.inf, order="C")  # a copy in which NaN never wins
        lows, highs = corners[:, :2], corners[:, 2:]
        bests = left.max(1, initial=-np.inf)
        counts = np.zeros(len(left), int)
        found: list[tuple[int, int]] = []
        while len(found) < self.max_detections and bests.max() >= self.lowest_score:
            row = int(bests.argmax())
            box = int(left[row].argmax())
            found.append((row, box))
            shared = overlaps(lows[box], highs[box], lows, highs)
            left[row, shared > np.float32(self.max_overlap)] = left[row, box] = -np.inf
            counts[row] += 1
            bests[row] = left[row].max() if counts[row] < most else -np.inf
        return np.array(found, int).reshape(-1, 2).T
