"""What a graph remembers of its file, so that writing it again loses nothing."""

from dataclasses import dataclass, field

from quantref.formats.tflite.records import Model

USER_METADATA = "quantref_metadata"
USER_METADATA_VERSION = 1


@dataclass(frozen=True)
class Origin:
    """`Graph.metadata["tflite"]`.

    `model` holds the file's metadata and signatures. The graph takes the place of the subgraph at
    `index`, which is left empty. `input_dims` are the file's sizes for symbolic inputs, and
    `tensor_names` give the graph's name for each tensor index that a signature mentions.
    """

    model: Model
    index: int = 0
    input_dims: dict[str, list[int]] = field(default_factory=dict)
    tensor_names: dict[int, str] = field(default_factory=dict)
    signature: str | None = None  # the one that the graph was loaded by
