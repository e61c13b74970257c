"""The one exception that users see."""


class QuantrefError(Exception):
    """An error that a user can cause. Its message names the file, node or tensor at fault."""


def require(condition: object, message: str) -> None:
    """Raise a QuantrefError with `message` unless `condition` holds."""
    if not condition:
        raise QuantrefError(message)
