"""The one exception that users see."""


class QuantrefError(Exception):
    """An error that a user can cause. Its message names the file, node or tensor at fault."""


def out_of_memory(cause: MemoryError) -> QuantrefError:
    """What to raise for a failed allocation. NumPy's message gives the size and the shape."""
    return QuantrefError(f"out of memory: {cause}" if str(cause) else "out of memory")


def require(condition: object, message: str) -> None:
    """Raise a QuantrefError with `message` unless `condition` holds."""
    if not condition:
        raise QuantrefError(message)
