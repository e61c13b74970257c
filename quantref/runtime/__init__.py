"""The interpreter and its backends."""

from quantref.runtime.interpreter import Interpreter

__all__ = ["Interpreter"]
