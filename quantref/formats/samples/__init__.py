"""Sample data: real values from files or any iterable, adapted to suit each model."""

from quantref.formats.samples.feeds import Feeds, Repeated, feeds_for, feeds_together
from quantref.formats.samples.images import PREPROCESSINGS, Preprocessing
from quantref.formats.samples.labels import load_labels
from quantref.formats.samples.sources import (
    Samples,
    SampleSource,
    load_samples,
    replayable,
    spread_indices,
)

__all__ = [
    "PREPROCESSINGS",
    "Feeds",
    "Preprocessing",
    "Repeated",
    "SampleSource",
    "Samples",
    "feeds_for",
    "feeds_together",
    "load_labels",
    "load_samples",
    "replayable",
    "spread_indices",
]
