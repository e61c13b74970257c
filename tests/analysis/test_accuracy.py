import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref import ops


def copying_model(classes):
    x = ops.variable("x", ["batch", classes])
    return qr.Graph([x], [ops.identity(x)])


@settings(max_examples=15)
@given(seed=st.integers(0, 99), classes=st.sampled_from([2, 7, 5000]), batches=st.integers(1, 30))
def test_accuracy_is_that_of_a_stable_sort(seed, classes, batches):
    random = np.random.default_rng(seed)
    scores = random.integers(0, 3, (30, classes)).astype(np.float32)
    labels = random.integers(0, min(classes, 9), 30)
    order = np.argsort(-scores, kind="stable")
    accuracy = qr.evaluate(copying_model(classes), np.array_split(scores, batches), labels)
    assert accuracy.top1 == np.mean(order[:, 0] == labels)
    assert accuracy.top5 == np.mean(np.any(order[:, :5] == labels[:, None], axis=1))


def test_nan_scores_are_never_right():
    assert qr.evaluate(copying_model(2), np.full((3, 2), np.nan), [0, 0, 0]).top5 == 0


def test_a_background_class_is_pointed_out():
    accuracy = qr.evaluate(copying_model(4), np.eye(4)[1:], [0, 1, 2])
    assert accuracy.top1 == 0
    assert "--label-offset 1" in str(accuracy)
