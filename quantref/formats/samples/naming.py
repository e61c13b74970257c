"""Which part of a sample goes to which input."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from quantref.errors import QuantrefError
from quantref.graph import Value

LABEL_NAMES = ("labels", "label", "targets", "target", "y")


def is_record(sample: Any) -> bool:
    """Whether a sample is a tuple or list of whole inputs, as a DataLoader yields."""
    if not isinstance(sample, tuple | list) or not sample:
        return False
    return isinstance(sample[0], Mapping) or len(getattr(sample[0], "shape", ())) > 0


def parts_for(names: Sequence[str], sample: Any) -> list[Any]:
    """The sample's part for each input. A label beside them is left out."""
    if is_record(sample) and len(sample) <= len(names) + 1:
        if not isinstance(sample[0], Mapping) and len(sample) >= len(names):
            return list(sample[: len(names)])
        sample = sample[0]
    if not isinstance(sample, Mapping):
        if len(names) != 1:
            raise QuantrefError(f"the model has {len(names)} inputs: give a dict with {names}")
        return [sample]
    if all(name in sample for name in names):
        return [sample[name] for name in names]
    keys = [key for key in sample if key not in LABEL_NAMES]
    if len(names) == len(keys) == 1:
        return [sample[keys[0]]]
    raise QuantrefError(f"it holds {list(sample)}, but the model's inputs are {names}")


def paired(mine: Sequence[Value], theirs: Sequence[Value]) -> list[tuple[Value, Value]]:
    """Inputs or outputs of two models: by name where all names agree, or else by position."""
    by_name: Mapping[str, Value] = {value.name: value for value in theirs}
    if all(value.name in by_name for value in mine):
        return [(value, by_name[value.name]) for value in mine]
    return list(zip(mine, theirs, strict=False))


def as_array(part: Any) -> np.ndarray:
    """An array from an array, a tensor of another library, or nested lists."""
    if hasattr(part, "getbands"):
        raise QuantrefError("it is a Pillow image: pass it through a qr.Preprocessing first")
    try:
        return np.asarray(part.detach().cpu() if hasattr(part, "detach") else part)
    except (TypeError, ValueError) as error:
        raise QuantrefError(f"it is not an array of numbers: {error}") from None


def plain(sample: Any) -> Any:
    """The sample with another library's tensors as NumPy arrays."""
    if isinstance(sample, Mapping):
        return {name: plain(part) for name, part in sample.items()}
    if is_record(sample):
        return [plain(part) for part in sample]
    return as_array(sample) if hasattr(sample, "__array__") else sample
